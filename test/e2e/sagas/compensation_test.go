package sagas_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// listReversedSagaEvents returns the types of a claim, the given events, the failure notification and the
// reversal.
func listReversedSagaEvents(between string) []string {
	return strings.Fields("share.claimed " + between + " payout.failure_noticed claim.reversed")
}

var (
	rejectedAtCoupon = listReversedSagaEvents("quota.reserved share.deducted payout.refused share.restored quota.released")
	rejectedAtNotify = listReversedSagaEvents("quota.reserved share.deducted coupon.issued payout.refused coupon.revoked share.restored quota.released")
)

func (w *fixture) requireReversed(t *testing.T, c testnode.Client, packet, user, reason string, saga []string) {
	t.Helper()
	require.Equal(t, reason, c.WaitForClaim(packet, user, "reversed").GetString("reason"))
	require.Equal(t, saga, w.ListSagaEventTypes(packet, user))
	notification := w.app.waitForCalls(t, "claim.reversed", packet, 1)[0]
	require.Equal(t, reason, notification.Data.Reason)
	require.EqualValues(t, user, notification.Data.User)
}

// requireFullQuota proves that none of user's quota is still reserved.
func (w *fixture) requireFullQuota(c testnode.Client, user string) {
	w.app.setResponses("payout.notify", user, http.StatusOK)
	packet := c.SendPacket(user+"-friend", "equal", 1000, 1)
	c.ClaimShare(packet, user)
	c.WaitForClaim(packet, user, "paid")
	c.WaitForBalance(user, 1000)
}

// startLimitedSagaNode starts the sagas role with a daily quota of 1,000 and a balance cap of 5,000.
func (w *fixture) startLimitedSagaNode() *testnode.Node {
	sagaNode := w.StartNode(testnode.WithRoles(server.Sagas))
	sagaNode.Commands.SetRules(domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {DailyReceived: 1000, MaxBalance: 5000}}})
	return sagaNode
}

// newCaseRunner returns a function that runs a parallel subtest of t with a client of n.
func newCaseRunner(t *testing.T, n *testnode.Node) func(name string, test func(*testing.T, testnode.Client)) {
	return func(name string, test func(*testing.T, testnode.Client)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSubtestClient(t, n))
		})
	}
}

func TestPayout_CompensatesAfterAnEarlierCommand(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	// The claims are made while no saga runs, so that another command can precede the payout.
	apiNode := w.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))

	cancelled := apiNode.SendPacket("cancelled-sender", "equal", 300, 3)
	apiNode.ClaimShare(cancelled, "late")
	apiNode.PostAdminAction("/v1/packets/" + cancelled + "/cancel")

	overtaken := apiNode.SendPacket("overtaken-sender", "equal", 1000, 1)
	apiNode.ClaimShare(overtaken, "overtaken")
	for _, e := range w.ListEvents() {
		if e.Key == eventstore.FormatClaimKey(domain.PacketID(overtaken), "overtaken") {
			claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](e)
			require.NoError(t, err)
			require.NoError(t, testenv.RetryTransient(func() error {
				_, err := apiNode.Commands.ExecutePayoutStep(t.Context(), &commands.PayoutStep{Claim: claim, Actions: []*commands.PayoutAction{commands.Release}})
				return err
			}))
		}
	}
	waitForMetric(t, apiNode.Client, "hongbao_saga_oldest_age_seconds", func(age float64) bool { return age > 0 })
	w.startLimitedSagaNode()
	runCase := newCaseRunner(t, apiNode)

	runCase("deduct: a cancelled packet, whose sender gets the share", func(t *testing.T, c testnode.Client) {
		w.requireReversed(t, c, cancelled, "late", "packet_cancelled", listReversedSagaEvents("quota.reserved share.refused quota.released"))
		require.EqualValues(t, 300, c.WaitForFinalPacket(cancelled).GetInt("refunded_amount"))
		c.WaitForBalance("cancelled-sender", 300)
		refunds := w.app.waitForCalls(t, "packet.refunded", cancelled, 2)
		require.ElementsMatch(t, []int64{200, 100}, []int64{refunds[0].Data.Amount, refunds[1].Data.Amount})
		require.NotEqual(t, refunds[0].ID, refunds[1].ID)
		w.requireFullQuota(c, "late")
	})

	runCase("a compensation before its step prevents the step", func(t *testing.T, c testnode.Client) {
		w.requireReversed(t, c, overtaken, "overtaken", "undone_before_step", listReversedSagaEvents("quota.released"))
		w.requireFullQuota(c, "overtaken")
	})
}

