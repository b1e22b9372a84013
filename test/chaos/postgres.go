package chaos

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/pgcluster"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// A small WAL keeps recovery short, and makes some crashes occur during checkpoints. A delayed WAL writer
// makes crashes lose asynchronous commits.
var postgresSettings = map[string]string{
	"max_connections": "300", "max_wal_size": "64MB", "min_wal_size": "32MB", "wal_writer_delay": "10s",
}

func (f *fixture) startPostgres(ctx context.Context, directory string, databaseCount int) error {
	for i := range databaseCount {
		cluster, err := pgcluster.Start(ctx, filepath.Join(directory, fmt.Sprint("postgres", i+1)), postgresSettings)
		if err != nil {
			return err
		}
		rollback.Push(ctx, "postgres", cluster.Close)
		f.postgres = append(f.postgres, cluster)
		f.placements = append(f.placements, eventstore.Placement{URL: addURLOptions(cluster.URL, testenv.PostgresTimeouts)})
	}
	for shard := range domain.Shards {
		p := &f.placements[shard*databaseCount/domain.Shards]
		p.Shards = append(p.Shards, shard)
	}
	return f.openStore(ctx)
}

func (f *fixture) openStore(ctx context.Context) error {
	store, err := eventstore.Open(f.placements)
	if err != nil {
		return err
	}
	rollback.Push(ctx, "store", func() error { store.Close(); return nil })
	f.store = store
	return nil
}

// listPostgresProxies returns every route to a database: its stable address and each node's own proxy.
func (f *fixture) listPostgresProxies(database int) []*faultproxy.Proxy {
	proxies := []*faultproxy.Proxy{f.postgres[database].Proxy}
	for _, node := range f.nodes {
		proxies = append(proxies, node.postgres[database])
	}
	return proxies
}

// isolatePrimary disconnects every client from a database until replacePrimary.
func (f *fixture) isolatePrimary(database int) {
	for _, proxy := range f.listPostgresProxies(database) {
		proxy.RefuseConnections()
		proxy.CloseConnections()
	}
}

// replacePrimary deletes a database's primary and routes every client to successor.
func (f *fixture) replacePrimary(database int, successor *pgcluster.Server) error {
	cluster := f.postgres[database]
	if err := errors.Join(cluster.Primary().Remove(), cluster.SwitchTo(successor)); err != nil {
		return err
	}
	for _, proxy := range f.listPostgresProxies(database) {
		if err := proxy.SetTarget(successor.Addr); err != nil {
			return err
		}
		proxy.ClearFaults()
	}
	return nil
}

// queryServer runs query on a direct connection to server, and passes the rows to scan.
func queryServer[T any](ctx context.Context, server *pgcluster.Server, query string, scan func(pgx.Rows) (T, error)) (result T, err error) {
	conn, err := pgx.Connect(ctx, server.URL)
	if err != nil {
		return result, err
	}
	defer func() { _ = conn.Close(ctx) }()
	rows, _ := conn.Query(ctx, query) // scan returns the error
	return scan(rows)
}

// readHeads returns the head of each shard that server stores. server may be a standby.
func readHeads(ctx context.Context, server *pgcluster.Server) (map[int]eventstore.Cursor, error) {
	return queryServer(ctx, server, `SELECT shard, position, hash FROM heads`, func(rows pgx.Rows) (map[int]eventstore.Cursor, error) {
		heads := map[int]eventstore.Cursor{}
		var shard int
		var head eventstore.Cursor
		_, err := pgx.ForEachRow(rows, []any{&shard, &head.Position, &head.Hash}, func() error {
			heads[shard] = head
			return nil
		})
		return heads, err
	})
}

// signalBackends calls signalFunction, pg_cancel_backend or pg_terminate_backend, for the other
// client backends that satisfy the SQL condition, and returns their number.
func signalBackends(ctx context.Context, server *pgcluster.Server, signalFunction, condition string) (int, error) {
	query := fmt.Sprintf(`SELECT count(%s(pid)) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND %s`, signalFunction, condition)
	return queryServer(ctx, server, query, func(rows pgx.Rows) (int, error) {
		return pgx.CollectExactlyOneRow(rows, pgx.RowTo[int])
	})
}
