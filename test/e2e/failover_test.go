package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/pgcluster"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func countDeposits(t *testing.T, postgresURL string) int {
	t.Helper()
	return testnode.CountStoredEvents(t, postgresURL, testnode.HasType("account.deposited"))
}

func startClusterWithStandby(t *testing.T, mode pgcluster.Mode) (*pgcluster.Cluster, *pgcluster.Server) {
	t.Helper()
	cluster := testenv.StartPostgresCluster(t)
	standby, err := cluster.AddStandby(t.Context(), mode)
	require.NoError(t, err)
	return cluster, standby
}

func TestReplication_UnreplicatedCommitIsNeverReported(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster, standby := startClusterWithStandby(t, pgcluster.Synchronous)
	d := newDeployment(t, cluster.URL)
	n := d.startNode()
	n.RequireStatus(http.StatusCreated, n.deposit("ann", "first", 100))
	n = n.withoutRetries()
	waitForRelay(t, cluster.URL)

	standby.PauseReplication()
	n.RequireProblem(http.StatusServiceUnavailable, "outcome_unknown", n.deposit("ann", "second", 5000))
	testenv.WaitUntil(t, "the cancelled commit to be visible on the primary", func() bool {
		return countDeposits(t, cluster.URL) == 2
	})
	requireUnreported := func() {
		t.Helper()
		n.RequireStatus(http.StatusServiceUnavailable, n.deposit("ann", "second", 5000))
		n.RequireStatus(http.StatusServiceUnavailable, n.withdraw("ann", "payment", 9999))
		n.RequireStatus(http.StatusServiceUnavailable, n.Get("/v1/audit/accounts/ann"))
		if account := n.Get(testnode.FormatAccountPath("ann")); account.Status == http.StatusOK {
			require.EqualValues(t, 100, account.GetInt("available"))
		}
		require.Equal(t, 1, queryValue[int](t, cluster.URL, `SELECT position FROM cursors WHERE reader = 'relay' AND shard = $1`, domain.UserID("ann").Shard()))
	}
	requireUnreported()
	requireFailure(t, d.runCommand("events", "export"), "synchronous standby")
	require.NoError(t, cluster.Primary().Crash())
	require.NoError(t, cluster.Primary().Start(ctx))
	requireUnreported()

	// Nothing that the standby lacks was acknowledged, so the failover needs no operator.
	require.NoError(t, cluster.FailOver(ctx, standby))
	require.Equal(t, 1, countDeposits(t, cluster.URL))
	retried := n.retryUntilCreated(func() *testnode.Response { return n.deposit("ann", "second", 5000) })
	require.Empty(t, retried.Header.Get("Idempotent-Replayed"))
	n.WaitForBalance("ann", 5100)
	n.waitForMetric("hongbao_recovery_hold", 0)
	require.False(t, d.getRecoveryStatus().IsHeld)
}

