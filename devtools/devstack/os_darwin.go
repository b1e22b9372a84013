package devstack

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// macOS has no such signal: orphans run until the next start ends them.
func signalOnParentDeath(*syscall.SysProcAttr, syscall.Signal) {}

// macOS cannot resolve a path through a descriptor.
func getInheritedDirPath(dir string) string { return dir }

// readStartTime distinguishes processes that had the same id. It returns "" if there
// is no such process.
func readStartTime(pid int) string {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d.%06d", info.Proc.P_starttime.Sec, info.Proc.P_starttime.Usec)
}

func readMemoryBytes() (uint64, error) { return unix.SysctlUint64("hw.memsize") }
