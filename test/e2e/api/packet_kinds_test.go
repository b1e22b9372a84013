package api_test

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// withEndUsers configures a node to accept the tokens that signToken returns.
func withEndUsers(t *testing.T) (change func(*server.Config), signToken func(user string, ttl time.Duration, groups ...string) string) {
	const secret = "a secret of this test that is long enough"
	tokens, err := auth.NewTokens(auth.TokenConfig{Secrets: []string{secret}, Audience: "test"})
	require.NoError(t, err)
	return func(c *server.Config) { c.Tokens = tokens }, func(user string, ttl time.Duration, groups ...string) string {
		claims := jwt.MapClaims{"sub": user, "aud": "test", "exp": time.Now().Add(ttl).Unix(), "groups": groups}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
		require.NoError(t, err)
		return token
	}
}

func postClaim(n *testnode.Node, packet string, body M) *testnode.Response {
	return n.Post("/v1/packets/"+packet+"/claims", body)
}

// postPacket sends a packet from the user "rich". body overrides the fields of a valid request.
func postPacket(n *testnode.Node, body M) *testnode.Response {
	for field, value := range (M{"sender_id": "rich", "kind": "equal", "amount": 2, "count": 2}) {
		body[field] = cmp.Or(body[field], value)
	}
	return n.Post("/v1/packets", body, testnode.NewIdempotencyHeader()...)
}

// waitForTimer must precede AdvanceClock, which advances only the timers that exist.
func waitForTimer(n *testnode.Node, taskID string) {
	n.WaitForResponse("/v1/sagas/"+url.PathEscape(taskID), func(m M) bool { return m.GetString("state") == "waiting" })
}

func TestSend_RejectsInvalidSpec(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	n.DepositFunds("rich", 1_000_000)
	for field, value := range (M{
		"recipients": []string{}, "passphrase": " \u3000", "group_id": "a\nb", "prize": "gold", "coupon_ttl_seconds": 60,
		"starts_at": "tonight", "message": strings.Repeat("福", 129), "cover": strings.Repeat("x", 513),
		"metadata": M{"k": strings.Repeat("x", 513)},
	}) {
		require.Contains(t, n.RequireProblem(400, "invalid_request", postPacket(n, M{field: value})).GetString("detail"), field)
	}
	n.RequireProblem(400, "invalid_request", postPacket(n, M{"recipients": []string{"a", "a"}}))
	n.RequireProblem(422, "invalid_split", postPacket(n, M{"recipients": []string{"a"}}))
	n.RequireProblem(422, "limit_exceeded", postPacket(n, M{"starts_at": time.Now().AddDate(2, 0, 0)}))
	n.WaitForBalance("rich", 1_000_000)
}

func TestSend_PreservesMessageCoverAndMetadata(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	extras := M{"message": "<b>恭喜</b>\n🧧", "cover": `"金"`, "metadata": map[string]any{"chat": "\\1"}}
	packet := n.Get("/v1/packets/" + n.SendPacket("alice", "equal", 1, 1, extras))
	for field, expected := range extras {
		require.Equal(t, expected, packet.M[field])
	}
}

func TestExclusivePacket_AdmitsOnlyRecipients(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	id := n.SendPacket("alice", "equal", 10, 1, M{"recipients": []string{"Bob", "carol"}})
	n.RequireProblem(403, "not_a_recipient", n.ClaimShare(id, "bob"))
	n.RequireProblem(403, "not_a_recipient", n.ClaimShare(id, "alice"))
	n.RequireStatus(201, n.ClaimShare(id, "Bob"))
	n.RequireProblem(409, "sold_out", n.ClaimShare(id, "carol"))
	n.RequireProblem(403, "not_a_recipient", n.ClaimShare(id, "bob"))
}

func TestPassphrasePacket_NormalizesAndLimitsGuesses(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.Config.RateLimits.Guess.Rate = 0.001 // no token is refilled during the test
	n := cluster.StartNode()
	id := n.SendPacket("alice", "equal", 40, 4, M{"passphrase": "Café 新年 Zebra"})
	for i, spelling := range []string{"cafe\u0301 新年 zebra", "\u3000ＣＡＦÉ\u3000新年 ＺＥＢＲＡ "} {
		n.RequireStatus(201, postClaim(n, id, M{"user_id": fmt.Sprint("speller", i), "passphrase": spelling}))
	}
	n.RequireProblem(403, "wrong_passphrase", n.ClaimShare(id, "guesser"))
	// If Redis times out, the node's local bucket admits extra requests, so that round is retried.
	const fallbacks = "hongbao_ratelimit_fallbacks_total"
	var guesses map[string]int
	round := 0
	testenv.WaitUntil(t, "Redis to decide every guess", func() bool {
		round++
		before := n.SumMetric(fallbacks)
		guesses = testnode.CountResponses(testnode.RunConcurrently(12, func(i int) *testnode.Response {
			return postClaim(n, id, M{"user_id": fmt.Sprint("guesser", round), "passphrase": fmt.Sprint("cafe 新年 zebra", i)})
		}))
		return n.SumMetric(fallbacks) == before
	})
	require.Equal(t, 12, guesses["wrong_passphrase"]+guesses["rate_limited"])
	require.InDelta(t, 4, guesses["wrong_passphrase"], 3)
	n.RequireStatus(201, postClaim(n, id, M{"user_id": "neighbour", "passphrase": "café 新年 zebra"}))

	packet := n.Get("/v1/packets/" + id)
	require.Equal(t, true, packet.M["has_passphrase"])
	require.NotContains(t, packet.Body, "digest")
	for _, e := range cluster.ListEvents() {
		require.NotContains(t, strings.ToLower(string(e.Data)+string(e.StateAfter)+e.Key), "zebra")
	}
}

