package api_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func grabPacket(n *testnode.Node, packet, user string, headers ...string) string {
	n.T.Helper()
	return n.RequireStatus(200, n.Post("/v1/packets/"+packet+"/grabs", M{"user_id": user}, headers...)).GetString("result")
}

// retryUntilServedByRedis repeats scenario until Redis has served all its reads. On a busy machine, any read can fall back to the log.
func retryUntilServedByRedis(t *testing.T, n *testnode.Node, shares int64, scenario func(packet string) (check func())) {
	t.Helper()
	const fromLog = `hongbao_reads_total{source="log"`
	testenv.WaitUntil(t, "grabs to be served by Redis", func() bool {
		id := n.SendPacket("alice", "equal", shares, shares)
		testenv.WaitUntil(t, "the packet to be in Redis", func() bool {
			before := n.SumMetric(fromLog)
			n.RequireStatus(200, n.Get("/v1/packets/"+id))
			return n.SumMetric(fromLog) == before
		})
		before := n.SumMetric(fromLog)
		check := scenario(id)
		if n.SumMetric(fromLog) != before {
			return false
		}
		check()
		return true
	})
}

func TestGrabs(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	proxy, redisURL, err := faultproxy.StartURL(cluster.Config.RedisURL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	n := cluster.StartNode(func(c *server.Config) { c.RedisURL, c.TicketTTL = redisURL, time.Hour })

	hasOneTicket := func(id, a, b string) bool {
		both := grabPacket(n, id, a) + " " + grabPacket(n, id, b)
		return both == "go wait" || both == "wait go"
	}

	// No more tickets than shares, and a repeated grab has the same result.
	retryUntilServedByRedis(t, n, 5, func(id string) func() {
		grabConcurrently := func() (results []string) {
			for _, r := range testnode.RunConcurrently(40, func(i int) *testnode.Response {
				return n.Post("/v1/packets/"+id+"/grabs", M{"user_id": fmt.Sprint("user", i/2)})
			}) {
				results = append(results, r.GetString("result"))
			}
			return results
		}
		first, second := grabConcurrently(), grabConcurrently()
		return func() {
			counts := map[string]int{}
			for _, result := range first {
				counts[result]++
			}
			require.Equal(t, map[string]int{"go": 10, "wait": 30}, counts, "each user grabbed twice")
			require.Equal(t, first, second)
		}
	})

	// The client library repeats the script when its reply is lost.
	retryUntilServedByRedis(t, n, 2, func(id string) func() {
		lost := proxy.DropReply([]byte("unlucky"))
		results := []string{grabPacket(n, id, "unlucky"), grabPacket(n, id, "second"), grabPacket(n, id, "third")}
		proxy.ClearFaults()
		return func() {
			<-lost
			require.Equal(t, []string{"go", "go", "wait"}, results)
		}
	})

	// A holder's claim frees the ticket, and the claim needs none.
	var id string
	retryUntilServedByRedis(t, n, 2, func(packet string) func() {
		id = packet
		result := grabPacket(n, id, "ann")
		return func() { require.Equal(t, "go", result) }
	})
	claimed := n.RequireStatus(201, n.ClaimShare(id, "ann"))
	require.Equal(t, "claimed", grabPacket(n, id, "ann", claimed.GetConsistencyHeader()...))
	testenv.WaitUntil(t, "exactly one more ticket", func() bool { return hasOneTicket(id, "bob", "cat") })
	claimed = n.RequireStatus(201, n.ClaimShare(id, "cat"))
	require.Equal(t, "sold_out", grabPacket(n, id, "bob", claimed.GetConsistencyHeader()...))
	tickets, err := n.Redis.Client.Keys(t.Context(), "*:t:RP_*").Result()
	require.NoError(t, err)
	require.NotEmpty(t, tickets)
	for _, key := range tickets {
		require.Positive(t, n.Redis.Client.TTL(t.Context(), key).Val(), "tickets must expire from Redis")
	}

	// A ticket that is not used goes to the next user.
	shortTTLNode := cluster.StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.TicketTTL = time.Millisecond })
	retryUntilServedByRedis(t, n, 2, func(id string) func() {
		result := grabPacket(n, id, "waiter")
		return func() {
			require.Equal(t, "go", result)
			testenv.WaitUntil(t, "a short ticket", func() bool {
				return grabPacket(shortTTLNode, id, "idle") == "go" && shortTTLNode.SumMetric("redis_stock_decr_latency_seconds_count") > 0
			})
			testenv.WaitUntil(t, "the ticket to be reissued", func() bool { return hasOneTicket(id, "next", "last") })
		}
	})

	checkGrabResults(t, n, proxy, id)
}

