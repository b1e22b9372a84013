package eventstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Task states.
const (
	TaskWaiting = "waiting"
	TaskParked  = "parked" // dead-lettered until an operator retries it
	TaskDone    = "done"
)

// taskSettingsSQL commits asynchronously, because a commit that a crash loses only repeats an attempt.
// It also forces index scans, because the size of the tasks table changes faster than its statistics.
const taskSettingsSQL = forceIndexScanSQL + `, set_config('synchronous_commit', 'off', true), set_config('enable_sort', 'off', true)`

// isOwnedShardSQL excludes the tasks of a shard that has moved, because its new database has them.
const isOwnedShardSQL = `shard = ANY (array(SELECT shard FROM heads))`

// resetTaskSQL makes a task due now, and restarts its attempt count and its deadline.
const resetTaskSQL = `state = 'waiting', due_at = now(), tried_since = now(), attempts = 0`

// A NewTask is a row to insert into the tasks table.
type NewTask struct {
	Key     string
	Shard   int
	Kind    string
	Payload string
	Trace   string
	State   string
	Cause   string
	DueAt   time.Time // zero means the database's current time
}

// InsertTasks stores tasks in one transaction. It skips a task whose key exists.
func (db *Database) InsertTasks(ctx context.Context, tasks []NewTask) error {
	var batch pgx.Batch
	queueInsertTasks(&batch, tasks)
	return db.pool.SendBatch(ctx, &batch).Close()
}

// InsertTasksAndAdvance stores tasks and advances the cursors in one asynchronous commit. A crash that
// loses the commit loses both together, and the next call then fails with ErrCursorBehind.
func (db *Database) InsertTasksAndAdvance(ctx context.Context, tasks []NewTask, advance CursorAdvance) error {
	var batch pgx.Batch
	batch.Queue(asyncCommitSQL)
	queueAdvance(&batch, advance)
	queueInsertTasks(&batch, tasks)
	return translateAdvanceError(db.pool.SendBatch(ctx, &batch).Close())
}

func queueInsertTasks(batch *pgx.Batch, tasks []NewTask) {
	if len(tasks) == 0 {
		return
	}
	var keys, kinds, payloads, traces, states, causes []string
	var shards []int
	var dueTimes []*time.Time
	for _, task := range tasks {
		keys = append(keys, task.Key)
		shards = append(shards, task.Shard)
		kinds = append(kinds, task.Kind)
		payloads = append(payloads, task.Payload)
		traces = append(traces, task.Trace)
		states = append(states, task.State)
		causes = append(causes, task.Cause)
		if task.DueAt.IsZero() {
			dueTimes = append(dueTimes, nil)
		} else {
			dueTimes = append(dueTimes, new(task.DueAt))
		}
	}
	queueClockCheck(batch)
	batch.Queue(`INSERT INTO tasks (key, shard, kind, payload, trace, state, cause, due_at)
			SELECT key, shard, kind, payload, trace, state, cause, coalesce(due_at, now())
			FROM unnest($1::text[], $2::smallint[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::timestamptz[])
				t(key, shard, kind, payload, trace, state, cause, due_at)
			ORDER BY key COLLATE "C" ON CONFLICT DO NOTHING`, keys, shards, kinds, payloads, traces, states, causes, dueTimes)
}

// A TaskLeaseRequest selects up to Limit waiting tasks of one kind that became due at MinDueAt or later.
type TaskLeaseRequest struct {
	Kind     string
	Limit    int
	MinDueAt time.Time
	Duration time.Duration
}

// A LeasedTask is a task that LeaseTasks has assigned to the caller.
type LeasedTask struct {
	Key      string
	Shard    int
	Trace    string
	Attempts int // including the attempt that this lease starts
	Cause    string
	Age      time.Duration // since the task was inserted, reassigned or reset, on the database's clock
	Payload  []byte
}

// A TaskLeaseResult is the result of LeaseTasks.
type TaskLeaseResult struct {
	Tasks []LeasedTask
	// ScannedThrough is the latest due time among Tasks if they reach the limit, and otherwise the database's current time.
	ScannedThrough time.Time
}

