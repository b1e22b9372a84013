package chaos

import "syscall"

// newChildProcAttr sets a parent-death signal, so that a paused node does not outlive a killed run.
func newChildProcAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
