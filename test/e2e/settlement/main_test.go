// This package tests withdrawals, batches and payment channels on running nodes.
package settlement_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type M = testnode.M

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	financeMetadata = commands.Metadata{Actor: "finance"}
	// testFeeRate is 1%, from 10 to 500, of which the channel receives 60%.
	testFeeRate = domain.FeeRate{BasisPoints: 100, Min: 10, Max: 500, ChannelShare: 6000}
)

// noonOffsetHours is from -11 to 12.
var noonOffsetHours = 12 - time.Now().UTC().Hour()

// formatZoneName returns the IANA name of a fixed offset from UTC. Those names have the opposite sign.
func formatZoneName(offsetHours int) string { return fmt.Sprintf("Etc/GMT%+d", -offsetHours) }

// configureLedger sets testFeeRate and a time zone in which it is about noon, so that no test crosses a cut-off by
// accident.
func configureLedger(c *testnode.Cluster) *testnode.Cluster {
	c.Config.Settings.Values.TimeZone = formatZoneName(noonOffsetHours)
	c.Config.Settings.Values.FeeRate = testFeeRate
	return c
}

// formatDayAfter returns the date that is days days from now.
func formatDayAfter(c *testnode.Cluster, days int) string {
	return settlement.FormatDay(domain.GetDay(time.Now().AddDate(0, 0, days), c.LoadZone()))
}

func startSandbox(t *testing.T, c *testnode.Cluster) *sandbox.Channel {
	t.Helper()
	channel, err := sandbox.Start(t.Context(), filepath.Join(t.TempDir(), "transfers"), sandbox.NewSecret())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, channel.Close()) })
	s := &c.Config.Settlement
	s.Endpoint = server.Endpoint{URL: channel.URL, Secret: channel.Secret}
	s.Rate = 1000
	return channel
}

func postWithdrawal(c testnode.Client, user string, body any) *testnode.Response {
	return c.Post(testnode.FormatAccountPath(user)+"/withdrawals", body, testnode.NewIdempotencyHeader()...)
}

// depositAndWithdraw deposits amount for user and withdraws it to the destination "card-" + user.
func depositAndWithdraw(c testnode.Client, user string, amount int64) string {
	c.T.Helper()
	c.DepositFunds(user, amount)
	return c.RequireStatus(http.StatusCreated, postWithdrawal(c, user, M{"amount": amount, "destination": "card-" + user})).GetString("id")
}

func formatWithdrawalPath(user, id string) string {
	return testnode.FormatAccountPath(user) + "/withdrawals/" + id
}

func waitForWithdrawalStatus(c testnode.Client, user, id, status string) *testnode.Response {
	c.T.Helper()
	return c.WaitForResponse(formatWithdrawalPath(user, id), func(m M) bool { return m.GetString("status") == status })
}

func runSettlement(t *testing.T, n *testnode.Node, early bool) []domain.BatchID {
	t.Helper()
	sealed, err := testenv.RetryForValue(func() ([]domain.BatchID, error) {
		return n.Settlement.Run(t.Context(), financeMetadata, 0, early)
	})
	require.NoError(t, err)
	return sealed
}

func countEvents(c *testnode.Cluster, prototype domain.Event) (n int) {
	for _, e := range c.ListEvents() {
		if e.Type == prototype.Type() {
			n++
		}
	}
	return n
}

func writeTempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// listAllItems reads every page of a list.
func listAllItems(c testnode.Client, path, limit string) (items []M) {
	c.T.Helper()
	for cursor := ""; ; {
		page := c.RequireStatus(http.StatusOK, c.Get(path+"?limit="+limit+"&cursor="+cursor))
		items = append(items, page.GetList("items")...)
		cursor = page.GetString("next_cursor")
		if cursor == "" {
			return items
		}
	}
}

func collectField(items []M, name string) (values []string) {
	for _, item := range items {
		values = append(values, item.GetString(name))
	}
	return values
}
