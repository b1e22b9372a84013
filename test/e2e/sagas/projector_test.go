package sagas_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// waitForRedisRead waits until a read of path that ok accepts has not touched the log.
func waitForRedisRead(t *testing.T, n *testnode.Node, path string, ok func(testnode.M) bool) {
	t.Helper()
	const fromLog = `hongbao_reads_total{source="log"}`
	testenv.WaitUntil(t, path+" from Redis", func() bool {
		before := n.SumMetric(fromLog)
		return ok(n.RequireStatus(200, n.Get(path)).M) && n.SumMetric(fromLog) == before
	})
}

func hasPaidClaims(expected int) func(testnode.M) bool {
	return func(page testnode.M) bool {
		paid := 0
		for _, claim := range page.GetList("items") {
			if claim.GetString("status") == "paid" {
				paid++
			}
		}
		return paid == expected && len(page.GetList("items")) == expected
	}
}

func TestProjector_RecoversFromRedisRollbackWithoutOverselling(t *testing.T) {
	t.Parallel()
	redis, err := devstack.StartRedis(t.Context(), t.TempDir(), devstack.RedisOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, redis.Close()) })
	n := testnode.New(t).StartNode(func(c *server.Config) { c.RedisURL = redis.URL + "?" + testenv.RedisTimeouts })
	id := n.SendPacket("alice", "equal", 100, 10)
	claims := "/v1/packets/" + id + "/claims"
	claim := func(from, count int) map[string]int {
		return testnode.CountResponses(testnode.RunConcurrently(count, func(i int) *testnode.Response { return n.ClaimShare(id, fmt.Sprint("user", from+i)) }))
	}
	claim(0, 3)
	waitForRedisRead(t, n, claims, hasPaidClaims(3))
	require.NoError(t, n.Redis.Client.Save(t.Context()).Err())
	claim(3, 4)
	waitForRedisRead(t, n, claims, hasPaidClaims(7))

	require.NoError(t, redis.Crash())
	require.NoError(t, redis.Start(t.Context()))
	require.Equal(t, map[string]int{"ok": 7, "created": 3, "sold_out": 5}, claim(0, 15))
	waitForRedisRead(t, n, claims, hasPaidClaims(10))

	require.NoError(t, n.Redis.Client.FlushAll(t.Context()).Err())
	require.EqualValues(t, 10, n.RequireStatus(200, n.Get("/v1/accounts/user0")).GetInt("available"), "a missing key is not a zero")
	waitForRedisRead(t, n, claims, hasPaidClaims(10))
	waitForRedisRead(t, n, "/v1/accounts/user0", func(m testnode.M) bool { return m.GetInt("available") == 10 })
}

