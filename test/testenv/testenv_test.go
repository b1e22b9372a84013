package testenv_test

import (
	"bytes"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestCreateDatabase_ReturnsEmptyDatabaseWithTestSettings(t *testing.T) {
	t.Parallel()
	for range 2 {
		conn, err := pgx.Connect(t.Context(), testenv.CreateDatabase(t))
		require.NoError(t, err)
		_, err = conn.Exec(t.Context(), "CREATE TABLE only_once ()")
		require.NoError(t, err)
		var zone, maxConnections string
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT current_setting('timezone'), current_setting('max_connections')").Scan(&zone, &maxConnections))
		require.Equal(t, "Asia/Shanghai", zone)
		require.Equal(t, "500", maxConnections)
		require.NoError(t, conn.Close(t.Context()))
	}
}

func TestStartRedis_ReturnsEmptyServer(t *testing.T) {
	t.Parallel()
	for range 2 {
		opts, err := redis.ParseURL(testenv.StartRedis(t))
		require.NoError(t, err)
		client := redis.NewClient(opts)
		n, err := client.Incr(t.Context(), "visits").Result()
		require.NoError(t, err)
		require.EqualValues(t, 1, n)
		require.NoError(t, client.Close())
	}
}

func TestEnvironmentVariables_OverrideBrokersAndBinary(t *testing.T) {
	t.Setenv("HONGBAO_TEST_KAFKA_BROKERS", "")
	first, second := testenv.StartKafka(t), testenv.StartKafka(t)
	require.NotEqual(t, first.Brokers, second.Brokers)
	t.Setenv("HONGBAO_TEST_KAFKA_BROKERS", first.Brokers[0]+", "+second.Brokers[0])
	require.Equal(t, append(first.Brokers, second.Brokers...), testenv.StartKafka(t).Brokers)

	self, err := os.Executable()
	require.NoError(t, err)
	t.Setenv("HONGBAO_TEST_BINARY", self)
	require.Equal(t, self, testenv.GetBinaryPath(t))
}

// TestMain_LeavesNoProcessOrDirectory runs itself in a child process, which exits as TESTENV_EXIT_MODE specifies.
func TestMain_LeavesNoProcessOrDirectory(t *testing.T) {
	if exitMode := os.Getenv("TESTENV_EXIT_MODE"); exitMode != "" {
		for _, server := range []string{testenv.CreateDatabase(t), testenv.StartRedis(t)} {
			u, err := url.Parse(server)
			require.NoError(t, err)
			fmt.Println("listening on", u.Host)
		}
		require.NoError(t, os.WriteFile(filepath.Join(t.TempDir(), "file"), nil, 0o600))
		if exitMode == "panic" {
			go panic("no cleanup runs, as after a test timeout")
			select {}
		}
		return
	}
	t.Parallel()
	exitModes := []string{"PASS"}
	if runtime.GOOS == "linux" {
		exitModes = append(exitModes, "panic")
	}
	for _, exitMode := range exitModes {
		t.Run(exitMode, func(t *testing.T) {
			t.Parallel()
			tmp := t.TempDir()
			cmd := exec.Command(os.Args[0], "-test.run=^TestMain_LeavesNoProcessOrDirectory$")
			cmd.Env = append(os.Environ(), "TESTENV_EXIT_MODE="+exitMode, "TMPDIR="+tmp)
			out, err := cmd.CombinedOutput()
			require.Equal(t, exitMode == "PASS", err == nil, "%s", out)
			require.True(t, bytes.Contains(out, []byte(exitMode)), "%s", out)

			servers := regexp.MustCompile(`listening on (\S+)`).FindAllSubmatch(out, -1)
			require.Len(t, servers, 2)
			for _, server := range servers {
				testenv.WaitUntil(t, "the server to free its port", func() bool {
					l, err := net.Listen("tcp", string(server[1]))
					return err == nil && l.Close() == nil
				})
			}
			testenv.WaitUntil(t, "the temporary directory to be removed", func() bool {
				entries, err := os.ReadDir(tmp)
				require.NoError(t, err)
				return len(entries) == 0
			})
		})
	}
}