func TestPayout_CompensatesRejectedSteps(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	apiNode := w.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))
	sagaNode := w.startLimitedSagaNode()
	runCase := newCaseRunner(t, apiNode)

	runCase("no step is rejected", func(t *testing.T, c testnode.Client) {
		packet := c.SendPacket("happy-sender", "equal", 100, 1)
		c.ClaimShare(packet, "happy")
		finished := w.app.waitForCalls(t, "packet.finished", packet, 1)[0]
		require.Equal(t, paidSaga, w.ListSagaEventTypes(packet, "happy"))
		require.Empty(t, w.issuer.listCalls("coupon.revoke", packet))
		issue := w.issuer.listCalls("coupon.issue", packet)[0]
		notify := w.app.listCalls("payout.notify", packet)[0]
		share := domain.Share{Packet: domain.PacketID(packet), User: "happy", Currency: "CNY", Amount: 100}
		require.Equal(t, share, issue.Data.Share)
		require.Equal(t, share, notify.Data.Share)
		require.Len(t, map[string]bool{issue.ID: true, notify.ID: true, finished.ID: true}, 3)
	})

	runCase("reserve: the daily quota", func(t *testing.T, c testnode.Client) {
		w.requireFullQuota(c, "greedy")
		packet := c.SendPacket("quota-sender", "equal", 1, 1)
		c.ClaimShare(packet, "greedy")
		w.requireReversed(t, c, packet, "greedy", "daily_quota_exceeded", listReversedSagaEvents("payout.refused"))
		require.Empty(t, w.issuer.listCalls("coupon.issue", packet))
	})

	runCase("reserve: a frozen account", func(t *testing.T, c testnode.Client) {
		c.PostAdminAction(testnode.FormatAccountPath("frozen") + "/freeze")
		packet := c.SendPacket("frozen-sender", "equal", 1, 1)
		w.ClaimOnStaleNode(packet, "frozen")
		w.requireReversed(t, c, packet, "frozen", "account_frozen", listReversedSagaEvents("payout.refused"))
	})

	runCase("coupon: the balance cap, after the issuer accepts", func(t *testing.T, c testnode.Client) {
		c.DepositFunds("rich", 4950)
		packet := c.SendPacket("cap-sender", "equal", 100, 1)
		c.ClaimShare(packet, "rich")
		w.requireReversed(t, c, packet, "rich", "balance_cap_exceeded", rejectedAtCoupon)
		require.NotEmpty(t, w.issuer.listCalls("coupon.revoke", packet))
		c.WaitForBalance("rich", 4950)
	})

	runCase("coupon: the issuer rejects", func(t *testing.T, c testnode.Client) {
		w.issuer.setResponses("coupon.issue", "unknown", reject)
		packet := c.SendPacket("issuer-sender", "equal", 100, 1)
		c.ClaimShare(packet, "unknown")
		w.requireReversed(t, c, packet, "unknown", "issuer_refused", rejectedAtCoupon)
		require.Empty(t, w.app.listCalls("payout.notify", packet))
	})

	runCase("notify: the app rejects, and the share returns to a sold-out packet", func(t *testing.T, c testnode.Client) {
		w.app.setResponses("payout.notify", "cheat", 500)
		packet := c.SendPacket("app-sender", "equal", 100, 1)
		c.ClaimShare(packet, "cheat")
		c.RequireProblem(409, "sold_out", c.ClaimShare(packet, "next"))
		w.app.setResponses("payout.notify", "cheat", reject)
		w.requireReversed(t, c, packet, "cheat", "app_rejected", rejectedAtNotify)
		require.NotEmpty(t, w.issuer.listCalls("coupon.revoke", packet))
		require.Equal(t, "reversed", c.RequireStatus(200, c.ClaimShare(packet, "cheat")).GetString("status"))
		c.RequireStatus(201, c.ClaimShare(packet, "next"))
		c.WaitForBalance("next", 100)
		require.EqualValues(t, 0, c.WaitForFinalPacket(packet).GetInt("refunded_amount"))
		w.requireFullQuota(c, "cheat")
	})

	runCase("a revocation is never dropped", func(t *testing.T, c testnode.Client) {
		w.app.setResponses("payout.notify", "undone", reject)
		w.issuer.setResponses("coupon.revoke", "undone", reject)
		packet := c.SendPacket("revoke-sender", "equal", 100, 1)
		c.ClaimShare(packet, "undone")
		w.issuer.waitForCalls(t, "coupon.revoke", packet, 1)
		for attempt := 1; attempt <= 3; attempt++ {
			seen := len(w.issuer.listCalls("coupon.revoke", packet))
			testenv.WaitUntil(t, "another attempt", func() bool {
				w.ageTasks(t, packet, 30*24*time.Hour)
				return len(w.issuer.listCalls("coupon.revoke", packet)) > seen
			})
			require.NoError(t, sagaNode.Sagas.Purge(t.Context(), time.Hour))
		}
		require.Equal(t, "payout_issuer", waitForTaskState(c, formatPayoutID(packet, "undone"), "stuck").GetString("kind"))
		require.False(t, slices.Contains(w.ListSagaEventTypes(packet, "undone"), "coupon.revoked"))

		w.issuer.setResponses("coupon.revoke", "undone", http.StatusOK)
		c.PostAdminAction(formatTaskPath(formatPayoutID(packet, "undone")) + "/retry")
		w.requireReversed(t, c, packet, "undone", "app_rejected", rejectedAtNotify)
		requireSameMessage(t, w.issuer.listCalls("coupon.revoke", packet))
	})
}