// leaseTasksSQL leases tasks by postponing their due time, so they become due again if the node dies.
// A task whose leases expire repeatedly without a result gets a cause, so that operators see it.
const leaseTasksSQL = `WITH due AS MATERIALIZED (
		SELECT ctid, due_at FROM tasks WHERE state = 'waiting' AND kind = $1 AND due_at BETWEEN $4 AND now() AND ` + isOwnedShardSQL + `
		ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED)
	UPDATE tasks SET due_at = now() + $3::interval, attempts = attempts + 1,
		cause = CASE WHEN cause = '' AND attempts > 1 THEN 'its worker stopped before the end' ELSE cause END
	WHERE ctid = ANY (array(SELECT ctid FROM due))
	RETURNING key, shard, trace, attempts, cause, now() - tried_since, payload, (SELECT max(due_at) FROM due)`

// LeaseTasks leases due tasks, earliest first. Concurrent callers get different tasks.
func (db *Database) LeaseTasks(ctx context.Context, request TaskLeaseRequest) (TaskLeaseResult, error) {
	var result TaskLeaseResult
	var now time.Time
	var batch pgx.Batch
	batch.Queue(taskSettingsSQL)
	queueClockCheck(&batch)
	batch.Queue(`SELECT now()`).QueryRow(func(row pgx.Row) error { return row.Scan(&now) })
	batch.Queue(leaseTasksSQL, request.Kind, request.Limit, request.Duration, request.MinDueAt).Query(func(rows pgx.Rows) (err error) {
		result.Tasks, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (LeasedTask, error) {
			var task LeasedTask
			err := row.Scan(&task.Key, &task.Shard, &task.Trace, &task.Attempts, &task.Cause, &task.Age, &task.Payload, &result.ScannedThrough)
			return task, err
		})
		return err
	})
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return TaskLeaseResult{}, err
	}
	if len(result.Tasks) < request.Limit {
		result.ScannedThrough = now
	}
	return result, nil
}

// TaskChanges are the results of a batch of attempts.
type TaskChanges struct {
	DeletedKeys   []string
	Reassignments []TaskReassignment
	Updates       []TaskUpdate
}

// A TaskReassignment gives a task another kind and payload, clears its failures and makes it due now.
type TaskReassignment struct{ Key, Kind, Payload string }

// A TaskUpdate sets a task's state and cause, and makes it due after Delay. It does not change a done task.
type TaskUpdate struct {
	Key, State, Cause string
	Delay             time.Duration
}

// ApplyTaskChanges stores changes in one asynchronous commit.
func (db *Database) ApplyTaskChanges(ctx context.Context, changes TaskChanges) error {
	var batch pgx.Batch
	batch.Queue(taskSettingsSQL)
	queueClockCheck(&batch)
	if len(changes.DeletedKeys) > 0 {
		batch.Queue(`DELETE FROM tasks WHERE key = ANY ($1)`, changes.DeletedKeys)
	}
	// The updates avoid joins, because a join that was planned on an empty table is slow on a full one.
	if len(changes.Reassignments) > 0 {
		var keys, kinds, payloads []string
		for _, reassignment := range changes.Reassignments {
			keys = append(keys, reassignment.Key)
			kinds = append(kinds, reassignment.Kind)
			payloads = append(payloads, reassignment.Payload)
		}
		batch.Queue(`UPDATE tasks SET (kind, payload) = (SELECT ($2::text[])[i], ($3::text[])[i] FROM array_position($1::text[], key) i),
			cause = '', attempts = 0, due_at = now(), tried_since = now() WHERE key = ANY ($1)`, keys, kinds, payloads)
	}
	if len(changes.Updates) > 0 {
		var keys, states, causes []string
		var delays []time.Duration
		for _, update := range changes.Updates {
			keys = append(keys, update.Key)
			states = append(states, update.State)
			causes = append(causes, update.Cause)
			delays = append(delays, update.Delay)
		}
		batch.Queue(`UPDATE tasks SET (state, cause, due_at) = (
				SELECT ($2::text[])[i], ($3::text[])[i], now() + ($4::interval[])[i] FROM array_position($1::text[], key) i)
			WHERE key = ANY ($1) AND state <> 'done'`, keys, states, causes, delays)
	}
	return db.pool.SendBatch(ctx, &batch).Close()
}