func TestGroupPacket_AdmitsOnlyMembers(t *testing.T) {
	t.Parallel()
	endUsers, signToken := withEndUsers(t)
	n := testnode.New(t).StartNode(endUsers)
	id := n.SendPacket("alice", "equal", 20, 2, M{"group_id": "family", "metadata": M{"note": "private"}})
	hidden := n.SendPacket("alice", "equal", 1, 1, M{"group_id": "family", "recipients": []string{"dave"}})
	member, nonMember := n.WithCredential(signToken("erin", time.Hour, "family")), n.WithCredential(signToken("frank", time.Hour, "work"))
	n.RequireProblem(403, "not_a_recipient", postClaim(n, id, M{"user_id": "frank", "group_id": "work"}))
	n.RequireProblem(403, "not_a_recipient", nonMember.ClaimShare(id, "frank"))
	n.RequireStatus(201, postClaim(n, id, M{"user_id": "dave", "group_id": "family"}))
	n.RequireStatus(201, member.ClaimShare(id, "erin"))

	require.Equal(t, []string{hidden, id}, readAllPages(n, "/v1/groups/family/packets", "id"))
	seen := n.RequireStatus(200, member.Get("/v1/groups/family/packets")).GetList("items")
	require.Len(t, seen, 1)
	require.Equal(t, []any{id, nil}, []any{seen[0]["id"], seen[0]["metadata"]})
	n.RequireProblem(403, "forbidden", nonMember.Get("/v1/groups/family/packets"))
	n.RequireProblem(403, "not_a_recipient", nonMember.Get("/v1/packets/"+id+"/events"))
	for _, own := range []string{"sent", "received", "inbox", "statement", "totals", "coupons"} {
		n.RequireStatus(200, member.Get("/v1/accounts/erin/"+own))
		n.RequireProblem(403, "forbidden", nonMember.Get("/v1/accounts/erin/"+own))
	}
	n.RequireProblem(403, "forbidden", nonMember.Get("/v1/accounts/erin/events"))
	n.RequireProblem(403, "forbidden", member.Post("/v1/accounts/erin/coupons/"+id+"/redeem", M{"reference": "x"}))
}

func TestFinalPacket_ReportsLuckiestUserAndDuration(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode()
	id, equal := n.SendPacket("alice", "lucky", 5000, 5), n.SendPacket("alice", "equal", 5, 1)
	var claims []*testnode.Response
	for i := range 5 {
		if i == 4 {
			open := n.WaitForResponse("/v1/packets/"+id, func(m M) bool { return m.GetInt("paid_count") == 4 })
			require.Equal(t, []any{nil, nil}, []any{open.M["luckiest_user_id"], open.M["emptied_in_ms"]})
			cluster.AdvanceClock(time.Minute)
		}
		claims = append(claims, n.RequireStatus(201, n.ClaimShare(id, fmt.Sprint("lucky", i))))
	}
	final := n.WaitForFinalPacket(id)
	luckiest := slices.MaxFunc(claims, func(a, b *testnode.Response) int { return cmp.Compare(a.GetInt("amount"), b.GetInt("amount")) })
	require.Equal(t, luckiest.GetString("user_id"), final.GetString("luckiest_user_id"))
	require.Equal(t, parseTimeField(t, claims[4], "claimed_at").Sub(parseTimeField(t, final, "created_at")).Milliseconds(), final.GetInt("emptied_in_ms"))
	n.RequireStatus(201, n.ClaimShare(equal, "lucky0"))
	require.Nil(t, n.WaitForFinalPacket(equal).M["luckiest_user_id"])
}

