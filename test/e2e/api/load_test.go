package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func newDegradationCluster(t *testing.T) *testnode.Cluster {
	cluster := testnode.New(t)
	cluster.Config.LoadShedding.Interval = 50 * time.Millisecond
	return cluster
}

func isLevelActive(n *testnode.Node, level int) bool {
	return n.RequireStatus(200, n.Get("/v1/degradation")).GetList("levels")[level-1]["active"].(bool)
}

func waitForLevel(n *testnode.Node, level int, on bool) {
	n.T.Helper()
	testenv.WaitUntil(n.T, fmt.Sprint("level ", level, " to be ", on), func() bool { return isLevelActive(n, level) == on })
}

func setLevel(n *testnode.Node, level int, mode string) *testnode.Response {
	n.T.Helper()
	return n.RequireStatus(200, n.Post("/v1/degradation", M{"level": level, "mode": mode, "reason": "a test"}))
}

func TestDegradationOverride_AppliesToEveryNode(t *testing.T) {
	t.Parallel()
	cluster := newDegradationCluster(t)
	cluster.Config.Roles, cluster.Config.LoadShedding.MinRate = []string{server.API}, 1
	a, b := cluster.StartNode(), cluster.StartNode(func(c *server.Config) { c.LoadShedding.EqualOnly = true })
	b.DepositFunds("alice", 1000)
	key, lucky := testnode.NewIdempotencyHeader(), M{"sender_id": "alice", "kind": "lucky", "amount": 100, "count": 100}
	id := b.RequireStatus(201, b.Post("/v1/packets", lucky, key...)).GetString("id")

	require.EqualValues(t, 1, setLevel(a, 1, "on").GetInt("level"))
	waitForLevel(b, 1, true)
	require.NotEmpty(t, b.RequireProblem(503, "overloaded", b.Get("/v1/packets/"+id+"/claims")).Header.Get("Retry-After"))
	b.RequireStatus(200, b.Get("/v1/packets/"+id))
	b.RequireStatus(201, b.ClaimShare(id, "ann"))
	b.RequireProblem(503, "overloaded", b.Post("/v1/packets", lucky, testnode.NewIdempotencyHeader()...))
	require.Equal(t, id, b.RequireStatus(201, b.Post("/v1/packets", lucky, key...)).GetString("id"), "a replay returns the first result")
	b.SendPacket("alice", "equal", 10, 10)
	a.SendPacket("alice", "lucky", 10, 10)
	require.EqualValues(t, 1, b.SumMetric(`hongbao_degradation_active{level="1"`))
	require.EqualValues(t, 1, b.SumMetric("hongbao_shed_reads_total"))
	waitForLevel(cluster.StartNode(), 1, true) // a node that starts later

	setLevel(b, 1, "auto")
	b.RequireStatus(200, b.Get("/v1/packets/"+id+"/claims"))
	waitForLevel(a, 1, false)

	// A batch takes a slot proportional to its size, so the pacer's queue is then full.
	setLevel(a, 3, "on")
	var claims []M
	for i := range 99 {
		claims = append(claims, M{"packet_id": id, "user_id": fmt.Sprint("user", i)})
	}
	require.EqualValues(t, 201, a.RequireStatus(200, a.Post("/v1/claims/batch", M{"claims": claims})).GetList("results")[98].GetInt("status"))
	a.RequireProblem(503, "overloaded", a.ClaimShare(id, "late"))
	a.RequireProblem(503, "overloaded", a.Post("/v1/packets", lucky, testnode.NewIdempotencyHeader()...))
	setLevel(a, 3, "off")
	a.RequireProblem(409, "sold_out", a.ClaimShare(id, "late"))
	a.RequireStatus(200, a.ClaimShare(id, "ann"))
	a.RequireProblem(404, "not_found", a.ClaimShare("RP_1", "ann"))

	status := a.WaitForResponse("/v1/status", func(m M) bool { return m.GetObject("lag").GetInt("sagas") == int64(len(cluster.ListEvents())) })
	for outcome, expected := range map[string]int64{"won": 99, "repeated": 1, "sold_out": 1, "refused": 1, "failed": 1} {
		require.Equal(t, expected, status.GetObject("claims").GetInt(outcome), outcome)
	}
	testenv.WaitUntil(t, "the success rate", func() bool { return a.SumMetric("red_packet_take_success_rate") == 1-float64(1)/float64(103) })

	for _, invalid := range []M{{"level": 4, "mode": "on", "reason": "x"}, {"level": 1, "mode": "ON", "reason": "x"}, {"level": 1, "mode": "on"}} {
		a.RequireProblem(400, "invalid_request", a.Post("/v1/degradation", invalid))
	}
	var overrides []string
	for _, e := range cluster.ListEvents() {
		if e.Type == (domain.OperatorActed{}).Type() {
			action, err := eventstore.DecodePayloadAs[domain.OperatorActed](e)
			require.NoError(t, err)
			overrides = append(overrides, action.Target)
		}
	}
	require.Equal(t, []string{"L1=on", "L1=auto", "L3=on", "L3=off"}, overrides)

	// A restore undoes the last override.
	isLost := false
	cluster.RewriteEvents(0, func(e *eventstore.Event) bool {
		isLost = isLost || strings.Contains(string(e.Data), "L3=off")
		return !isLost
	})
	_, err := testenv.GetPool(cluster.Store.GetShardDatabase(0)).Exec(t.Context(), `SET LOCAL session_replication_role = replica;
		UPDATE heads SET (position, hash) = (SELECT position, hash FROM segments WHERE shard = 0 ORDER BY position DESC LIMIT 1) WHERE shard = 0;
		DELETE FROM event_pointers USING heads WHERE shard = 0 AND location % 64 = shard AND location / 64 > position`)
	require.NoError(t, err)
	b.WaitForResponse("/v1/degradation", func(m M) bool { return m.GetList("levels")[2].GetString("mode") == "on" })
}

