package daemon

import "syscall"

// tieToParent also gives the server its own process group, so that Ctrl-C
// reaches only the parent, which can then stop things in order.
func tieToParent(attr *syscall.SysProcAttr, kill syscall.Signal) {
	attr.Pdeathsig = kill
	attr.Setpgid = true
}
