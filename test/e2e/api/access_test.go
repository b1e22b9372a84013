package api_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// allowedCallersByRoute lists the callers of every route besides an admin. "user" is the end user whom
// the request names, in the packet's group. A new route fails the test until it is listed here.
var allowedCallersByRoute = map[string]string{
	"GET /v1/accounts/{user_id}":           "app auditor user",
	"POST /v1/accounts/{user_id}/deposits": "app",
	"POST /v1/accounts/{user_id}/freeze":   "",
	"POST /v1/accounts/{user_id}/unfreeze": "",

	"POST /v1/packets":                      "app user",
	"GET /v1/packets/{id}":                  "app auditor user",
	"POST /v1/packets/{id}/cancel":          "",
	"POST /v1/packets/{id}/grabs":           "app user",
	"POST /v1/packets/{id}/claims":          "app user",
	"GET /v1/packets/{id}/claims":           "app auditor user",
	"GET /v1/packets/{id}/claims/{user_id}": "app auditor user",
	"POST /v1/claims/batch":                 "app",

	"GET /v1/accounts/{user_id}/sent":                 "app auditor user",
	"GET /v1/accounts/{user_id}/received":             "app auditor user",
	"GET /v1/accounts/{user_id}/inbox":                "app auditor user",
	"GET /v1/accounts/{user_id}/statement":            "app auditor user",
	"GET /v1/accounts/{user_id}/totals":               "app auditor user",
	"GET /v1/groups/{group_id}/packets":               "app auditor user",
	"GET /v1/accounts/{user_id}/coupons":              "app auditor user",
	"GET /v1/accounts/{user_id}/coupons/{id}":         "app auditor user",
	"POST /v1/accounts/{user_id}/coupons/{id}/redeem": "app",
	"GET /v1/packets/{id}/events":                     "app auditor user",
	"GET /v1/accounts/{user_id}/events":               "app auditor user",

	"POST /v1/accounts/{user_id}/withdrawals":                "app",
	"GET /v1/accounts/{user_id}/withdrawals":                 "app auditor user",
	"GET /v1/accounts/{user_id}/withdrawals/{withdrawal_id}": "app auditor user",
	"PUT /v1/accounts/{user_id}/destination":                 "app",
	"GET /v1/accounts/{user_id}/destination":                 "app auditor user",
	"DELETE /v1/accounts/{user_id}/destination":              "app",
	"GET /v1/batches":                        "auditor",
	"GET /v1/batches/{batch_id}":             "auditor",
	"GET /v1/batches/{batch_id}/withdrawals": "auditor",

	"GET /v1/audit/packets/{id}":       "auditor",
	"GET /v1/audit/accounts/{user_id}": "auditor",
	"GET /v1/audit/verification":       "auditor",

	"GET /v1/status":            "auditor",
	"GET /v1/degradation":       "auditor",
	"POST /v1/degradation":      "",
	"GET /v1/sagas":             "auditor",
	"GET /v1/sagas/{id}":        "auditor",
	"POST /v1/sagas/retry":      "",
	"POST /v1/sagas/{id}/retry": "",
}

// requestBodiesByRoute are the request bodies of the routes whose path has no user_id.
var requestBodiesByRoute = map[string]string{
	"POST /v1/packets":             `{"sender_id":"bob","kind":"equal","amount":1,"count":1,"group_id":"family"}`,
	"POST /v1/packets/{id}/grabs":  `{"user_id":"bob"}`,
	"POST /v1/packets/{id}/claims": `{"user_id":"bob"}`,
}

func TestAccessMatrix_MatchesOperationsAndOpenAPI(t *testing.T) {
	t.Parallel()
	var authenticated, open []string
	for path, item := range testnode.LoadOpenAPISpec().Paths.Map() {
		for method, operation := range item.Operations() {
			if operation.Security != nil && len(*operation.Security) == 0 {
				open = append(open, method+" "+path)
			} else {
				authenticated = append(authenticated, method+" "+path)
			}
		}
	}
	require.ElementsMatch(t, []string{"GET /healthz", "GET /readyz", "GET /openapi.yaml"}, open)
	require.ElementsMatch(t, app.ListOperationNames(), authenticated, "the routes (A) and openapi.yaml (B)")
	require.ElementsMatch(t, app.ListOperationNames(), slices.Collect(maps.Keys(allowedCallersByRoute)), "the routes (A) and allowedCallersByRoute (B)")
}

// fetchStatus reads no body, so that it also works on a stream.
func fetchStatus(t *testing.T, method, url, key, body string) (status int) {
	idempotencyKey := testnode.NewIdempotencyHeader()[1]
	testenv.RetryWhile(func() bool {
		request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Idempotency-Key", idempotencyKey)
		if key != "" {
			request.Header.Set("Authorization", "Bearer "+key)
		}
		response, err := testnode.HTTPClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		status = response.StatusCode
		return status == http.StatusServiceUnavailable
	})
	return status
}