// computeKeyOrdinal returns the ordinal of the pointer to the event with key and eventType.
func computeKeyOrdinal(key, eventType string) int64 {
	sum := sha256.Sum256([]byte(key + "\x00" + eventType + "\x00"))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

func TestCompensation_ResumesAfterDatabaseError(t *testing.T) {
	t.Parallel()
	winnerShard := domain.UserID("bob").Shard()
	require.NotEqual(t, winnerShard, domain.UserID("alice").Shard())
	for name, testCase := range map[string]struct {
		hasWinnerDatabase bool
		lastCommittedType string
	}{
		"one database commits no compensation":        {false, "payout.refused"},
		"two databases commit the first compensation": {true, "share.restored"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var shardMap []string
			if testCase.hasWinnerDatabase {
				shardMap = []string{fmt.Sprint(winnerShard, "=", testenv.CreateDatabase(t))}
			}
			placements, err := eventstore.ParseShardMap(testenv.CreateDatabase(t), shardMap)
			require.NoError(t, err)
			cluster := testnode.NewOnDatabases(t, placements)
			n := cluster.StartNode()
			db := cluster.Store.GetShardDatabase(winnerShard)
			n.Commands.SetRules(domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {MaxBalance: 50}}})
			packet := n.SendPacket("alice", "equal", 100, 1)
			releaseOrdinal := computeKeyOrdinal(eventstore.FormatPayoutKey(domain.PacketID(packet), "bob"), "quota.released")
			executeSQL(t, db, fmt.Sprintf(`ALTER TABLE event_pointers ADD CONSTRAINT fault CHECK (ordinal <> %d)`, releaseOrdinal))
			cluster.ClaimOnStaleNode(packet, "bob")
			require.Equal(t, "payout", waitForTaskState(n.Client, formatPayoutID(packet, "bob"), "stuck").GetString("kind"))
			committedTypes := rejectedAtCoupon[:slices.Index(rejectedAtCoupon, testCase.lastCommittedType)+1]
			testenv.WaitUntil(t, "the saga to stop after "+testCase.lastCommittedType, func() bool {
				return slices.Equal(committedTypes, cluster.ListSagaEventTypes(packet, "bob"))
			})
			executeSQL(t, db, `ALTER TABLE event_pointers DROP CONSTRAINT fault`)
			n.WaitForClaim(packet, "bob", "reversed")
			require.Equal(t, rejectedAtCoupon, cluster.ListSagaEventTypes(packet, "bob"))
		})
	}
}

