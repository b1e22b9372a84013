package redisx_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestCheckVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5.0.14", "6.0.20"} {
		err := redisx.CheckVersion(t.Context(), openClient(t, testenv.StartRedisVersionMock(t, version)))
		require.EqualError(t, err, "the server runs version "+version+": hongbao requires Redis 6.2 or newer")
	}
	for _, version := range []string{"6.2.0", "7.0.15", "10.0.0", "unknown"} {
		require.NoError(t, redisx.CheckVersion(t.Context(), openClient(t, testenv.StartRedisVersionMock(t, version))), version)
	}
	require.NoError(t, redisx.CheckVersion(t.Context(), connectClient(t, testenv.StartRedis(t))))
	closedPort := testenv.ReservePorts(t, 1)[0]
	for _, scheme := range []string{"redis", "redis+cluster"} {
		require.NoError(t, redisx.CheckVersion(t.Context(), openClient(t, scheme+"://127.0.0.1:"+closedPort)), "the server is down")
	}
}
