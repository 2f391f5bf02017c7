//go:build !linux

package pgserver

import (
	"errors"
	"syscall"
)

func ownNetwork(*syscall.SysProcAttr) error {
	return errors.New("only Linux has network namespaces")
}
