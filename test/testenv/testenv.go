// Package testenv provides real servers for tests: Postgres, Redis and a broker that implements the Kafka
// protocol. A missing program fails the test instead of skipping it. On Linux no process or directory outlives the
// test binary, however it exits.
//
// A package that uses it declares
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// WaitTimeout bounds every wait. It only ends a test that would otherwise hang, so it is far above any real wait.
	WaitTimeout = 5 * time.Minute
	// The poll interval is a tenth of the time waited, within these limits, so that polls leave the CPU to the servers.
	minPollInterval = 10 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond

	// cleanupScript removes the directory $1 when its stdin closes, which also happens if the test binary panics or is
	// killed. It retries because terminating servers may still write to the directory.
	cleanupScript = `read _; for _ in 1 2 3 4 5 6 7 8 9 10; do rm -rf -- "$1" && exit; sleep 1; done; exit 1`
)

// tempRoot contains every temporary file of this test binary. packageDir is the initial working directory,
// recorded before a test can change it.
var tempRoot, packageDir string

// Main runs the tests, cleans up and exits.
func Main(m *testing.M) {
	exitCode, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		exitCode = 1
	}
	os.Exit(exitCode)
}

func runTests(m *testing.M) (exitCode int, err error) {
	if packageDir, err = os.Getwd(); err != nil {
		return 0, err
	}
	if tempRoot, err = os.MkdirTemp("", "hongbao-test-"); err != nil {
		return 0, err
	}
	cleanupProcess := exec.Command("/bin/sh", "-c", cleanupScript, "cleanup", tempRoot)
	cleanupProcess.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // survives Ctrl-C
	cleanupStdin, err := cleanupProcess.StdinPipe()
	if err == nil {
		err = cleanupProcess.Start()
	}
	if err != nil {
		return 0, errors.Join(err, os.Remove(tempRoot))
	}
	defer func() { err = errors.Join(err, stopPostgres(), cleanupStdin.Close(), cleanupProcess.Wait()) }()

	// TMPDIR puts t.TempDir and the temporary files of child processes under tempRoot, which cleanupScript removes.
	if err := os.Setenv("TMPDIR", tempRoot); err != nil {
		return 0, err
	}
	// A child process built with the race detector exits at its first race, and skips the one-second sleep at exit.
	if err := os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func requireMain(t testing.TB) {
	t.Helper()
	require.NotEmpty(t, tempRoot, "this package needs: func TestMain(m *testing.M) { testenv.Main(m) }")
}

// WaitUntil polls condition until it returns true, and fails the test after WaitTimeout. condition runs on the
// test's goroutine, so it may use require.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(min(max(time.Since(start)/10, minPollInterval), maxPollInterval)) {
		if time.Since(start) > WaitTimeout {
			t.Fatalf("timed out after %s waiting for: %s", WaitTimeout, description)
		}
	}
}

// WaitForClose waits until channel is closed, and fails the test after WaitTimeout.
func WaitForClose(t testing.TB, description string, channel <-chan struct{}) {
	t.Helper()
	select {
	case <-channel:
	case <-time.After(WaitTimeout):
		t.Fatalf("timed out after %s waiting for: %s", WaitTimeout, description)
	}
}

// GetBinaryPath returns the path of the hongbao program: HONGBAO_TEST_BINARY if set,
// or else a build made once per test binary.
func GetBinaryPath(t testing.TB) string {
	t.Helper()
	requireMain(t)
	if path := os.Getenv("HONGBAO_TEST_BINARY"); path != "" {
		require.True(t, filepath.IsAbs(path), "HONGBAO_TEST_BINARY must be an absolute path, not %q", path)
		require.FileExists(t, path, "HONGBAO_TEST_BINARY")
		return path
	}
	path, err := buildBinary()
	require.NoError(t, err)
	return path
}

var buildBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(tempRoot, "hongbao")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/hongbao-ledger/hongbao/cmd/hongbao")
	cmd.Dir = packageDir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build hongbao: %w\n%s", err, strings.TrimSpace(string(out)))
	}
	return path, nil
})
