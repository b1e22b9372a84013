package api_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestRateLimits(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	cluster.Config.RateLimits, cluster.Config.Roles = nil, []string{server.API}
	slow := cluster.CreateKey("slow", "app")
	// The bursts are the defaults'. The rates are so low that no token is refilled during the test.
	cluster.Config.Rules = filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(cluster.Config.Rules, []byte(`
rate_limits:
  user: {rate: 0.001}
  guess: {rate: 0.001}
  keys: {slow: {rate: 0.001, burst: 3}}
  routes: {"GET /v1/accounts/{user_id}/totals": {rate: 0.001, burst: 3}}
`), 0o600))
	nodes := []*testnode.Node{cluster.StartNode(), cluster.StartNode()}
	n := nodes[0]

	// countAdmitted alternates requests between the nodes, and counts the responses other than 429. It checks each Retry-After.
	countAdmitted := func(t *testing.T, requestCount int, sendRequest func(testnode.Client) *testnode.Response) (count int) {
		for i := range requestCount {
			if r := sendRequest(nodes[i%2].Client); r.Status != 429 {
				count++
			} else {
				require.Equal(t, strconv.FormatInt(r.GetInt("retry_after"), 10), r.Header.Get("Retry-After"))
			}
		}
		return count
	}
	batch := func(items ...M) (codes map[string]int) {
		codes = map[string]int{}
		for _, result := range n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": items})).GetList("results") {
			codes[result.GetObject("error").GetString("code")]++
		}
		return codes
	}
	id := n.SendPacket("alice", "equal", 1000, 1000)

	// Each upper bound allows for what two nodes may admit on their own, if Redis is slow.
	t.Run("by user, over claims, grabs and batches", func(t *testing.T) {
		require.InDelta(t, 56, countAdmitted(t, 120, func(c testnode.Client) *testnode.Response { return c.ClaimShare(id, "eager") }), 24)
		rejection := n.RequireProblem(429, "rate_limited", n.Post("/v1/packets/"+id+"/grabs", M{"user_id": "eager"}))
		require.Greater(t, rejection.GetInt("retry_after"), int64(1))
		require.Equal(t, map[string]int{"rate_limited": 1, "": 1}, batch(M{"packet_id": id, "user_id": "eager"}, M{"packet_id": id, "user_id": "calm"}))
		require.InDelta(t, 50, batch(slices.Repeat([]M{{"packet_id": id, "user_id": "bulk"}}, 200)...)[""], 30)
		n.RequireStatus(200, n.Get("/v1/accounts/eager"))
	})
	t.Run("an end user's reads count too", func(t *testing.T) {
		token := testnode.NewToken("reader")
		require.InDelta(t, 56, countAdmitted(t, 120, func(c testnode.Client) *testnode.Response { return c.WithCredential(token).Get("/v1/accounts/reader") }), 24)
	})
	t.Run("by key", func(t *testing.T) {
		require.InDelta(t, 4, countAdmitted(t, 12, func(c testnode.Client) *testnode.Response { return c.WithCredential(slow).Get("/v1/accounts/alice") }), 2)
		n.RequireStatus(200, n.Get("/v1/accounts/alice"))
	})
	t.Run("by route template", func(t *testing.T) {
		users := 0
		require.InDelta(t, 4, countAdmitted(t, 12, func(c testnode.Client) *testnode.Response {
			users++
			return c.Get(fmt.Sprint("/v1/accounts/u", users, "/totals"))
		}), 2)
	})
	t.Run("wrong passphrases", func(t *testing.T) {
		protectedPacket, other := n.SendPacket("alice", "equal", 9, 9, M{"passphrase": "sesame"}), n.SendPacket("alice", "equal", 9, 9, M{"passphrase": "sesame"})
		newClaimSender := func(packet, user, passphrase string) func(testnode.Client) *testnode.Response {
			return func(c testnode.Client) *testnode.Response {
				return c.Post("/v1/packets/"+packet+"/claims", M{"user_id": user, "passphrase": passphrase})
			}
		}
		require.InDelta(t, 7, countAdmitted(t, 20, newClaimSender(protectedPacket, "guesser", "barley")), 3)
		n.RequireProblem(429, "rate_limited", newClaimSender(protectedPacket, "guesser", "sesame")(n.Client))
		n.RequireStatus(201, newClaimSender(other, "guesser", "sesame")(n.Client))
		require.Equal(t, 20, countAdmitted(t, 20, newClaimSender(protectedPacket, "friend", "sesame")), "a correct passphrase is never counted")

		codes := batch(slices.Repeat([]M{{"packet_id": protectedPacket, "user_id": "bulk guesser", "passphrase": "barley"}}, 20)...)
		require.InDelta(t, 6, codes["wrong_passphrase"], 4)
		require.Equal(t, 20, codes["wrong_passphrase"]+codes["rate_limited"])
	})
}

