package settlement_test

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const (
	clearAccount  = "6222020200112233"
	clearHolder   = "张三丰"
	maskedAccount = "****2233"
	annPath       = "/v1/accounts/ann"
)

var (
	clearDestination = domain.Destination{Account: clearAccount, Holder: clearHolder}
	withdrawalBody   = M{"amount": 1000, "destination": clearAccount, "holder_name": clearHolder}
	destinationBody  = M{"destination": clearAccount, "holder_name": clearHolder}
)

func requireNoClearValues(t *testing.T, text string) {
	t.Helper()
	require.NotContains(t, text, clearAccount)
	require.NotContains(t, text, clearHolder)
}

func requireClearValues(t *testing.T, text string) {
	t.Helper()
	require.Contains(t, text, clearAccount)
	require.Contains(t, text, clearHolder)
}

// requireDisclosureByRole reads ann's withdrawal and saved destination by every route.
func requireDisclosureByRole(t *testing.T, n *testnode.Node, auditorKey, id string) {
	t.Helper()
	auditor := n.WithCredential(auditorKey)
	for _, path := range []string{formatWithdrawalPath("ann", id), annPath + "/withdrawals", annPath + "/destination"} {
		requireClearValues(t, n.Get(path).Body)
		requireClearValues(t, n.WithCredential(testnode.NewToken("ann")).Get(path).Body)
		masked := n.RequireStatus(http.StatusOK, auditor.Get(path)).Body
		requireNoClearValues(t, masked)
		require.Contains(t, masked, maskedAccount)
	}
	batchPath := "/v1/batches/" + n.Get(formatWithdrawalPath("ann", id)).GetString("batch_id") + "/withdrawals"
	requireClearValues(t, n.Get(batchPath).Body)
	requireNoClearValues(t, n.RequireStatus(http.StatusOK, auditor.Get(batchPath)).Body)
	timeline := n.Get("/v1/audit/accounts/ann")
	requireNoClearValues(t, timeline.Body)
	require.Contains(t, timeline.Body, maskedAccount)
	for _, entry := range timeline.GetList("items") {
		if strings.HasPrefix(entry.GetString("type"), "withdrawal.") {
			require.NotContains(t, entry.GetObject("data"), "request_hash")
		}
	}
}

func executeSQL(t *testing.T, c *testnode.Cluster, sql string, arguments ...any) {
	t.Helper()
	_, err := testenv.GetPool(c.Store.GetShardDatabase(0)).Exec(t.Context(), sql, arguments...)
	require.NoError(t, err)
}

func readTaskPayloads(t *testing.T, c *testnode.Cluster) (payloads string) {
	t.Helper()
	require.NoError(t, testenv.GetPool(c.Store.GetShardDatabase(0)).QueryRow(t.Context(), `SELECT string_agg(payload, E'\n' ORDER BY key) FROM tasks`).Scan(&payloads))
	return payloads
}

func exportLog(t *testing.T, c *testnode.Cluster) string {
	t.Helper()
	var export strings.Builder
	require.NoError(t, c.Store.Export(t.Context(), &export, nil))
	return export.String()
}

func verifyExport(t *testing.T, export string) error {
	t.Helper()
	report, err := audit.VerifyExport(t.Context(), strings.NewReader(export), audit.Options{})
	require.NoError(t, err)
	return report.Err()
}

func requirePaidToClearAccount(t *testing.T, channel *sandbox.Channel, id string) {
	t.Helper()
	transfers := channel.ListTransfers()
	require.Len(t, transfers, 1)
	require.Equal(t, []string{id, clearAccount}, []string{transfers[0].Number, transfers[0].Destination})
}

