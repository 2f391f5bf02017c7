//go:build !linux

package daemon

import "syscall"

// tieToParent has no parent-death signal to set here. The server stays in its
// parent's process group, so that Ctrl-C at least reaches both.
func tieToParent(*syscall.SysProcAttr, syscall.Signal) {}
