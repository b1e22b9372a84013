package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// overrideClockSQL makes the database's clock functions add the offset in the table clock_offset.
const overrideClockSQL = `
	CREATE TABLE clock_offset AS SELECT interval '0' AS value;
	CREATE FUNCTION public.now() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT pg_catalog.now() + value FROM public.clock_offset';
	CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT pg_catalog.clock_timestamp() + value FROM public.clock_offset';
	DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$`

func TestDatabaseClock_ImplausibleTimeIsNeverPersisted(t *testing.T) {
	t.Parallel()
	postgresURL := testenv.CreateDatabase(t)
	executeSQL(t, postgresURL, overrideClockSQL)
	n := newDeployment(t, postgresURL).startNode()
	n.SendPacket("ann", "equal", 100, 1)
	const latestDueTime = `SELECT coalesce(max(due_at)::text, '') FROM tasks`
	testenv.WaitUntil(t, "the expiry timer", func() bool { return queryValue[string](t, postgresURL, latestDueTime) != "" })
	dueTime := queryValue[string](t, postgresURL, latestDueTime)

	for _, offset := range []string{"30 days", "-30 days"} {
		executeSQL(t, postgresURL, fmt.Sprintf(`UPDATE clock_offset SET value = '%s'`, offset))
		rejected := n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.deposit("ann", "key", 1))
		require.Contains(t, rejected.GetString("detail"), "the database's clock reads")
		testenv.WaitUntil(t, "the expiry worker to reject the clock", func() bool {
			return strings.Contains(n.process.Stderr.String(), "cannot lease packet_expiry tasks")
		})
	}

	executeSQL(t, postgresURL, `UPDATE clock_offset SET value = '0'`)
	n.RequireStatus(http.StatusCreated, n.deposit("ann", "key", 1))
	require.Equal(t, dueTime, queryValue[string](t, postgresURL, latestDueTime))
	require.True(t, queryValue[bool](t, postgresURL, `SELECT max(at) <= pg_catalog.clock_timestamp() FROM heads`))
	n.WaitForFinalPacket(n.SendPacket("ann", "equal", 100, 1, M{"ttl_seconds": 1}))
}

func TestNode_StartsWhileOneDatabaseIsDown(t *testing.T) {
	t.Parallel()
	const userInFirst, userInSecond = "ann", "bob"
	for downIndex := range 2 {
		t.Run(fmt.Sprint("database ", downIndex+1), func(t *testing.T) {
			t.Parallel()
			urls, users := []string{testenv.CreateDatabase(t), testenv.CreateDatabase(t)}, []string{userInFirst, userInSecond}
			proxy, proxiedURL, err := faultproxy.StartURL(urls[downIndex])
			require.NoError(t, err)
			t.Cleanup(func() { _ = proxy.Close() })
			upURL := urls[1-downIndex]
			urls[downIndex] = proxiedURL
			d := newDeployment(t, urls[0]).withEnv(fmt.Sprintf("HONGBAO_SHARD_MAP=%d=%s", domain.UserID(userInSecond).Shard(), urls[1]))
			key := strings.TrimSpace(d.runCommand("keys", "create", "shop").RequireExitCode(0))
			first := d.startNode("--fee-min", "9")
			testenv.WaitUntil(t, "the settings and the key to be copied", func() bool {
				return queryValue[bool](t, upURL, `SELECT configuration_copy IS NOT NULL AND EXISTS (SELECT FROM api_keys) FROM ledger`)
			})
			first.stop()

			proxy.RefuseConnections()
			n := d.startNode()
			n.Client = n.WithCredential(key)
			n.RequireStatus(http.StatusOK, n.Get("/readyz"))
			n.retryUntilCreated(func() *testnode.Response { return n.deposit(users[1-downIndex], "key", 100) })
			require.EqualValues(t, 9, n.RequireStatus(http.StatusCreated, n.withdraw(users[1-downIndex], "key", 100)).GetInt("fee"))
			n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.withoutRetries().deposit(users[downIndex], "key", 100))

			proxy.ClearFaults()
			n.retryUntilCreated(func() *testnode.Response { return n.deposit(users[downIndex], "key", 100) })
			packet := n.SendPacket(users[downIndex], "equal", 50, 1)
			n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, users[1-downIndex]))
			n.WaitForBalance(users[1-downIndex], 50)
			d.runCommand("audit", "verify").RequireExitCode(0)
		})
	}
}

func TestNode_RejectsUnsafePostgresAtStartup(t *testing.T) {
	t.Parallel()
	server, err := devstack.StartPostgres(t.Context(), filepath.Join(t.TempDir(), "postgres"), devstack.PostgresOptions{
		IsTemporary: true, Settings: map[string]string{"fsync": "off"},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Crash()) })
	d := newDeployment(t, server.URL)
	requireFailure(t, d.spawnNode(), "fsync is off", "--postgres-durable-storage")
	d.startNode("--postgres-durable-storage").stop()

	for _, encoding := range []string{"LATIN1", "EUC_CN"} {
		name := strings.ToLower(encoding)
		executeSQL(t, server.URL, fmt.Sprintf(`CREATE DATABASE %s ENCODING '%s' LOCALE 'C' TEMPLATE template0`, name, encoding))
		requireFailure(t, d.withEnv("HONGBAO_POSTGRES_URL="+server.GetDatabaseURL(name)).spawnNode("--postgres-durable-storage"), "encoding is "+encoding)
	}
	// A wrong URL is an error even though an unreachable database is not.
	requireFailure(t, d.spawnNode("--postgres-durable-storage", "--shard-map", "none="+server.GetDatabaseURL("missing")), `"missing" does not exist`)
}
