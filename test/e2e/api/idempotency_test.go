package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestIdempotencyKey_AlwaysReplaysFirstResult(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode(testnode.WithRoles(server.API))
	key := []string{"Idempotency-Key", "order/1"}
	const deposits, packet = "/v1/accounts/alice/deposits", `{"sender_id":"alice","kind":"lucky","amount":100,"count":2,"metadata":{"a":"1","b":"2"}}`
	n.RequireProblem(400, "idempotency_key_required", n.Post(deposits, M{"amount": 500}))
	n.RequireProblem(422, "insufficient_funds", n.Post("/v1/packets", packet, testnode.NewIdempotencyHeader()...))

	deposited := testnode.RunConcurrently(20, func(int) *testnode.Response { return n.Post(deposits, M{"amount": 500}, key...) })
	firsts, isOutcomeKnown := 0, true
	for _, r := range deposited {
		require.Equal(t, deposited[0].Body, n.RequireStatus(201, r).Body)
		if r.HadUnknownOutcome {
			isOutcomeKnown = false
		} else if !isReplayed(r) {
			firsts++
		}
	}
	require.True(t, firsts == 1 || firsts == 0 && !isOutcomeKnown, "%d responses are not replays", firsts)
	sent := n.RequireStatus(201, n.Post("/v1/packets", packet, key...)) // the same key, for another operation
	n.RequireStatus(201, n.ClaimShare(sent.GetString("id"), "bob"))
	require.NoError(t, n.Close())
	n = cluster.StartNode(testnode.WithRoles(server.API))

	for path, c := range map[string]struct{ again, first string }{
		deposits:      {` { "currency": "CNY", "amount": 500 } `, deposited[0].Body},
		"/v1/packets": {`{"metadata":{"b":"2","a":"1"}, "count":2, "amount":100, "kind":"lucky", "sender_id":"\u0061lice", "ttl_seconds":86400}`, sent.Body},
	} {
		replay := n.RequireStatus(201, n.Post(path, c.again, key...))
		require.Equal(t, c.first, replay.Body)
		require.Equal(t, "true", replay.Header.Get("Idempotent-Replayed"))
	}
	n.RequireProblem(422, "idempotency_key_reused", n.Post(deposits, M{"amount": 501}, key...))
	n.RequireProblem(422, "idempotency_key_reused", n.Post("/v1/packets", M{"sender_id": "alice", "kind": "lucky", "amount": 101, "count": 2}, key...))
	n.WaitForBalance("alice", 400)

	// "alice" with the key "order/1" and "alice/order" with the key "1" are different requests.
	other := n.RequireStatus(201, n.Post(testnode.FormatAccountPath("alice/order")+"/deposits", M{"amount": 7}, "Idempotency-Key", "1"))
	require.Empty(t, other.Header.Get("Idempotent-Replayed"))
}
