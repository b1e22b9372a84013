package api_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func withHourLongTickets(c *server.Config) { c.TicketTTL = time.Hour }

// retryOnRedisTimeout repeats scenario if a Redis call timed out during it, as one can on a loaded machine.
func retryOnRedisTimeout(t *testing.T, n *testnode.Node, scenario func()) {
	t.Helper()
	const metric = "hongbao_grabs_without_redis_total"
	testenv.WaitUntil(t, "Redis to serve every grab", func() bool {
		before := n.SumMetric(metric)
		scenario()
		return n.SumMetric(metric) == before
	})
}

func TestGrabs_IssueOneTicketPerShareRightAfterSend(t *testing.T) {
	t.Parallel()
	// Without the projections role, the packet never reaches the read model.
	for name, roles := range map[string][]string{"without read model": {server.API}, "with read model": server.Roles} {
		t.Run(name, func(t *testing.T) {
			n := testnode.New(t).StartNode(testnode.WithRoles(roles...), withHourLongTickets)
			var counts map[string]int
			retryOnRedisTimeout(t, n, func() {
				id := n.SendPacket("alice", "equal", 3, 3)
				counts = map[string]int{}
				for _, response := range testnode.RunConcurrently(20, func(i int) *testnode.Response {
					return n.Post("/v1/packets/"+id+"/grabs", M{"user_id": fmt.Sprint("user", i)})
				}) {
					counts[response.GetString("result")]++
				}
			})
			require.Equal(t, map[string]int{"go": 3, "wait": 17}, counts)
		})
	}
}

func TestGrabs_UserCannotBlockOthers(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode(withHourLongTickets)
	var results []string
	grabInOrder := func(id string, users ...string) {
		for _, user := range users {
			results = append(results, grabPacket(n, id, user))
		}
	}

	t.Run("by renewing an expired ticket", func(t *testing.T) {
		retryOnRedisTimeout(t, n, func() {
			id := n.SendPacket("alice", "equal", 1, 1)
			results = nil
			grabInOrder(id, "idle", "bob")
			for _, key := range n.Redis.Client.Keys(t.Context(), "*:t:"+id).Val() {
				require.NoError(t, n.Redis.Client.ZAddXX(t.Context(), key, redis.Z{Member: "idle", Score: 1}).Err()) // expires the ticket
			}
			grabInOrder(id, "idle", "idle", "bob", "idle", "carol")
		})
		require.Equal(t, []string{"go", "wait", "go", "go", "go", "wait", "wait"}, results)
	})

	t.Run("without the passphrase", func(t *testing.T) {
		results = nil
		grabInOrder(n.SendPacket("alice", "equal", 1, 1, M{"passphrase": "sesame"}), "guesser", "bob")
		require.Equal(t, []string{"go", "go"}, results)
	})

	t.Run("with a frozen account", func(t *testing.T) {
		n.PostAdminAction("/v1/accounts/frozen/freeze")
		retryOnRedisTimeout(t, n, func() {
			results = nil
			grabInOrder(n.SendPacket("alice", "equal", 1, 1), "frozen", "bob", "carol")
		})
		require.Equal(t, []string{"go", "go", "wait"}, results)
	})
}

func TestPauseClaiming_HoldsGrabsAndIsNoFailure(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	file := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	n := cluster.StartNode(func(c *server.Config) { c.Rules, c.RulesInterval = file, 20*time.Millisecond })
	id, protectedPacket := n.SendPacket("alice", "equal", 3, 3), n.SendPacket("alice", "equal", 3, 3, M{"passphrase": "sesame"})
	token := n.RequireStatus(201, n.ClaimShare(id, "bob")).GetConsistencyHeader()
	require.Equal(t, "go", grabPacket(n, id, "carol"))

	require.NoError(t, os.WriteFile(file, []byte("pause_claiming: true"), 0o600))
	testenv.WaitUntil(t, "the pause", func() bool { return n.Commands.Rules().PauseClaiming })
	require.Equal(t, "wait", grabPacket(n, id, "carol"))
	require.Equal(t, "wait", grabPacket(n, id, "dave"))
	require.Equal(t, "wait", grabPacket(n, protectedPacket, "dave"))
	require.Equal(t, "claimed", grabPacket(n, id, "bob", token...))

	n.RequireProblem(503, "unavailable", n.ClaimShare(id, "carol"))
	n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": []M{{"packet_id": id, "user_id": "dave"}}}))
	require.EqualValues(t, 2, n.SumMetric(`hongbao_claims_total{outcome="refused"`))
	require.Zero(t, n.SumMetric(`hongbao_claims_total{outcome="failed"`))
}