func TestPersonalData_StaysOutsideTheLog(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	c.AcceptTokens()
	channel := startSandbox(t, c)
	auditorKey := c.CreateKey("auditor", "auditor")
	n := c.StartNode()
	key := testnode.NewIdempotencyHeader()
	n.DepositFunds("ann", 1000)
	n.RequireStatus(http.StatusOK, n.Do(http.MethodPut, annPath+"/destination", destinationBody))
	first := n.RequireStatus(http.StatusCreated, n.Post(annPath+"/withdrawals", withdrawalBody, key...))
	requireClearValues(t, first.Body)
	id := first.GetString("id")
	runSettlement(t, n, true)
	waitForWithdrawalStatus(n.Client, "ann", id, "paid")

	requirePaidToClearAccount(t, channel, id)
	requireDisclosureByRole(t, n, auditorKey, id)
	for _, e := range c.ListEvents() { // Kafka records, filtered exports and webhooks carry these bytes
		requireNoClearValues(t, string(e.AppendLine(nil)))
	}
	requireNoClearValues(t, readTaskPayloads(t, c))

	require.Equal(t, first.Body, n.Post(annPath+"/withdrawals", withdrawalBody, key...).Body)
	sameMask := M{"amount": 1000, "destination": "7" + clearAccount[1:], "holder_name": clearHolder}
	n.RequireProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", n.Post(annPath+"/withdrawals", sameMask, key...))

	export := exportLog(t, c)
	require.Equal(t, 2, strings.Count(export, clearAccount))
	require.NoError(t, verifyExport(t, export))
	require.ErrorContains(t, verifyExport(t, strings.Replace(export, clearAccount, "7"+clearAccount[1:], 1)), "does not match destination_ref")

	executeSQL(t, c, `DELETE FROM destinations`)
	requireNoClearValues(t, exportLog(t, c))
	require.NoError(t, verifyExport(t, exportLog(t, c)))
	require.Equal(t, maskedAccount, n.Get(formatWithdrawalPath("ann", id)).GetString("destination"))
	require.Equal(t, maskedAccount, n.Get(annPath+"/destination").GetString("destination"))
	require.Equal(t, id, n.Post(annPath+"/withdrawals", withdrawalBody, key...).GetString("id"))
}

func TestChangedDestination_IsDetectedAndNeverPaid(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	channel := startSandbox(t, c)
	n := c.StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 1000)
	id := n.RequireStatus(http.StatusCreated, postWithdrawal(n.Client, "ann", withdrawalBody)).GetString("id")
	runSettlement(t, n, true)
	httpChannel := newHTTPChannel(t, c, channel)
	pay := func() error {
		return settlement.PayWithdrawal(t.Context(), n.Store, n.Commands, n.Commands.Settings(), httpChannel, financeMetadata, settlement.Transfer{ID: domain.WithdrawalID(id), User: "ann"})
	}

	executeSQL(t, c, `UPDATE destinations SET account = '7' || substr(account, 2)`)
	require.ErrorContains(t, pay(), id+" cannot be paid")
	require.Empty(t, channel.ListTransfers())
	require.Equal(t, maskedAccount, n.Get(formatWithdrawalPath("ann", id)).GetString("destination"))
	report, err := audit.Verify(t.Context(), c.Store, audit.Options{})
	require.NoError(t, err)
	require.ErrorContains(t, report.Err(), "does not match destination_ref")

	executeSQL(t, c, `UPDATE destinations SET account = $1`, clearAccount)
	require.NoError(t, pay())
	requirePaidToClearAccount(t, channel, id)
}

func newHTTPChannel(t *testing.T, c *testnode.Cluster, channel *sandbox.Channel) *settlement.HTTPChannel {
	t.Helper()
	endpoint, err := webhook.New(channel.URL, channel.Secret, time.Minute)
	require.NoError(t, err)
	return &settlement.HTTPChannel{Endpoint: endpoint, Rate: 1000, Store: c.Store}
}

// appendWithdrawal appends ann's withdrawal of 1,000 under key. edit can change the encoded event.
func appendWithdrawal(t *testing.T, c *testnode.Cluster, key string, getID func(*eventstore.Event) domain.WithdrawalID, edit func(*eventstore.Event, domain.WithdrawalRequested)) {
	t.Helper()
	const user = domain.UserID("ann")
	c.AppendEvent(user.Shard(), eventstore.FormatAccountStream(user), func(e, last *eventstore.Event) {
		var state domain.AccountState
		require.NoError(t, last.DecodeState(&state))
		account := domain.NewAccount(user, state)
		salted := domain.SaltedDestination{Destination: clearDestination}
		event, err := account.Withdraw(nil, getID(e), "CNY", 1000, salted.MaskWithRef(), domain.WithdrawalPolicy{Currency: "CNY"}, e.At)
		require.NoError(t, err)
		account.Apply(event)
		e.Key = eventstore.FormatRequestKey("withdraw", user, key)
		require.NoError(t, e.Encode(event, account.State()))
		edit(e, event)
	})
}

