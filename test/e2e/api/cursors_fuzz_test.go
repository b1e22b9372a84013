package api_test

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// fuzzCursor checks the list at each path: a cursor is rejected as invalid, or returns a contiguous part of
// the list, and next_cursor then returns exactly the rest. The node runs no saga, so the lists do not change.
func fuzzCursor(f *testing.F, n *testnode.Node, paths []string, seeds ...string) {
	whole := map[string][]M{}
	for _, path := range paths {
		whole[path] = n.RequireStatus(200, n.Get(path)).GetList("items")
		require.Greater(f, len(whole[path]), 4)
		f.Add(n.RequireStatus(200, n.Get(path+"limit=1")).GetString("next_cursor"))
	}
	for _, seed := range append(seeds, "", "-1", "\x00") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, cursor string) {
		c := n.Client
		c.T, cursor = t, cursor[:min(len(cursor), 4096)] // a longer request line never reaches a route
		for path, all := range whole {
			page := c.Get(path + "limit=2&cursor=" + url.QueryEscape(cursor))
			if page.Status != 200 {
				require.Contains(t, c.RequireProblem(400, "invalid_request", page).GetString("detail"), "cursor")
				continue
			}
			items := page.GetList("items")
			if next := page.GetString("next_cursor"); next != "" {
				require.NotEmpty(t, items)
				items = slices.Concat(items, c.RequireStatus(200, c.Get(path+"cursor="+url.QueryEscape(next))).GetList("items"))
			}
			require.LessOrEqual(t, len(items), len(all))
			if len(items) > 0 {
				require.Equal(t, all[len(all)-len(items):], items)
			}
		}
	})
}

// sendClaimedPacket returns a packet of alice's with five claims.
func sendClaimedPacket(n *testnode.Node) string {
	id := n.SendPacket("alice", "lucky", 600, 6)
	for i := range 5 {
		n.RequireStatus(201, n.ClaimShare(id, fmt.Sprint("user", i)))
	}
	return id
}

func FuzzClaimCursor(f *testing.F) {
	n := testnode.New(f).StartNode(testnode.WithRoles(server.API))
	fuzzCursor(f, n, []string{"/v1/packets/" + sendClaimedPacket(n) + "/claims?"}, "0.4", "4.0", "5.6", "1.2.3", "0.4611686018427387903")
}

func FuzzAuditCursor(f *testing.F) {
	n := testnode.New(f).StartNode(testnode.WithRoles(server.API))
	for range 3 {
		n.DepositFunds("alice", 1)
	}
	const account = "/v1/audit/accounts/alice?"
	fuzzCursor(f, n, []string{"/v1/audit/packets/" + sendClaimedPacket(n) + "?", account, account + "order=newest&"}, "0", "3", "9223372036854775807")
}

func FuzzSagaCursor(f *testing.F) {
	cluster := testnode.New(f)
	_, err := testenv.GetPool(cluster.Store.GetShardDatabase(0)).Exec(f.Context(), `INSERT INTO parked_records (id, consumer, cause, record)
		SELECT 'sagas/' || name, 'sagas', 'not a record', 'junk' FROM unnest(ARRAY['a', 'B', 'b', 'a b', 'é', '红']) name`)
	require.NoError(f, err)
	fuzzCursor(f, cluster.StartNode(testnode.WithRoles(server.API)), []string{"/v1/sagas?"}, "AA", "_w", "eg", "eg==")
}
