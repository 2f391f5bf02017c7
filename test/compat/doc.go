// Package compat tests that what a release stored stays readable, that it can be
// upgraded while it runs, and that a later release's formats lose nothing.
package compat
