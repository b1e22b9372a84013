package eventstore

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// durableCommitSQL makes one transaction wait for the disk and any synchronous standby, and keeps a stricter
// setting. It also ensures that the warning about a cancelled wait reaches the client.
const durableCommitSQL = `set_config('client_min_messages', 'warning', true),
	CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END`

// asyncCommitSQL makes one transaction commit without waiting for the disk or a standby.
const asyncCommitSQL = `SELECT set_config('synchronous_commit', 'off', true)`

const durableSettingsSQL = forceIndexScanSQL + `, set_config('lock_timeout', '10s', true), ` + durableCommitSQL

// runDurableBatch runs statements in one round trip and one transaction. When it returns, what they wrote and what
// they read is on disk and on any synchronous standby.
func (db *Database) runDurableBatch(ctx context.Context, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	batch.Queue(durableSettingsSQL)
	queue(&batch)
	batch.Queue(writeWALSQL)
	return db.runCommit(func() error { return db.pool.SendBatch(ctx, &batch).Close() })
}

// runTransaction is runDurableBatch for a short transaction of several round trips. An idle timeout releases the
// locks of a paused process.
func (db *Database) runTransaction(ctx context.Context, run func(pgx.Tx) error) error {
	return db.runCommit(func() error {
		return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', '3s', true), `+durableCommitSQL)
			if err != nil {
				return err
			}
			return run(tx)
		})
	})
}
