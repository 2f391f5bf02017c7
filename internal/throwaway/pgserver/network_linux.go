package pgserver

import "syscall"

func ownNetwork(attr *syscall.SysProcAttr) error {
	attr.Cloneflags = syscall.CLONE_NEWNET
	return nil
}
