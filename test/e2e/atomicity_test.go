package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// A transaction that is open on any shard can still commit a win dated before the cut-off.
func TestSweep_DoesNotStartWhileAShardHasAnOpenTransaction(t *testing.T) {
	t.Parallel()
	postgresURL := testenv.CreateDatabase(t)
	d := newDeployment(t, postgresURL)
	d.runCommand("settings", "apply", "--sweep", "--reason", "test").RequireExitCode(0)
	countSweeps := func() int { return testnode.CountStoredEvents(t, postgresURL, testnode.HasType("sweep.started")) }

	conn := connectPostgres(t, postgresURL)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	tx, err := conn.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), `SELECT FROM heads WHERE shard = $1 FOR NO KEY UPDATE`, domain.Shards-1)
	require.NoError(t, err)
	requireFailure(t, d.runCommand("settle", "run", "--early"), "unavailable")
	require.Zero(t, countSweeps())

	require.NoError(t, tx.Commit(t.Context()))
	d.runCommand("settle", "run", "--early").RequireExitCode(0)
	require.Equal(t, 1, countSweeps())
}

func TestKeyRevocation_CommitsTogetherWithItsEvent(t *testing.T) {
	t.Parallel()
	postgresURL := testenv.CreateDatabase(t)
	d := newDeployment(t, postgresURL)
	key := strings.TrimSpace(d.runCommand("keys", "create", "shop").RequireExitCode(0))
	isRevocation := func(e *eventstore.Event) bool { return strings.Contains(string(e.Data), "key.revoked") }
	countEffects := func() int {
		return queryValue[int](t, postgresURL, `SELECT count(*) FROM api_keys WHERE revoked_at IS NOT NULL`) +
			testnode.CountStoredEvents(t, postgresURL, isRevocation)
	}

	// A deferred trigger fails the transaction that wrote the table, at its commit.
	executeSQL(t, postgresURL, `CREATE FUNCTION fail_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'injected failure'; END $$`)
	for _, table := range []string{"api_keys", "segments", "event_pointers"} {
		executeSQL(t, postgresURL, `CREATE CONSTRAINT TRIGGER fail_commit AFTER INSERT OR UPDATE ON `+table+` INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_commit()`)
		requireFailure(t, d.runCommand("keys", "revoke", "shop"))
		require.Zero(t, countEffects(), table)
		executeSQL(t, postgresURL, `DROP TRIGGER fail_commit ON `+table)
	}

	d.runCommand("keys", "revoke", "shop").RequireExitCode(0)
	require.Equal(t, 2, countEffects())
	n := d.startNode("--roles", "api")
	n.RequireProblem(http.StatusUnauthorized, "unauthenticated", n.WithCredential(key).Get("/v1/accounts/ann"))
}
