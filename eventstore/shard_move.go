package eventstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// The steps of a shard move. The shard is paused from the end of MoveDepart to the end of MoveArrive. Two
// databases never both have its head row, and the row in outgoing_shard_moves holds the state for resuming. Each step is
// durable before the next starts on the other database.
const (
	MoveCopy   = "copy"   // events are copied to the target while the shard is in use, and are verified there
	MoveDepart = "depart" // the source deletes the head row
	MoveArrive = "arrive" // the remaining events are copied, and the target inserts the head row and the cursors
	MoveTasks  = "tasks"  // unfinished tasks are moved; they have not run since MoveDepart
	MoveRecord = "record"
	MoveClean  = "clean" // finished tasks are moved, and the source deletes its copy
)

const moveBatchSize = 2000

// A ShardMove moves one shard to another database.
type ShardMove struct {
	Shard int
	To    *Database
	// Readers are given a cursor on the shard if they have none.
	Readers []string
	// Record is called once the shard is in use again. After a kill it may be called again.
	Record func(context.Context, *ShardMove) error
	// Progress is called before each step, and with the number of events that the step has processed.
	Progress func(step string, done, total int64)

	// Run sets these fields. From stays nil if the shard was already in To.
	ID   uuid.UUID
	From *Database
	Head Head // the last event that the source had

	copied               Cursor
	requestsCopiedBefore time.Time
	cursors              []byte
}

// Run executes the move, or resumes it if an earlier run was interrupted.
func (m *ShardMove) Run(ctx context.Context) error {
	s := m.To.store
	ownerships, err := s.readOwnerships(ctx)
	if err != nil {
		return err
	}
	if err := s.CheckOutbound(ctx); err != nil { // a hold stays with its database, so a shard must not leave it
		return fmt.Errorf("no shard can move: %w", err)
	}
	// An interrupted run may have left stalled sessions, and possibly no node is running to terminate them.
	if err := s.ForEachDatabase(func(db *Database) error { return db.terminateStalledSessions(ctx) }); err != nil {
		return err
	}
	target := ownerships[slices.Index(s.databases, m.To)].id
	if i := slices.IndexFunc(ownerships, func(h shardOwnership) bool { return h.moveTargets[m.Shard] != uuid.Nil }); i >= 0 {
		m.From = s.databases[i]
		if ownerships[i].moveTargets[m.Shard] != target {
			return fmt.Errorf("shard %d is moving from %s to another database: finish that move first", m.Shard, m.From.Name)
		}
	} else if i = slices.IndexFunc(ownerships, func(h shardOwnership) bool { return slices.Contains(h.ownedShards, m.Shard) }); i < 0 {
		return fmt.Errorf("no database holds shard %d", m.Shard)
	} else if s.databases[i] == m.To {
		return nil
	} else {
		m.From = s.databases[i]
		if err := m.detachFromSource(ctx, target); err != nil {
			return err
		}
	}
	if err := m.finish(ctx); err != nil {
		return fmt.Errorf("the move of shard %d is unfinished; run it again: %w", m.Shard, err)
	}
	return nil
}