// checkGrabResults checks every result with Redis complete, partly evicted and down. id is a sold-out packet that ann has claimed.
func checkGrabResults(t *testing.T, n *testnode.Node, proxy *faultproxy.Proxy, id string) {
	later := n.SendPacket("alice", "equal", 1, 1, M{"starts_at": time.Now().Add(time.Hour)})
	exclusive := n.SendPacket("alice", "equal", 1, 1, M{"recipients": []string{"ann"}, "group_id": "family"})
	shortLived, cancelled := n.SendPacket("alice", "equal", 1, 1, M{"ttl_seconds": 1}), n.SendPacket("alice", "equal", 1, 1)
	token := n.PostAdminAction("/v1/packets/" + cancelled + "/cancel").GetConsistencyHeader()
	n.WaitForFinalPacket(id)
	n.WaitForResponse("/v1/packets/"+shortLived, func(m M) bool { return m.GetString("status") == "expired" })
	checkEveryResult := func() {
		require.Equal(t, "wait", grabPacket(n, later, "ann"))
		require.Equal(t, "expired", grabPacket(n, shortLived, "ann"))
		require.Equal(t, "expired", grabPacket(n, cancelled, "ann", token...))
		require.Equal(t, "claimed", grabPacket(n, id, "ann"))
		require.Equal(t, "sold_out", grabPacket(n, id, "dan"))
		n.RequireProblem(403, "not_a_recipient", n.Post("/v1/packets/"+exclusive+"/grabs", M{"user_id": "bob"}))
		n.RequireProblem(403, "not_a_recipient", n.Post("/v1/packets/"+exclusive+"/grabs", M{"user_id": "ann", "group_id": "work"}))
		require.Equal(t, "go", grabPacket(n, exclusive, "ann"), "rejected users took no ticket")
		require.Equal(t, "go", grabPacket(n, n.SendPacket("alice", "equal", 1, 1), "ann"), "a packet that is not yet in Redis")
		n.RequireProblem(404, "not_found", n.Post("/v1/packets/RP_1/grabs", M{"user_id": "ann"}))
		n.RequireProblem(400, "invalid_request", n.Post("/v1/packets/"+id+"/grabs", M{}))
	}
	checkEveryResult()
	for _, evicted := range []string{"*:c:RP_*", "*:p:RP_*"} {
		require.NoError(t, n.Redis.Client.Del(t.Context(), n.Redis.Client.Keys(t.Context(), evicted).Val()...).Err())
		checkEveryResult()
	}
	proxy.RefuseConnections()
	proxy.CloseConnections()
	checkEveryResult()
}

func TestGrabsAndReads_WorkOnRedisCluster(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode(func(c *server.Config) { c.RedisURL = testenv.StartRedisCluster(t) })
	retryUntilServedByRedis(t, n, 1, func(id string) func() {
		results := []string{grabPacket(n, id, "ann"), grabPacket(n, id, "bob")}
		return func() { require.Equal(t, []string{"go", "wait"}, results) }
	})

	// Reads of many shards share a round trip, and each gets its own result.
	user := func(i int) string { return fmt.Sprint("user", i) }
	testnode.RunConcurrently(20, func(i int) *testnode.Response { return n.DepositFunds(user(i), int64(i+1)) })
	testenv.WaitUntil(t, "Redis to serve all reads", func() bool {
		before := n.SumMetric(`hongbao_reads_total{source="log"`)
		for i, r := range testnode.RunConcurrently(20, func(i int) *testnode.Response { return n.Get(testnode.FormatAccountPath(user(i))) }) {
			require.EqualValues(t, i+1, r.GetInt("available"))
		}
		return n.SumMetric(`hongbao_reads_total{source="log"`) == before
	})
	testenv.WaitUntil(t, "the masters' CPU", func() bool { return n.SumMetric("hongbao_redis_cpu_ratio") > 0 })
}
