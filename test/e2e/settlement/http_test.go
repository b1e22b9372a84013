package settlement_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestHTTPChannel_PaysEachWithdrawalOnce(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	channel := startSandbox(t, c)
	var webhookTypes sync.Map
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message M
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&message))
		webhookTypes.Store(message.GetObject("data").GetString("withdrawal_id"), message.GetString("type"))
	}))
	t.Cleanup(app.Close)
	c.Config.Webhook = server.Endpoint{URL: app.URL, Secret: sandbox.NewSecret()}
	c.Config.Settings.Values.WebhookDeadlineMillis = 1000
	c.Config.Settlement.Timeout = 2 * time.Second
	n := c.StartNode()

	ids := map[string]string{}
	for _, mode := range sandbox.Modes {
		channel.SetMode("card-"+string(mode), mode)
		ids[string(mode)] = depositAndWithdraw(n.Client, string(mode), 2000)
	}
	findTransfer := func(user string) (found sandbox.Transfer) {
		for _, transfer := range channel.ListTransfers() {
			if transfer.Number == ids[user] {
				found = transfer
			}
		}
		return found
	}
	batch := "/v1/batches/" + string(runSettlement(t, n, true)[0])
	require.Equal(t, "sandbox-"+ids["pay"], waitForWithdrawalStatus(n.Client, "pay", ids["pay"], "paid").GetString("reference"))
	require.EqualValues(t, 1980, findTransfer("pay").Amount)
	require.Equal(t, "the sandbox simulated a failure", waitForWithdrawalStatus(n.Client, "fail", ids["fail"], "failed").GetString("reason"))
	n.WaitForBalance("fail", 2000)
	waitForWithdrawalStatus(n.Client, "pay-then-timeout", ids["pay-then-timeout"], "paid")
	require.Equal(t, 1, findTransfer("pay-then-timeout").Orders)

	// A transfer with an unknown outcome is queried repeatedly, and is neither resubmitted nor refunded.
	testenv.WaitUntil(t, "queries", func() bool { return findTransfer("stall").Queries >= 3 })
	require.Equal(t, 1, findTransfer("stall").Orders)
	for _, user := range []string{"stall", "down"} {
		require.Equal(t, "processing", n.Get(formatWithdrawalPath(user, ids[user])).GetString("status"))
		n.WaitForBalance(user, 0)
	}
	require.Equal(t, settlement.BatchPaying, n.Get(batch).GetString("status"))

	// Both transfers appear in the stuck task list and in the alert's metric.
	stuck := n.WaitForResponse("/v1/sagas", func(m M) bool { return len(m.GetList("items")) == 2 }).GetList("items")
	require.ElementsMatch(t, []string{"transfer/" + ids["stall"], "transfer/" + ids["down"]}, []string{stuck[0].GetString("id"), stuck[1].GetString("id")})
	require.EqualValues(t, 2, n.SumMetric(`hongbao_tasks_stuck{kind="transfer"}`))
	n.RequireStatus(200, n.Post("/v1/sagas/transfer%2F"+ids["stall"]+"/retry", M{"reason": "the channel is back"}))

	// With only the event log left, the open withdrawals complete and none is submitted twice.
	require.NoError(t, n.Close())
	_, err := testenv.GetPool(c.Store.Databases()[0]).Exec(t.Context(), `TRUNCATE tasks, cursors, channel_rate_limit`)
	require.NoError(t, err)
	channel.SetMode("", sandbox.Pay)
	n = c.StartNode()
	detail := n.WaitForResponse(batch, func(m M) bool { return m.GetString("status") == settlement.BatchSettled })
	require.Len(t, channel.ListTransfers(), 5)
	for user, id := range ids {
		require.Equal(t, 1, findTransfer(user).Orders, user)
		expectedType := map[bool]string{false: "withdrawal.paid", true: "withdrawal.failed"}[user == "fail"]
		testenv.WaitUntil(t, expectedType, func() bool { actual, _ := webhookTypes.Load(id); return actual == expectedType })
	}
	paid := detail.GetList("paid_totals")[0]
	require.Equal(t, []int64{4, 8000, 7920, 32, 48}, []int64{paid.GetInt("count"), paid.GetInt("amount"), paid.GetInt("net"), paid.GetInt("platform_fee"), paid.GetInt("channel_fee")})
	require.EqualValues(t, 2000, detail.GetList("failed_totals")[0].GetInt("amount"))

	// A file can neither pay a withdrawal of the HTTP channel nor set its outcome.
	rejected := c.RunCommand("settle", "export", detail.GetString("id"))
	require.Empty(t, rejected.RequireExitCode(1))
	require.Contains(t, rejected.Stderr.String(), "would pay it twice")
	var statement strings.Builder
	require.NoError(t, channel.WriteStatement(&statement))
	file := writeTempFile(t, "statement.csv", statement.String())
	require.Contains(t, c.RunCommand("settle", "import", file).Stderr.String(), "is paid through the http channel")
	require.Contains(t, c.RunCommand("settle", "reconcile", file).RequireExitCode(0), "5 rows, 5 matched")
}

func TestHTTPChannel_AcceptsOnlyDefinitiveResponses(t *testing.T) {
	t.Parallel()
	var responseBody atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if body := responseBody.Load().(string); strings.HasPrefix(body, "!") {
			http.Error(w, body[1:], http.StatusUnprocessableEntity)
		} else {
			_, _ = io.WriteString(w, body)
		}
	}))
	t.Cleanup(server.Close)
	endpoint, err := webhook.New(server.URL, sandbox.NewSecret(), time.Minute)
	require.NoError(t, err)
	store := testnode.New(t).Store
	channel := &settlement.HTTPChannel{Endpoint: endpoint, Rate: 1000, Store: store}
	w := domain.Withdrawal{ID: "WD_7", Net: 100}
	for _, body := range []string{
		``, `<html>`, `{"status":"failed"}`, `{"transfer_no":"WD_8","status":"paid"}`, `{"transfer_no":"WD_7"}`,
		`{"transfer_no":"WD_7","status":"processing"}`, `{"transfer_no":"WD_7","status":"system_error"}`,
		`{"transfer_no":"WD_7","status":"paid","amount":99}`, `!{"transfer_no":"WD_7","status":"failed"}`, `!{"transfer_no":"WD_7","status":"not_found"}`,
	} {
		responseBody.Store(body)
		_, err := channel.Query(t.Context(), w, "")
		require.Error(t, err, body)
		require.NotErrorIs(t, err, settlement.ErrTransferNotFound, body)
	}
	responseBody.Store(`{"transfer_no":"WD_7","status":"failed","reason":"no\u0000such\ncard","more":1}`)
	result, err := channel.Transfer(t.Context(), w, domain.Destination{Account: "card"}, "")
	require.NoError(t, err)
	require.Equal(t, domain.TransferResult{Channel: domain.ChannelHTTP, Detail: "no such card"}, result)

	// Two nodes share one limit. A slow machine only makes this take longer.
	start := time.Now()
	var calls sync.WaitGroup
	for i := range 11 {
		calls.Go(func() {
			_, err := (&settlement.HTTPChannel{Endpoint: endpoint, Rate: 10, Store: store}).Query(t.Context(), w, "")
			assert.NoError(t, err, fmt.Sprint(i))
		})
	}
	calls.Wait()
	require.GreaterOrEqual(t, time.Since(start), time.Second)
}
