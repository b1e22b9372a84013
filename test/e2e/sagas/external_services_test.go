package sagas_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestPayout_UnknownOutcomeIsNotRejection(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	w.Config.Settings.Values.WebhookDeadlineMillis = (5 * time.Minute).Milliseconds()
	n := w.StartNode(func(c *server.Config) { c.WebhookTimeout = 500 * time.Millisecond })
	runCase := func(name string, test func(t *testing.T, c testnode.Client, user, packet string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newSubtestClient(t, n)
			test(t, c, name, c.SendPacket("sender of "+name, "equal", 100, 1))
		})
	}

	for name, response := range map[string]int{"timeout": hang, "404": 404, "500": 500, "422 without the code": 422} {
		runCase(name, func(t *testing.T, c testnode.Client, user, packet string) {
			w.issuer.setResponses("coupon.issue", user, response, http.StatusOK)
			w.app.setResponses("payout.notify", user, response, http.StatusOK)
			c.ClaimShare(packet, user)
			c.WaitForBalance(user, 100)
			c.WaitForClaim(packet, user, "paid")
			require.Equal(t, paidSaga, w.ListSagaEventTypes(packet, user))
			requireSameMessage(t, w.issuer.listCalls("coupon.issue", packet))
			requireSameMessage(t, w.app.listCalls("payout.notify", packet))
			require.Empty(t, w.issuer.listCalls("coupon.revoke", packet))
		})
	}

	runCase("after the deadline the winner is paid and the message is parked", func(t *testing.T, c testnode.Client, user, packet string) {
		w.app.setResponses("payout.notify", user, 404)
		w.app.setResponses("packet.finished", "", 500)
		c.ClaimShare(packet, user)
		require.Equal(t, "payout_notify", waitForTaskState(c, formatPayoutID(packet, user), "stuck").GetString("kind"))
		require.Equal(t, paidSaga[:4], w.ListSagaEventTypes(packet, user))
		w.ageTasks(t, packet, 5*time.Minute)
		c.WaitForBalance(user, 100)
		waitForTaskState(c, "webhook/"+w.app.listCalls("payout.notify", packet)[0].ID, "parked")

		finished := "webhook/" + w.app.waitForCalls(t, "packet.finished", packet, 1)[0].ID
		// The task is not made due, because a second concurrent attempt could park it again after the redrive.
		executeSQL(t, w.Store.GetShardDatabase(0), `UPDATE tasks SET tried_since = tried_since - $2::interval WHERE key = $1`, finished, 5*time.Minute)
		waitForTaskState(c, finished, "parked")
		// A redrive gets a whole new deadline.
		c.PostAdminAction(formatTaskPath(finished) + "/retry")
		c.WaitForResponse(formatTaskPath(finished), func(m M) bool { return m.GetInt("attempts") >= 2 && m.GetString("state") == "stuck" })
		requireSameMessage(t, w.app.listCalls("packet.finished", packet))
	})

	runCase("the issuer has no deadline, and does not use up the app's", func(t *testing.T, c testnode.Client, user, packet string) {
		w.issuer.setResponses("coupon.issue", user, 500)
		w.app.setResponses("payout.notify", user, 500, 500, 500, 500, reject)
		c.ClaimShare(packet, user)
		waitForTaskState(c, formatPayoutID(packet, user), "stuck")
		w.ageTasks(t, packet, time.Hour)
		w.issuer.waitForCalls(t, "coupon.issue", packet, 8)
		require.Equal(t, paidSaga[:3], w.ListSagaEventTypes(packet, user))
		w.issuer.setResponses("coupon.issue", user, http.StatusOK)
		w.requireReversed(t, c, packet, user, "app_rejected", rejectedAtNotify)
	})
}

func claimMany(c testnode.Client, packet string, n int) {
	claims := make([]M, n)
	for i := range claims {
		claims[i] = M{"packet_id": packet, "user_id": fmt.Sprint("user", i)}
	}
	c.RequireStatus(200, c.Post("/v1/claims/batch", M{"claims": claims}))
}