func TestRequestRate_ActivatesAndDeactivatesL1(t *testing.T) {
	t.Parallel()
	n := newDegradationCluster(t).StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.LoadShedding.Rate = 0.5 })
	testenv.WaitUntil(t, "lists to be shed", func() bool { return n.Get("/v1/packets/RP_1/claims").Status == 503 })
	testenv.WaitUntil(t, "L1 to end", func() bool { return n.SumMetric(`hongbao_degradation_active{level="1"`) == 0 })
}

func TestL2_BypassesFailingOrBusyRedis(t *testing.T) {
	t.Parallel()
	cluster := newDegradationCluster(t)
	proxy, redisURL, err := faultproxy.StartURL(cluster.Config.RedisURL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	cluster.Config.Roles = []string{server.API}
	n := cluster.StartNode(func(c *server.Config) { c.RedisURL = redisURL })
	manual := cluster.StartNode(func(c *server.Config) { c.RedisURL, c.LoadShedding.RedisManual = redisURL, true })

	proxy.RefuseConnections()
	proxy.CloseConnections()
	waitForLevel(n, 2, true)
	waitForLevel(manual, 2, true)
	id := n.SendPacket("alice", "equal", 10, 10)
	for _, path := range []string{"/v1/packets/" + id, "/v1/accounts/alice"} {
		before := n.SumMetric(`hongbao_reads_total{source="local"`)
		testenv.WaitUntil(t, "a cached result to be reused", func() bool {
			n.RequireStatus(200, n.Get(path))
			n.RequireStatus(200, n.Get(path))
			return n.SumMetric(`hongbao_reads_total{source="local"`) > before
		})
	}
	require.EqualValues(t, 7, n.Get("/v1/accounts/alice", n.DepositFunds("alice", 7).GetConsistencyHeader()...).GetInt("available"))
	n.Get("/v1/packets/" + id)
	require.EqualValues(t, 1, n.Get("/v1/packets/"+id, n.ClaimShare(id, "ann").GetConsistencyHeader()...).GetInt("claimed_count"))
	n.ClaimShare(id, "bob")
	n.WaitForResponse("/v1/packets/"+id, func(m M) bool { return m.GetInt("claimed_count") == 2 })

	proxy.ClearFaults()
	waitForLevel(n, 2, false)
	manual.WaitForResponse("/v1/status", func(m M) bool { return m["redis_up"].(bool) })
	require.True(t, isLevelActive(manual, 2))
	setLevel(n, 2, "auto")
	waitForLevel(manual, 2, false)

	lowThresholdNode := cluster.StartNode(func(c *server.Config) { c.LoadShedding.RedisCPU, c.LoadShedding.RecoveryDelay = 1e-6, time.Hour })
	waitForLevel(lowThresholdNode, 2, true)
	lowThresholdNode.WaitForResponse("/v1/status", func(m M) bool {
		return m["redis_up"].(bool) && lowThresholdNode.SumMetric("hongbao_redis_cpu_ratio") > 0
	})
}

func TestL3_MeasuresLagFromPostgres(t *testing.T) {
	t.Parallel()
	cluster := newDegradationCluster(t)
	cluster.Config.LoadShedding.Lag = 300 * time.Millisecond
	n := cluster.StartNode(testnode.WithRoles(server.API))
	id := n.SendPacket("alice", "equal", 10_000, 10_000)
	testenv.WaitUntil(t, "a long lag", func() bool { return n.SumMetric("hongbao_payout_lag_seconds") > 0.6 })
	require.Zero(t, n.SumMetric(`hongbao_degradation_changes_total{level="3"`), "no consumer runs, so throttling would not help")

	// A consumer on another node that progresses, but falls further behind.
	shard, cursor := domain.PacketID(id).Shard(), int64(0)
	advance := func(to int64) {
		require.NoError(t, cluster.Store.GetShardDatabase(shard).AdvanceCursors(t.Context(),
			eventstore.CursorAdvance{Reader: sagas.Reader, To: map[int]eventstore.Cursor{shard: {Position: to}}}))
	}
	var claims []M
	for i := range 300 {
		claims = append(claims, M{"packet_id": id, "user_id": fmt.Sprint("user", i)})
	}
	n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": claims}))
	testenv.WaitUntil(t, "L3", func() bool {
		cursor = min(cursor+1, 300)
		advance(cursor)
		return n.SumMetric(`hongbao_degradation_changes_total{level="3"`) > 0
	})

	waitForLevel(n, 3, false)

	// A consumer that is too starved to advance its cursor still writes payout steps.
	changes := n.SumMetric(`hongbao_degradation_changes_total{level="3"`)
	waiting := slices.DeleteFunc(cluster.ListEvents(), func(e *eventstore.Event) bool { return e.Type != domain.ShareClaimed{}.Type() })
	testenv.WaitUntil(t, "L3 again", func() bool {
		claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](waiting[0])
		require.NoError(t, err)
		waiting = append(waiting[1:], waiting[0])
		for _, step := range []*commands.PayoutAction{commands.Reserve, commands.Deduct} {
			require.NoError(t, testenv.RetryTransient(func() error {
				_, err := n.Commands.ExecutePayoutStep(t.Context(), &commands.PayoutStep{Claim: claim, Actions: []*commands.PayoutAction{step}})
				return err
			}))
		}
		return n.SumMetric(`hongbao_degradation_changes_total{level="3"`) > changes
	})

	// The cursor matches no event in the log, so real consumers start from the beginning.
	worker := cluster.StartNode()
	worker.WaitForResponse("/v1/status", func(m M) bool { return m.GetObject("payouts").GetInt("paid") >= 300 })
	n.WaitForResponse("/v1/status", func(m M) bool {
		lag := m.GetObject("lag")
		return m.GetInt("level") == 0 && lag.GetInt("sagas")+lag.GetInt("relay")+lag.GetInt("projections") == 0
	})
}
