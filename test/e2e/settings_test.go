package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestSettings_ApplyToAllNodesAndCommands(t *testing.T) {
	t.Parallel()
	bank := startBank(t)
	d := newDeployment(t, testenv.CreateDatabase(t))
	d.runCommand("migrate").RequireExitCode(0)
	requireFailure(t, d.runCommand("settle", "run"), "the ledger has no settings yet")
	first := d.withBank(bank).startNode("--fee-min", "60", "--time-zone", "Europe/Paris")

	requireFailure(t, d.withBank(bank).spawnNode("--fee-min", "0"), "--fee-min is 0 here, but 60 in the ledger's settings", "hongbao settings apply")
	requireFailure(t, d.withBank(bank).spawnNode("--time-zone", "UTC"), "UTC", "Europe/Paris")
	requireFailure(t, d.spawnNode(), "--channel-url is none here", "hongbao settings apply")
	requireFailure(t, d.runCommand("settle", "run", "--channel", "file"), "--channel is file here, but http")
	require.Regexp(t, `fee-min +60`, d.runCommand("settings", "show").RequireExitCode(0))

	// A node and a command without settings flags use the ledger's values.
	second := d.startNode("--roles", "api")
	second.DepositFunds("ann", 10_000)
	withdrawal := second.RequireStatus(http.StatusCreated, second.withdraw("ann", "first", 1000))
	require.EqualValues(t, 60, withdrawal.GetInt("fee"))
	d.runCommand("settle", "run", "--early").RequireExitCode(0)
	second.waitForWithdrawal("ann", withdrawal.GetString("id"), "paid")
	require.EqualValues(t, 940, sumPayments(bank))

	requireFailure(t, d.runCommand("settings", "apply", "--fee-min", "7"), "reason")
	requireFailure(t, d.runCommand("settings", "apply", "--fee-max", "59", "--reason", "test"), "below its minimum 60")
	require.Regexp(t, `fee-min +60 +-> +7`, d.runCommand("settings", "apply", "--fee-min", "7", "--reason", "test").RequireExitCode(0))
	require.Contains(t, d.runCommand("settings", "apply", "--fee-min", "7", "--reason", "test").RequireExitCode(0), "already")
	for _, n := range []runningNode{first, second} {
		testenv.WaitUntil(t, "the new fee", func() bool {
			return n.RequireStatus(http.StatusCreated, n.withdraw("ann", testnode.NewIdempotencyHeader()[1], 61)).GetInt("fee") == 7
		})
	}
	require.Regexp(t, `time-zone +Europe/Paris`, d.runCommand("settings", "show").RequireExitCode(0))
	d.runCommand("audit", "verify").RequireExitCode(0)
}

func TestBatch_IsBoundToItsProvider(t *testing.T) {
	t.Parallel()
	postgresURL := testenv.CreateDatabase(t)
	bankA := startBank(t)
	bankB := startBank(t)
	d := newDeployment(t, postgresURL)
	n := d.withBank(bankA).startNode()
	bankA.SetMode("", sandbox.Stall)
	n.DepositFunds("ann", 500)
	id := n.RequireStatus(http.StatusCreated, n.withdraw("ann", "payment", 500)).GetString("id")
	d.runCommand("settle", "run", "--early").RequireExitCode(0)
	waitForTaskCause(t, postgresURL, "processing")
	n.stop()

	requireFailure(t, d.withBank(bankB).spawnNode(), bankA.URL, bankB.URL, "hongbao settings apply")
	require.Contains(t, d.withBank(bankB).runCommand("settings", "apply", "--reason", "test").RequireExitCode(0), "This is a new provider")
	n = d.withBank(bankB).startNode()
	waitForTaskCause(t, postgresURL, "--same-provider")
	require.Empty(t, bankB.ListTransfers())
	n.stop()

	// Provider A is configured again, and then moves to another address.
	target, err := url.Parse(bankA.URL)
	require.NoError(t, err)
	newAddress := httptest.NewServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host}))
	t.Cleanup(newAddress.Close)
	moved := d.withBank(bankA).withEnv("HONGBAO_CHANNEL_URL=" + newAddress.URL + target.Path)
	d.withBank(bankA).runCommand("settings", "apply", "--reason", "test").RequireExitCode(0)
	moved.runCommand("settings", "apply", "--same-provider", "--reason", "test").RequireExitCode(0)
	bankA.SetMode("", sandbox.Pay)
	executeSQL(t, postgresURL, `UPDATE tasks SET due_at = now() WHERE kind = 'transfer'`)
	moved.startNode().waitForWithdrawal("ann", id, "paid")
	require.EqualValues(t, 500, sumPayments(bankA))
	require.Empty(t, bankB.ListTransfers())
}