func TestRules_ReloadOnEveryRole(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	file := filepath.Join(t.TempDir(), "rules.yaml")
	cluster.Config.Rules, cluster.Config.RulesInterval, cluster.Config.Currencies = file, 20*time.Millisecond, []string{"COIN"}

	for _, source := range []string{file, "redis:no-such-key"} {
		config := cluster.Config
		config.Rules = source
		_, err := server.Start(t.Context(), config)
		require.ErrorContains(t, err, "--rules: "+source, "a node that cannot read its rules must not use the defaults")
	}

	write := func(text string) {
		require.NoError(t, os.WriteFile(file+".new", []byte(text), 0o600))
		require.NoError(t, os.Rename(file+".new", file))
	}
	write("currencies: {CNY: {max_count: 5}}")
	n, worker := cluster.StartNode(testnode.WithRoles(server.API)), cluster.StartNode(testnode.WithRoles(server.Relay, server.Projections, server.Sagas))
	change := func(text, result string) {
		metric := `hongbao_reload_total{result="` + result
		before := n.SumMetric(metric) + worker.SumMetric(metric)
		write(text)
		testenv.WaitUntil(t, "both nodes to read the rules", func() bool { return n.SumMetric(metric)+worker.SumMetric(metric) == before+2 })
	}
	send := func(amount, count int) *testnode.Response {
		return n.Post("/v1/packets", M{"sender_id": "alice", "kind": "equal", "amount": amount, "count": count}, testnode.NewIdempotencyHeader()...)
	}
	n.RequireStatus(201, n.Post("/v1/accounts/alice/deposits", M{"amount": 1, "currency": "COIN"}, testnode.NewIdempotencyHeader()...))
	n.DepositFunds("alice", 1000)
	n.RequireProblem(422, "limit_exceeded", send(6, 6))

	change("currencies: {CNY: {max_amount: 100, daily_sent: 150, daily_received: 10}}", "applied")
	id := n.RequireStatus(201, send(90, 6)).GetString("id")
	require.Contains(t, n.RequireProblem(422, "limit_exceeded", send(101, 1)).GetString("detail"), "a packet")
	n.RequireProblem(422, "limit_exceeded", send(61, 1))
	n.RequireProblem(422, "limit_exceeded", n.ClaimShare(id, "bob"))
	cluster.ClaimOnStaleNode(id, "bob")
	require.Equal(t, "daily_quota_exceeded", n.WaitForClaim(id, "bob", "reversed").GetString("reason"))

	const paused = "currencies: {CNY: }\npause_sending: true\npause_claiming: true\n"
	change(paused, "applied")
	change("# only a comment differs\n"+paused, "applied")
	change("pause_claimng: false", "refused")
	require.Contains(t, n.RequireProblem(503, "unavailable", send(1, 1)).GetString("detail"), "paused")
	require.Contains(t, n.RequireProblem(503, "unavailable", n.ClaimShare(id, "carol")).GetString("detail"), "paused")
	n.RequireStatus(200, n.ClaimShare(id, "bob"))

	var recorded []string
	testenv.WaitUntil(t, "the last change to be recorded", func() bool {
		recorded = nil
		for _, e := range cluster.ListEvents() {
			event, err := e.DecodePayload()
			require.NoError(t, err)
			if action, ok := event.(domain.OperatorActed); ok && action.Action == "rules.changed" {
				recorded = append(recorded, action.Details)
			}
		}
		return len(recorded) >= 3
	})
	require.Len(t, recorded, 3, "once for each change, not for each node")
	require.Contains(t, recorded[2], "pause_claiming: true")
}
