package eventstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hongbao-ledger/hongbao/internal/batcher"
)

// A commit becomes visible before the synchronous standby has it if its wait is cancelled, or if the
// primary restarts. A failover then removes it. So with a synchronous standby, a row that was read
// is confirmed only by a later commit on the same server that did wait: the standby receives the WAL
// in order. Without a synchronous standby, every visible event is already on the primary's disk.

// writeWALSQL gives a transaction a WAL record, without which its commit would not wait. It takes no lock.
const writeWALSQL = `SELECT pg_logical_emit_message(true, 'hongbao', ''::text)`

const confirmationTimeout = 3 * time.Second

var errWaitCancelled = errors.New("the wait for the synchronous standby was cancelled")

// serverColumns are what serverInfo scans. The query must select from ledger.
const serverColumns = `pg_postmaster_start_time(), ledger.tableoid,
	current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()`

// A serverID changes with each restart, failover and restore.
type serverID struct {
	startedAt time.Time
	tableOID  uint32
}

type serverInfo struct {
	id                    serverID
	hasSynchronousStandby bool
}

// scan reads a row of serverColumns, followed by the columns for extra.
func (s *serverInfo) scan(row pgx.Row, extra ...any) error {
	err := row.Scan(append([]any{&s.id.startedAt, &s.id.tableOID, &s.hasSynchronousStandby}, extra...)...)
	s.id.startedAt = s.id.startedAt.UTC()
	return err
}

// countCancelledWait counts the warning that Postgres sends when it reports an unreplicated commit as successful.
// The text is localized, so the warning is recognized by its source file.
func (db *Database) countCancelledWait(_ *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.File == "syncrep.c" {
		db.cancelledWaitCount.Add(1)
	}
}

// runCommit runs commit, and fails if Postgres may have skipped its wait for the standby.
func (db *Database) runCommit(commit func() error) error {
	countBefore := db.cancelledWaitCount.Load()
	if err := commit(); err != nil {
		return err
	}
	if db.cancelledWaitCount.Load() != countBefore {
		return errWaitCancelled
	}
	return nil
}

// confirmRead returns once the heads, which were read from server, would survive a failover.
func (db *Database) confirmRead(ctx context.Context, server serverInfo, heads map[int]Head) error {
	if len(heads) == 0 {
		return nil
	}
	if err := db.verifyServer(ctx, server.id); err != nil {
		return err
	}
	if server.hasSynchronousStandby && !db.store.confirmed.covers(heads) {
		if err := db.barriers.Do(ctx, server.id); err != nil {
			return fmt.Errorf("the synchronous standby has not confirmed the latest events: %w", err)
		}
	}
	db.recordConfirmed(server.id, heads)
	return nil
}

// newBarrierBatcher lets concurrent readers share one confirming commit.
func (db *Database) newBarrierBatcher() *batcher.Batcher[serverID] {
	return batcher.New(batcher.Limits{WorkerCount: 1, MaxBatchSize: 4096, MaxPending: 16384}, func(readFrom []serverID) error {
		ctx, cancel := context.WithTimeout(context.Background(), confirmationTimeout)
		defer cancel()
		var server serverInfo
		err := db.runDurableBatch(ctx, func(batch *pgx.Batch) {
			batch.Queue(`SELECT ` + serverColumns + ` FROM ledger`).QueryRow(func(row pgx.Row) error { return server.scan(row) })
		})
		if err != nil {
			return err
		}
		for _, id := range readFrom {
			if id != server.id {
				return errServerChanged
			}
		}
		return nil
	})
}

// ReadConfirmedHeads is ReadHeads without any event that a failover to the synchronous standby could remove.
func (s *Store) ReadConfirmedHeads(ctx context.Context) (map[int]Head, error) {
	return s.collectHeads(func(db *Database) (map[int]Head, error) {
		state, err := db.readState(ctx)
		if err == nil {
			err = db.confirmRead(ctx, state.server, state.heads)
		}
		return state.heads, err
	})
}
