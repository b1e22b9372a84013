package eventstore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const monitorInterval = 2 * time.Second

// ErrDatabaseUnresponsive is returned immediately for a database on which MonitorDatabases has seen a connection
// time out.
var ErrDatabaseUnresponsive = errors.New("the database does not respond")

// schemaTables lists every table of the schema. A session that writes to none of them belongs to another program.
var schemaTables = []string{
	"api_keys", "channel_rate_limit", "cursors", "destinations", "event_pointers", "heads", "incoming_shard_moves",
	"last_audit", "ledger", "outgoing_shard_moves", "parked_records", "rejections", "request_fingerprints", "segments", "tasks",
}

// MonitorDatabases monitors each database until ctx ends. It releases the locks of stalled and disconnected
// processes. Lock waiters cannot do that, because the relay and the task workers skip locked rows. It also marks
// an unresponsive database, so that work on the other databases does not wait for a timeout at every step.
func (s *Store) MonitorDatabases(ctx context.Context, log *slog.Logger) {
	_ = s.ForEachDatabase(func(db *Database) error {
		errorLogger := loop.ThrottledErrorLogger{Log: cmp.Or(log, slog.Default()), Message: "cannot check for stalled transactions"}
		startupErrors := loop.ThrottledErrorLogger{Log: errorLogger.Log.With("labels.database", db.Name), Message: "the shards of a database are not served yet"}
		for db.isUnchecked.Load() && startupErrors.LogError(ctx, db.finishStartup(ctx)) {
			if !loop.SleepContext(ctx, time.Second, nil) {
				return nil
			}
		}
		for loop.SleepContext(ctx, monitorInterval, nil) {
			queryCtx, cancel := context.WithTimeout(ctx, monitorInterval)
			failed := errorLogger.LogError(ctx, db.terminateStalledSessions(queryCtx))
			cancel()
			for failed && db.isConnectTimingOut(ctx) {
				db.isUnresponsive.Store(true)
			}
			db.isUnresponsive.Store(false)
		}
		return nil
	})
}

// isConnectTimingOut connects outside the pool, because the pool may only be busy.
func (db *Database) isConnectTimingOut(ctx context.Context) bool {
	conn, err := pgconn.ConnectConfig(ctx, &db.pool.Config().ConnConfig.Config)
	if err == nil {
		_ = conn.Close(ctx)
	}
	return (pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded)) && ctx.Err() == nil
}

func (db *Database) rejectIfUnresponsive() error {
	if db.isUnresponsive.Load() {
		return ErrDatabaseUnresponsive
	}
	return nil
}

// terminateStalledSessions ends writers whose process has stalled in the middle of a message or a pipeline, where
// no Postgres timeout applies. Their transactions roll back, so correctness does not depend on this. pg_locks is
// expensive, and is read only if a session has stalled.
func (db *Database) terminateStalledSessions(ctx context.Context) error {
	_, err := db.pool.Exec(ctx, `
		WITH stalled AS MATERIALIZED (
			SELECT pid FROM pg_stat_activity
			WHERE usename = current_user AND datname = current_database()
			  AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
			  AND query_start < clock_timestamp() - interval '3 seconds')
		SELECT pg_terminate_backend(pid) FROM stalled WHERE pid = ANY (array(
			SELECT pid FROM pg_locks WHERE mode <> 'AccessShareLock' AND relation IN (SELECT to_regclass(unnest($1::text[])))))`, schemaTables)
	return err
}
