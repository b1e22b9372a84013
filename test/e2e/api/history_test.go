package api_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// readAllPages reads a whole list in pages of two, and returns each item as its fields joined by spaces.
func readAllPages(n *testnode.Node, path string, fields ...string) (items []string) {
	n.T.Helper()
	if !strings.Contains(path, "?") {
		path += "?"
	}
	for cursor := ""; ; {
		page := n.RequireStatus(200, n.Get(path+"&limit=2&cursor="+url.QueryEscape(cursor)))
		for _, item := range page.GetList("items") {
			var values []string
			for _, field := range fields {
				if item[field] != nil {
					values = append(values, fmt.Sprint(item[field]))
				}
			}
			items = append(items, strings.Join(values, " "))
		}
		if cursor = page.GetString("next_cursor"); cursor == "" {
			return items
		}
	}
}

func TestHistoryLists(t *testing.T) {
	t.Parallel()
	shards := eventstore.NewSingleDatabaseMap("")[0].Shards
	cluster := testnode.NewOnDatabases(t, []eventstore.Placement{
		{URL: testenv.CreateDatabase(t), Shards: shards[:32]}, {URL: testenv.CreateDatabase(t), Shards: shards[32:]},
	})
	n := cluster.StartNode()
	n.Commands.SetRules(domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {}, "COIN": {}}})
	win := func(user string, amount int64, more ...M) string {
		id := n.SendPacket("sender", "equal", amount, 1, more...)
		n.RequireStatus(201, n.ClaimShare(id, user))
		n.WaitForFinalPacket(id)
		return id
	}

	t.Run("a user's lists", func(t *testing.T) {
		// The id contains the field names that the index matches.
		const user = `小明/"currency":"X","coupon_expires_at":`
		path := testnode.FormatAccountPath(user)
		n.DepositFunds(user, 1000)
		cash := win(user, 70)
		coupon := win(user, 30, M{"prize": "coupon"})
		n.RequireStatus(201, n.Post(path+"/deposits", M{"amount": 5, "currency": "COIN"}, testnode.NewIdempotencyHeader()...))
		first, second := n.SendPacket(user, "lucky", 200, 2), n.SendPacket(user, "equal", 40, 1)
		n.PostAdminAction("/v1/packets/" + first + "/cancel")
		n.PostAdminAction(path + "/freeze")
		failed := n.SendPacket("sender", "equal", 9, 1)
		cluster.ClaimOnStaleNode(failed, user)
		n.WaitForClaim(failed, user, "reversed")
		n.WaitForResponse(path+"/inbox", func(m M) bool { return len(m.GetList("items")) == 3 })

		require.Equal(t, []string{second + " open", first + " cancelled"}, readAllPages(n, path+"/sent", "id", "status"))
		require.Equal(t, []string{coupon + " 30 sender", cash + " 70 sender"}, readAllPages(n, path+"/received", "packet_id", "amount", "sender_id"))
		require.Equal(t, []string{coupon + " active"}, readAllPages(n, path+"/coupons", "packet_id", "status"))
		require.Equal(t, []string{"payout.failure_noticed 9 account_frozen", "payout.notified 30", "payout.notified 70"},
			readAllPages(n, path+"/inbox", "type", "amount", "reason"))
		require.Equal(t, []string{
			"account.refunded CNY 200 1270", "account.debited CNY -40 1070", "account.deposited CNY 40 1110",
			"account.debited CNY -200 1070", "account.deposited CNY 200 1270", "account.deposited COIN 5 5",
			"payout.notified CNY 70 1070", "account.deposited CNY 1000 1000",
		}, readAllPages(n, path+"/statement", "type", "currency", "change", "available"))
		require.Equal(t, []string{"5 5"}, readAllPages(n, path+"/statement?currency=COIN", "change", "available"))
		require.Empty(t, readAllPages(n, testnode.FormatAccountPath("小明")+"/statement"))
	})

	t.Run("a group's packets span databases, and new packets do not shift pages", func(t *testing.T) { checkGroupPacketPages(t, n) })

	t.Run("bad parameters are named", func(t *testing.T) { checkInvalidListParameters(t, n) })

	t.Run("year boundaries use the ledger's time zone", func(t *testing.T) {
		year := time.Now().In(cluster.LoadZone()).Year() + 1
		midnight := time.Date(year+1, 1, 1, 0, 0, 0, 0, cluster.LoadZone())
		cluster.AdvanceClock(time.Until(midnight) - time.Hour)
		win("yearly", 11)
		old := n.SendPacket("yearly", "equal", 100, 1)
		cluster.AdvanceClock(2 * time.Hour) // still the old year in UTC
		win("yearly", 22)
		win("yearly", 33, M{"prize": "coupon"})
		n.SendPacket("yearly", "equal", 7, 1)

		totals := func(query string) []int64 {
			r := n.RequireStatus(200, n.Get("/v1/accounts/yearly/totals"+query))
			return []int64{r.GetInt("sent_count"), r.GetInt("sent_amount"), r.GetInt("received_count"), r.GetInt("received_amount")}
		}
		require.Equal(t, []int64{0, 0, 0, 0}, totals(""))
		require.Equal(t, []int64{1, 100, 1, 11}, totals(fmt.Sprint("?year=", year)))
		require.Equal(t, []int64{1, 7, 2, 55}, totals(fmt.Sprint("?year=", year+1)))
		require.Equal(t, []int64{0, 0, 0, 0}, totals(fmt.Sprint("?currency=COIN&year=", year+1)))
		require.Equal(t, []string{old}, readAllPages(n, fmt.Sprint("/v1/accounts/yearly/sent?year=", year), "id"))
		require.Equal(t, []string{"33", "22"}, readAllPages(n, fmt.Sprint("/v1/accounts/yearly/received?year=", year+1), "amount"))
	})
}

