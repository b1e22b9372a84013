package testenv

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// StartRedisCluster returns the URL of a Redis Cluster of two masters that belongs to this test.
func StartRedisCluster(t testing.TB) string {
	t.Helper()
	ports := ReservePorts(t, 4)
	var nodes []*redis.Client
	for i := range 2 {
		StartProgram(t, "redis-server", "--bind", "127.0.0.1", "--port", ports[i], "--cluster-enabled", "yes", "--cluster-port", ports[2+i])
		node := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + ports[i]})
		defer func() { _ = node.Close() }()
		WaitUntil(t, "Redis responds to PING", func() bool { return node.Ping(t.Context()).Err() == nil })
		require.NoError(t, node.Do(t.Context(), "cluster", "addslotsrange", i*8192, i*8192+8191).Err())
		nodes = append(nodes, node)
	}
	require.NoError(t, nodes[0].Do(t.Context(), "cluster", "meet", "127.0.0.1", ports[1], ports[3]).Err())
	for _, node := range nodes {
		WaitUntil(t, "cluster_state is ok", func() bool {
			return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return "redis+cluster://127.0.0.1:" + ports[0] + "?" + RedisTimeouts
}