// appendSchema1Events gives ann a withdrawal under the key "old" and a saved destination, both in schema 1.
func appendSchema1Events(t *testing.T, c *testnode.Cluster) (id string) {
	t.Helper()
	const clearFields = `"destination":"` + clearAccount + `","holder_name":"` + clearHolder + `"`
	getID := func(e *eventstore.Event) domain.WithdrawalID {
		return domain.WithdrawalID(fmt.Sprint("WD_", domain.NewSerial(e.Shard, e.At)))
	}
	appendWithdrawal(t, c, "old", getID, func(e *eventstore.Event, event domain.WithdrawalRequested) {
		id = string(event.ID)
		*e = eventstore.Event{Shard: e.Shard, Stream: e.Stream, Version: e.Version, Type: e.Type, Schema: 1, Key: e.Key, Actor: e.Actor, StateAfter: e.StateAfter}
		e.Data = fmt.Appendf(nil, `{"withdrawal_id":%q,"user_id":"ann","currency":"CNY","amount":1000,"net":1000,"platform_fee":0,"channel_fee":0,%s,`+
			`"fee_rate":{"basis_points":0,"min":0,"max":0,"channel_share":0},"request_hash":%q}`,
			id, clearFields, eventstore.HashRequest("withdraw", "ann", "CNY", 1000, clearDestination))
	})
	c.AppendEvent(domain.UserID("ann").Shard(), eventstore.FormatDestinationStream("ann"), func(e, _ *eventstore.Event) {
		e.Type = domain.DestinationSaved{}.Type()
		e.Schema = 1
		e.Data, e.StateAfter = []byte(`{"user_id":"ann",`+clearFields+`}`), []byte(`{`+clearFields+`}`)
	})
	return id
}

func TestSchema1Withdrawal_IsPaidMaskedAndReplayed(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	c.AcceptTokens()
	channel := startSandbox(t, c)
	auditorKey := c.CreateKey("auditor", "auditor")
	n := c.StartNode()
	n.DepositFunds("ann", 1000)
	id := appendSchema1Events(t, c)
	pending := n.RequireStatus(http.StatusOK, n.Get(formatWithdrawalPath("ann", id)))

	runSettlement(t, n, true)
	waitForWithdrawalStatus(n.Client, "ann", id, "paid")
	requirePaidToClearAccount(t, channel, id)
	requireDisclosureByRole(t, n, auditorKey, id)
	for _, e := range c.ListEvents() {
		if e.Type == (domain.WithdrawalRequested{}).Type() {
			require.Equal(t, e.At.Format(time.RFC3339Nano), pending.GetString("created_at"))
		} else if e.Actor != "test" {
			requireNoClearValues(t, string(e.AppendLine(nil)))
		}
	}

	require.Equal(t, pending.Body, n.Post(annPath+"/withdrawals", withdrawalBody, "Idempotency-Key", "old").Body)
	sameMask := M{"amount": 1000, "destination": clearAccount, "holder_name": "李四"}
	n.RequireProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", n.Post(annPath+"/withdrawals", sameMask, "Idempotency-Key", "old"))
	require.NoError(t, verifyExport(t, exportLog(t, c)))
}

func TestBankFile_HasClearValuesOfBothSchemas(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 2000)
	appendSchema1Events(t, c)
	n.RequireStatus(http.StatusCreated, postWithdrawal(n.Client, "ann", withdrawalBody))
	batch, err := n.Settlement.GetExportableBatch(t.Context(), runSettlement(t, n, true)[0])
	require.NoError(t, err)

	var file bytes.Buffer
	require.NoError(t, n.Settlement.Export(t.Context(), financeMetadata, batch, &file, settlement.ExportOptions{}))
	require.Equal(t, 2, strings.Count(file.String(), clearAccount+","+clearHolder))

	file.Reset()
	executeSQL(t, c, `DELETE FROM destinations`)
	require.ErrorContains(t, n.Settlement.Export(t.Context(), financeMetadata, batch, &file, settlement.ExportOptions{AgainReason: "a test"}), "cannot be paid")
	require.NotContains(t, file.String(), maskedAccount)
}

func TestMigration_MasksTaskPayloads(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	const insert = `INSERT INTO tasks (key, shard, kind, payload, trace, due_at) VALUES ($1, 0, split_part($1, '/', 1), $2, '', now())`
	executeSQL(t, c, insert, "transfer/WD_64", `{"withdrawal_id":"WD_64","user_id":"ann","net":5,"destination":"`+clearAccount+`"}`)
	destinations := []domain.Destination{clearDestination, {Account: "12345678"}, {Account: "一二三四五六七八九"}}
	for i, destination := range destinations {
		payload, err := json.Marshal(M{"id": "msg", "data": destination})
		require.NoError(t, err)
		executeSQL(t, c, insert, fmt.Sprint("webhook/msg_withdrawal_paid_", i), string(payload))
	}

	paths, err := filepath.Glob("../../../eventstore/migrations/*_personal_data.sql")
	require.NoError(t, err)
	migration, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	executeSQL(t, c, string(migration[bytes.Index(migration, []byte("UPDATE tasks")):]))

	payloads := strings.Split(readTaskPayloads(t, c), "\n")
	require.JSONEq(t, `{"withdrawal_id":"WD_64","user_id":"ann"}`, payloads[0])
	for i, destination := range destinations {
		expected, err := json.Marshal(M{"id": "msg", "data": destination.Mask()})
		require.NoError(t, err)
		require.JSONEq(t, string(expected), payloads[1+i])
	}
}
