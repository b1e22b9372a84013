package devstack_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv("STACK_TEST_DIR"); dir != "" {
		if err := runStackProcess(dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.Main(m)
}

func startStack(t *testing.T, dir string) *devstack.Stack {
	t.Helper()
	s, err := devstack.Start(t.Context(), dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// queryValue runs one statement and returns its first value, if it has one.
func queryValue(t *testing.T, url, sql string) (value string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	require.NoError(t, conn.Close(t.Context()))
	if rows := results[0].Rows; len(rows) > 0 {
		value = string(rows[0][0])
	}
	return value
}

func newRedisClient(t *testing.T, url string) *redis.Client {
	opts, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(opts)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func parseURL(t *testing.T, raw string) *url.URL {
	u, err := url.Parse(raw)
	require.NoError(t, err)
	return u
}

func readPID(t *testing.T, dir, serverName string) (pid int) {
	text, err := os.ReadFile(filepath.Join(dir, serverName, "pid"))
	require.NoError(t, err)
	_, err = fmt.Sscan(string(text), &pid)
	require.NoError(t, err)
	return pid
}

func TestStack_Lifecycle(t *testing.T) {
	t.Parallel()
	outer := t.TempDir()
	require.NoError(t, os.Chmod(outer, 0o700))
	dir := filepath.Join(outer, `红包 "data" $x`)
	s := startStack(t, dir)

	t.Run("directories are private", func(t *testing.T) {
		for path, expected := range map[string]fs.FileMode{
			outer: 0o700, dir: 0o700, dir + "/postgres/data": 0o700, dir + "/redis": 0o700, dir + "/kafka": 0o700,
			dir + "/postgres/endpoint.json": 0o600, dir + "/postgres/log": 0o600,
		} {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, expected, info.Mode().Perm(), path)
		}
		require.NoFileExists(t, dir+"/postgres/password")
	})
	t.Run("Postgres is durable and on loopback", func(t *testing.T) {
		for name, expected := range map[string]string{
			"fsync": "on", "synchronous_commit": "on", "jit": "off", "max_connections": "200",
			"server_encoding": "UTF8", "listen_addresses": "127.0.0.1", "unix_socket_directories": "",
		} {
			require.Equal(t, expected, queryValue(t, s.PostgresURL, "SHOW "+name), name)
		}
		require.Equal(t, "C", queryValue(t, s.PostgresURL, "SELECT datcollate FROM pg_database WHERE datname = current_database()"))
	})
	t.Run("a password is needed", func(t *testing.T) { checkPasswordsAreRequired(t, s) })
	t.Run("children have their own group and no password in their arguments", func(t *testing.T) { checkChildProcesses(t, s, dir) })
	t.Run("a second start fails and does not affect the first", func(t *testing.T) {
		_, err := devstack.Start(t.Context(), dir)
		require.ErrorIs(t, err, devstack.ErrInUse)
		require.Equal(t, "1", queryValue(t, s.PostgresURL, "SELECT 1"))
	})
	t.Run("a copied record does not get the original killed", func(t *testing.T) {
		copied := t.TempDir()
		require.NoError(t, os.CopyFS(copied, os.DirFS(dir+"/redis")))
		r, err := devstack.StartRedis(t.Context(), copied, devstack.RedisOptions{})
		require.NoError(t, err)
		require.NoError(t, r.Close())
		require.NoError(t, newRedisClient(t, s.RedisURL).Ping(t.Context()).Err())
	})

	queryValue(t, s.PostgresURL, "CREATE TABLE kept AS SELECT 'fen' AS v")
	require.NoError(t, newRedisClient(t, s.RedisURL).Set(t.Context(), "k", "fen", 0).Err())
	require.NoError(t, s.Close())
	require.Empty(t, s.Failed())

	t.Run("a restart keeps data and URLs", func(t *testing.T) {
		restarted := startStack(t, dir)
		require.Equal(t, []any{s.PostgresURL, s.RedisURL, s.Kafka}, []any{restarted.PostgresURL, restarted.RedisURL, restarted.Kafka})
		require.Equal(t, "fen", queryValue(t, s.PostgresURL, "SELECT v FROM kept"))
		require.Equal(t, "fen", newRedisClient(t, s.RedisURL).Get(t.Context(), "k").Val())
	})
	t.Run("a partial start is rolled back", func(t *testing.T) {
		require.NoError(t, os.WriteFile(dir+"/kafka/endpoint.json", []byte("{"), 0o600))
		_, err := devstack.Start(t.Context(), dir)
		require.ErrorContains(t, err, "endpoint.json is damaged")
		require.Empty(t, devstack.StartTime(readPID(t, dir, "postgres")))
		require.Empty(t, devstack.StartTime(readPID(t, dir, "redis")))
		require.NoError(t, os.Remove(dir+"/kafka/endpoint.json"))
		s.Kafka = startStack(t, dir).Kafka
	})
	t.Run("ports in use are replaced, and an unexpected exit is reported", func(t *testing.T) {
		for _, addr := range []string{parseURL(t, s.PostgresURL).Host, parseURL(t, s.RedisURL).Host, s.Kafka.Brokers[0]} {
			l, err := net.Listen("tcp", addr)
			require.NoError(t, err)
			defer requireClose(t, l)
		}
		moved := startStack(t, dir)
		require.NotEqual(t, s.Kafka.Brokers, moved.Kafka.Brokers)
		require.Equal(t, "fen", queryValue(t, moved.PostgresURL, "SELECT v FROM kept"))
		require.Equal(t, "fen", newRedisClient(t, moved.RedisURL).Get(t.Context(), "k").Val())

		for serverName, name := range map[string]string{"postgres": "Postgres", "redis": "Redis"} {
			require.NoError(t, syscall.Kill(readPID(t, dir, serverName), syscall.SIGKILL))
			testenv.WaitUntil(t, "the report", func() bool { return len(moved.Failed()) > 0 })
			require.ErrorContains(t, <-moved.Failed(), name+" exited (signal: killed)")
		}
	})
}

func checkPasswordsAreRequired(t *testing.T, s *devstack.Stack) {
	for _, password := range []string{"", "wrong"} {
		u := parseURL(t, s.PostgresURL)
		u.User = url.UserPassword(u.User.Username(), password)
		_, err := pgx.Connect(t.Context(), u.String())
		require.ErrorContains(t, err, "28P01")

		u = parseURL(t, s.RedisURL)
		u.User = url.UserPassword("default", password)
		require.Regexp(t, "NOAUTH|WRONGPASS", newRedisClient(t, u.String()).Get(t.Context(), "k").Err())
	}
	for _, login := range [][2]string{{"", ""}, {s.Kafka.User, "wrong"}, {"stranger", s.Kafka.Password}} {
		config := newKafkaConfig(devstack.Broker{User: login[0], Password: login[1]})
		config.Metadata.Retry.Max = 0
		_, err := sarama.NewClient(s.Kafka.Brokers, config)
		require.Error(t, err, login[0])
	}
}

func checkChildProcesses(t *testing.T, s *devstack.Stack, dir string) {
	for serverName, server := range map[string]string{"postgres": s.PostgresURL, "redis": s.RedisURL} {
		pid := readPID(t, dir, serverName)
		group, err := syscall.Getpgid(pid)
		require.NoError(t, err)
		require.Equal(t, pid, group)

		args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if err != nil {
			args, err = exec.Command("ps", "-ww", "-o", "command=", "-p", fmt.Sprint(pid)).Output()
		}
		require.NoError(t, err)
		require.Contains(t, string(args), serverName)
		password, _ := parseURL(t, server).User.Password()
		require.NotContains(t, string(args), password)
	}
}

func requireClose(t *testing.T, c io.Closer) { require.NoError(t, c.Close()) }

func TestPostgres_RecoversFromInterruptedInitAndCrash(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	interrupted := make(chan error)
	go func() {
		_, err := devstack.StartPostgres(ctx, dir, devstack.PostgresOptions{IsTemporary: true})
		interrupted <- err
	}()
	testenv.WaitUntil(t, "initdb to begin", func() bool {
		_, err := os.Stat(dir + "/pid")
		return err == nil
	})
	cancel()
	require.ErrorIs(t, <-interrupted, context.Canceled)

	p, err := devstack.StartPostgres(t.Context(), dir, devstack.PostgresOptions{IsTemporary: true})
	require.NoError(t, err)
	defer requireClose(t, p)
	queryValue(t, p.URL, "CREATE TABLE kept AS SELECT 'fen' AS v")
	require.ErrorContains(t, p.Start(t.Context()), "already running")
	require.NoError(t, p.Crash())
	require.NoError(t, p.Start(t.Context()))
	require.Equal(t, "fen", queryValue(t, p.URL, "SELECT v FROM kept"))
	log, err := os.ReadFile(dir + "/log")
	require.NoError(t, err)
	require.Contains(t, string(log), "automatic recovery")
}

func TestRedis_LoadsSnapshotAfterCrash(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r, err := devstack.StartRedis(ctx, t.TempDir(), devstack.RedisOptions{Config: []string{"maxmemory 8mb"}})
	require.NoError(t, err)
	defer requireClose(t, r)
	client := newRedisClient(t, r.URL)
	require.Equal(t, "8388608", client.ConfigGet(ctx, "maxmemory").Val()["maxmemory"])
	require.NoError(t, client.Set(ctx, "k", "saved", 0).Err())
	require.NoError(t, client.Save(ctx).Err())
	require.NoError(t, client.Set(ctx, "k", "lost", 0).Err())
	require.NoError(t, r.Crash())
	require.NoError(t, r.Start(ctx))
	require.Equal(t, "saved", client.Get(ctx, "k").Val())

	_, err = devstack.StartRedis(ctx, t.TempDir(), devstack.RedisOptions{Config: []string{"no-such-setting 1"}})
	require.ErrorContains(t, err, "no-such-setting")
}

func TestEnvFile_RoundTripsAndValidates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := devstack.ReadEnv(dir)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(dir+"/env", []byte("A=1\nsecret\n"), 0o644))
	_, err = devstack.ReadEnv(dir)
	require.ErrorContains(t, err, "line 2")
	require.NotContains(t, err.Error(), "secret")

	vars := map[string]string{"B": "x?y=z", "A": ""}
	require.NoError(t, devstack.WriteEnv(dir, vars))
	require.Error(t, devstack.WriteEnv(dir, map[string]string{"A": "1\nC=2"}))
	require.Error(t, devstack.WriteEnv(dir, map[string]string{"A=": "1"}))
	actual, err := devstack.ReadEnv(dir)
	require.NoError(t, err)
	require.Equal(t, vars, actual)
	text, err := os.ReadFile(dir + "/env")
	require.NoError(t, err)
	require.Equal(t, "A=\nB=x?y=z\n", string(text))
	info, err := os.Stat(dir + "/env")
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
}

func TestEnvFile_IsReadableByShell(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, value := range []string{"/My Files/rules.yaml", "a&b", "$HOME", "it's", "'", "''", `"\`, "~", "a:~", "红包;#", `'\''`} {
		vars := map[string]string{"A": value}
		require.NoError(t, devstack.WriteEnv(dir, vars))
		actual, err := devstack.ReadEnv(dir)
		require.NoError(t, err)
		require.Equal(t, vars, actual)
		shell := exec.Command("/bin/sh", "-c", `. ./env; printf %s "$A"`)
		shell.Dir = dir
		output, _ := shell.CombinedOutput()
		require.Equal(t, value, string(output))
	}
}
