package api_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// claimInBatch claims packet for each of users in one request, and returns the items' statuses.
func claimInBatch(n *testnode.Node, packet string, users ...string) (statuses []int64) {
	var claims []M
	for _, user := range users {
		claims = append(claims, M{"packet_id": packet, "user_id": user})
	}
	for _, result := range n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": claims})).GetList("results") {
		statuses = append(statuses, result.GetInt("status"))
	}
	return statuses
}

func TestClaim_RejectsFrozenAccountWithoutDraw(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	first, running := cluster.StartNode(testnode.WithRoles(server.API)), cluster.StartNode(testnode.WithRoles(server.API))
	earlierPacket, packet := first.SendPacket("alice", "lucky", 100, 2), first.SendPacket("alice", "lucky", 10_000, 3)
	protectedPacket := first.SendPacket("alice", "equal", 1, 1, M{"passphrase": "secret"})
	earlierClaim := first.RequireStatus(201, first.ClaimShare(earlierPacket, "mallory"))

	first.PostAdminAction("/v1/accounts/mallory/freeze")
	first.RequireProblem(403, "account_frozen", first.ClaimShare(packet, "mallory"))
	startedLater := cluster.StartNode(testnode.WithRoles(server.API))
	startedLater.RequireProblem(403, "account_frozen", startedLater.ClaimShare(packet, "mallory"))
	testenv.WaitUntil(t, "the running node to poll the freeze", func() bool { return running.Commands.IsFrozen(t.Context(), "mallory") })
	responses := testnode.RunConcurrently(50, func(int) *testnode.Response { return running.ClaimShare(packet, "mallory") })
	require.Equal(t, map[string]int{"account_frozen": 50}, testnode.CountResponses(responses))
	require.Equal(t, []int64{403, 201}, claimInBatch(first, packet, "mallory", "bob"))
	require.Empty(t, cluster.ListSagaEventTypes(packet, "mallory"))
	first.RequireProblem(403, "account_frozen", first.Post("/v1/packets/"+protectedPacket+"/claims", M{"user_id": "mallory", "passphrase": "guess"}))
	require.Equal(t, earlierClaim.Body, first.RequireStatus(200, first.ClaimShare(earlierPacket, "mallory")).Body)

	first.PostAdminAction("/v1/accounts/mallory/unfreeze")
	require.EqualValues(t, 2, running.RequireStatus(201, running.ClaimShare(packet, "mallory")).GetInt("draw"))
}

func TestClaim_RejectsAccountOverLimitWithoutDraw(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.Config.Rules = filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(cluster.Config.Rules, []byte("currencies: {CNY: {daily_received: 100, max_balance: 1000}}"), 0o600))
	n := cluster.StartNode()
	winShare := func(user string, amount int64, fields ...M) string {
		packet := n.SendPacket("alice", "equal", amount, 1, fields...)
		n.RequireStatus(201, n.ClaimShare(packet, user))
		n.WaitForClaim(packet, user, "paid")
		return packet
	}
	requireRejected := func(packet, user, limit string) {
		require.Contains(t, n.RequireProblem(422, "limit_exceeded", n.ClaimShare(packet, user)).GetString("detail"), limit)
		require.Empty(t, cluster.ListSagaEventTypes(packet, user))
	}
	luckyPacket := n.SendPacket("alice", "lucky", 100, 50)

	winShare("bob", 99)
	requireRejected(n.SendPacket("alice", "equal", 2, 1), "bob", "daily_received")
	lastPacket := winShare("bob", 1)
	requireRejected(luckyPacket, "bob", "daily_received")
	n.RequireStatus(200, n.ClaimShare(lastPacket, "bob"))

	n.DepositFunds("rich", 1000)
	requireRejected(luckyPacket, "rich", "max_balance")
	winShare("rich", 5, M{"prize": "coupon"})

	// Concurrent claims share reads, and each must get its own account's state.
	responses := testnode.RunConcurrently(40, func(i int) *testnode.Response {
		return n.ClaimShare(luckyPacket, []string{"bob", fmt.Sprint("user", i)}[i%2])
	})
	require.Equal(t, map[string]int{"limit_exceeded": 20, "created": 20}, testnode.CountResponses(responses))
}

func TestDotSegmentUserID_IsRejectedForNewAccount(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode(testnode.WithRoles(server.API))
	packet := n.SendPacket("alice", "equal", 10, 10)
	n.DepositFunds("alice", 1)
	eventCount := len(cluster.ListEvents())
	for user, path := range map[string]string{".": "/v1/accounts/%2E", "..": "/v1/accounts/%2E%2E"} {
		for _, response := range []*testnode.Response{
			n.Post(path+"/deposits", M{"amount": 1}, testnode.NewIdempotencyHeader()...),
			n.Post(path+"/freeze", M{"reason": "fraud"}),
			n.Do(http.MethodPut, path+"/destination", M{"destination": "6222"}),
			n.ClaimShare(packet, user),
			n.Post("/v1/packets", M{"sender_id": "alice", "kind": "equal", "amount": 1, "count": 1, "recipients": []string{"bob", user}}, testnode.NewIdempotencyHeader()...),
		} {
			require.Contains(t, n.RequireProblem(400, "invalid_request", response).GetString("detail"), fmt.Sprintf("must not be %q", user))
		}
	}
	require.Len(t, cluster.ListEvents(), eventCount)
	require.Equal(t, []int64{400, 400, 201, 201}, claimInBatch(n, packet, ".", "..", "...", ".a"))
}
