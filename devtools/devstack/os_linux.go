package devstack

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func signalOnParentDeath(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

// getInheritedDirPath returns the path by which a child reaches the directory that it has open as descriptor 3. It
// needs no permission on the parent directories.
func getInheritedDirPath(string) string { return "/proc/self/fd/3" }

// readStartTime distinguishes processes that had the same id. It returns "" if there
// is no such process.
func readStartTime(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	const field = 19 // counted from after the program's name, which may contain spaces
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > field {
		return string(fields[field])
	}
	return ""
}

// readMemoryBytes returns the machine's memory, or the container's limit if lower.
func readMemoryBytes() (uint64, error) {
	var info syscall.Sysinfo_t
	if err := syscall.Sysinfo(&info); err != nil {
		return 0, err
	}
	total := uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // 32 bits on some architectures
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path)
		if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return total, nil
}
