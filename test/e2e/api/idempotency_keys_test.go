package api_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const keyHeader = "Idempotency-Key"

func isReplayed(r *testnode.Response) bool { return r.Header.Get("Idempotent-Replayed") == "true" }

func TestRejection_IsStoredWithItsKey(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	first, second := c.StartNode(testnode.WithRoles(server.API)), c.StartNode(testnode.WithRoles(server.API))
	for user, request := range map[string]struct {
		path string
		body M
	}{
		"withdrawer": {"/v1/accounts/withdrawer/withdrawals", M{"amount": 100, "destination": "card"}},
		"sender":     {"/v1/packets", M{"sender_id": "sender", "kind": "equal", "amount": 100, "count": 1}},
	} {
		post := func(n *testnode.Node, key string) *testnode.Response {
			return n.Post(request.path, request.body, keyHeader, key)
		}
		// The second node caches the key as unused, and the rejection does not move the head.
		second.DepositFunds(user, 1)
		second.RequireProblem(422, "invalid_split", second.Post("/v1/packets", M{"sender_id": user, "kind": "equal", "amount": 1, "count": 2}, keyHeader, "k"))
		rejected := first.RequireProblem(422, "insufficient_funds", post(first, "k"))
		require.False(t, isReplayed(rejected))
		require.Contains(t, rejected.GetString("detail"), "use a new key")
		first.RequireProblem(422, "insufficient_funds", post(first, "auto"))

		second.DepositFunds(user, 1000)
		for _, key := range []string{"k", `"k"`} {
			replayed := post(second, key)
			require.Equal(t, rejected.Body, replayed.Body)
			require.True(t, isReplayed(replayed))
		}
		request.body["amount"] = 101
		second.RequireProblem(422, "idempotency_key_reused", post(second, "k"))
		request.body["amount"] = 100
		second.RequireStatus(201, post(second, "new"))
		second.RequireStatus(201, post(second, "auto"))

		c.AdvanceClock(eventstore.RejectionRetention - time.Hour)
		first.RequireProblem(422, "insufficient_funds", post(first, "k"))
		c.AdvanceClock(time.Hour)
		first.RequireStatus(201, post(first, "k"))
	}
}

func TestRejection_ConcurrentCopiesGetOneResult(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	nodes := []*testnode.Node{c.StartNode(testnode.WithRoles(server.API)), c.StartNode(testnode.WithRoles(server.API))}
	for _, user := range []string{"a", "b", "c", "d", "e"} {
		responses := testnode.RunConcurrently(21, func(i int) *testnode.Response {
			if i == 0 {
				return nodes[0].Post("/v1/accounts/"+user+"/deposits", M{"amount": 100}, keyHeader, "k")
			}
			return nodes[i%2].Post("/v1/accounts/"+user+"/withdrawals", M{"amount": 100, "destination": "card"}, keyHeader, "k")
		})
		require.Len(t, testnode.CountResponses(responses[1:]), 1)
	}
}

func TestRejection_StoresRulesAndFreezesButNotPauses(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 100)
	deposit := func() *testnode.Response {
		return n.Post("/v1/accounts/ann/deposits", M{"amount": 1, "currency": "JPY"}, keyHeader, "k")
	}
	send := func() *testnode.Response {
		return n.Post("/v1/packets", M{"sender_id": "ann", "kind": "equal", "amount": 1, "count": 1}, keyHeader, "k")
	}
	save := func() *testnode.Response {
		return n.Do(http.MethodPut, "/v1/accounts/ann/destination", M{"destination": "card"}, keyHeader, "k")
	}
	n.Commands.SetRules(domain.Rules{PauseSending: true, Currencies: map[domain.Currency]domain.Limits{"CNY": {}}})
	n.PostAdminAction("/v1/accounts/ann/freeze")
	n.RequireProblem(400, "invalid_request", deposit())
	n.RequireProblem(503, "unavailable", send())
	n.RequireProblem(403, "account_frozen", save())

	n.Commands.SetRules(domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {}, "JPY": {}}})
	n.PostAdminAction("/v1/accounts/ann/unfreeze")
	n.RequireProblem(400, "invalid_request", deposit())
	n.RequireStatus(201, send())
	n.RequireProblem(403, "account_frozen", save())
}