func (m *ShardMove) detachFromSource(ctx context.Context, target uuid.UUID) error {
	heads, err := m.From.ReadHeads(ctx)
	if err != nil {
		return err
	}
	m.Head = heads[m.Shard]
	copyErr := errors.Join(m.copyRequests(ctx), m.copyEvents(ctx))
	// If the target has a copy of another history, MoveArrive could never succeed.
	isInLog, err := m.From.store.VerifyCursors(ctx, map[int]Cursor{m.Shard: m.copied})
	if err == nil && !isInLog[m.Shard] {
		return fmt.Errorf("an earlier move left events of shard %d in %s that %s does not hold, as after a restore: move it to another database",
			m.Shard, m.To.Name, m.From.Name)
	}
	if err := cmp.Or(copyErr, err); err != nil {
		return err
	}
	if m.copied.Position < m.Head.Position {
		return fmt.Errorf("shard %d ends at position %d in %s, before its head", m.Shard, m.copied.Position, m.From.Name)
	}
	m.Progress(MoveDepart, 0, 0)
	return m.From.runDurableBatch(ctx, func(b *pgx.Batch) {
		b.Queue(`INSERT INTO cursors (reader, shard) SELECT unnest($2::text[]), $1 ON CONFLICT DO NOTHING`, m.Shard, m.Readers)
		// Locking the cursors first minimizes the time for which the head row is locked.
		b.Queue(`SELECT FROM cursors WHERE shard = $1 ORDER BY reader FOR UPDATE`, m.Shard)
		b.Queue(`WITH removed AS (DELETE FROM heads WHERE shard = $1 RETURNING *)
			INSERT INTO outgoing_shard_moves (id, shard, target, position, at, hash, cursors, copied, copied_hash, requests_copied_before)
			SELECT gen_random_uuid(), shard, $2, position, at, hash,
				(SELECT coalesce(jsonb_agg(c), '[]') FROM cursors c WHERE shard = $1), $3, $4, $5 FROM removed`,
			m.Shard, target, m.copied.Position, m.copied.Hash[:], m.Head.At).Exec(func(tag pgconn.CommandTag) error {
			if tag.RowsAffected() == 0 {
				return fmt.Errorf("another move has taken shard %d", m.Shard)
			}
			return nil
		})
	})
}

func (m *ShardMove) finish(ctx context.Context) error {
	err := m.From.pool.QueryRow(ctx, `SELECT id, position, hash, at, cursors, copied, copied_hash, requests_copied_before
		FROM outgoing_shard_moves WHERE shard = $1 AND NOT finished`, m.Shard).
		Scan(&m.ID, &m.Head.Position, &m.Head.Hash, &m.Head.At, &m.cursors, &m.copied.Position, &m.copied.Hash, &m.requestsCopiedBefore)
	if err == nil { // an earlier run may have left the departure unconfirmed
		err = m.From.runDurableBatch(ctx, func(*pgx.Batch) {})
	}
	if err != nil {
		return err
	}
	for _, step := range []struct {
		name string
		take func(context.Context) error
	}{
		{MoveArrive, m.attachToTarget},
		{MoveTasks, func(ctx context.Context) error { return m.moveTasks(ctx, false) }},
		{MoveRecord, func(ctx context.Context) error { return m.Record(ctx, m) }},
		{MoveClean, m.cleanSource},
	} {
		m.Progress(step.name, 0, 0)
		if err := step.take(ctx); err != nil {
			return err
		}
	}
	return nil
}

// copyEvents returns once the target has all but the newest events. Only events that were read back from the
// target count as copied, so an interrupted run resumes where it stopped. It does not require the head row, which
// at most one database has during a move.
func (m *ShardMove) copyEvents(ctx context.Context) (err error) {
	for isCaughtUp := false; ; {
		m.copied, err = m.To.scanStoredChain(ctx, m.Shard, m.copied, func([]*Event) error { return nil })
		m.Progress(MoveCopy, m.copied.Position, max(m.Head.Position, m.copied.Position))
		if err != nil || isCaughtUp {
			return err
		}
		segments, events, err := m.readUncopiedSegments(ctx)
		if err != nil || len(events) == 0 {
			return err
		}
		if err := m.copyDestinations(ctx, events); err != nil {
			return err
		}
		if err := m.To.runDurableBatch(ctx, segments.queueInsert); err != nil {
			return err
		}
		isCaughtUp = len(events) < moveBatchSize && segments.contentBytes < maxReadBytes
	}
}

// readUncopiedSegments reads the source's next segments after m.copied.
func (m *ShardMove) readUncopiedSegments(ctx context.Context) (segments *segmentBatch, events []*Event, err error) {
	segments = new(segmentBatch)
	cursor := m.copied
	err = m.From.scanStoredSegments(ctx, m.Shard, cursor.Position, func(stored *Segment, storedEvents []*Event) error {
		uncopied, err := m.From.trimToSuccessors(storedEvents, cursor)
		if err != nil {
			return err
		}
		segment := *stored
		segment.Body = slices.Clone(stored.Body)
		if len(uncopied) < len(storedEvents) { // a migration during the move has divided the two copies differently
			segment = EncodeSegment(cursor.Hash, uncopied)
		}
		segments.addSegment(segment, uncopied)
		events = append(events, uncopied...)
		cursor = Cursor{segment.Position, segment.Hash}
		return nil
	})
	return segments, events, err
}

