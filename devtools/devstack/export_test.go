package devstack

import (
	"syscall"
	"testing"
)

// LeaveOrphans makes children survive this process, as they do on macOS.
func LeaveOrphans() { setParentDeathSignal = func(*syscall.SysProcAttr, syscall.Signal) {} }

// SetInstallDirs replaces the usual install directories for one serial test.
func SetInstallDirs(t *testing.T, dirs ...string) {
	original := installDirs
	installDirs = dirs
	t.Cleanup(func() { installDirs = original })
}

var (
	FindPostgres = findPostgres
	StartTime    = readStartTime
)
