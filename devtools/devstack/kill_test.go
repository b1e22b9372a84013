package devstack_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
)

const unprivilegedUID = 65534

// runStackProcess runs a stack until standard input ends.
func runStackProcess(dir string) error {
	if os.Getenv("STACK_TEST_ORPHANS") == "true" {
		devstack.LeaveOrphans()
	}
	s, err := devstack.Start(context.Background(), dir)
	if err != nil {
		return err
	}
	fmt.Println(s.PostgresURL, s.RedisURL)
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, s.Close())
}

type stackProcess struct {
	cmd             *exec.Cmd
	postgres, redis string
}

func startStackProcess(t *testing.T, program, dir string, credential *syscall.Credential, orphans bool) stackProcess {
	d := stackProcess{cmd: exec.Command(program)}
	d.cmd.Dir, d.cmd.Stderr = "/", os.Stderr
	d.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "STACK_TEST_DIR=" + dir, fmt.Sprint("STACK_TEST_ORPHANS=", orphans)}
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	stdin, err := d.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := d.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, d.cmd.Start())
	t.Cleanup(func() {
		if d.cmd.ProcessState == nil {
			require.NoError(t, errors.Join(stdin.Close(), d.cmd.Wait()))
		}
	})
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &d.postgres, &d.redis)
	require.NoError(t, err)
	return d
}

func TestStack_RestartsAfterKill(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	t.Run("as the current user", func(t *testing.T) {
		t.Parallel()
		killAndRestart(t, self, t.TempDir(), nil)
	})
	if os.Geteuid() != 0 {
		return
	}
	t.Run("as an unprivileged user", func(t *testing.T) {
		t.Parallel()
		home := t.TempDir()
		require.NoError(t, os.Chown(home, unprivilegedUID, unprivilegedUID))
		for _, parentDir := range []string{filepath.Dir(home), os.TempDir()} { // both are this test binary's own
			require.NoError(t, os.Chmod(parentDir, 0o711))
		}
		program, err := os.ReadFile(self)
		require.NoError(t, err)
		syscall.ForkLock.RLock() // a fork during the write would make the file busy
		err = os.WriteFile(home+"/dev", program, 0o755)
		syscall.ForkLock.RUnlock()
		require.NoError(t, err)
		killAndRestart(t, home+"/dev", home+"/data", &syscall.Credential{Uid: unprivilegedUID, Gid: unprivilegedUID})
	})
}

func killAndRestart(t *testing.T, program, dir string, credential *syscall.Credential) {
	d := startStackProcess(t, program, dir, credential, true)
	queryValue(t, d.postgres, "CREATE TABLE rounds ()")
	// The first kill leaves both servers running; on Linux the second terminates them too.
	for round := 1; round <= 2; round++ {
		queryValue(t, d.postgres, "INSERT INTO rounds DEFAULT VALUES")
		require.NoError(t, d.cmd.Process.Kill())
		require.Error(t, d.cmd.Wait())
		if round == 1 {
			require.NoError(t, newRedisClient(t, d.redis).Ping(t.Context()).Err())
		}
		next := startStackProcess(t, program, dir, credential, false)
		require.Equal(t, d.postgres, next.postgres, "the old server has left its port")
		require.Equal(t, d.redis, next.redis)
		require.Equal(t, fmt.Sprint(round), queryValue(t, next.postgres, "SELECT count(*) FROM rounds"))
		d = next
	}
}

func TestStack_DoesNotSignalReusedProcessID(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	unrelatedProcess := exec.Command("cat")
	stdin, err := unrelatedProcess.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, unrelatedProcess.Start())
	require.NoError(t, os.WriteFile(dir+"/pid", fmt.Appendf(nil, "%d 1\n", unrelatedProcess.Process.Pid), 0o600))

	// Some descendant of the recorded process still holds the lease.
	lease, err := os.Create(dir + "/lease")
	require.NoError(t, err)
	defer requireClose(t, lease)
	require.NoError(t, syscall.Flock(int(lease.Fd()), syscall.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = devstack.StartRedis(ctx, dir, devstack.RedisOptions{})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, stdin.Close())
	require.NoError(t, unrelatedProcess.Wait(), "it ended by itself, not by a signal")
}