func TestReplication_CanceledWaitIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	cluster, standby := startClusterWithStandby(t, pgcluster.Synchronous)
	n := newDeployment(t, cluster.URL).startNode("--roles", "api").withoutRetries()
	standby.PauseReplication()

	responses := make(chan *testnode.Response, 1)
	go func() { responses <- n.deposit("ann", "first", 100) }()
	// Postgres reports a commit as successful when an administrator cancels its wait.
	testenv.WaitUntil(t, "the deposit to return", func() bool {
		queryValue[int](t, cluster.URL, `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
		return len(responses) > 0
	})
	n.RequireProblem(http.StatusServiceUnavailable, "outcome_unknown", <-responses)

	standby.ResumeReplication()
	retried := n.retryUntilCreated(func() *testnode.Response { return n.deposit("ann", "first", 100) })
	require.Equal(t, "true", retried.Header.Get("Idempotent-Replayed"))
}

// One ledger runs through a failover and then a point-in-time restore, and each withdrawal is paid once.
func TestWithdrawal_IsPaidOnceAcrossFailoverAndRestore(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster, standby := startClusterWithStandby(t, pgcluster.Synchronous)
	bank := startBank(t)
	d := newDeployment(t, cluster.URL).withBank(bank)
	n := d.startNode()
	packet := n.SendPacket("sender", "equal", 3000, 3)
	winAndWithdraw := func(user string) string {
		t.Helper()
		n.retryUntilCreated(func() *testnode.Response { return n.ClaimShare(packet, user) })
		n.WaitForBalance(user, 1000)
		id := n.retryUntilCreated(func() *testnode.Response { return n.withdraw(user, "payment", 1000) }).GetString("id")
		d.runCommand("settle", "run", "--early").RequireExitCode(0)
		n.waitForWithdrawal(user, id, "paid")
		return id
	}
	winAndWithdraw("ann")

	require.NoError(t, cluster.FailOver(ctx, standby))
	n.retryUntilCreated(func() *testnode.Response { return n.deposit("probe", "probe", 1) })
	n.waitForMetric("hongbao_recovery_hold", 0)
	winAndWithdraw("bob")

	backup, err := cluster.TakeBaseBackup(ctx)
	require.NoError(t, err)
	point, err := cluster.CreateRestorePoint(ctx)
	require.NoError(t, err)
	lostID := winAndWithdraw("cat")
	waitForRelay(t, cluster.URL)
	n.stop()
	restored, err := cluster.RestoreToPoint(ctx, backup, point)
	require.NoError(t, err)
	require.NoError(t, cluster.Primary().Crash())
	require.NoError(t, cluster.SwitchTo(restored))

	n = d.startNode()
	require.EqualValues(t, 1, n.SumMetric("hongbao_recovery_hold"))
	n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.ClaimShare(packet, "dan"))
	requireFailure(t, d.runCommand("settle", "run", "--early"), "hongbao recovery status")
	lostEvents := filepath.Join(t.TempDir(), "lost.jsonl")
	status := d.getRecoveryStatus("--save", lostEvents)
	require.Equal(t, []string{eventstore.CausePositionsMissing, eventstore.CauseTimelineChanged}, status.Causes)
	require.Subset(t, listHeldShards(status), []int{domain.UserID("sender").Shard(), domain.UserID("cat").Shard()})
	require.EqualValues(t, 1, status.LostEventCounts["withdrawal.paid"])
	saved, err := os.ReadFile(lostEvents)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(saved), `"type":"share.claimed"`))
	require.Contains(t, string(saved), lostID)
	requireFailure(t, d.runCommand("recovery", "status", "--save", lostEvents), "file exists")

	d.runCommand("recovery", "resume", "--reason", "the app repeats the lost requests").RequireExitCode(0)
	n.waitForMetric("hongbao_recovery_hold", 0)
	require.Equal(t, lostID, winAndWithdraw("cat"))
	require.Len(t, bank.ListTransfers(), 3)
	require.EqualValues(t, 3000, sumPayments(bank))

	// The accepted loss is still in Redis and Kafka, and starts no second hold.
	n.stop()
	require.Zero(t, d.startNode().SumMetric("hongbao_recovery_hold"))
	require.False(t, d.getRecoveryStatus().IsHeld)
	require.Contains(t, d.runCommand("events", "export", "--type", "operator.acted").RequireExitCode(0), "recovery.resumed")
	d.runCommand("audit", "verify").RequireExitCode(0)
}

func TestFailover_DataLossRejectsWritesOnAffectedShards(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster, standby := startClusterWithStandby(t, pgcluster.Asynchronous)
	d := newDeployment(t, cluster.URL)
	n := d.startNode("--roles", "api") // so that only the node's memory has the lost positions
	packet := n.SendPacket("sender", "equal", 1000, 10)
	require.NoError(t, cluster.WaitForReplay(ctx, standby))
	standby.PauseReplication()
	for i := range 10 {
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, fmt.Sprint("early", i)))
	}

	require.NoError(t, cluster.FailOver(ctx, standby))
	for i := range 10 {
		n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.ClaimShare(packet, fmt.Sprint("late", i)))
	}
	n.waitForMetric("hongbao_recovery_held_shards", 1)
	shard := domain.UserID("sender").Shard()
	require.Equal(t, []eventstore.LostRange{{Shard: shard, HeadPosition: 3, LostThrough: 13, SeenBy: []string{"node"}}}, d.getRecoveryStatus().Shards)

	// The hold is in the ledger, so it applies to a node that never saw the lost claims. Other shards accept writes.
	other := d.startNode("--roles", "api")
	other.RequireProblem(http.StatusServiceUnavailable, "unavailable", other.ClaimShare(packet, "late"))
	require.NotEqual(t, shard, domain.UserID("ann").Shard())
	other.RequireStatus(http.StatusCreated, other.deposit("ann", "first", 1))

	d.runCommand("recovery", "resume", "--reason", "test").RequireExitCode(0)
	n.retryUntilCreated(func() *testnode.Response { return n.ClaimShare(packet, "late") })
	require.False(t, d.getRecoveryStatus().IsHeld)
}

func TestFailover_WithoutWitnessStartsRecoveryHold(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster, standby := startClusterWithStandby(t, pgcluster.Synchronous)
	d := newDeployment(t, cluster.URL)
	d.startNode("--roles", "api").stop()
	require.NoError(t, cluster.FailOver(ctx, standby))

	status := d.getRecoveryStatus()
	require.Equal(t, []string{eventstore.CauseTimelineChanged}, status.Causes)
	require.Empty(t, status.Shards)
}

func TestPool_RecoversAfterAddressPointedToStandby(t *testing.T) {
	t.Parallel()
	cluster, standby := startClusterWithStandby(t, pgcluster.Asynchronous)
	n := newDeployment(t, cluster.URL).startNode().withoutRetries()
	primary := cluster.Primary()

	require.NoError(t, cluster.SwitchTo(standby))
	testnode.RunConcurrently(20, func(i int) *testnode.Response {
		return n.RequireStatus(http.StatusServiceUnavailable, n.deposit(fmt.Sprint("user", i), "key", 1))
	})
	n.RequireStatus(http.StatusServiceUnavailable, n.Get("/readyz"))

	// The address points to the primary again, and the connections to the standby stay open.
	require.NoError(t, cluster.Proxy.SetTarget(primary.Addr))
	n.retryUntilCreated(func() *testnode.Response { return n.deposit("probe", "key", 1) })
	for i := range 40 {
		n.RequireStatus(http.StatusCreated, n.deposit(fmt.Sprint("user", i), "key", 1))
	}
	require.Zero(t, n.SumMetric("hongbao_recovery_hold"))
}
