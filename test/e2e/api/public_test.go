package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestPublicPackets(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	n := cluster.StartNode(testnode.WithRoles(server.API))
	alice, bob := n.WithCredential(testnode.NewToken("alice")), n.WithCredential(testnode.NewToken("bob", "family", ""))

	t.Run("a packet with no audience is closed to other end users", func(t *testing.T) {
		for _, spec := range []M{{}, {"public": false}, {"passphrase": "sesame"}} {
			path := "/v1/packets/" + n.SendPacket("alice", "equal", 3, 3, spec)
			for _, suffix := range []string{"", "/claims", "/events"} {
				n.RequireProblem(403, "not_a_recipient", bob.Get(path+suffix))
			}
			n.RequireProblem(403, "not_a_recipient", bob.Post(path+"/grabs", M{"user_id": "bob"}))
			for _, group := range []string{"", "family"} {
				n.RequireProblem(403, "not_a_recipient", bob.Post(path+"/claims", M{"user_id": "bob", "group_id": group, "passphrase": "sesame"}))
			}
			require.NotContains(t, n.RequireStatus(200, alice.Get(path)).M, "public")
			n.RequireStatus(200, alice.Post(path+"/grabs", M{"user_id": "alice"}))
			n.RequireStatus(201, alice.Post(path+"/claims", M{"user_id": "alice", "passphrase": "sesame"}))
			// An API key is unaffected, also if it passes a group.
			n.RequireStatus(200, n.Post(path+"/grabs", M{"user_id": "bob", "group_id": "family"}))
			n.RequireStatus(201, n.Post(path+"/claims", M{"user_id": "bob", "group_id": "family", "passphrase": "sesame"}))
			n.RequireStatus(200, bob.Get(path+"/claims/bob"))
		}
	})

	t.Run("a public packet is open to every end user", func(t *testing.T) {
		id := n.SendPacket("alice", "equal", 3, 3, M{"public": true})
		path := "/v1/packets/" + id
		n.RequireStatus(201, n.ClaimShare(id, "carol"))
		require.Equal(t, true, n.RequireStatus(200, bob.Get(path)).M["public"])
		require.Equal(t, "go", n.RequireStatus(200, bob.Post(path+"/grabs", M{"user_id": "bob"})).GetString("result"))
		token := n.RequireStatus(201, bob.ClaimShare(id, "bob")).GetConsistencyHeader()
		require.Len(t, n.RequireStatus(200, bob.Get(path+"/claims", token...)).GetList("items"), 2)
		require.Equal(t, 200, fetchStatus(t, "GET", n.BaseURL+path+"/events", bob.Key, ""))
	})

	t.Run("public is part of the request only when true", func(t *testing.T) {
		n.DepositFunds("dave", 10)
		send := func(fields string) *testnode.Response {
			return n.Post("/v1/packets", `{"sender_id":"dave","kind":"equal","amount":1,"count":1`+fields+`}`, "Idempotency-Key", "one")
		}
		for _, audience := range []string{`"group_id":"family"`, `"recipients":["bob"]`} {
			require.Contains(t, n.RequireProblem(400, "invalid_request", send(`,"public":true,`+audience)).GetString("detail"), "public")
		}
		id := n.RequireStatus(201, send("")).GetString("id")
		require.Equal(t, id, n.RequireStatus(201, send(`,"public":false`)).GetString("id"))
		n.RequireProblem(422, "idempotency_key_reused", send(`,"public":true`))
	})
}
