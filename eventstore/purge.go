package eventstore

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A PurgeTarget is a table whose rows expire.
type PurgeTarget struct {
	label          string
	table          string
	expiredSQL     string        // a condition in which $1 is the retention
	fixedRetention time.Duration // if set, it overrides the caller's retention
}

// Table returns the table's documented name in metrics and logs.
func (t PurgeTarget) Table() string { return t.label }

// ListPurgeTargets returns the tables whose rows expire. Explicit idempotency keys are part of the log, and never expire.
func ListPurgeTargets() []PurgeTarget {
	return []PurgeTarget{
		{"taps", "request_fingerprints", `at < now() - $1::interval`, 0},
		{"tasks", "tasks", `state = 'done' AND due_at < now() - $1::interval`, 0},
		{"rejections", "rejections", `at < now() - $1::interval`, RejectionRetention},
	}
}

// DeleteExpiredRows deletes up to limit rows of target that are older than retention, and returns
// their count. It skips locked rows. Rejections always expire after RejectionRetention.
func (db *Database) DeleteExpiredRows(ctx context.Context, target PurgeTarget, retention time.Duration, limit int) (int64, error) {
	sql := `DELETE FROM ` + target.table + ` WHERE ctid = ANY (array(
				SELECT ctid FROM ` + target.table + ` WHERE ` + target.expiredSQL + ` LIMIT $2 FOR UPDATE SKIP LOCKED))`
	var rowCount int64
	var batch pgx.Batch
	queueClockCheck(&batch)
	batch.Queue(sql, cmp.Or(target.fixedRetention, retention), limit).Exec(func(tag pgconn.CommandTag) error {
		rowCount = tag.RowsAffected()
		return nil
	})
	err := db.pool.SendBatch(ctx, &batch).Close()
	return rowCount, err
}
