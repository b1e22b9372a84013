package e2e

import (
	"encoding/json/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/recovery"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// Redis and Kafka are new here, so only the database itself shows that it was restored.
func TestRestore_DumpHoldsOpenTransfers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := testenv.StartPostgresCluster(t)
	bank := startBank(t)
	d := newDeployment(t, cluster.URL).withBank(bank)
	n := d.startNode()
	bank.SetMode("", sandbox.Down)
	n.DepositFunds("ann", 1001)
	openID := n.RequireStatus(http.StatusCreated, n.withdraw("ann", "payment", 1001)).GetString("id")
	d.runCommand("settle", "run", "--early").RequireExitCode(0)
	waitForTaskCause(t, cluster.URL, "the channel responded with HTTP status 500")
	n.stop()
	dump, err := cluster.DumpDatabase(ctx)
	require.NoError(t, err)
	restoredURL, err := cluster.Primary().RestoreDump(ctx, dump)
	require.NoError(t, err)

	bank.SetMode("", sandbox.Pay)
	restored := newDeployment(t, restoredURL).withBank(bank)
	n = restored.startNode()
	waitForTaskCause(t, restoredURL, "outbound money is held")
	require.Zero(t, sumPayments(bank))
	requireFailure(t, restored.runCommand("settle", "run", "--early"), "outbound money is held")
	status := restored.getRecoveryStatus()
	require.Equal(t, []string{eventstore.CauseRestored}, status.Causes)
	require.Empty(t, status.Shards)
	n.RequireStatus(http.StatusCreated, n.deposit("ann", "while held", 1))
	require.False(t, d.getRecoveryStatus().IsHeld, "the original is not affected")

	restored.runCommand("recovery", "resume", "--reason", "test").RequireExitCode(0)
	executeSQL(t, restoredURL, `UPDATE tasks SET due_at = now() WHERE kind = 'transfer'`)
	n.waitForWithdrawal("ann", openID, "paid")
	require.EqualValues(t, 1001, sumPayments(bank))
}

func TestRestore_ReservesLostWithdrawals(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartPostgresCluster(t)
	bank := startBank(t)
	d := newDeployment(t, cluster.URL).withBank(bank)
	n := d.startNode()
	settle := func(user, key string, amount int64, expectedStatus string) string {
		t.Helper()
		id := n.RequireStatus(http.StatusCreated, n.withdraw(user, key, amount)).GetString("id")
		d.runCommand("settle", "run", "--early").RequireExitCode(0)
		n.waitForWithdrawal(user, id, expectedStatus)
		return id
	}
	for user, amount := range map[string]int64{"ann": 1000, "bob": 200, "cat": 400} {
		n.DepositFunds(user, amount)
	}
	n.PostAdminAction("/v1/accounts/bob/freeze")
	dump, err := cluster.DumpDatabase(t.Context())
	require.NoError(t, err)

	// The restore loses the rest: ann's payment, bob's payment with one of its deposits, and cat's failed transfer.
	n.PostAdminAction("/v1/accounts/bob/unfreeze")
	n.RequireStatus(http.StatusCreated, n.deposit("bob", "lost deposit", 300))
	annID, bobID := settle("ann", "original", 600, "paid"), settle("bob", "original", 500, "paid")
	bank.SetMode("", sandbox.Fail)
	settle("cat", "original", 400, "failed")
	bank.SetMode("", sandbox.Pay)
	waitForRelay(t, cluster.URL)
	n.stop()
	restoredURL, err := cluster.Primary().RestoreDump(t.Context(), dump)
	require.NoError(t, err)
	d = d.withEnv("HONGBAO_POSTGRES_URL=" + restoredURL)
	expectedLost := []commands.LostWithdrawal{
		{WithdrawalLost: domain.WithdrawalLost{ID: domain.WithdrawalID(annID), User: "ann", Currency: "CNY", Amount: 600}},
		{WithdrawalLost: domain.WithdrawalLost{ID: domain.WithdrawalID(bobID), User: "bob", Currency: "CNY", Amount: 500}},
	}
	status := d.getRecoveryStatus()
	require.Equal(t, expectedLost, status.LostWithdrawals)
	require.Contains(t, listHeldShards(status), domain.UserID("ann").Shard())

	requireFailure(t, d.runCommand("recovery", "resume", "--reason", "test", "--kafka-user", "unknown", "--kafka-password", "wrong"), "still held", "cannot read the lost withdrawals from Kafka")
	// The constraint interrupts a resume after its reservations.
	executeSQL(t, restoredURL, `ALTER TABLE ledger ADD CONSTRAINT keep_hold CHECK (hold IS NOT NULL)`)
	requireFailure(t, d.runCommand("recovery", "resume", "--reason", "test"), "keep_hold")
	executeSQL(t, restoredURL, `ALTER TABLE ledger DROP CONSTRAINT keep_hold`)
	var result recovery.ResumeResult
	require.NoError(t, json.Unmarshal([]byte(d.runCommand("recovery", "resume", "--reason", "test", "--json").RequireExitCode(0)), &result))
	require.Equal(t, recovery.ResumeResult{WasHeld: true, Reserved: expectedLost}, result)

	n = d.startNode()
	n.WaitForResponse(testnode.FormatAccountPath("ann"), func(m M) bool {
		return m["reserved"] != nil && m.GetInt("reserved") == 600 && m.GetInt("available") == 1000
	})
	for _, response := range []*testnode.Response{
		n.withdraw("ann", "new", 401), n.withdraw("ann", "auto", 401),
		n.Post("/v1/packets", M{"sender_id": "ann", "kind": "lucky", "amount": 401, "count": 1}, "Idempotency-Key", "new"),
	} {
		n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", response)
		require.Contains(t, response.GetString("detail"), "600 reserved")
	}
	n.RequireProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", n.withdraw("ann", "original", 1))
	settle("ann", "remainder", 400, "paid")
	settle("cat", "new", 400, "paid")

	// An import keeps the reservations.
	export := filepath.Join(t.TempDir(), "ledger.jsonl")
	require.NoError(t, os.WriteFile(export, []byte(d.runCommand("events", "export").RequireExitCode(0)), 0o600))
	imported := newDeployment(t, testenv.CreateDatabase(t))
	imported.runCommand("events", "import", export).RequireExitCode(0)
	require.Contains(t, imported.runCommand("recovery", "resume", "--reason", "test", "--kafka-brokers", "").RequireExitCode(0), "Not checked: lost withdrawals")
	require.Contains(t, imported.runCommand("audit", "account", "ann").RequireExitCode(0), "600 CNY is reserved")

	// The rejections of the original key are not stored.
	n.RequireProblem(http.StatusForbidden, "account_frozen", n.withdraw("bob", "original", 500))
	n.PostAdminAction("/v1/accounts/bob/unfreeze")
	n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", n.withdraw("bob", "original", 500))
	n.RequireStatus(http.StatusCreated, n.deposit("bob", "lost deposit", 300))
	require.Equal(t, []string{annID, bobID}, []string{settle("ann", "original", 600, "paid"), settle("bob", "original", 500, "paid")})
	require.Equal(t, annID, n.withdraw("ann", "original", 600).GetString("id"), "a second repeat is a replay")
	for _, user := range []string{"ann", "bob"} {
		n.WaitForResponse(testnode.FormatAccountPath(user), func(m M) bool { return m["reserved"] == nil && m.GetInt("available") == 0 })
	}
	require.EqualValues(t, 1000+500+400, sumPayments(bank))
	d.runCommand("audit", "verify").RequireExitCode(0)
	d.runCommand("replay", "--check").RequireExitCode(0)
}

