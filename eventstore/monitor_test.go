package eventstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMonitorDatabases_TerminatesOnlyStalledWriters(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	url := testenv.CreateDatabase(t)
	store := openStore(t, url)
	require.NoError(t, store.Migrate(ctx))
	pool := testenv.GetPool(store.GetShardDatabase(0))
	var tables []string
	require.NoError(t, pool.QueryRow(ctx, `SELECT array(SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' AND tablename NOT LIKE 'goose%')`).Scan(&tables))
	_, err := pool.Exec(ctx, `CREATE TABLE unrelated (n int)`)
	require.NoError(t, err)
	proxy, proxied, err := faultproxy.StartURL(url)
	require.NoError(t, err)
	defer func() { require.NoError(t, proxy.Close()) }()

	// stallPipeline runs sql in a pipeline whose next statement never arrives.
	stallPipeline := func(name, sql string) {
		conn, err := pgx.Connect(ctx, proxied+"&default_query_exec_mode=exec&application_name="+name)
		require.NoError(t, err)
		var batch pgx.Batch
		batch.Queue(sql)
		batch.Queue(`SELECT 'never arrives'`)
		stalled := proxy.StallConnection([]byte("never arrives"))
		go func() { _ = conn.SendBatch(context.Background(), &batch).Close() }()
		<-stalled
	}
	countSessions := func(name string) (n int) {
		require.NoError(t, pool.QueryRow(ctx, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1`, name).Scan(&n))
		return n
	}
	stallPipeline("unaffected", `INSERT INTO unrelated VALUES (1)`)
	stallPipeline("unaffected", `SELECT FROM segments`)
	for _, table := range tables {
		stallPipeline("writer", `SELECT FROM `+table+` FOR UPDATE`)
	}
	require.Equal(t, len(tables), countSessions("writer"))

	go store.MonitorDatabases(ctx, nil)
	testenv.WaitUntil(t, "the writers to be ended", func() bool { return countSessions("writer") == 0 })
	require.Equal(t, 2, countSessions("unaffected"))
}

func TestMigrate_SkipsLockWhenSchemaIsCurrent(t *testing.T) {
	t.Parallel()
	store, db := createEmptyStore(t)
	stalledTx, err := testenv.GetPool(db).Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = stalledTx.Rollback(t.Context()) }()
	_, err = stalledTx.Exec(t.Context(), `SELECT pg_advisory_xact_lock(x'686f6e6762616f'::bigint)`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, store.Migrate(ctx))
}
