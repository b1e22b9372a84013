package api_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestInvalidInput_NamesFieldAndChangesNothing(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode()
	id := n.SendPacket("alice", "lucky", 100, 5)
	n.DepositFunds("alice", 100)
	before := len(cluster.ListEvents())

	const deposits = "/v1/accounts/alice/deposits"
	claims := "/v1/packets/" + id + "/claims"
	packet := func(more string) string {
		return `{"sender_id":"alice","kind":"lucky","amount":10,"count":2,` + more + `}`
	}
	for _, c := range []struct{ path, body, names string }{
		{deposits, `{"amount":19.9}`, "amount must be an integer"},
		{deposits, `{"amount":19.0}`, "amount must be an integer"},
		{deposits, `{"amount":1e3}`, "amount must be an integer"},
		{deposits, `{"amount":"5"}`, "amount must be an integer"},
		{deposits, `{"amount":true}`, "amount"},
		{deposits, `{"amount":null}`, "amount"},
		{deposits, `{"amount":0}`, "amount"},
		{deposits, `{"amount":-1}`, "amount"},
		{deposits, `{"amount":9007199254740992}`, "amount"},
		{deposits, `{"amount":18446744073709551617}`, "amount"},
		{deposits, `{"Amount":5}`, "Amount is not a known field"},
		{deposits, `{"amount":5,"amount":6}`, "duplicate"},
		{deposits, `{"amount":5,"currency":"USD"}`, "currency must be one of CNY"},
		{deposits, `{"amount":5,"currency":"\u0000"}`, "currency"},
		{deposits, `{"amount":5} {}`, "not valid JSON"},
		{deposits, `{"amount":5`, "not valid JSON"},
		{deposits, `[]`, "the body must be an object"},
		{deposits, `null`, "amount"},
		{deposits, ``, "empty"},
		{deposits, `{"amount":` + strings.Repeat("[", 400_000), "amount"},
		{"/v1/accounts/a%00b/deposits", `{"amount":5}`, "user_id contains a control character"},
		{"/v1/accounts/a%ffb/deposits", `{"amount":5}`, "user_id is not valid UTF-8"},
		{"/v1/accounts/" + strings.Repeat("x", 129) + "/deposits", `{"amount":5}`, "user_id is longer"},
		{"/v1/accounts/alice/freeze", `{}`, "reason is required"},
		{claims, `{"user_id":""}`, "user_id is required"},
		{claims, `{"user_id":7}`, "user_id must be a string"},
		{claims, `{"user_id":"a\u0000"}`, "user_id contains a control character"},
		{claims, "{\"user_id\":\"a\xff\"}", "user_id is not valid JSON"},
		{claims, `{"user_id":"\ud800"}`, "user_id is not valid JSON"},
		{"/v1/packets/RP_x/claims", `{"user_id":"bob"}`, "packet_id"},
		{"/v1/packets/RP_0" + id[3:] + "/claims", `{"user_id":"bob"}`, "packet_id"},
		{"/v1/packets/RP_99999999999999999999/cancel", `{"reason":"x"}`, "packet id"},
		{"/v1/packets", `{"sender_id":"alice","kind":"random","amount":10,"count":2}`, "kind"},
		{"/v1/packets", `{"sender_id":"alice","kind":"lucky","amount":10,"count":0}`, "count"},
		{"/v1/packets", packet(`"ttl_seconds":0`), "ttl_seconds"},
		{"/v1/packets", packet(`"ttl_seconds":9223372036854775807`), "ttl_seconds"},
		{"/v1/packets", packet(`"message":"` + strings.Repeat("福", 129) + `"`), "message is longer than 128 characters"},
		{"/v1/packets", packet(`"message":"\u0000"`), "message"},
		{"/v1/packets", packet(`"starts_at":"tomorrow"`), "starts_at must be an RFC 3339 time"},
		{"/v1/packets", packet(`"starts_at":"0000-01-01T00:00:00+08:00"`), "starts_at"},
		{"/v1/packets", packet(`"recipients":[]`), "recipients"},
		{"/v1/packets", packet(`"metadata":{"a":{"b":1}}`), "metadata.a must be a string"},
	} {
		r := n.RequireProblem(400, "invalid_request", n.Post(c.path, c.body, testnode.NewIdempotencyHeader()...))
		require.Contains(t, r.GetString("detail"), c.names, "%.80s", c.body)
		require.Equal(t, "application/problem+json", r.Header.Get("Content-Type"))
	}
	n.RequireProblem(413, "too_large", n.Post(deposits, `{"amount":5}`+strings.Repeat(" ", 1<<20), testnode.NewIdempotencyHeader()...))
	n.RequireProblem(400, "invalid_request", n.Post(deposits, `{"amount":5}`, "Idempotency-Key", "\xff"))
	n.RequireProblem(404, "not_found", n.ClaimShare("RP_64", "bob"))
	n.RequireProblem(404, "not_found", n.Get("/v1/packets/RP_64"))
	n.RequireProblem(404, "not_found", n.Get("/v1/packets/RP_64/claims"))
	n.RequireProblem(404, "not_found", n.Get("/v1/nothing"))
	for _, query := range []string{"limit=0", "limit=1001", "limit=x", "cursor=x", "cursor=-1.0"} {
		n.RequireProblem(400, "invalid_request", n.Get(claims+"?"+query))
	}
	for query, names := range map[string]string{
		"?curency=COIN":             `"curency" is not a known parameter; this route takes currency`,
		"/received?currency=COIN":   `"currency" is not a known parameter`,
		"/withdrawals?year=2020":    `"year" is not a known parameter`,
		"/destination?limit=1":      "takes no query",
		"/sent?year=2026&year=2027": "year is given more than once",
		"/sent?limit=1;year=2026":   "percent-encoded",
		"/sent?cursor=%zz":          "percent-encoded",
		"?currency=cny":             "currency must be one of CNY",
		"/totals?currency=cny":      "currency must be one of CNY",
		"/statement?currency=cny":   "currency must be one of CNY",
	} {
		require.Contains(t, n.RequireProblem(400, "invalid_request", n.Get("/v1/accounts/alice"+query)).GetString("detail"), names)
	}
	n.RequireProblem(400, "invalid_request", n.Post(deposits+"?currency=COIN", `{"amount":5}`, testnode.NewIdempotencyHeader()...))
	n.RequireProblem(400, "invalid_request", n.Get(claims, "Consistency-Token", "64.1"))
	for _, key := range []string{"", "wrong", testnode.AdminKey + "x"} {
		n.RequireProblem(401, "unauthenticated", n.WithCredential(key).Post(deposits, `{"amount":5}`, testnode.NewIdempotencyHeader()...))
	}
	for _, open := range []string{"/healthz", "/readyz", "/openapi.yaml"} {
		n.RequireStatus(200, n.WithCredential("").Get(open))
	}
	require.Len(t, cluster.ListEvents(), before)
}

func TestUserID_WithSpecialCharactersIsOnlyText(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()

	// Ids that mean something in a path, a Redis key or SQL are only text.
	users := []string{"a/b", "a+b", "a b", "a%2Fb", "{7}:cursor", "'; --", "张三🧧", "Alice", "../..", "*"}
	id := n.SendPacket("sender", "equal", 100, int64(len(users)), M{"message": strings.Repeat("福", 128)})
	for _, user := range users {
		n.RequireStatus(201, n.ClaimShare(id, user))
	}
	for _, user := range users {
		require.Equal(t, user, n.WaitForClaim(id, user, "paid").GetString("user_id"))
		n.WaitForBalance(user, 10)
	}
}
