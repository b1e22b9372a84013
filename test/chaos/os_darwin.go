package chaos

import "syscall"

// newChildProcAttr returns nil, because macOS has no parent-death signal.
func newChildProcAttr() *syscall.SysProcAttr { return nil }
