package cli_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func writeExportFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "export.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func exportStore(t *testing.T, store *eventstore.Store) string {
	var text strings.Builder
	require.NoError(t, store.Export(t.Context(), &text, nil))
	return text.String()
}

var openTasksPattern = regexp.MustCompile(`"open_tasks":(.*)}`)

// importExport imports export into target, and returns the counts of open tasks as JSON.
func importExport(t *testing.T, target *testnode.Cluster, export string) string {
	report := target.RunCommand(append([]string{"events", "import", "--json", writeExportFile(t, export)}, listShardMapFlags(target)...)...).RequireExitCode(0)
	return openTasksPattern.FindStringSubmatch(report)[1]
}

func listShardMapFlags(c *testnode.Cluster) (flags []string) {
	for _, placement := range c.Config.Postgres[1:] {
		flags = append(flags, "--shard-map", eventstore.FormatShards(placement.Shards)+"="+placement.URL)
	}
	return flags
}

func createEvenAndOddShardMap(t *testing.T) []eventstore.Placement {
	placements := []eventstore.Placement{{URL: testenv.CreateDatabase(t)}, {URL: testenv.CreateDatabase(t)}}
	for shard := range domain.Shards {
		placements[shard%2].Shards = append(placements[shard%2].Shards, shard)
	}
	return placements
}