// appendDeposit stores a deposit under key exactly as it is spelled, as the released version did.
func appendDeposit(t *testing.T, c *testnode.Cluster, user domain.UserID, key string, amount int64) {
	t.Helper()
	c.AppendEvent(user.Shard(), eventstore.FormatAccountStream(user), func(e, last *eventstore.Event) {
		var state domain.AccountState
		if last != nil {
			require.NoError(t, last.DecodeState(&state))
		}
		account := domain.NewAccount(user, state)
		event, err := account.Deposit("CNY", amount, domain.DefaultRules())
		require.NoError(t, err)
		event.Request = eventstore.HashRequest("deposit", user, "CNY", amount).String()
		account.Apply(event)
		e.Key = eventstore.FormatRequestKey("deposit", user, key)
		require.NoError(t, e.Encode(event, account.State()))
	})
}

func TestIdempotencyKey_Spellings(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	deposit := func(user, key string, amount int) *testnode.Response {
		return n.Post("/v1/accounts/"+user+"/deposits", M{"amount": amount}, keyHeader, key)
	}
	longKey := strings.Repeat("k", 255)
	for _, spellings := range [][2]string{{`"pay-1"`, `pay-1`}, {`pay-2`, `"pay-2"`}, {`a"b\c`, `"a\"b\\c"`}, {`"` + longKey + `"`, longKey}} {
		require.False(t, isReplayed(n.RequireStatus(201, deposit("ann", spellings[0], 5))), spellings)
		require.True(t, isReplayed(n.RequireStatus(201, deposit("ann", spellings[1], 5))), spellings)
		n.RequireProblem(422, "idempotency_key_reused", deposit("ann", spellings[1], 6))
	}
	require.False(t, isReplayed(n.RequireStatus(201, deposit("ann", `"\"pay-1\""`, 5))))
	n.RequireProblem(400, "invalid_request", deposit("ann", "auto", 5))
	n.RequireProblem(400, "invalid_request", deposit("ann", `"auto"`, 5))
	n.RequireProblem(400, "idempotency_key_required", deposit("ann", `""`, 5))

	stored := map[string]int64{`"quoted"`: 1, `"both"`: 2, `both`: 3, `"auto"`: 4, `""`: 5}
	for key, amount := range stored {
		appendDeposit(t, c, "bob", key, amount)
	}
	stored["quoted"] = 1
	for key, amount := range stored {
		require.True(t, isReplayed(n.RequireStatus(201, deposit("bob", key, int(amount)))), key)
	}
}

func TestOptionalKey_DelayedRetryDoesNotWin(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode(testnode.WithRoles(server.API))
	const path = "/v1/accounts/ann"
	post := func(action, key string) *testnode.Response {
		return n.RequireStatus(200, n.Post(path+"/"+action, M{"reason": "a test"}, keyHeader, key))
	}
	isFrozen := func(after *testnode.Response) bool {
		return n.Get(path, after.GetConsistencyHeader()...).M["frozen"] == true
	}
	save := func(account, key string) *testnode.Response {
		return n.Do(http.MethodPut, path+"/destination", M{"destination": account}, keyHeader, key)
	}
	remove := func(key string) *testnode.Response {
		return n.RequireStatus(204, n.Do(http.MethodDelete, path+"/destination", nil, keyHeader, key))
	}

	require.False(t, isReplayed(post("unfreeze", "1")), "the account was not frozen")
	post("freeze", "2")
	retry := post("unfreeze", "1")
	require.True(t, isReplayed(retry))
	require.True(t, isFrozen(retry))
	n.RequireProblem(422, "idempotency_key_reused", n.Post(path+"/freeze", M{"reason": "another"}, keyHeader, "2"))
	for _, action := range []string{"unfreeze", "freeze", "unfreeze", "unfreeze"} {
		response := post(action, "auto")
		require.False(t, isReplayed(response))
		require.Equal(t, action == "freeze", isFrozen(response))
	}
	require.False(t, isFrozen(post("freeze", "2")))

	require.False(t, isReplayed(remove("3")), "no destination was saved")
	n.RequireStatus(200, save("A00000001", "4"))
	n.RequireStatus(200, save("B", "5"))
	require.True(t, isReplayed(n.RequireStatus(200, save("A00000001", "4"))))
	require.True(t, isReplayed(remove("3")))
	n.RequireProblem(422, "idempotency_key_reused", save("C00000001", "4"))
	require.Equal(t, "B", n.Get(path+"/destination").GetString("destination"))
}
