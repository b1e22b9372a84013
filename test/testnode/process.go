package testnode

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// BuildEnv returns the environment variables that configure the binary for the cluster's first database, Redis and
// Kafka.
func (c *Cluster) BuildEnv() []string { return buildEnv(c.Config) }

// StartServers starts Redis and Kafka, and returns the environment variables that configure the binary for them and
// for the database at postgresURL. Unlike New, it does not open that database.
func StartServers(t testing.TB, postgresURL string) (env []string) {
	t.Helper()
	return buildEnv(startServers(t, eventstore.NewSingleDatabaseMap(postgresURL)))
}

func buildEnv(config server.Config) []string {
	k := config.Kafka
	return []string{
		"HONGBAO_POSTGRES_URL=" + config.Postgres[0].URL, "HONGBAO_REDIS_URL=" + config.RedisURL,
		"HONGBAO_KAFKA_BROKERS=" + strings.Join(k.Brokers, ","), "HONGBAO_KAFKA_USER=" + k.User, "HONGBAO_KAFKA_PASSWORD=" + k.Password,
		"HONGBAO_NAMESPACE=" + config.Namespace, "HONGBAO_API_KEY=" + AdminKey,
	}
}

// RunCommand runs the real binary against the cluster and waits for it to exit.
func (c *Cluster) RunCommand(args ...string) *Process {
	c.t.Helper()
	return SpawnBinary(c.t, c.BuildEnv(), args...).Wait()
}

// A Process is a run of the real binary.
type Process struct {
	Stdout, Stderr Output
	// ExitCode is valid after Wait returns.
	ExitCode int

	t           testing.TB
	cmd         *exec.Cmd
	exited      chan struct{}
	wasSignaled atomic.Bool
}

// Output collects one output stream of a process. It is safe for concurrent use.
type Output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *Output) reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.buffer.Reset()
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// loadTolerantEnv has the same purpose as the settings in NewOnDatabases. A test's variables and flags override it.
var loadTolerantEnv = []string{"HONGBAO_DEGRADE_LAG=1h", "HONGBAO_DEGRADE_HOLD=1ms", "HONGBAO_WEBHOOK_TIMEOUT=1m"}

// SpawnBinary starts the real binary in its own working directory. The process is stopped when the test ends.
func SpawnBinary(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return SpawnProgram(t, testenv.GetBinaryPath(t), env, args...)
}

// SpawnProgram starts the binary at the path program in its own working directory, until the test ends.
func SpawnProgram(t testing.TB, program string, env []string, args ...string) *Process {
	t.Helper()
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HONGBAO_") })
	p := &Process{t: t}
	p.start(append([]string{program}, args...), slices.Concat(inherited, loadTolerantEnv, env), t.TempDir())
	t.Cleanup(func() { checkLogFields(t, p.Signal(syscall.SIGTERM).Wait().Stderr.String()) })
	return p
}

func (p *Process) start(command, env []string, workingDirectory string) {
	p.t.Helper()
	p.Stdout.reset()
	p.Stderr.reset()
	cmd, exited := exec.Command(command[0], command[1:]...), make(chan struct{})
	cmd.Env = env
	cmd.Dir = workingDirectory
	cmd.Stdout = &p.Stdout
	cmd.Stderr = &p.Stderr
	require.NoError(p.t, cmd.Start())
	p.cmd = cmd
	p.exited = exited
	go func() {
		_ = cmd.Wait() // ExitCode reports a failure
		p.ExitCode = cmd.ProcessState.ExitCode()
		close(exited)
	}()
}

// waitWithRestarts calls wait, and runs the program again while it exits by itself with a transient failure.
func (p *Process) waitWithRestarts(wait func()) {
	p.t.Helper()
	hasFailed := false
	testenv.RetryWhile(func() bool {
		if hasFailed {
			p.start(p.cmd.Args, p.cmd.Env, p.cmd.Dir)
		}
		wait()
		stderr := strings.TrimSpace(p.Stderr.String())
		lastLine := stderr[strings.LastIndexByte(stderr, '\n')+1:]
		hasFailed = p.HasExited() && p.ExitCode == 1 && !p.wasSignaled.Load() && testenv.IsTransientFailure(lastLine)
		return hasFailed
	})
}

// Signal sends signal to the process, unless it has exited.
func (p *Process) Signal(signal os.Signal) *Process {
	p.wasSignaled.Store(true)
	_ = p.cmd.Process.Signal(signal)
	return p
}

// HasExited reports whether the process has exited.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns when the process has exited.
func (p *Process) Wait() *Process {
	p.t.Helper()
	testenv.WaitForClose(p.t, "the process to exit", p.exited)
	return p
}

// RequireExitCode fails the test unless the process exits with code, and returns its standard output. If
// code is 0, a process that has a transient failure runs again.
func (p *Process) RequireExitCode(code int) string {
	p.t.Helper()
	if code == 0 {
		p.waitWithRestarts(func() { p.Wait() })
	}
	require.Equal(p.t, code, p.Wait().ExitCode, "%s\n%s", &p.Stdout, &p.Stderr)
	return p.Stdout.String()
}

// EphemeralPortFlags are the flags that make serve or dev listen on ephemeral ports.
var EphemeralPortFlags = []string{"--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}

var readyLogPattern = regexp.MustCompile(`"url.full":"([^"]+)","labels.admin_url":"([^"]+)"`)

// WaitUntilReady waits until serve or dev is listening, and returns a client with AdminKey.
func (p *Process) WaitUntilReady() Client {
	p.t.Helper()
	var urls []string
	p.waitWithRestarts(func() {
		testenv.WaitUntil(p.t, "the node to be ready", func() bool {
			urls = readyLogPattern.FindStringSubmatch(p.Stderr.String())
			return urls != nil || p.HasExited()
		})
	})
	require.NotNil(p.t, urls, "the node exited: %s", &p.Stderr)
	return Client{T: p.t, BaseURL: urls[1], MetricsURL: urls[2], Key: AdminKey}
}
