package pgcluster_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/pgcluster"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	selectRows     = "SELECT string_agg(id::text, ',' ORDER BY id) FROM items"
	selectTimeline = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"
)

func executeSQL(ctx context.Context, url, statement string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, statement)
	return err
}

func queryText(t *testing.T, url, query string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	var text string
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&text))
	return text
}

func TestFailOver_KeepsOnlyReplicatedCommits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := testenv.StartPostgresCluster(t)
	require.NoError(t, executeSQL(ctx, cluster.URL, "CREATE TABLE items AS SELECT 1 AS id"))

	standby, err := cluster.AddStandby(ctx, pgcluster.Synchronous)
	require.NoError(t, err)
	require.NoError(t, standby.Stop())
	committed := make(chan error, 1)
	go func() { committed <- executeSQL(ctx, cluster.URL, "INSERT INTO items VALUES (2)") }()
	testenv.WaitUntil(t, "the commit waits for the standby", func() bool {
		return queryText(t, cluster.URL, "SELECT count(*)::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "1"
	})
	require.NoError(t, standby.Start(ctx))
	require.NoError(t, <-committed)
	require.NoError(t, cluster.FailOver(ctx, standby))
	require.Equal(t, "1,2", queryText(t, cluster.URL, selectRows))

	standby, err = cluster.AddStandby(ctx, pgcluster.Asynchronous)
	require.NoError(t, err)
	standby.PauseReplication()
	require.NoError(t, executeSQL(ctx, cluster.URL, "INSERT INTO items VALUES (3)"))
	require.NoError(t, cluster.FailOver(ctx, standby))
	require.Equal(t, "1,2", queryText(t, cluster.URL, selectRows))
	require.Equal(t, "00000003", queryText(t, cluster.URL, selectTimeline))
}

func TestRestore_ReturnsTheStateOfTheBackup(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := testenv.StartPostgresCluster(t)
	require.NoError(t, executeSQL(ctx, cluster.URL, "CREATE TABLE items AS SELECT 1 AS id"))
	backup, err := cluster.TakeBaseBackup(ctx)
	require.NoError(t, err)
	require.NoError(t, executeSQL(ctx, cluster.URL, "INSERT INTO items VALUES (2)"))
	restorePoint, err := cluster.CreateRestorePoint(ctx)
	require.NoError(t, err)
	require.NoError(t, executeSQL(ctx, cluster.URL, "INSERT INTO items VALUES (3)"))
	dump, err := cluster.DumpDatabase(ctx)
	require.NoError(t, err)
	require.NoError(t, executeSQL(ctx, cluster.URL, "INSERT INTO items VALUES (4)"))

	importedURL, err := cluster.Primary().RestoreDump(ctx, dump)
	require.NoError(t, err)
	require.Equal(t, "1,2,3", queryText(t, importedURL, selectRows))

	recovered, err := cluster.RestoreToPoint(ctx, backup, restorePoint)
	require.NoError(t, err)
	require.NoError(t, cluster.SwitchTo(recovered))
	require.Equal(t, "1,2", queryText(t, cluster.URL, selectRows))
	require.Equal(t, "00000002", queryText(t, cluster.URL, selectTimeline))

	copied, err := cluster.RestoreCopy(ctx, backup)
	require.NoError(t, err)
	require.Equal(t, "1", queryText(t, copied.URL, selectRows))
	require.Equal(t, "00000001", queryText(t, copied.URL, selectTimeline))
}