func TestImport_ResumesOnlyOpenTasks(t *testing.T) {
	t.Parallel()
	c, ctx := testnode.New(t), t.Context()
	channel, err := sandbox.Start(ctx, filepath.Join(t.TempDir(), "transfers.jsonl"), sandbox.NewSecret())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, channel.Close()) })
	c.Config.Settlement.Endpoint = server.Endpoint{URL: channel.URL, Secret: channel.Secret}
	n := c.StartNode()
	withdraw := func(user string) (path string) {
		n.DepositFunds(user, 500)
		path = testnode.FormatAccountPath(user) + "/withdrawals"
		id := n.RequireStatus(http.StatusCreated, n.Post(path, testnode.M{"amount": 500, "destination": "card"}, testnode.NewIdempotencyHeader()...)).GetString("id")
		require.NoError(t, testenv.RetryTransient(func() error {
			_, err := n.Settlement.Run(ctx, commands.Metadata{Actor: "test"}, 0, true)
			return err
		}))
		return path + "/" + id
	}
	isPaid := func(m testnode.M) bool { return m.GetString("status") == "paid" }
	n.WaitForResponse(withdraw("fay"), isPaid)
	open := sendPacketsInEveryState(t, c, n)
	require.NoError(t, n.Close())

	// One payout has not begun and one is half done.
	n = c.StartNode(testnode.WithRoles(server.API))
	n.RequireStatus(http.StatusCreated, n.ClaimShare(open, "cy"))
	n.RequireStatus(http.StatusCreated, n.ClaimShare(open, "小明🧧"))
	log := c.ListEvents()
	claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](log[len(log)-1])
	require.NoError(t, err)
	for _, action := range []*commands.PayoutAction{commands.Reserve, commands.Deduct} {
		require.NoError(t, testenv.RetryTransient(func() error {
			_, err := n.Commands.ExecutePayoutStep(ctx, &commands.PayoutStep{Claim: claim, Actions: []*commands.PayoutAction{action}})
			return err
		}))
	}
	unsent := withdraw("gus")
	deposit := func(n *testnode.Node, key string, amount int) *testnode.Response {
		return n.Post("/v1/accounts/dee/deposits", testnode.M{"amount": amount}, "Idempotency-Key", key)
	}
	first := deposit(n, "key", 1990)
	withdrawWithAutoKey := func(n *testnode.Node) *testnode.Response {
		return n.Post("/v1/accounts/dee/withdrawals", testnode.M{"amount": 700, "destination": "6222020200112233"}, "Idempotency-Key", commands.AutoKey)
	}
	n.RequireStatus(http.StatusCreated, withdrawWithAutoKey(n))
	export := c.RunCommand("events", "export").RequireExitCode(0)

	emptyDatabase := testenv.CreateDatabase(t)
	const openTasks = `{"coupon_expiry":1,"packet_expiry":1,"payout":2,"transfer":1}`
	require.JSONEq(t, openTasks, openTasksPattern.FindStringSubmatch(
		c.RunCommand("events", "import", "--json", "--postgres-url", emptyDatabase, writeExportFile(t, strings.ReplaceAll(export, "\n", "\r\n")+"\r\n")).RequireExitCode(0))[1])
	require.Equal(t, export, c.RunCommand("events", "export", "--postgres-url", emptyDatabase).RequireExitCode(0))

	restored, app := testnode.NewOnDatabases(t, createEvenAndOddShardMap(t)), newWebhookLog(t)
	require.JSONEq(t, openTasks, importExport(t, restored, export))
	require.Equal(t, export, exportStore(t, restored.Store))

	restored.Config.Webhook, restored.Config.Settlement = app.Endpoint, c.Config.Settlement
	restored.RunCommand(append([]string{"recovery", "resume", "--reason", "test"}, listShardMapFlags(restored)...)...).RequireExitCode(0)
	r := restored.StartNode()
	for _, user := range []string{"ann", "bob", "dee", "s1", "s2", "s3", "s4", "frozen"} {
		path := testnode.FormatAccountPath(user)
		testenv.WaitUntil(t, path+" to be equal in both ledgers", func() bool { return n.Get(path).Body == r.Get(path).Body })
	}
	replayed := deposit(r, "key", 1990)
	require.Equal(t, []string{first.Body, "true"}, []string{replayed.Body, replayed.Header.Get("Idempotent-Replayed")})
	r.RequireProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", deposit(r, "key", 1991))
	require.Equal(t, "true", withdrawWithAutoKey(r).Header.Get("Idempotent-Replayed"))
	r.RequireStatus(http.StatusCreated, r.ClaimShare(open, "eve"))
	for _, user := range []string{"cy", "小明🧧", "eve"} {
		r.WaitForClaim(open, user, "paid")
		r.WaitForBalance(user, 100)
	}
	r.WaitForResponse(unsent, isPaid)
	require.Len(t, channel.ListTransfers(), 2)
	restored.AdvanceClock(48 * time.Hour)
	r.WaitForBalance("s2", 100)
	r.WaitForBalance("s4", 30)
	expected := []string{
		"payout.notify " + open + " cy", "payout.notify " + open + " 小明🧧", "payout.notify " + open + " eve",
		"packet.refunded " + open + " s2", "packet.finished " + open, "withdrawal.paid  gus",
	}
	testenv.WaitUntil(t, "the webhooks", func() bool { return len(app.listMessages()) >= len(expected) })
	require.ElementsMatch(t, expected, slices.Compact(slices.Sorted(slices.Values(app.listMessages()))))
}

// sendPacketsInEveryState leaves paid and reversed claims, and active, redeemed and expired coupons. It returns the packet that is still open.
func sendPacketsInEveryState(t *testing.T, c *testnode.Cluster, n *testnode.Node) string {
	ctx := t.Context()
	claimAndWait := func(packet, user, status string) {
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, user))
		n.WaitForClaim(packet, user, status)
	}
	finished, open := n.SendPacket("s1", "equal", 100, 1), n.SendPacket("s2", "equal", 400, 4)
	shortCouponPacket := n.SendPacket("s3", "equal", 70, 1, testnode.M{"prize": "coupon", "coupon_ttl_seconds": 60})
	longCouponPacket := n.SendPacket("s4", "equal", 60, 2, testnode.M{"prize": "coupon", "coupon_ttl_seconds": 7200})
	n.PostAdminAction("/v1/accounts/frozen/freeze")
	claimAndWait(finished, "ann", "paid")
	c.ClaimOnStaleNode(open, "frozen")
	n.WaitForClaim(open, "frozen", "reversed")
	claimAndWait(shortCouponPacket, "ann", "paid")
	claimAndWait(longCouponPacket, "ann", "paid")
	claimAndWait(longCouponPacket, "bob", "paid")
	require.NoError(t, testenv.RetryTransient(func() error {
		_, _, err := n.Commands.RedeemCoupon(ctx, commands.Metadata{Actor: "test"}, "bob", domain.PacketID(longCouponPacket), "order")
		return err
	}))
	c.AdvanceClock(2 * time.Minute)
	testenv.WaitUntil(t, "the short coupon to expire", func() bool {
		c.AdvanceClock(0) // fires the timer once it is stored
		return n.Get(testnode.FormatAccountPath("s3")).GetInt("available") == 70
	})
	return open
}