// ResetTask makes the task with the given key due now, and restarts its attempt count and its deadline.
func (db *Database) ResetTask(ctx context.Context, key string) error {
	_, err := db.pool.Exec(ctx, `UPDATE tasks SET `+resetTaskSQL+` WHERE key = $1`, key)
	return err
}

// UpsertTask inserts a task that is due now, or resets the existing task and replaces its kind and
// payload. It ignores task.State, task.Cause and task.DueAt.
func (db *Database) UpsertTask(ctx context.Context, task NewTask) error {
	_, err := db.pool.Exec(ctx, `INSERT INTO tasks (key, shard, kind, payload, trace, due_at) VALUES ($1, $2, $3, $4, $5, now())
		ON CONFLICT (key) DO UPDATE SET kind = excluded.kind, payload = excluded.payload, `+resetTaskSQL,
		task.Key, task.Shard, task.Kind, task.Payload, task.Trace)
	return err
}

// ResetParkedTasks resets up to limit parked tasks as ResetTask does, and returns their count.
func (db *Database) ResetParkedTasks(ctx context.Context, limit int) (int64, error) {
	tag, err := db.pool.Exec(ctx, `UPDATE tasks SET `+resetTaskSQL+` WHERE ctid = ANY (array(
			SELECT ctid FROM tasks WHERE cause <> '' AND state = 'parked' AND `+isOwnedShardSQL+` LIMIT $1 FOR UPDATE SKIP LOCKED))`, limit)
	return tag.RowsAffected(), err
}

// A TaskRow is a stored task, or a dead letter presented as a parked task of kind DeadLetterKind.
type TaskRow struct {
	Key       string
	Kind      string
	State     string
	Attempts  int
	Cause     string
	CreatedAt time.Time
	DueAt     time.Time
	Trace     string
	Shard     int
	Payload   []byte // set only by FindTaskRows; for a dead letter, the record as a base64 JSON string
}

// taskColumns are the fields of TaskRow, except Payload.
const taskColumns = `key, kind, state, attempts, cause, created_at, due_at, trace, shard`

// A FailingTaskQuery selects the tasks that have a cause and whose key is greater than AfterKey.
type FailingTaskQuery struct {
	States, Kinds      []string
	AfterKey           string
	Limit              int  // for each combination of state and kind
	IncludeDeadLetters bool // Limit does not apply to them
}

// ListFailingTasks returns the rows that query selects, unordered.
func (db *Database) ListFailingTasks(ctx context.Context, query FailingTaskQuery) ([]TaskRow, error) {
	return db.queryTaskRows(ctx, `(SELECT t.*, NULL FROM unnest($1::text[]) s, unnest($2::text[]) k, LATERAL (
			SELECT `+taskColumns+` FROM tasks WHERE cause <> '' AND state = s AND kind = k AND key > $3 AND `+isOwnedShardSQL+`
			ORDER BY key LIMIT $4) t)
		UNION ALL (SELECT `+deadLetterColumns+`, NULL FROM parked_records WHERE $5 AND 'record/' || id > $3 COLLATE "C")`,
		query.States, query.Kinds, query.AfterKey, query.Limit, query.IncludeDeadLetters)
}

// FindTaskRows returns the task or dead letter with the given key, or no row.
func (db *Database) FindTaskRows(ctx context.Context, key string) ([]TaskRow, error) {
	return db.queryTaskRows(ctx, `SELECT `+taskColumns+`, payload FROM tasks WHERE key = $1 AND `+isOwnedShardSQL+`
		UNION ALL SELECT `+deadLetterColumns+`, '"' || translate(encode(record, 'base64'), E'\n', '') || '"'
		FROM parked_records WHERE 'record/' || id = $1`, key)
}