func TestPayout_WaitsForWebhookResponse(t *testing.T) {
	t.Parallel()

	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(app.Close)
	postgresURL := testenv.CreateDatabase(t)
	d := newDeployment(t, postgresURL)
	n := d.startNode("--webhook-url", app.URL, "--webhook-secret", sandbox.NewSecret())
	requireFailure(t, d.spawnNode(), "--webhook-url is none here, but set in the ledger's settings", "hongbao settings apply")
	requireFailure(t, d.spawnNode("--roles", "api", "--issuer-url", app.URL, "--issuer-secret", sandbox.NewSecret()), "--issuer-url is set here, but none")

	packet := n.SendPacket("sender", "equal", 100, 1)
	n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, "ann"))
	waitForTaskCause(t, postgresURL, "401")
	testenv.WaitUntil(t, "an attempt after a day of failures", func() bool {
		executeSQL(t, postgresURL, `UPDATE tasks SET tried_since = now() - interval '1 day', due_at = now() WHERE kind = 'payout_notify' AND due_at < now() + interval '10 seconds'`)
		return queryValue[int](t, postgresURL, `SELECT coalesce(max(attempts), 99) FROM tasks WHERE kind = 'payout_notify'`) >= 4
	})
	require.Equal(t, "pending", n.Get("/v1/packets/"+packet+"/claims/ann").GetString("status"))

	d.runCommand("settings", "apply", "--webhook-deadline", "1h", "--reason", "test").RequireExitCode(0)
	testenv.WaitUntil(t, "the payout after the deadline", func() bool {
		executeSQL(t, postgresURL, `UPDATE tasks SET due_at = now() WHERE kind = 'payout_notify'`)
		return n.Get(testnode.FormatAccountPath("ann")).GetInt("available") == 100
	})
}

func TestRules_AreEnforcedByAllNodes(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, testenv.CreateDatabase(t))
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(rules, []byte("currencies: {CNY: {daily_sent: 100}}"), 0o600))
	first := d.startNode("--rules", rules)
	second := d.startNode("--roles", "api", "--currencies", "COIN")
	send := func(n runningNode) *testnode.Response {
		return n.Post("/v1/packets", M{"sender_id": "ann", "kind": "equal", "amount": 100, "count": 1}, testnode.NewIdempotencyHeader()...)
	}
	first.DepositFunds("ann", 1000)
	first.RequireStatus(http.StatusCreated, send(first))
	second.RequireProblem(http.StatusUnprocessableEntity, "limit_exceeded", send(second))
	testenv.WaitUntil(t, "the first node to accept the second node's currency", func() bool {
		return first.Get(testnode.FormatAccountPath("ann")+"?currency=COIN").Status == http.StatusOK
	})

	require.NoError(t, os.WriteFile(rules, []byte("currencies: {CNY: {daily_sent: 200}}"), 0o600))
	testenv.WaitUntil(t, "the second node to apply the first node's rules file", func() bool { return send(second).Status == http.StatusCreated })
	second.RequireProblem(http.StatusUnprocessableEntity, "limit_exceeded", send(second))
}