func TestAccess(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	appKey, auditor, revoked := cluster.CreateKey("shop", "app"), cluster.CreateKey("books", "auditor"), cluster.CreateKey("old", "admin")
	cluster.RevokeKey("old")
	n := cluster.StartNode(testnode.WithRoles(server.API))
	bob, userWithoutGroup := n.WithCredential(testnode.NewToken("bob", "work", "family")), n.WithCredential(testnode.NewToken("loner"))

	t.Run("every route with every kind of caller", func(t *testing.T) {
		n.DepositFunds("bob", 100)
		packet := n.SendPacket("alice", "equal", 100, 100, M{"group_id": "family"})
		placeholders := strings.NewReplacer("{user_id}", "bob", "{group_id}", "family", "{id}", packet, "{", "", "}", "")
		for _, route := range app.ListOperationNames() {
			method, path, _ := strings.Cut(route, " ")
			isAllowed := func(who string) bool { return slices.Contains(strings.Fields(allowedCallersByRoute[route]), who) }
			namesUser := strings.Contains(path, "{user_id}") || requestBodiesByRoute[route] != ""
			for _, caller := range []struct {
				name, key       string
				isAllowed       bool
				rejectionStatus int
			}{
				{"nobody", "", false, 401},
				{"an unknown key", "hb_unknown", false, 401},
				{"a revoked key", revoked, false, 401},
				{"an expired token", testnode.NewTokenWithExpiry(time.Now().Add(-time.Minute), "bob", "family"), false, 401},
				{"a user outside the group", userWithoutGroup.Key, false, 403},
				{"another user of the group", testnode.NewToken("carol", "family"), isAllowed("user") && !namesUser, 403},
				{"the user without the group", testnode.NewToken("bob"), isAllowed("user") && strings.Contains(path, "{user_id}"), 403},
				{"the user", bob.Key, isAllowed("user"), 403},
				{"an auditor", auditor, isAllowed("auditor"), 403},
				{"the app", appKey, isAllowed("app"), 403},
				{"an admin", n.Key, true, 0},
			} {
				if caller.name == "the user without the group" && route == "POST /v1/packets/{id}/claims" {
					path = strings.Replace(path, "{id}", n.SendPacket("alice", "equal", 1, 1, M{"group_id": "family"}), 1) // a replay would succeed
				}
				status := fetchStatus(t, method, n.BaseURL+placeholders.Replace(path), caller.key, requestBodiesByRoute[route])
				if caller.isAllowed {
					assert.Contains(t, []int{200, 201, 204, 400, 404}, status, "%s by %s", route, caller.name)
				} else {
					assert.Equal(t, caller.rejectionStatus, status, "%s by %s", route, caller.name)
				}
			}
			assert.False(t, isAllowed("auditor") && method != http.MethodGet, "an auditor changes nothing: %s", route)
		}
	})

	t.Run("a user claims only in the token's groups", func(t *testing.T) {
		claims := "/v1/packets/" + n.SendPacket("alice", "equal", 10, 10, M{"group_id": "family"}) + "/claims"
		n.RequireProblem(403, "not_a_recipient", userWithoutGroup.Post(claims, M{"user_id": "loner"}))
		n.RequireProblem(403, "forbidden", userWithoutGroup.Post(claims, M{"user_id": "loner", "group_id": "family"}))
		n.RequireProblem(403, "not_a_recipient", bob.Post(claims, M{"user_id": "bob", "group_id": "work"}))
		n.RequireStatus(201, bob.Post(claims, M{"user_id": "bob", "group_id": "family"}))
		events := cluster.ListEvents()
		require.Equal(t, "user:bob", events[len(events)-1].Actor)
	})

	t.Run("what a user sees of a packet", func(t *testing.T) {
		alice := n.WithCredential(testnode.NewToken("alice"))
		for _, c := range []struct {
			spec           M
			packet, claims int
		}{
			{M{}, 403, 403},
			{M{"public": true}, 200, 200},
			{M{"group_id": "family"}, 200, 200},
			{M{"group_id": "club"}, 403, 403},
			{M{"recipients": []string{"bob"}}, 200, 200},
			{M{"recipients": []string{"carol"}, "group_id": "family"}, 403, 403},
		} {
			path := "/v1/packets/" + n.SendPacket("alice", "equal", 1, 1, c.spec, M{"metadata": M{"budget": "private"}})
			seen := bob.Get(path)
			require.Equal(t, []int{c.packet, c.claims, 200}, []int{seen.Status, bob.Get(path + "/claims").Status, alice.Get(path + "/claims").Status}, fmt.Sprint(c.spec))
			require.NotContains(t, seen.Body, "private")
			require.Contains(t, alice.Get(path).Body, "private")
		}
		require.NotContains(t, n.RequireStatus(200, bob.Get("/v1/groups/family/packets")).Body, "carol")
	})
}
