package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// acquireLease locks dir/lease, after terminating any orphan that a killed parent left there.
//
// A child inherits the locked file, so the kernel holds the lock until it and
// all its descendants have exited. A process is signalled only if the lock is held
// and its id and start time match the record. A reused id fails the second
// condition, and a record in a copy of a running server's directory fails the first.
func (s *supervisor) acquireLease(ctx context.Context) (*os.File, error) {
	lease, err := os.OpenFile(filepath.Join(s.dir, "lease"), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	var lockErr error
	err = pollUntil(ctx, stopTimeout, func() bool {
		lockErr = syscall.Flock(int(lease.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(lockErr, syscall.EWOULDBLOCK) {
			return true
		}
		if pid, started := s.readPIDFile(); pid > 0 && started == readStartTime(pid) {
			// A failed signal shows as the lock staying held.
			_ = syscall.Kill(pid, s.abortSignal)
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
		return false
	})
	if err = errors.Join(err, lockErr); err != nil {
		return nil, errors.Join(fmt.Errorf("wait for an earlier %s to release %s: %w", s.name, lease.Name(), err), lease.Close())
	}
	return lease, nil
}

func (s *supervisor) writePIDFile(pid int) error {
	return os.WriteFile(filepath.Join(s.dir, "pid"), fmt.Appendf(nil, "%d %s\n", pid, readStartTime(pid)), 0o600)
}

// readPIDFile returns the id and start time of the last child started in the directory, or 0.
func (s *supervisor) readPIDFile() (pid int, started string) {
	text, _ := os.ReadFile(filepath.Join(s.dir, "pid"))
	if _, err := fmt.Sscan(string(text), &pid, &started); err != nil {
		return 0, ""
	}
	return pid, started
}