func TestRestore_NodeReservesLostWithdrawalsForResumeWithoutKafka(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartPostgresCluster(t)
	d := newDeployment(t, cluster.URL)
	n := d.startNode()
	n.DepositFunds("ann", 1000)
	dump, err := cluster.DumpDatabase(t.Context())
	require.NoError(t, err)
	n.RequireStatus(http.StatusCreated, n.withdraw("ann", "original", 600))
	waitForRelay(t, cluster.URL)
	n.stop()
	restoredURL, err := cluster.Primary().RestoreDump(t.Context(), dump)
	require.NoError(t, err)

	d = d.withEnv("HONGBAO_POSTGRES_URL=" + restoredURL)
	n = d.startNode()
	n.WaitForResponse(testnode.FormatAccountPath("ann"), func(m M) bool { return m["reserved"] != nil })
	d.runCommand("recovery", "resume", "--reason", "test", "--kafka-brokers", "").RequireExitCode(0)
	n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", n.withdraw("ann", "new", 401))
}

func TestImport_HoldsBankExports(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, testenv.CreateDatabase(t))
	n := d.startNode("--roles", "api")
	n.DepositFunds("ann", 100)
	n.RequireStatus(http.StatusCreated, n.withdraw("ann", "payment", 100))
	d.runCommand("settle", "run", "--early").RequireExitCode(0)
	batch := n.Get("/v1/batches").GetList("items")[0].GetString("id")
	export := filepath.Join(t.TempDir(), "ledger.jsonl")
	require.NoError(t, os.WriteFile(export, []byte(d.runCommand("events", "export").RequireExitCode(0)), 0o600))

	imported := newDeployment(t, testenv.CreateDatabase(t))
	imported.runCommand("events", "import", export).RequireExitCode(0)
	require.Equal(t, []string{eventstore.CauseImported}, imported.getRecoveryStatus().Causes)
	requireFailure(t, imported.runCommand("settle", "export", batch), "outbound money is held")
	imported.runCommand("recovery", "resume", "--reason", "test").RequireExitCode(0)
	require.Contains(t, imported.runCommand("settle", "export", batch).RequireExitCode(0), "6222020200112233")
}