func TestImport_ReplacesLedgerWithOnlySettingsAndRules(t *testing.T) {
	t.Parallel()
	source, target := testnode.New(t), testnode.New(t)
	source.StartNode(testnode.WithRoles(server.API)).DepositFunds("ann", 5)
	target.Config.Currencies = []string{"BENCH"}
	n := target.StartNode()
	require.Len(t, target.ListEvents(), 2)
	importExport(t, target, exportStore(t, source.Store))
	n.WaitForBalance("ann", 5)
}

func TestImport_RestoresLatestRules(t *testing.T) {
	t.Parallel()
	countRuleChanges := func(c *testnode.Cluster, currencies ...string) int {
		require.NoError(t, c.StartNode(testnode.WithRoles(server.API), func(config *server.Config) { config.Currencies = currencies }).Close())
		return strings.Count(exportStore(t, c.Store), `"rules.changed"`)
	}
	restored := func(from *testnode.Cluster) *testnode.Cluster {
		to := testnode.NewOnDatabases(t, eventstore.NewSingleDatabaseMap(testenv.CreateDatabase(t)))
		importExport(t, to, exportStore(t, from.Store))
		return to
	}
	c := testnode.New(t)
	require.Equal(t, 1, countRuleChanges(c, "USD"))
	c = restored(c)
	require.Equal(t, 2, countRuleChanges(c), "going back to the defaults is a change")
	require.Equal(t, 2, countRuleChanges(restored(c)))
}

