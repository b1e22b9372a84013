package settlement_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestWithdrawalAPI_DebitsOnceAndValidatesRequests(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode(testnode.WithRoles(server.API))
	other := c.StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.AppliesSettings = false })
	getAvailableBalance := func(user string, after *testnode.Response) int64 {
		return n.Get(testnode.FormatAccountPath(user), after.GetConsistencyHeader()...).GetInt("available")
	}

	// The amount is debited immediately, and a retry returns the first response even after a fee rate change.
	n.DepositFunds("张/三", 5000)
	path := testnode.FormatAccountPath("张/三") + "/withdrawals"
	key := testnode.NewIdempotencyHeader()
	body := M{"amount": 1950, "destination": "6222 0202", "holder_name": "张三"}
	first := n.RequireStatus(http.StatusCreated, n.Post(path, body, key...))
	require.Equal(t, []int64{1950, 1930, 20, 8, 12},
		[]int64{first.GetInt("amount"), first.GetInt("net"), first.GetInt("fee"), first.GetInt("platform_fee"), first.GetInt("channel_fee")})
	require.EqualValues(t, 3050, getAvailableBalance("张/三", first))
	c.ApplySettings(func(s *domain.Settings) { s.FeeRate = domain.FeeRate{Min: 77} }, n, other)
	replayed := n.RequireStatus(http.StatusCreated, other.Post(path, body, key...))
	require.Equal(t, "true", replayed.Header.Get("Idempotent-Replayed"))
	require.Equal(t, first.Body, replayed.Body)
	require.Equal(t, first.Body, other.Get(formatWithdrawalPath("张/三", first.GetString("id"))).Body)
	n.RequireProblem(422, "idempotency_key_reused", n.Post(path, M{"amount": 1950, "destination": "another"}, key...))
	n.RequireProblem(400, "idempotency_key_required", n.Post(path, body))

	second := n.RequireStatus(http.StatusCreated, postWithdrawal(other.Client, "张/三", body))
	require.EqualValues(t, 77, second.GetInt("fee"))
	c.ApplySettings(func(s *domain.Settings) { s.FeeRate = testFeeRate }, n, other)
	require.Equal(t, []string{second.GetString("id"), first.GetString("id")}, collectField(listAllItems(n.Client, path, "1"), "id"))
	n.RequireProblem(400, "invalid_request", n.Get(path+"?cursor=x"))
	for _, id := range []string{first.GetString("id"), "WD_1", "WD_9223372036854775807", "WD_0", "x%00"} {
		n.RequireProblem(404, "not_found", n.Get(formatWithdrawalPath("stranger", id)))
	}

	// Rejected requests change nothing.
	deposit := n.DepositFunds("bob", 100)
	for code, bodies := range map[string][]any{
		"insufficient_funds": {M{"amount": 101, "destination": "x"}, M{"amount": domain.MaxAmount, "destination": "x"}},
		"limit_exceeded":     {M{"amount": 10, "destination": "x"}},
		"invalid_request": {
			M{"amount": 50}, M{"amount": 0, "destination": "x"}, `{"amount":19.9,"destination":"x"}`, M{"amount": 50, "destination": 6222},
			M{"amount": 50, "destination": " x"}, M{"amount": 50, "destination": "x\u200b"}, M{"amount": 50, "destination": "a\nb"},
			M{"amount": 50, "destination": strings.Repeat("9", 129)}, M{"amount": 50, "destination": "x", "holder_name": "a\x00"},
			M{"amount": 50, "destination": "x", "currency": "COIN"}, M{"amount": 50, "destination": "x", "fee": 0},
		},
	} {
		for _, body := range bodies {
			require.Equal(t, code, postWithdrawal(n.Client, "bob", body).GetString("code"), body)
		}
	}
	n.PostAdminAction("/v1/accounts/bob/freeze")
	n.RequireProblem(403, "account_frozen", postWithdrawal(n.Client, "bob", M{"amount": 50, "destination": "x"}))
	n.RequireProblem(403, "account_frozen", n.Do(http.MethodPut, "/v1/accounts/bob/destination", M{"destination": "x"}))
	require.EqualValues(t, 100, getAvailableBalance("bob", deposit))
	require.Empty(t, listAllItems(n.Client, "/v1/accounts/bob/withdrawals", "10"))

	// Two nodes cannot spend one balance twice.
	n.DepositFunds("carol", 1000)
	require.Equal(t, map[string]int{"created": 5, "insufficient_funds": 15}, testnode.CountResponses(testnode.RunConcurrently(20, func(i int) *testnode.Response {
		return postWithdrawal([]testnode.Client{n.Client, other.Client}[i%2], "carol", M{"amount": 200, "destination": "x"})
	})))

	const destinationPath = "/v1/accounts/carol/destination"
	n.RequireProblem(404, "not_found", n.Get(destinationPath))
	put := n.RequireStatus(http.StatusOK, n.Do(http.MethodPut, destinationPath, M{"destination": "6222", "holder_name": "Carol"}))
	require.Equal(t, put.Body, other.Get(destinationPath).Body)
	n.RequireStatus(http.StatusNoContent, n.Do(http.MethodDelete, destinationPath, nil))
	n.RequireProblem(404, "not_found", n.Get(destinationPath))
	n.RequireProblem(404, "not_found", n.Get("/v1/batches/BT_20200101_1"))
}
