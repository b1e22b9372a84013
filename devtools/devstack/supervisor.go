package devstack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	startTimeout = 10 * time.Minute // Postgres may have gigabytes of WAL to replay
	stopTimeout  = time.Minute
	pollInterval = 10 * time.Millisecond
	logTailBytes = 2000
)

// setParentDeathSignal is a variable so that tests can leave orphans on Linux too.
var setParentDeathSignal = signalOnParentDeath

// A supervisor runs one child process at a time in a directory, with its output in dir/log.
type supervisor struct {
	name        string
	dir         string
	abortSignal syscall.Signal // terminates the program and its children immediately
	failed      chan error     // receives an unexpected exit; may be nil

	mu      sync.Mutex
	current *process
}

type process struct {
	osProcess   *os.Process
	isMonitored atomic.Bool // set while an exit would be unexpected
	done        chan struct{}
	err         error // set before done closes
}

// newCommand prepares a program to run in its own process group, so that it does not receive the terminal's
// Ctrl-C, and without the secrets and PG* settings of this process's environment.
func (s *supervisor) newCommand(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = s.dir
	cmd.Env = []string{"LC_ALL=C"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	setParentDeathSignal(cmd.SysProcAttr, s.abortSignal)
	return cmd
}

// runToCompletion runs cmd until it exits.
func (s *supervisor) runToCompletion(ctx context.Context, cmd *exec.Cmd, prepare func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.spawn(ctx, cmd, prepare)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), p.terminate(s.abortSignal))
	case <-p.done:
	}
	if p.err != nil {
		return s.newExitError(p)
	}
	return nil
}

// startServer starts cmd and waits until isReady returns true. A later exit is sent to s.failed.
func (s *supervisor) startServer(ctx context.Context, cmd *exec.Cmd, prepare func() error, isReady func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.spawn(ctx, cmd, prepare)
	if err != nil {
		return err
	}
	if err := pollUntil(ctx, startTimeout, func() bool { return p.hasExited() || isReady() }); err != nil {
		return errors.Join(fmt.Errorf("wait for %s (see %s): %w", s.name, s.logPath(), err), p.terminate(s.abortSignal))
	}
	if p.hasExited() {
		if s.logContains("Address already in use") {
			return fmt.Errorf("start %s: %w", s.name, syscall.EADDRINUSE)
		}
		return s.newExitError(p)
	}
	p.isMonitored.Store(true)
	go func() {
		<-p.done
		if p.isMonitored.Load() {
			select {
			case s.failed <- s.newExitError(p):
			default:
			}
		}
	}()
	return nil
}

// spawn starts cmd. It calls prepare once no earlier child uses the directory.
func (s *supervisor) spawn(ctx context.Context, cmd *exec.Cmd, prepare func() error) (*process, error) {
	if s.current != nil && !s.current.hasExited() {
		return nil, fmt.Errorf("%s is already running", s.name)
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	lease, err := s.acquireLease(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lease.Close() }()
	if err := prepare(); err != nil {
		return nil, err
	}
	if err := os.Rename(s.logPath(), s.logPath()+".old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	log, err := os.OpenFile(s.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = append(cmd.ExtraFiles, lease)

	p := &process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the forking thread ends, so
		// that thread is kept until the child exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", s.name, err)
	}
	p.osProcess = cmd.Process
	s.current = p
	if err := s.writePIDFile(p.osProcess.Pid); err != nil {
		return nil, errors.Join(err, p.terminate(s.abortSignal))
	}
	return p, nil
}

// stop sends sig, if the program runs, and waits until it and its own children
// have exited.
func (s *supervisor) stop(sig syscall.Signal) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.current
	if p == nil {
		return nil
	}
	s.current = nil
	if !p.hasExited() {
		if err := p.terminate(sig); err != nil {
			return err
		}
	}
	if pid, _ := s.readPIDFile(); pid != p.osProcess.Pid {
		return nil // The directory was removed, or another process uses it.
	}
	lease, err := s.acquireLease(context.Background())
	if err != nil {
		return err
	}
	return lease.Close()
}

func (p *process) terminate(sig syscall.Signal) error {
	p.isMonitored.Store(false)
	if err := p.osProcess.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(stopTimeout):
	}
	err := p.osProcess.Kill()
	<-p.done
	return errors.Join(fmt.Errorf("process %d did not stop within %s and was killed", p.osProcess.Pid, stopTimeout), err)
}

func (p *process) hasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (s *supervisor) newExitError(p *process) error {
	status := "exit status 0"
	if p.err != nil {
		status = p.err.Error()
	}
	return fmt.Errorf("%s exited (%s); %s ends with:\n%s", s.name, status, s.logPath(), s.readLogTail())
}

func (s *supervisor) logPath() string { return filepath.Join(s.dir, "log") }

func (s *supervisor) logContains(text string) bool {
	log, _ := os.ReadFile(s.logPath())
	return bytes.Contains(log, []byte(text))
}

// readLogTail adds detail to another error, so it ignores its own errors and returns what it could read.
func (s *supervisor) readLogTail() []byte {
	f, err := os.Open(s.logPath())
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	_, _ = f.Seek(-logTailBytes, io.SeekEnd) // a shorter log is read from its start
	tail, _ := io.ReadAll(f)
	return bytes.TrimSpace(tail)
}

func pollUntil(ctx context.Context, timeout time.Duration, isDone func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !isDone() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}
