package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// listUnreachableServers returns variables that name a loopback port with no server.
func listUnreachableServers(t *testing.T) []string {
	address := "127.0.0.1:" + testenv.ReservePorts(t, 1)[0]
	return []string{"HONGBAO_POSTGRES_URL=postgres://" + address, "HONGBAO_REDIS_URL=redis://" + address, "HONGBAO_KAFKA_BROKERS=" + address}
}

func TestServe_RejectsOldRedis(t *testing.T) {
	t.Parallel()
	process := testnode.SpawnBinary(t, listUnreachableServers(t), "serve", "--redis-url", testenv.StartRedisVersionMock(t, "6.0.20"))
	process.RequireExitCode(exitFailed)
	require.Contains(t, process.Stderr.String(), "--redis-url: the server runs version 6.0.20: hongbao requires Redis 6.2 or newer")
}

func TestServe_ValidateOnlyNeedsNoServer(t *testing.T) {
	t.Parallel()
	environ := listUnreachableServers(t)
	testnode.SpawnBinary(t, environ, "serve", "--validate-only").RequireExitCode(0)
	testnode.SpawnBinary(t, environ, "serve", "--validate-only", "--purge-at", "25:00").RequireExitCode(exitUsage)
	testnode.SpawnBinary(t, environ, "serve", "--validate-only", "--redis-url", "http://127.0.0.1").RequireExitCode(exitUsage)
	testnode.SpawnBinary(t, environ, "serve", "--validate-only", "--postgres-url", "postgres://%zz").RequireExitCode(exitUsage)
}

func TestServe_RejectsAMisspelledVariable(t *testing.T) {
	t.Parallel()
	environ := []string{"HONGBAO_WEBHOOK_ULR=http://127.0.0.1/hook"}
	process := testnode.SpawnBinary(t, environ, "serve")
	process.RequireExitCode(exitUsage)
	require.Contains(t, process.Stderr.String(), "did you mean HONGBAO_WEBHOOK_URL?")
	testnode.SpawnBinary(t, environ, "version").RequireExitCode(0)
}