// Nodes have different configurations while the issuer's settings are rolled out.
func TestCompensation_NodeWithoutIssuerDoesNotSkipRevocation(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	apiNode := w.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))
	issuerNode := w.StartNode(testnode.WithRoles(server.Sagas))
	w.app.setResponses("payout.notify", "bob", 500)
	packet := apiNode.SendPacket("alice", "equal", 100, 1)
	apiNode.ClaimShare(packet, "bob")
	w.app.waitForCalls(t, "payout.notify", packet, 1)
	require.NoError(t, issuerNode.Close())

	w.app.setResponses("payout.notify", "bob", reject)
	w.StartNode(testnode.WithRoles(server.Sagas), func(c *server.Config) { c.Issuer = server.Endpoint{} })
	info := apiNode.WaitForResponse(formatTaskPath(formatPayoutID(packet, "bob")), func(m M) bool {
		return m.GetString("state") == "done" || m.GetString("kind") == "payout_issuer" && m.GetString("state") == "stuck"
	})
	require.Equal(t, "this node has no --issuer-url", info.GetString("cause"))

	w.StartNode(testnode.WithRoles(server.Sagas))
	testenv.WaitUntil(t, "the revocation", func() bool {
		w.ageTasks(t, packet, 0)
		return len(w.issuer.listCalls("coupon.revoke", packet)) > 0
	})
	w.requireReversed(t, apiNode.Client, packet, "bob", "app_rejected", rejectedAtNotify)
}

func TestTimers(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	apiNode := w.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))
	sagaNode := w.StartNode(testnode.WithRoles(server.Sagas))
	w.app.setResponses("payout.notify", "cheat", 500)
	packet := apiNode.SendPacket("alice", "equal", 300, 3, M{"ttl_seconds": 3600})
	coupons := apiNode.SendPacket("shop", "equal", 50, 1, M{"prize": "coupon", "coupon_ttl_seconds": 3600})
	apiNode.ClaimShare(packet, "cheat")
	apiNode.ClaimShare(packet, "bob")
	apiNode.ClaimShare(coupons, "bob")
	apiNode.WaitForClaim(packet, "bob", "paid")
	waitForTaskState(apiNode.Client, "coupon_expiry/"+coupons+"/bob", "waiting")
	apiNode.RequireProblem(400, "invalid_request", apiNode.Post(formatTaskPath("packet_expiry/"+packet)+"/retry", M{"reason": "too early"}))
	require.NoError(t, sagaNode.Close())
	unseen := apiNode.SendPacket("carol", "equal", 70, 1, M{"ttl_seconds": 1})

	// All three timers become due while no worker runs, one of them before its task is stored.
	w.AdvanceClock(2 * time.Hour)
	w.StartNode(testnode.WithRoles(server.Sagas))
	apiNode.WaitForBalance("alice", 100)
	apiNode.WaitForBalance("shop", 50)
	apiNode.WaitForBalance("carol", 70)
	require.Equal(t, "expired", apiNode.WaitForFinalPacket(unseen).GetString("status"))

	// A share that is restored to an expired packet is refunded to the sender.
	w.app.setResponses("payout.notify", "cheat", reject)
	w.requireReversed(t, apiNode.Client, packet, "cheat", "app_rejected", rejectedAtNotify)
	final := apiNode.WaitForFinalPacket(packet)
	require.Equal(t, []int64{100, 200}, []int64{final.GetInt("claimed_amount"), final.GetInt("refunded_amount")})
	apiNode.WaitForBalance("alice", 200)
}