// copyDestinations runs before events are copied, so that a resumed move finds no event without its row.
func (m *ShardMove) copyDestinations(ctx context.Context, events []*Event) error {
	if err := attachDestinations(events, func(queue func(*pgx.Batch)) error { return m.From.runDurableBatch(ctx, queue) }); err != nil {
		return err
	}
	return m.To.runDurableBatch(ctx, func(b *pgx.Batch) { queueInsertDestinations(b, events) })
}

// copyRequests copies the fingerprints and the rejections that are not older than requestsCopiedBefore.
func (m *ShardMove) copyRequests(ctx context.Context) error {
	return errors.Join(
		copyRowsByTime(ctx, m, "request_fingerprints", "fingerprint", []byte{}, replaceFingerprintSQL),
		copyRowsByTime(ctx, m, "rejections", "key", "", replaceRejectionSQL))
}

// copyRowsByTime pages through table by its column at and its primary key, which starts after key.
func copyRowsByTime[K any](ctx context.Context, m *ShardMove, table, keyColumn string, key K, onConflict string) error {
	selectPage := fmt.Sprintf(`WITH page AS (SELECT * FROM %[1]s WHERE shard = $1 AND at >= $2 AND (at, %[2]s) > ($2, $3) ORDER BY at, %[2]s LIMIT $4)
		SELECT (SELECT jsonb_agg(page) FROM page), at, %[2]s FROM page ORDER BY at DESC, %[2]s DESC LIMIT 1`, table, keyColumn)
	insertPage := fmt.Sprintf(`INSERT INTO %[1]s SELECT * FROM jsonb_populate_recordset(NULL::%[1]s, $1) %[2]s`, table, onConflict)
	for at := m.requestsCopiedBefore; ; {
		var page []byte
		err := m.From.pool.QueryRow(ctx, selectPage, m.Shard, at, key, moveBatchSize).Scan(&page, &at, &key)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if err := m.To.runDurableBatch(ctx, func(b *pgx.Batch) { b.Queue(insertPage, page) }); err != nil {
			return err
		}
	}
}

func (m *ShardMove) attachToTarget(ctx context.Context) error {
	defer func() { _, _ = m.To.ReadHeads(ctx) }() // updates the shard's location
	var arrived bool
	err := m.To.runDurableBatch(ctx, func(b *pgx.Batch) {
		b.Queue(`SELECT EXISTS (SELECT FROM incoming_shard_moves WHERE id = $1)`, m.ID).QueryRow(func(row pgx.Row) error { return row.Scan(&arrived) })
	})
	if err != nil || arrived {
		return err
	}
	if err := errors.Join(m.copyRequests(ctx), m.copyEvents(ctx)); err != nil {
		return err
	}
	if m.copied != m.Head.Cursor {
		return fmt.Errorf("the copy of shard %d in %s ends at position %d and does not match the head at %d", m.Shard, m.To.Name, m.copied.Position, m.Head.Position)
	}
	return m.To.runDurableBatch(ctx, func(b *pgx.Batch) {
		b.Queue(`WITH first AS (INSERT INTO incoming_shard_moves VALUES ($1) ON CONFLICT DO NOTHING RETURNING id),
			head AS (INSERT INTO heads (shard, position, at, hash) SELECT $2, $3, $4, $5 FROM first RETURNING shard)
			INSERT INTO cursors SELECT c.* FROM head, jsonb_populate_recordset(NULL::cursors, $6) c`,
			m.ID, m.Shard, m.Head.Position, m.Head.At, m.Head.Hash[:], m.cursors)
	})
}

// isMovingShardSQL prevents a run that stalled for a long time from modifying a shard that has since moved back.
const isMovingShardSQL = `shard = (SELECT shard FROM outgoing_shard_moves WHERE id = $1 AND NOT finished)`

