package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func startNodeBehindProxy(t *testing.T, cluster *testnode.Cluster, roles ...string) (*testnode.Node, *faultproxy.Proxy) {
	proxy, url, err := faultproxy.StartURL(cluster.Config.Postgres[0].URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	return cluster.StartNode(testnode.WithRoles(roles...), func(c *server.Config) { c.Postgres = eventstore.NewSingleDatabaseMap(url) }), proxy
}

func TestCommit_AppliesOnceWhenReplyIsLost(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n, proxy := startNodeBehindProxy(t, cluster, server.API)
	id := n.SendPacket("alice", "lucky", 1000, 10)

	proxy.DropReply([]byte(faultproxy.SegmentPattern))
	lost := n.RequireProblem(503, "outcome_unknown", n.WithoutRetries().ClaimShare(id, "bob"))
	require.NotEmpty(t, lost.Header.Get("Retry-After"))

	replay := n.RequireStatus(200, n.ClaimShare(id, "bob"))
	require.EqualValues(t, 2, n.RequireStatus(201, n.ClaimShare(id, "carol")).GetInt("draw"))
	require.Equal(t, []string{"share.claimed"}, cluster.ListSagaEventTypes(id, "bob"))
	cluster.StartNode().WaitForBalance("bob", replay.GetInt("amount"))
}

func TestPostgresOutage_RejectsCommandsAndRecovers(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n, proxy := startNodeBehindProxy(t, cluster, server.Roles...)
	id := n.SendPacket("alice", "equal", 20, 2)

	proxy.RefuseConnections()
	proxy.CloseConnections()
	n.RequireProblem(503, "unavailable", n.WithoutRetries().ClaimShare(id, "bob"))
	n.RequireProblem(503, "unavailable", n.WithoutRetries().Get("/readyz"))
	n.RequireStatus(200, n.Get("/healthz"))

	proxy.ClearFaults()
	testenv.WaitUntil(t, "claims to work again", func() bool { return n.ClaimShare(id, "bob").Status == 201 })
	n.WaitForBalance("bob", 10)
}

func TestReadinessProbes_DoNotExhaustPool(t *testing.T) {
	t.Parallel()
	n, proxy := startNodeBehindProxy(t, testnode.New(t), server.API)
	countAcquires := n.Store.GetShardDatabase(0).ConnectionRequestCount
	proxy.DropTraffic()
	defer proxy.ClearFaults()
	before := countAcquires()
	require.Equal(t, map[string]int{"unavailable": 128}, testnode.CountResponses(testnode.RunConcurrently(128, func(int) *testnode.Response { return n.WithoutRetries().Get("/readyz") })))
	require.Less(t, countAcquires()-before, int64(64))
}

func TestRedisAndKafkaOutage_ClaimsArePaidAndReadable(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	nobody := "127.0.0.1:" + testenv.ReservePorts(t, 1)[0]
	n := cluster.StartNode(func(c *server.Config) { c.RedisURL, c.Kafka.Brokers = "redis://"+nobody, []string{nobody} })
	id := n.SendPacket("alice", "equal", 20, 2)

	n.RequireStatus(201, n.ClaimShare(id, "bob"))

	n.WaitForClaim(id, "bob", "paid")
	n.WaitForBalance("bob", 10)
	require.Len(t, n.Get("/v1/packets/"+id+"/claims").GetList("items"), 1)
	// Events are counted when their cursor is stored, which is after the payout.
	testenv.WaitUntil(t, "the backfill to be counted", func() bool { return n.SumMetric(`hongbao_bus_refilled_events_total{consumer="sagas"}`) > 0 })
}