func TestClaimBatch_FailsInvalidItemAlone(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	id, protectedPacket := n.SendPacket("alice", "equal", 20, 2), n.SendPacket("alice", "equal", 7, 1, M{"passphrase": "p"})
	item := func(packet string, user any) M { return M{"packet_id": packet, "user_id": user} }
	response := n.RequireStatus(200, n.Post("/v1/claims/batch", M{"claims": []any{
		item(id, "b1"), item(id, 5), "text", nil, item(id, "nul\x00"), M{"packet_id": id, "user_id": "b2", "amount": 9}, item("RP_1", "b2"),
		item("x", "b2"), item(id, "b1"), item(protectedPacket, "b2"), M{"packet_id": protectedPacket, "user_id": "b2", "passphrase": "P"}, item(id, "b2"), item(id, "b3"),
	}}))
	var actual []string
	for _, r := range response.GetList("results") {
		actual = append(actual, fmt.Sprint(r["status"], " ", r.GetObject("claim").GetString("user_id")+r.GetObject("error").GetString("code")))
	}
	const invalid = "400 invalid_request"
	require.Equal(t, []string{"201 b1", invalid, invalid, invalid, invalid, invalid, "404 not_found", invalid, "200 b1", "403 wrong_passphrase", "201 b2", "201 b2", "409 sold_out"}, actual)
	require.EqualValues(t, 2, n.Get("/v1/packets/"+id, response.GetConsistencyHeader()...).GetInt("claimed_count"))
	n.WaitForBalance("b2", 17)
	for _, size := range []int{0, 1001} {
		n.RequireProblem(400, "invalid_request", n.Post("/v1/claims/batch", M{"claims": slices.Repeat([]M{item(id, "b4")}, size)}))
	}
}

func TestScheduledPacket_OpensAndExpiresOnTime(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode()
	n.DepositFunds("rich", 1_000_000)
	start := time.Now().Add(time.Hour).Truncate(time.Second).In(cluster.LoadZone())
	sent := n.RequireStatus(201, postPacket(n, M{"kind": "lucky", "amount": 1_000_000, "count": 1_000_000, "starts_at": start, "ttl_seconds": 1800}))
	require.Equal(t, start.Add(30*time.Minute).UTC(), parseTimeField(t, sent, "expires_at"))
	id := sent.GetString("id")
	n.RequireProblem(409, "not_started", n.ClaimShare(id, "early"))
	waitForTimer(n, "packet_expiry/"+id)
	cluster.AdvanceClock(time.Hour)
	require.EqualValues(t, 1, n.RequireStatus(201, n.ClaimShare(id, "early")).GetInt("amount"))
	cluster.AdvanceClock(time.Hour)
	n.RequireProblem(410, "expired", n.ClaimShare(id, "late"))
	n.WaitForBalance("rich", 999_999)
}

func TestCoupon_RedeemsOnceOrExpires(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n := cluster.StartNode()
	id := n.SendPacket("shop", "equal", 600, 2, M{"prize": "coupon", "coupon_ttl_seconds": 3600})
	path := func(user string) string { return "/v1/accounts/" + user + "/coupons/" + id }
	redeem := func(user, reference string) *testnode.Response {
		return n.Post(path(user)+"/redeem", M{"reference": reference})
	}
	n.RequireProblem(404, "not_found", n.Get(path("buyer")))
	n.RequireProblem(404, "not_found", redeem("buyer", "order"))
	for _, user := range []string{"buyer", "sleeper"} {
		n.RequireStatus(201, n.ClaimShare(id, user))
		n.WaitForResponse("/v1/accounts/"+user, func(m M) bool { return m.GetInt("coupons") == 300 && m.GetInt("available") == 0 })
		require.Equal(t, "active", n.Get(path(user)).GetString("status"))
	}
	n.RequireProblem(400, "invalid_request", redeem("buyer", ""))
	n.PostAdminAction("/v1/accounts/buyer/freeze")
	n.RequireProblem(403, "account_frozen", redeem("buyer", "order"))
	n.PostAdminAction("/v1/accounts/buyer/unfreeze")
	attempts := testnode.RunConcurrently(8, func(i int) *testnode.Response { return redeem("buyer", fmt.Sprint("order", i)) })
	require.Equal(t, map[string]int{"ok": 1, "already_redeemed": 7}, testnode.CountResponses(attempts))
	redeemed := n.Get(path("buyer"))

	waitForTimer(n, "coupon_expiry/"+id+"/sleeper")
	cluster.AdvanceClock(2 * time.Hour)
	n.RequireProblem(410, "expired", redeem("sleeper", "order"))
	n.WaitForBalance("shop", 300)
	replay := n.RequireStatus(200, redeem("buyer", redeemed.GetString("reference")))
	require.Equal(t, []string{redeemed.Body, "true"}, []string{replay.Body, replay.Header.Get("Idempotent-Replayed")})
	require.Equal(t, []string{"expired"}, readAllPages(n, "/v1/accounts/sleeper/coupons", "status"))
	require.Equal(t, "coupon.value_returned 300", readAllPages(n, "/v1/accounts/shop/statement", "type", "change")[0])
	for _, user := range []string{"buyer", "sleeper"} {
		n.WaitForResponse("/v1/accounts/"+user, func(m M) bool { return m.GetInt("coupons")+m.GetInt("available") == 0 })
	}
}

func parseTimeField(t *testing.T, r *testnode.Response, field string) time.Time {
	at, err := time.Parse(time.RFC3339, r.GetString(field))
	require.NoError(t, err)
	return at
}