// moveTasks deletes a task only after the target has stored it. A task that is running meanwhile runs again on the
// target when its lease expires, which at-least-once execution allows.
func (m *ShardMove) moveTasks(ctx context.Context, includeDone bool) error {
	for after := ""; ; {
		var tasks []byte
		var keys []string
		err := m.From.pool.QueryRow(ctx, `SELECT jsonb_agg(t), array_agg(key ORDER BY key)
			FROM (SELECT * FROM tasks WHERE `+isMovingShardSQL+` AND key > $2 AND ($4 OR state <> 'done') ORDER BY key LIMIT $3) t`,
			m.ID, after, moveBatchSize, includeDone).Scan(&tasks, &keys)
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := m.To.runDurableBatch(ctx, func(b *pgx.Batch) {
			b.Queue(`INSERT INTO tasks SELECT * FROM jsonb_populate_recordset(NULL::tasks, $1) ORDER BY key ON CONFLICT DO NOTHING`, tasks)
		}); err != nil {
			return err
		}
		if err := m.From.runDurableBatch(ctx, func(b *pgx.Batch) {
			b.Queue(`DELETE FROM tasks WHERE `+isMovingShardSQL+` AND key = ANY($2)`, m.ID, keys)
		}); err != nil {
			return err
		}
		after = keys[len(keys)-1]
	}
}

func (m *ShardMove) cleanSource(ctx context.Context) error {
	if err := m.moveTasks(ctx, true); err != nil {
		return err
	}
	if err := m.deleteSourceSegments(ctx); err != nil {
		return err
	}
	return m.From.runDurableBatch(ctx, func(b *pgx.Batch) {
		for _, table := range []string{"request_fingerprints", "rejections", "destinations"} {
			b.Queue(`DELETE FROM `+table+` WHERE `+isMovingShardSQL, m.ID)
		}
		b.Queue(`UPDATE outgoing_shard_moves SET finished = true WHERE id = $1`, m.ID)
	})
}

// deleteSourceSegments deletes the shard's segments, oldest first, each together with its pointers.
func (m *ShardMove) deleteSourceSegments(ctx context.Context) error {
	var deletedThrough int64
	err := m.From.pool.QueryRow(ctx, `SELECT coalesce((SELECT position - event_count FROM segments WHERE shard = $1 ORDER BY position LIMIT 1), $2)`,
		m.Shard, m.Head.Position).Scan(&deletedThrough)
	for err == nil && deletedThrough < m.Head.Position {
		m.Progress(MoveClean, deletedThrough, m.Head.Position)
		var pointers pointerRows
		start := deletedThrough
		err = m.From.scanStoredSegments(ctx, m.Shard, start, func(segment *Segment, events []*Event) error {
			pointers.addSegment(segment, events)
			deletedThrough = segment.Position
			return nil
		})
		if err != nil || deletedThrough == start {
			return err
		}
		err = m.From.runDurableBatch(ctx, func(b *pgx.Batch) {
			b.Queue(`SELECT set_config('hongbao.moving', 'on', true)`)
			b.Queue(`DELETE FROM event_pointers WHERE ctid = ANY (array(
					SELECT (SELECT ctid FROM event_pointers WHERE name = n.name AND ordinal = n.ordinal) FROM unnest($2::uuid[], $3::bigint[]) n(name, ordinal)))
				AND EXISTS (SELECT FROM outgoing_shard_moves WHERE id = $1 AND NOT finished)`, m.ID, nameArray(pointers.names), pointers.ordinals)
			b.Queue(`DELETE FROM segments WHERE `+isMovingShardSQL+` AND position > $2 AND position <= $3`, m.ID, start, deletedThrough)
		})
	}
	return err
}

// ListUnfinishedMoves returns the shards whose move is unfinished, with their targets. A target that the
// shard map lacks is nil.
func (s *Store) ListUnfinishedMoves(ctx context.Context) (map[int]*Database, error) {
	ownerships, err := s.readOwnerships(ctx)
	targets := map[int]*Database{}
	for _, h := range ownerships {
		for shard, target := range h.moveTargets {
			targets[shard] = nil
			if i := slices.IndexFunc(ownerships, func(other shardOwnership) bool { return other.id == target }); i >= 0 {
				targets[shard] = s.databases[i]
			}
		}
	}
	return targets, err
}