// findUserOnSamePartition returns a user of another shard whose records go to the Kafka partition of user.
func findUserOnSamePartition(user domain.UserID) string {
	getPartition := func(user domain.UserID) int32 {
		message := &sarama.ProducerMessage{Key: sarama.StringEncoder(strconv.Itoa(user.Shard()))}
		partition, _ := sarama.NewHashPartitioner("").Partition(message, 16)
		return partition
	}
	for i := 0; ; i++ {
		other := domain.UserID("user" + strconv.Itoa(i))
		if other.Shard() != user.Shard() && getPartition(other) == getPartition(user) {
			return string(other)
		}
	}
}

func TestRestore_HoldsShardWhoseRecordPrecedesOtherShardsRecords(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartPostgresCluster(t)
	d := newDeployment(t, cluster.URL)
	n := d.startNode()
	dump, err := cluster.DumpDatabase(t.Context())
	require.NoError(t, err)
	n.DepositFunds("ann", 100)
	for range 12 {
		waitForRelay(t, cluster.URL) // one record for each deposit
		n.DepositFunds(findUserOnSamePartition("ann"), 1)
	}
	waitForRelay(t, cluster.URL)
	n.stop()

	restoredURL, err := cluster.Primary().RestoreDump(t.Context(), dump)
	require.NoError(t, err)
	n = d.withEnv("HONGBAO_POSTGRES_URL="+restoredURL, "HONGBAO_REDIS_URL="+testenv.StartRedis(t)).startNode("--roles", "api")
	n.waitForMetric("hongbao_recovery_held_shards", 2)
	n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.deposit("ann", "key", 1))
}

// A physical copy has the same system identifier and timeline, so the evidence must come from outside.
func TestRestore_PhysicalCopyIsDetectedFromRedisOrKafka(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := testenv.StartPostgresCluster(t)
	d := newDeployment(t, cluster.URL)
	n := d.startNode()
	n.DepositFunds("ann", 100)
	backup, err := cluster.TakeBaseBackup(ctx)
	require.NoError(t, err)
	n.DepositFunds("ann", 11)
	waitForRelay(t, cluster.URL)
	testenv.WaitUntil(t, "Redis to have the deposit", func() bool {
		readCount := n.SumMetric(`hongbao_reads_total{source="redis"}`)
		return n.Get(testnode.FormatAccountPath("ann")).GetInt("available") == 111 && n.SumMetric(`hongbao_reads_total{source="redis"}`) > readCount
	})

	for source, otherSource := range map[string]string{"redis": "HONGBAO_KAFKA_BROKERS=", "kafka": "HONGBAO_REDIS_URL=" + testenv.StartRedis(t)} {
		server, err := cluster.RestoreCopy(ctx, backup)
		require.NoError(t, err)
		restored := d.withEnv("HONGBAO_POSTGRES_URL="+server.URL, otherSource)
		copyNode := restored.startNode("--roles", "api")
		copyNode.waitForMetric("hongbao_recovery_held_shards", 1)
		expected := []eventstore.LostRange{{Shard: domain.UserID("ann").Shard(), HeadPosition: 1, LostThrough: 2, SeenBy: []string{source}}}
		require.Equal(t, expected, restored.getRecoveryStatus().Shards)
		copyNode.RequireProblem(http.StatusServiceUnavailable, "unavailable", copyNode.deposit("ann", "key", 1))
	}
}

func TestLedgers_AreIsolatedOnSharedRedisAndKafka(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := testenv.StartPostgresCluster(t)
	original := newDeployment(t, cluster.URL)
	nodes := []runningNode{original.startNode()}
	nodes[0].DepositFunds("ann", 100)
	dump, err := cluster.DumpDatabase(ctx)
	require.NoError(t, err)
	copyURL, err := cluster.Primary().RestoreDump(ctx, dump)
	require.NoError(t, err)
	restored := original.withEnv("HONGBAO_POSTGRES_URL=" + copyURL)
	restored.runCommand("recovery", "resume", "--reason", "a staging copy").RequireExitCode(0)
	unrelated := original.withEnv("HONGBAO_POSTGRES_URL=" + testenv.CreateDatabase(t))
	nodes = append(nodes, restored.startNode(), unrelated.startNode())
	nodes[2].DepositFunds("ann", 100)

	for i, n := range nodes {
		n.DepositFunds("ann", int64(i+1))
	}
	for i, n := range nodes {
		n.WaitForBalance("ann", int64(101+i))
	}
	testenv.WaitUntil(t, "every ledger to serve 100 reads from Redis", func() bool {
		isDone := true
		for i, n := range nodes {
			require.Contains(t, []int64{100, int64(101 + i)}, n.Get(testnode.FormatAccountPath("ann")).GetInt("available"))
			isDone = isDone && n.SumMetric(`hongbao_reads_total{source="redis"}`) >= 100
		}
		return isDone
	})
	for _, d := range []*deployment{original, restored, unrelated} {
		require.False(t, d.getRecoveryStatus().IsHeld)
		d.runCommand("replay", "--check").RequireExitCode(0)
	}
}
