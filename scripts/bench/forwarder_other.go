//go:build !linux

package main

import "errors"

type forwarder struct{}

func startForwarder(_, _ string) (*forwarder, error) { return nil, errors.ErrUnsupported }
func (*forwarder) cpuSeconds() float64               { return 0 }
func (*forwarder) stop() error                       { return nil }