func (db *Database) queryTaskRows(ctx context.Context, sql string, args ...any) ([]TaskRow, error) {
	var taskRows []TaskRow
	var batch pgx.Batch
	batch.Queue(taskSettingsSQL)
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		taskRows, err = pgx.CollectRows(rows, pgx.RowToStructByPos[TaskRow])
		return err
	})
	err := db.pool.SendBatch(ctx, &batch).Close()
	return taskRows, err
}

// A TaskStatsQuery holds the parameters of ReadTaskStats.
type TaskStatsQuery struct {
	Kinds       []string
	MaxCount    int // for each combination of state and kind
	PayoutKinds []string
	Reader      string // the consumer that starts payouts
}

// A TaskGroup identifies the tasks of one state and kind.
type TaskGroup struct{ State, Kind string }

// TaskStats summarize the unfinished work of one database.
type TaskStats struct {
	FailingCounts          map[TaskGroup]int64
	OldestPayoutAgeSeconds float64
	DeadLetterCount        int64
}

const countFailingTasksSQL = `SELECT s, k, (SELECT count(*) FROM (
		SELECT FROM tasks WHERE cause <> '' AND state = s AND kind = k AND ` + isOwnedShardSQL + ` LIMIT $2) t)
	FROM unnest('{waiting,parked}'::text[]) s, unnest($1::text[]) k`

// oldestPayoutSQL takes the oldest payout among the failing tasks and the front of each payout queue.
const oldestPayoutSQL = `SELECT greatest(0, extract(epoch FROM now() - least(
		(SELECT created_at FROM tasks WHERE cause <> '' AND key LIKE 'payout/%' AND ` + isOwnedShardSQL + ` ORDER BY created_at LIMIT 1),
		(SELECT min(created_at) FROM unnest($1::text[]) k, LATERAL (
			SELECT created_at FROM tasks WHERE state = 'waiting' AND kind = k AND ` + isOwnedShardSQL + ` ORDER BY due_at LIMIT 1000) t))))::float8,
	(SELECT count(*) FROM parked_records), now()`

// selectUnreadSegmentsSQL selects about 100 events after each of a reader's cursors.
const selectUnreadSegmentsSQL = `SELECT s.*, coalesce(c.position, 0) FROM heads h LEFT JOIN cursors c ON c.shard = h.shard AND c.reader = $1, LATERAL (
	SELECT ` + segmentColumns + ` FROM segments WHERE shard = h.shard AND position > coalesce(c.position, 0)
		AND position <= coalesce(c.position, 0) + 100 ORDER BY position LIMIT 100) s`

// ReadTaskStats reads the statistics in one round trip, at a cost that query.MaxCount bounds.
func (db *Database) ReadTaskStats(ctx context.Context, query TaskStatsQuery) (TaskStats, error) {
	stats := TaskStats{FailingCounts: map[TaskGroup]int64{}}
	var batch pgx.Batch
	batch.Queue(taskSettingsSQL)
	batch.Queue(countFailingTasksSQL, query.Kinds, query.MaxCount).Query(func(rows pgx.Rows) error {
		var group TaskGroup
		var count int64
		_, err := pgx.ForEachRow(rows, []any{&group.State, &group.Kind, &count}, func() error {
			stats.FailingCounts[group] = count
			return nil
		})
		return err
	})
	var now time.Time
	batch.Queue(oldestPayoutSQL, query.PayoutKinds).
		QueryRow(func(row pgx.Row) error { return row.Scan(&stats.OldestPayoutAgeSeconds, &stats.DeadLetterCount, &now) })
	// A claim after the reader's cursor has no task yet.
	batch.Queue(selectUnreadSegmentsSQL, query.Reader).Query(func(rows pgx.Rows) error {
		var cursorPosition int64
		isUnreadClaim := func(e *Event) bool { return e.Position > cursorPosition && e.Type == domain.ShareClaimed{}.Type() }
		return forEachEvent(rows, isUnreadClaim, func(e *Event) error {
			stats.OldestPayoutAgeSeconds = max(stats.OldestPayoutAgeSeconds, now.Sub(e.At).Seconds())
			return nil
		}, &cursorPosition)
	})
	err := db.pool.SendBatch(ctx, &batch).Close()
	return stats, err
}