func TestImport_FailureBlocksServe(t *testing.T) {
	t.Parallel()
	c, ctx := testnode.New(t), t.Context()
	n := c.StartNode(testnode.WithRoles(server.API))
	n.RequireStatus(http.StatusCreated, n.ClaimShare(n.SendPacket("sender", "lucky", 1990, 9), "ann"))
	export, log := exportStore(t, c.Store), c.ListEvents()
	log = slices.DeleteFunc(log, func(e *eventstore.Event) bool { return e.Shard != domain.UserID("sender").Shard() })
	lines := slices.Collect(strings.Lines(export))
	findLineNumber := func(substring string) int {
		return 1 + slices.IndexFunc(lines, func(l string) bool { return strings.Contains(l, substring) })
	}
	deposit, sent := findLineNumber(`"account.deposited"`), findLineNumber(`"packet.sent"`)

	// The audit's balance checks detect an edit even if the hash chain is recomputed.
	var forged strings.Builder
	var previous eventstore.Hash
	log[0].Data = bytes.Replace(log[0].Data, []byte(`"amount":1990`), []byte(`"amount":1991`), 1)
	for _, e := range log {
		e.Hash = e.ComputeHash(previous)
		previous = e.Hash
	}
	w := eventstore.NewExportWriter(&forged, uuid.New())
	require.NoError(t, w.Write(log))
	require.NoError(t, w.Close())

	target := testenv.CreateDatabase(t)
	runOnTarget := func(args ...string) *testnode.Process {
		return testnode.SpawnBinary(t, c.BuildEnv(), append(args, "--postgres-url", target)...)
	}
	requireFailure := func(p *testnode.Process, errorPattern string) {
		t.Helper()
		p.RequireExitCode(1)
		require.Regexp(t, errorPattern, p.Stderr.String())
	}
	secret := regexp.MustCompile(`,"secret":"[0-9a-f]+"`)
	for text, errorPattern := range map[string]string{
		strings.Join(lines[:len(lines)-1], ""):                                      fmt.Sprintf("line %d: the closing line is missing", len(lines)),
		strings.Replace(export, "1990", "1991", 1):                                  fmt.Sprintf("line %d: .* chain", deposit),
		secret.ReplaceAllString(export, ""):                                         fmt.Sprintf("line %d: .* secret is missing", sent),
		secret.ReplaceAllString(export, `,"secret":"`+strings.Repeat("00", 32)+`"`): fmt.Sprintf("line %d: .* draw: .*seed", sent),
		forged.String(): `^hongbao: line 1: .* (state|account): `,
	} {
		requireFailure(runOnTarget("events", "import", writeExportFile(t, text)), errorPattern)
		requireFailure(runOnTarget(append([]string{"serve"}, testnode.EphemeralPortFlags...)...), "an import that has not finished")
	}

	// The import is killed after the events are inserted, while it waits to store its tasks.
	conn, err := pgx.Connect(ctx, target)
	require.NoError(t, err)
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, `CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE TRIGGER stall BEFORE INSERT ON tasks EXECUTE FUNCTION stall(); SELECT pg_advisory_lock(1)`)
	require.NoError(t, err)
	validExport := writeExportFile(t, export)
	killed := runOnTarget("events", "import", validExport)
	testenv.WaitUntil(t, "the events to be inserted", func() (hasEvents bool) {
		require.NoError(t, conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM segments)`).Scan(&hasEvents))
		return hasEvents
	})
	requireFailure(runOnTarget("events", "import", validExport), "another import is running")
	killed.Signal(syscall.SIGKILL).Wait()
	requireFailure(runOnTarget(append([]string{"serve"}, testnode.EphemeralPortFlags...)...), "an import that has not finished")
	requireFailure(runOnTarget("events", "export"), "an import that has not finished")
	_, err = conn.Exec(ctx, `SELECT pg_advisory_unlock(1)`)
	require.NoError(t, err)

	shardedCluster := testnode.NewOnDatabases(t, createEvenAndOddShardMap(t))
	requireFailure(c.RunCommand("events", "import", validExport, "--postgres-url", shardedCluster.Config.Postgres[1].URL), "part of a ledger")

	runOnTarget("events", "import", validExport).RequireExitCode(0)
	requireFailure(runOnTarget("events", "import", validExport), "import needs an empty database")
	require.Equal(t, export, runOnTarget("events", "export").RequireExitCode(0))
	for _, table := range []string{"segments", "event_pointers"} {
		_, err = conn.Exec(ctx, `DELETE FROM `+table)
		require.ErrorContains(t, err, "append-only")
	}
}

func TestSnapshotHeads_IsConsistentAcrossDatabases(t *testing.T) {
	t.Parallel()
	c, ctx := testnode.NewOnDatabases(t, createEvenAndOddShardMap(t)), t.Context()
	n := c.StartNode(testnode.WithRoles(server.API))
	users := map[int]string{} // by database
	for i := 0; len(users) < 2; i++ {
		users[domain.UserID(fmt.Sprint("u", i)).Shard()%2] = fmt.Sprint("u", i)
	}
	// Each deposit in the second database is caused by one in the first.
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 300 {
			assert.NoError(t, testenv.RetryTransient(func() error {
				_, _, err := n.Commands.Deposit(ctx, commands.Metadata{Actor: "test"}, fmt.Sprint(i), domain.UserID(users[i%2]), "", 1)
				return err
			}))
		}
	}()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		heads, err := c.Store.SnapshotHeads(ctx)
		require.NoError(t, err)
		positionDifference := heads[domain.UserID(users[0]).Shard()].Position - heads[domain.UserID(users[1]).Shard()].Position
		require.Contains(t, []int64{0, 1}, positionDifference)
	}
}