func TestPayout_UnresponsiveAppBlocksNoOtherTaskKind(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	w.Config.WebhookTimeout, w.Config.TaskLease = time.Hour, time.Hour
	n := w.StartNode()
	w.app.setResponses("payout.notify", "", hang)
	const slots = 512
	blockedPacket := n.SendPacket("alice", "equal", slots+1, slots+1)
	claimMany(n.Client, blockedPacket, slots+1)
	w.app.waitForCalls(t, "payout.notify", blockedPacket, slots)

	// This packet is on the same shard, so its events follow the blocked claims in the same partition. It covers the
	// issuer, a reversal, a timer and informational webhooks.
	w.issuer.setResponses("coupon.issue", "bob", reject)
	packet := n.SendPacket("alice", "equal", 100, 1, M{"ttl_seconds": 1800})
	n.ClaimShare(packet, "bob")
	w.requireReversed(t, n.Client, packet, "bob", "issuer_refused", rejectedAtCoupon)
	w.AdvanceClock(30 * time.Minute)
	w.app.waitForCalls(t, "packet.refunded", packet, 1)
	require.Len(t, w.app.listCalls("payout.notify", blockedPacket), slots)
}

func TestPayout_PaysAtDeadlineWhenTimeoutExceedsLease(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	w.Config.WebhookTimeout = time.Hour
	w.Config.TaskLease = 2 * time.Second
	w.Config.Settings.Values.WebhookDeadlineMillis = 1000
	n := w.StartNode()
	w.app.setResponses("payout.notify", "", hang)
	packet := n.SendPacket("alice", "equal", 100, 1)
	n.ClaimShare(packet, "bob")
	n.WaitForBalance("bob", 100)
}

func TestWorkers_RunEachTaskOnceOnTwoDatabases(t *testing.T) {
	t.Parallel()
	all := eventstore.NewSingleDatabaseMap("")[0].Shards
	cluster := testnode.NewOnDatabases(t, []eventstore.Placement{{URL: testenv.CreateDatabase(t), Shards: all[:32]}, {URL: testenv.CreateDatabase(t), Shards: all[32:]}})
	w := &fixture{cluster, newMockService(t), nil}
	w.Config.Webhook = w.app.Endpoint
	w.Config.WebhookTimeout = time.Hour
	w.Config.TaskLease = time.Hour
	n := w.StartNode()

	// A task that a moved shard has left behind does not run, and is not shown.
	first := w.Store.Databases()[0]
	executeSQL(t, first, `ALTER TABLE tasks DISABLE TRIGGER check_task_shard`)
	executeSQL(t, first, `INSERT INTO tasks (key, shard, kind, payload, trace, due_at, cause) VALUES ('webhook/left', 40, 'webhook', '{}', '', now(), 'x')`)
	require.Empty(t, n.Get("/v1/sagas").GetList("items"))

	// Three nodes compete for 300 due tasks. Their due times are before the start of the first node's incremental
	// scan.
	w.StartNode(testnode.WithRoles(server.Sagas))
	w.StartNode(testnode.WithRoles(server.Sagas))
	executeSQL(t, first, `INSERT INTO tasks (key, shard, kind, payload, trace, due_at)
		SELECT 'webhook/' || i, i % 32, 'webhook', format('{"id":"%s","type":"test","data":{}}', i), '', now() - interval '1 day'
		FROM generate_series(1, 300) i`)
	packet := n.SendPacket("alice", "equal", 50, 50)
	claimMany(n.Client, packet, 50)
	require.EqualValues(t, 50, n.WaitForFinalPacket(packet).GetInt("paid_count"))
	testenv.WaitUntil(t, "the tasks", func() bool { return countRows(t, first, `tasks WHERE key ~ '^webhook/\d' AND state = 'done'`) == 300 })

	require.Len(t, w.app.listCalls("test", ""), 300)
	require.Len(t, w.app.listCalls("payout.notify", packet), 50)
	require.Zero(t, countRows(t, first, `tasks WHERE key = 'webhook/left' AND attempts > 0`))
	testenv.WaitUntil(t, "finished payouts to leave the table", func() bool {
		return countRows(t, w.Store.GetShardDatabase(domain.PacketID(packet).Shard()), `tasks WHERE key LIKE 'payout/%'`) == 0
	})
}