func checkGroupPacketPages(t *testing.T, n *testnode.Node) {
	const group = `家/"100%"`
	path := "/v1/groups/" + url.PathEscape(group) + "/packets"
	var expected []string
	databases := map[bool]bool{}
	for i := range 7 {
		sender := fmt.Sprint("member", i)
		expected = slices.Insert(expected, 0, n.SendPacket(sender, "equal", 1, 1, M{"group_id": group}))
		databases[domain.UserID(sender).Shard() < 32] = true
	}
	require.Len(t, databases, 2)
	n.SendPacket("member0", "equal", 1, 1, M{"group_id": group + "x"})
	n.SendPacket("member0", "equal", 1, 1, M{"metadata": M{"group_id": group}})
	require.Equal(t, expected, readAllPages(n, path, "id"))

	cursor := n.Get(path + "?limit=3").GetString("next_cursor")
	n.SendPacket("member1", "equal", 1, 1, M{"group_id": group})
	rest := n.Get(path + "?limit=4&cursor=" + cursor)
	require.Equal(t, expected[3], rest.GetList("items")[0].GetString("id"))
	require.Nil(t, rest.M["next_cursor"])
}

func checkInvalidListParameters(t *testing.T, n *testnode.Node) {
	for query, name := range map[string]string{
		"statement?cursor=x": "cursor", "sent?cursor=1.64": "cursor", "inbox?cursor=4000000000000000000.1": "cursor",
		"received?limit=1001": "limit", "totals?year=0": "year", "coupons?year=twenty": "year", "statement?currency=%00": "currency",
	} {
		require.Contains(t, n.RequireProblem(400, "invalid_request", n.Get("/v1/accounts/a/"+query)).GetString("detail"), name)
	}
	n.RequireProblem(400, "invalid_request", n.Get("/v1/accounts/a%0Asent/inbox"))
	n.RequireProblem(400, "invalid_request", n.Get("/v1/groups/a%00/packets"))
	for _, year := range []string{"1", "9999"} {
		require.Zero(t, n.RequireStatus(200, n.Get("/v1/accounts/sender/totals?year="+year)).GetInt("sent_count"))
		require.Empty(t, readAllPages(n, "/v1/accounts/sender/sent?year="+year))
	}
}