func TestReset_ScansRedisOnce(t *testing.T) {
	t.Parallel()
	server, err := devstack.StartRedis(t.Context(), t.TempDir(), devstack.RedisOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	client, err := redisx.Open(server.URL + "?" + testenv.RedisTimeouts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	ctx := t.Context()
	ledger := projections.Redis{Client: client, Namespace: "ns", Store: testnode.New(t).Store}
	kept := []string{ledger.KeyPrefix() + ":accounts:0:{12}:a:{1}:x:", ledger.KeyPrefix() + ":accounts:0:{12}:cursor", ledger.KeyPrefix() + ":accounts:1:{1}:a:ann", ledger.KeyPrefix() + ":packets:0:{1}:p:RP_1", "ns:other:accounts:0:{1}:a:ann"}
	for _, key := range append([]string{ledger.KeyPrefix() + ":accounts:0:{1}:a:ann", ledger.KeyPrefix() + ":accounts:0:{1}:cursor", ledger.KeyPrefix() + ":accounts:0:{2}:a:{12}:b"}, kept...) {
		require.NoError(t, client.Set(ctx, key, "x", 0).Err())
	}

	require.NoError(t, ledger.NewSinks()[0].Reset(ctx, []int{1, 2, 3}))

	require.ElementsMatch(t, kept, client.Keys(ctx, "*").Val())
	require.Contains(t, client.Info(ctx, "commandstats").Val(), "cmdstat_scan:calls=1,")
}

func TestApplyScript_IsIdempotent(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	proxy, url, err := faultproxy.StartURL(cluster.Config.RedisURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	n := cluster.StartNode(func(c *server.Config) { c.RedisURL = url })
	id := n.SendPacket("alice", "equal", 20, 2)
	waitForRedisRead(t, n, "/v1/packets/"+id, func(testnode.M) bool { return true })

	dropped := proxy.DropReply([]byte(`"s":"pending"`))
	n.RequireStatus(201, n.ClaimShare(id, "bob"))
	<-dropped

	waitForRedisRead(t, n, "/v1/packets/"+id+"/claims", hasPaidClaims(1))
	waitForRedisRead(t, n, "/v1/packets/"+id, func(m testnode.M) bool { return m.GetInt("paid_count") == 1 && m.GetInt("claimed_amount") == 10 })
}

func TestProjector_ToleratesDuplicateAndReorderedRecords(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode(testnode.WithRoles(server.API, server.Projections), func(c *server.Config) { c.StallTimeout = time.Hour })
	id := n.SendPacket("alice", "equal", 1990, 2)
	events := cluster.ListEvents()[1:] // without the ledger settings
	publisher, err := bus.NewPublisher(cluster.Config.Kafka, cluster.Config.Log)
	require.NoError(t, err)
	for _, position := range []int{1, 3, 2, 2, 3} {
		require.NoError(t, publisher.Publish(events[position-1:position]))
	}
	require.NoError(t, publisher.Close())

	waitForRedisRead(t, n, "/v1/packets/"+id, func(m testnode.M) bool { return m.GetInt("amount") == 1990 })
	waitForRedisRead(t, n, "/v1/accounts/alice", func(m testnode.M) bool { return m.GetInt("available") == 0 })
	report, err := n.Redis.Check(t.Context(), n.Store, projections.Models, func(int64, int64) {}, func(d projections.Difference) error {
		return fmt.Errorf("a read model differs from the log: %+v", d)
	})
	require.NoError(t, err)
	require.Positive(t, report.Values)
}

func TestReader_FallsBackToLogWhenProjectionsLag(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	workers, n := cluster.StartNode(testnode.WithRoles(server.Relay, server.Projections, server.Sagas)), cluster.StartNode(testnode.WithRoles(server.API))
	id := n.SendPacket("alice", "equal", 50, 5)
	for i := range 3 {
		n.RequireStatus(201, n.ClaimShare(id, fmt.Sprint("user", i)))
	}
	waitForRedisRead(t, n, "/v1/packets/"+id+"/claims", hasPaidClaims(3))
	waitForRedisRead(t, n, "/v1/accounts/alice", func(m testnode.M) bool { return m.GetInt("available") == 0 })
	firstPage := n.Get("/v1/packets/" + id + "/claims?limit=2")
	require.NoError(t, workers.Close())

	deposit, claim := n.DepositFunds("alice", 7), n.ClaimShare(id, "user3")

	require.EqualValues(t, 7, n.Get("/v1/accounts/alice", deposit.GetConsistencyHeader()...).GetInt("available"))
	require.EqualValues(t, 4, n.Get("/v1/packets/"+id, append(claim.GetConsistencyHeader(), deposit.GetConsistencyHeader()...)...).GetInt("claimed_count"))
	rest := n.Get("/v1/packets/"+id+"/claims?cursor="+firstPage.GetString("next_cursor"), claim.GetConsistencyHeader()...).GetList("items")
	require.Equal(t, []string{"user2", "user3"}, []string{rest[0].GetString("user_id"), rest[1].GetString("user_id")}, "a page from Redis goes on in the log")
	n.RequireStatus(200, n.Get("/v1/packets/"+n.SendPacket("alice", "equal", 1, 1)))
	n.WaitForBalance("alice", 7) // without a token, too, a read is only so old
}

func TestProjector_ExpiresFinishedPacketsAndIdleAccounts(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	open, finished := n.SendPacket("alice", "equal", 20, 2), n.SendPacket("alice", "equal", 10, 1)
	n.RequireStatus(201, n.ClaimShare(finished, "bob"))
	waitForRedisRead(t, n, "/v1/packets/"+finished, func(m testnode.M) bool { return m.GetString("seed") != "" })
	waitForRedisRead(t, n, "/v1/accounts/bob", func(m testnode.M) bool { return m.GetInt("available") == 10 })

	for pattern, expires := range map[string]bool{"*" + open: false, "*" + finished: true, "*:a:bob": true} {
		keys := n.Redis.Client.Keys(t.Context(), pattern).Val()
		require.NotEmpty(t, keys)
		for _, key := range keys {
			ttl := n.Redis.Client.TTL(t.Context(), key).Val()
			require.Equal(t, expires, ttl > 0 && ttl <= projections.Retention, "%s: %v", key, ttl)
			n.Redis.Client.Del(t.Context(), key)
		}
	}
	require.Equal(t, "bob", n.Get("/v1/packets/" + finished + "/claims").GetList("items")[0].GetString("user_id"))
	require.EqualValues(t, 10, n.Get("/v1/accounts/bob").GetInt("available"))
}
