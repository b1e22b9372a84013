package api_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestClaims_DoNotOversellAcrossNodes(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	nodes := []*testnode.Node{cluster.StartNode(), cluster.StartNode()}
	id := nodes[0].SendPacket("alice", "lucky", 2000, 20)

	responses := testnode.RunConcurrently(30, func(i int) *testnode.Response { return nodes[i%2].ClaimShare(id, fmt.Sprint("user", i)) })

	require.Equal(t, map[string]int{"created": 20, "sold_out": 10}, testnode.CountResponses(responses))
	require.EqualValues(t, 2000, nodes[1].WaitForFinalPacket(id).GetInt("claimed_amount"))
	for _, r := range responses {
		if r.Status == 201 {
			nodes[0].WaitForBalance(r.GetString("user_id"), r.GetInt("amount"))
		}
	}
}

func TestPacketLifecycle(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode(func(c *server.Config) { c.StallTimeout = time.Minute })

	t.Run("invalid splits are rejected", func(t *testing.T) {
		n.DepositFunds("sam", 1_000_000)
		send := func(kind string, amount, count int) *testnode.Response {
			return n.Post("/v1/packets", M{"sender_id": "sam", "kind": kind, "amount": amount, "count": count}, testnode.NewIdempotencyHeader()...)
		}
		n.RequireProblem(422, "invalid_split", send("equal", 100, 18))
		n.RequireProblem(422, "invalid_split", send("lucky", 10, 15))
		n.RequireProblem(422, "limit_exceeded", send("lucky", 40_001, 2))
		n.RequireProblem(422, "limit_exceeded", send("lucky", 1_000_001, 1_000_001))
		n.RequireProblem(422, "insufficient_funds", send("lucky", 1_000_001, 100))
		n.WaitForBalance("sam", 1_000_000)
	})

	t.Run("fifteen fen in fifteen shares, listed in order", func(t *testing.T) {
		id := n.SendPacket("alice", "lucky", 15, 15)
		open := n.Get("/v1/packets/" + id)
		require.Equal(t, "open", open.GetString("status"))
		require.Nil(t, open.M["seed"])
		for i := range 15 {
			require.EqualValues(t, 1, n.RequireStatus(201, n.ClaimShare(id, fmt.Sprint("user", i))).GetInt("amount"))
		}
		require.EqualValues(t, 3, n.RequireStatus(200, n.ClaimShare(id, "user2")).GetInt("draw"), "a winner's replay is not sold_out")
		n.RequireProblem(409, "sold_out", n.ClaimShare(id, "late"))
		n.RequireProblem(404, "not_found", n.Get("/v1/packets/"+id+"/claims/late"))

		final := n.WaitForFinalPacket(id)
		require.Equal(t, []any{"sold_out", "user0"}, []any{final.GetString("status"), final.GetString("luckiest_user_id")})
		seed, err := hex.DecodeString(final.GetString("seed"))
		require.NoError(t, err)
		require.Equal(t, open.GetString("seed_hash"), fmt.Sprintf("%x", sha256.Sum256(seed)))
		var users []string
		for cursor, more := "", true; more; more = cursor != "" {
			page := n.RequireStatus(200, n.Get("/v1/packets/"+id+"/claims?limit=4&cursor="+cursor))
			for _, claim := range page.GetList("items") {
				require.Equal(t, fmt.Sprint("user", len(users)), claim.GetString("user_id"))
				users = append(users, claim.GetString("user_id"))
			}
			cursor = page.GetString("next_cursor")
		}
		require.Len(t, users, 15)
		require.Equal(t, []string{"share.claimed", "quota.reserved", "share.deducted", "coupon.issued", "payout.notified", "claim.paid"}, cluster.ListSagaEventTypes(id, "user7"))
	})

	t.Run("1990 stays 1990", func(t *testing.T) {
		id := n.SendPacket("bob", "equal", 1990, 1)
		n.RequireStatus(201, n.ClaimShare(id, "carol"))
		n.WaitForBalance("carol", 1990)
		const largest = 1<<53 - 1
		require.EqualValues(t, largest, n.DepositFunds("whale", largest).GetInt("available"))
		fromRedis := n.SumMetric(`hongbao_reads_total{source="redis"}`)
		n.WaitForResponse("/v1/accounts/whale", func(m M) bool {
			require.Contains(t, []int64{0, largest}, m.GetInt("available"))
			return m.GetInt("available") == largest && n.SumMetric(`hongbao_reads_total{source="redis"}`) > fromRedis
		})
	})

	t.Run("a frozen winner's share returns to the packet", func(t *testing.T) {
		id := n.SendPacket("dave", "equal", 50, 1)
		n.DepositFunds("mallory", 5)
		n.PostAdminAction("/v1/accounts/mallory/freeze")
		n.RequireProblem(403, "account_frozen", n.Post("/v1/packets", M{"sender_id": "mallory", "kind": "equal", "amount": 5, "count": 1}, testnode.NewIdempotencyHeader()...))
		cluster.ClaimOnStaleNode(id, "mallory")
		require.Equal(t, "account_frozen", n.WaitForClaim(id, "mallory", "reversed").GetString("reason"))

		n.PostAdminAction("/v1/accounts/mallory/unfreeze")
		require.Equal(t, "reversed", n.RequireStatus(200, n.ClaimShare(id, "mallory")).GetString("status"), "one claim per user, permanently")
		n.RequireStatus(201, n.ClaimShare(id, "erin"))
		n.WaitForBalance("erin", 50)
		n.WaitForBalance("mallory", 5)
	})

	t.Run("cancelling refunds once", func(t *testing.T) {
		id := n.SendPacket("frank", "equal", 30, 3)
		n.RequireStatus(201, n.ClaimShare(id, "grace"))
		n.WaitForClaim(id, "grace", "paid")
		for range 2 {
			cancelled := n.PostAdminAction("/v1/packets/" + id + "/cancel")
			require.Equal(t, []any{"cancelled", int64(20)}, []any{cancelled.GetString("status"), cancelled.GetInt("refunded_amount")})
			require.EqualValues(t, 20, n.Get("/v1/accounts/frank", cancelled.GetConsistencyHeader()...).GetInt("available"))
		}
		n.RequireProblem(410, "cancelled", n.ClaimShare(id, "heidi"))
	})

	require.Zero(t, n.SumMetric("hongbao_bus_refilled_events_total"), "in a healthy system every event comes through Kafka")
	require.Positive(t, n.SumMetric(`hongbao_bus_delivered_events_total{consumer="sagas"}`))
}

