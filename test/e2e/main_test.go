// Package e2e tests whole deployments of the real binary through failovers, restores and mismatched settings.
package e2e

import (
	"encoding/json/v2"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/recovery"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type M = testnode.M

func TestMain(m *testing.M) { testenv.Main(m) }

// A deployment is the environment that a group of processes share. It opens no event store of its own, because
// that store would observe log positions and could itself start a recovery hold.
type deployment struct {
	t   *testing.T
	env []string
}

// newDeployment starts Redis and Kafka, and keeps its ledger at postgresURL.
func newDeployment(t *testing.T, postgresURL string) *deployment {
	t.Helper()
	return &deployment{t: t, env: append(testnode.StartServers(t, postgresURL), "HONGBAO_SETTLE_EVERY=0")}
}

// withEnv returns a copy of the deployment with additional environment variables.
func (d *deployment) withEnv(variables ...string) *deployment {
	return &deployment{t: d.t, env: slices.Concat(d.env, variables)}
}

func (d *deployment) withBank(bank *sandbox.Channel) *deployment {
	return d.withEnv("HONGBAO_CHANNEL_URL="+bank.URL, "HONGBAO_CHANNEL_SECRET="+bank.Secret)
}

func (d *deployment) runCommand(args ...string) *testnode.Process {
	d.t.Helper()
	return testnode.SpawnBinary(d.t, d.env, args...).Wait()
}

type runningNode struct {
	testnode.Client
	process *testnode.Process
}

func (d *deployment) spawnNode(flags ...string) *testnode.Process {
	d.t.Helper()
	return testnode.SpawnBinary(d.t, d.env, slices.Concat([]string{"serve"}, testnode.EphemeralPortFlags, flags)...)
}

func (d *deployment) startNode(flags ...string) runningNode {
	d.t.Helper()
	process := d.spawnNode(flags...)
	return runningNode{process.WaitUntilReady(), process}
}

func (n runningNode) withoutRetries() runningNode { return runningNode{n.WithoutRetries(), n.process} }

func (n runningNode) stop() { n.process.Signal(syscall.SIGTERM).Wait() }

func (d *deployment) getRecoveryStatus(flags ...string) (status recovery.Status) {
	d.t.Helper()
	process := d.runCommand(append([]string{"recovery", "status", "--json"}, flags...)...)
	require.NoError(d.t, json.Unmarshal([]byte(process.Stdout.String()), &status), "%s", &process.Stderr)
	require.Equal(d.t, status.IsHeld, process.ExitCode == 1, "the exit status is 1 exactly while the ledger is held")
	return status
}

// requireFailure fails the test unless the process exits with an error that contains each text.
func requireFailure(t *testing.T, process *testnode.Process, texts ...string) {
	t.Helper()
	require.NotZero(t, process.Wait().ExitCode, "%s", &process.Stdout)
	for _, text := range texts {
		require.Contains(t, process.Stderr.String(), text)
	}
}

func startBank(t *testing.T) *sandbox.Channel {
	t.Helper()
	bank, err := sandbox.Start(t.Context(), filepath.Join(t.TempDir(), "transfers"), sandbox.NewSecret())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bank.Close()) })
	return bank
}

// sumPayments returns the total amount of the bank's paid transfers.
func sumPayments(bank *sandbox.Channel) (total int64) {
	for _, transfer := range bank.ListTransfers() {
		if transfer.Status == "paid" {
			total += transfer.Amount
		}
	}
	return total
}

func (n runningNode) deposit(user, key string, amount int64) *testnode.Response {
	n.T.Helper()
	return n.Post(testnode.FormatAccountPath(user)+"/deposits", M{"amount": amount}, "Idempotency-Key", key)
}

func (n runningNode) withdraw(user, key string, amount int64) *testnode.Response {
	n.T.Helper()
	return n.Post(testnode.FormatAccountPath(user)+"/withdrawals", M{"amount": amount, "destination": "6222020200112233"}, "Idempotency-Key", key)
}

// retryUntilCreated repeats a request while it gets 503, as a client does.
func (n runningNode) retryUntilCreated(request func() *testnode.Response) (response *testnode.Response) {
	n.T.Helper()
	testenv.WaitUntil(n.T, "the request to be served", func() bool {
		response = request()
		return response.Status != http.StatusServiceUnavailable
	})
	return n.RequireStatus(http.StatusCreated, response)
}

func (n runningNode) waitForWithdrawal(user, id, status string) {
	n.T.Helper()
	n.WaitForResponse(testnode.FormatAccountPath(user)+"/withdrawals/"+id, func(m M) bool { return m.GetString("status") == status })
}

func (n runningNode) waitForMetric(name string, expected float64) {
	n.T.Helper()
	testenv.WaitUntil(n.T, name, func() bool { return n.SumMetric(name) == expected })
}

// waitForTaskCause waits until a task has failed with a cause that contains text.
func waitForTaskCause(t *testing.T, postgresURL, text string) {
	t.Helper()
	testenv.WaitUntil(t, "a task to fail with "+text, func() bool {
		return queryValue[bool](t, postgresURL, `SELECT EXISTS (SELECT FROM tasks WHERE strpos(cause, $1) > 0)`, text)
	})
}

// waitForRelay waits until Kafka has every event.
func waitForRelay(t *testing.T, postgresURL string) {
	t.Helper()
	testenv.WaitUntil(t, "the relay to publish every event", func() bool {
		return queryValue[bool](t, postgresURL, `SELECT (SELECT sum(position) FROM heads) = (SELECT coalesce(sum(position), 0) FROM cursors WHERE reader = 'relay')`)
	})
}

func connectPostgres(t *testing.T, postgresURL string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), postgresURL)
	require.NoError(t, err)
	return conn
}

func queryValue[T any](t *testing.T, postgresURL, sql string, args ...any) (value T) {
	t.Helper()
	conn := connectPostgres(t, postgresURL)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	require.NoError(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

func executeSQL(t *testing.T, postgresURL, sql string) {
	t.Helper()
	conn := connectPostgres(t, postgresURL)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	_, err := conn.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func listHeldShards(status recovery.Status) (shards []int) {
	for _, lost := range status.Shards {
		shards = append(shards, lost.Shard)
	}
	return shards
}
