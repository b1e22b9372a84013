package cli_test

import (
	"encoding/csv"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func joinFields(items []testnode.M, fields ...string) (values []string) {
	for _, item := range items {
		var parts []string
		for _, field := range fields {
			parts = append(parts, item.GetString(field))
		}
		values = append(values, strings.TrimSpace(strings.Join(parts, " ")))
	}
	return values
}

func readCSV(t *testing.T, text string) [][]string {
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, "\ufeff"))).ReadAll()
	require.NoError(t, err)
	return rows
}

func TestTimelinesOverHTTP(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	n, events := s.node, s.ListEvents()
	get := func(path string) *testnode.Response { return n.RequireStatus(http.StatusOK, n.Get("/v1/audit/"+path)) }
	listAllEventIDs := func(path string) (ids []string) {
		for cursor := ""; ; {
			page := get(path + "&cursor=" + cursor)
			ids = append(ids, joinFields(page.GetList("items"), "event_id")...)
			cursor = page.GetString("next_cursor")
			if cursor == "" {
				return ids
			}
		}
	}
	filterEventIDs := func(keep func(*eventstore.Event) bool) (ids []string) {
		for _, e := range events {
			if keep(e) {
				ids = append(ids, e.ID.String())
			}
		}
		return ids
	}

	t.Run("a packet timeline has each of its events once at any page size", func(t *testing.T) {
		for _, id := range []string{s.lucky, s.cancelled, s.coupons, s.live} {
			expected := filterEventIDs(func(e *eventstore.Event) bool { return strings.Contains(string(e.Data), id) })
			require.Equal(t, expected, listAllEventIDs("packets/"+id+"?limit=1000"))
			require.ElementsMatch(t, expected, listAllEventIDs("packets/"+id+"?limit=1"))
		}
	})

	t.Run("a claim timeline shows steps and compensations", func(t *testing.T) {
		items := get("packets/" + s.lucky + "?user_id=rejected").GetList("items")
		require.Equal(t, []string{
			"share.claimed", "quota.reserved reserve done", "share.deducted deduct done", "coupon.issued coupon done", "payout.refused notify refused",
			"coupon.revoked coupon undone", "share.restored deduct undone", "quota.released reserve undone", "payout.failure_noticed notify undone", "claim.reversed",
		}, joinFields(items, "type", "step", "outcome"))
		require.Equal(t, "saga "+operator.Trace+" app_rejected", joinFields(items, "actor", "trace_id", "reason")[4])
	})

	t.Run("at each instant the state is that of the events up to it", func(t *testing.T) {
		all := get("packets/" + s.lucky).GetList("items")
		n.RequireProblem(http.StatusNotFound, "not_found", n.Get("/v1/audit/packets/"+s.lucky+"?at="+all[0].GetString("at"))) // debited, not yet sent
		sums := map[string]int64{}
		for i, item := range all[1:] {
			sums[item.GetString("type")] += item.GetInt("amount")
			historical := get("packets/" + s.lucky + "?at=" + item.GetString("at"))
			state, claimed := historical.GetObject("state"), sums["share.claimed"]-sums["claim.reversed"]
			require.Equal(t, all[:i+2], historical.GetList("items"))
			require.Equal(t, []int64{10_000 - claimed, claimed - sums["claim.paid"], sums["claim.paid"]},
				[]int64{state.GetInt("unclaimed_amount"), state.GetInt("in_flight_amount"), state.GetInt("paid_amount")})
			require.Equal(t, item.GetString("type") == "packet.finished", state.GetString("seed") != "")
		}
	})

	t.Run("a live packet's seed and secret stay hidden", func(t *testing.T) {
		sent := events[slices.IndexFunc(events, func(e *eventstore.Event) bool { return e.Stream == "packet/"+s.live })]
		for _, format := range []string{"json", "csv"} {
			body := get("packets/" + s.live + "?format=" + format).Body
			require.Contains(t, body, "share.claimed")
			require.NotContains(t, body, domain.Secret(sent.Secret).Seed().Hex())
			require.NotContains(t, body, domain.Seed(sent.Secret).Hex())
		}
	})

	t.Run("an account timeline paginates in both orders", func(t *testing.T) {
		expected := filterEventIDs(func(e *eventstore.Event) bool { return e.Stream == "account/shop" })
		require.Equal(t, expected, listAllEventIDs("accounts/shop?limit=1"))
		slices.Reverse(expected)
		require.Equal(t, expected, listAllEventIDs("accounts/shop?limit=3&order=newest"))
		require.EqualValues(t, 1000, get("accounts/shop").GetObject("state").GetList("wallets")[0].GetInt("available"))

		debit := get("accounts/shop").GetList("items")[1]
		historical := get("accounts/shop?order=newest&at=" + debit.GetString("at"))
		require.Equal(t, []string{"account.debited available packets", "account.deposited deposits available"}, joinFields(historical.GetList("items"), "type", "from", "to"))
		require.Zero(t, historical.GetObject("state").GetList("wallets")[0].GetInt("available"))
		now := get("accounts/shop?limit=1") // the ledger's clock is a day ahead
		require.Equal(t, now.M, get("accounts/shop?limit=1&at="+now.GetString("at")).M)
		require.Empty(t, get("accounts/shop?at=2021-01-01").GetList("items"))
		require.Empty(t, get("accounts/nobody").GetObject("state").GetList("wallets"))
	})

	t.Run("CSV escapes formulas", func(t *testing.T) {
		page := get("accounts/" + url.PathEscape(formulaUser) + "?format=csv&limit=2")
		rows := readCSV(t, page.Body)
		require.Len(t, rows, 3)
		require.Equal(t, "'"+formulaUser, rows[1][slices.Index(rows[0], "user_id")])
		require.Equal(t, "2", page.Header.Get("Next-Cursor"))
	})

	t.Run("invalid input is rejected", func(t *testing.T) { checkInvalidTimelineRequests(t, s) })

	t.Run("auditors may read, and apps may not", func(t *testing.T) { checkTimelineAccess(t, s) })
}

func checkInvalidTimelineRequests(t *testing.T, s *fixture) {
	n := s.node
	for _, path := range []string{
		"packets/7", "packets/" + s.live + "?user_id=", "accounts/a%00", "accounts/a?at=yesterday", "accounts/a?at=2027-02-30", "accounts/a?at=",
		"accounts/a?cursor=-1", "accounts/a?limit=0", "accounts/a?order=up", "accounts/a?format=xml",
	} {
		n.RequireProblem(http.StatusBadRequest, "invalid_request", n.Get("/v1/audit/"+path))
	}
	n.RequireProblem(http.StatusNotFound, "not_found", n.Get("/v1/audit/packets/RP_64"))
}

func checkTimelineAccess(t *testing.T, s *fixture) {
	keys := map[string]string{}
	for _, role := range []string{"auditor", "app"} {
		keys[role] = s.CreateKey(role, role)
	}
	n := s.StartNode(testnode.WithRoles(server.API))
	for _, path := range []string{"packets/" + s.live, "accounts/ann", "verification"} {
		n.RequireStatus(http.StatusOK, n.WithCredential(keys["auditor"]).Get("/v1/audit/"+path))
		n.RequireProblem(http.StatusForbidden, "forbidden", n.WithCredential(keys["app"]).Get("/v1/audit/"+path))
	}
}