func TestExpiry_RefundsPacketThatExpiredDuringDowntime(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode()
	id := n.SendPacket("alice", "equal", 30, 3)
	n.RequireStatus(201, n.ClaimShare(id, "bob"))
	n.WaitForClaim(id, "bob", "paid")
	require.NoError(t, n.Close())

	cluster.AdvanceClock(25 * time.Hour)
	n = cluster.StartNode()

	final := n.WaitForFinalPacket(id)
	require.Equal(t, []any{"expired", int64(20)}, []any{final.GetString("status"), final.GetInt("refunded_amount")})
	n.WaitForBalance("alice", 20)
	n.RequireProblem(410, "expired", n.ClaimShare(id, "carol"))
}

func TestExpiry_RacesLastClaimConsistently(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	// One node's clock is past the expiry and one's is not, so either side can win.
	claimer := cluster.StartNode()
	late := func(c *server.Config) {
		c.Roles, c.ClockShift = []string{server.API}, func() time.Duration { return 2 * time.Minute }
	}
	workers := []*testnode.Node{cluster.StartNode(late), cluster.StartNode(late)}
	var senders []string
	for i, shards := 0, map[int]bool{}; len(senders) < 12; i++ { // an expiry moves its whole shard's clock
		if sender := domain.UserID(fmt.Sprint("sender", i)); !shards[sender.Shard()] {
			senders, shards[sender.Shard()] = append(senders, string(sender)), true
		}
	}
	for _, sender := range senders {
		id := claimer.SendPacket(sender, "equal", 100, 1, M{"ttl_seconds": 60})
		claim := testnode.RunConcurrently(3, func(i int) *testnode.Response {
			if i == 2 {
				return claimer.ClaimShare(id, "winner of "+sender)
			}
			err := testenv.RetryTransient(func() error {
				return workers[i].Commands.ExpirePacket(t.Context(), commands.Metadata{Actor: commands.SagaActor}, domain.PacketID(id))
			})
			if err != nil {
				require.ErrorIs(t, err, domain.ErrNotDue)
			}
			return nil
		})[2]

		refunded := int64(100)
		if claim.Status == 201 {
			refunded = 0
		} else {
			claimer.RequireProblem(410, "expired", claim)
		}
		require.Equal(t, refunded, claimer.WaitForFinalPacket(id).GetInt("refunded_amount"))
		claimer.WaitForBalance(sender, refunded)
		claimer.WaitForBalance("winner of "+sender, 100-refunded)
	}
}
