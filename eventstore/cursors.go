package eventstore

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrCursorBehind means that a stored cursor is before its position in CursorAdvance.From.
var ErrCursorBehind = errors.New("the stored cursor is behind the position that the reader expected")

// ReadCursors returns reader's cursor on each shard. With an error it still returns the cursors
// that it could read.
func (s *Store) ReadCursors(ctx context.Context, reader string) (map[int]Cursor, error) {
	return collectByShard(s, func(db *Database) (map[int]Cursor, error) {
		rows, _ := db.pool.Query(ctx, `SELECT h.shard, coalesce(c.position, 0), coalesce(c.hash, $2)
			FROM heads h LEFT JOIN cursors c ON c.shard = h.shard AND c.reader = $1`, reader, make([]byte, len(Hash{})))
		return scanCursors(rows)
	})
}

// scanCursors reads rows of shard, position and hash.
func scanCursors(rows pgx.Rows) (map[int]Cursor, error) {
	cursors := map[int]Cursor{}
	var shard int
	var cursor Cursor
	_, err := pgx.ForEachRow(rows, []any{&shard, &cursor.Position, &cursor.Hash}, func() error {
		cursors[shard] = cursor
		return nil
	})
	return cursors, err
}

// A CursorAdvance moves a reader's cursors forward, never back.
type CursorAdvance struct {
	Reader string
	// From is optional, and holds the positions that the reader cached in earlier transactions. A crash
	// can undo those commits, so the transaction fails with ErrCursorBehind if a stored cursor is lower.
	From map[int]int64
	To   map[int]Cursor
}

// AdvanceCursors stores advance in one transaction.
func (db *Database) AdvanceCursors(ctx context.Context, advance CursorAdvance) error {
	var batch pgx.Batch
	queueAdvance(&batch, advance)
	return translateAdvanceError(db.pool.SendBatch(ctx, &batch).Close())
}

// queueAdvance adds to batch a statement that moves the reader's cursors forward, never back.
func queueAdvance(batch *pgx.Batch, advance CursorAdvance) {
	var shards []int
	var startPositions, positions []int64
	var hashes [][]byte
	for shard, cursor := range advance.To {
		shards = append(shards, shard)
		startPositions = append(startPositions, advance.From[shard])
		positions = append(positions, cursor.Position)
		hashes = append(hashes, cursor.Hash[:])
	}
	// The CASE is null for a cursor that is behind, which violates the column's NOT NULL constraint.
	batch.Queue(`INSERT INTO cursors (reader, shard, position, hash)
		SELECT $1, n.shard, CASE WHEN n.start <= coalesce(c.position, 0) THEN n.position END, n.hash
		FROM unnest($2::smallint[], $3::bigint[], $4::bigint[], $5::bytea[]) n(shard, start, position, hash)
			LEFT JOIN cursors c ON c.reader = $1 AND c.shard = n.shard ORDER BY 2
		ON CONFLICT (reader, shard) DO UPDATE SET position = excluded.position, hash = excluded.hash
		WHERE cursors.position < excluded.position`, advance.Reader, shards, startPositions, positions, hashes)
}

// translateAdvanceError maps the constraint violation of queueAdvance to ErrCursorBehind.
func translateAdvanceError(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if ok && pgErr.Code == notNullViolation && pgErr.TableName == "cursors" {
		return ErrCursorBehind
	}
	return err
}

// CreateCursors creates reader's missing cursors at the start of each shard. AcquireLeases needs these rows.
func (db *Database) CreateCursors(ctx context.Context, reader string) error {
	_, err := db.pool.Exec(ctx, `INSERT INTO cursors (reader, shard) SELECT $1, shard FROM heads ORDER BY shard ON CONFLICT DO NOTHING`, reader)
	return err
}

// DeleteCursor makes reader restart at the first event of shard.
func (s *Store) DeleteCursor(ctx context.Context, reader string, shard int) error {
	_, err := s.GetShardDatabase(shard).pool.Exec(ctx, `DELETE FROM cursors WHERE reader = $1 AND shard = $2`, reader, shard)
	return err
}

// A ShardLease assigns a shard whose cursor is behind its head to one instance of a reader. Losing a
// lease or a cursor update in a crash only repeats events, so lease transactions commit asynchronously.
type ShardLease struct {
	Cursor       Cursor
	HeadPosition int64
}

// AcquireLeases leases every shard on which reader is behind, except excludedShards and those that
// are already leased. It holds no lock or session state after it returns. A lease that ends more than
// duration from now was written under a wrong clock, and counts as expired.
func (db *Database) AcquireLeases(ctx context.Context, reader string, excludedShards []int, duration time.Duration) (map[int]ShardLease, error) {
	leases := map[int]ShardLease{}
	var batch pgx.Batch
	batch.Queue(asyncCommitSQL)
	batch.Queue(`
		WITH behind AS MATERIALIZED (
			SELECT c.shard, h.position FROM cursors c JOIN heads h USING (shard)
			WHERE c.reader = $1 AND c.position < h.position AND c.shard <> ALL (coalesce($2::smallint[], '{}'))
			  AND (c.leased_until BETWEEN clock_timestamp() AND clock_timestamp() + $3::interval) IS NOT TRUE
			FOR UPDATE OF c SKIP LOCKED)
		UPDATE cursors c SET leased_until = clock_timestamp() + $3::interval FROM behind
		WHERE c.reader = $1 AND c.shard = behind.shard
		RETURNING c.shard, c.position, c.hash, behind.position`, reader, excludedShards, duration).
		Query(func(rows pgx.Rows) error {
			var shard int
			var lease ShardLease
			_, err := pgx.ForEachRow(rows, []any{&shard, &lease.Cursor.Position, &lease.Cursor.Hash, &lease.HeadPosition}, func() error {
				leases[shard] = lease
				return nil
			})
			return err
		})
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	return leases, nil
}

// ReleaseLeases ends reader's leases on the shards in cursors, and stores those cursors. A cursor never
// moves back, and never moves to an event that a failover has removed from the log in the meantime.
func (db *Database) ReleaseLeases(ctx context.Context, reader string, cursors map[int]Cursor) error {
	// Most cursors are at the end of a segment, where SQL can verify them.
	unverified, err := db.storeCursors(ctx, reader, cursors, cursors)
	if err != nil || len(unverified) == 0 {
		return err
	}
	segmentEnds := map[int]Cursor{}
	var batch pgx.Batch
	batch.Queue(forceIndexScanSQL)
	queueFindSegmentEnds(&batch, unverified, func(shard int, end Cursor) { segmentEnds[shard] = end })
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	for shard := range unverified {
		if _, isInLog := segmentEnds[shard]; !isInLog {
			unverified[shard] = Cursor{}
		}
	}
	_, err = db.storeCursors(ctx, reader, unverified, segmentEnds)
	return err
}

// storeCursors stores each cursor and ends its lease, if the cursor is zero or a segment ends at the shard's entry in
// segmentEnds. It returns the other cursors.
func (db *Database) storeCursors(ctx context.Context, reader string, cursors, segmentEnds map[int]Cursor) (unverified map[int]Cursor, err error) {
	var shards, storedShards []int
	var positions, endPositions []int64
	var hashes, endHashes [][]byte
	for shard, cursor := range cursors {
		end := segmentEnds[shard]
		shards = append(shards, shard)
		positions, hashes = append(positions, cursor.Position), append(hashes, cursor.Hash[:])
		endPositions, endHashes = append(endPositions, end.Position), append(endHashes, end.Hash[:])
	}
	var batch pgx.Batch
	batch.Queue(asyncCommitSQL)
	batch.Queue(forceIndexScanSQL)
	batch.Queue(`WITH stored AS (
			UPDATE cursors c SET leased_until = NULL, position = greatest(c.position, n.position),
				hash = CASE WHEN n.position > c.position THEN n.hash ELSE c.hash END
			FROM unnest($2::smallint[], $3::bigint[], $4::bytea[], $5::bigint[], $6::bytea[]) n(shard, position, hash, end_position, end_hash)
			WHERE c.reader = $1 AND c.shard = n.shard
				AND (n.position = 0 OR n.end_hash = (SELECT hash FROM segments WHERE shard = n.shard AND position = n.end_position))
			RETURNING c.shard)
		SELECT array(SELECT shard FROM stored)`, reader, shards, positions, hashes, endPositions, endHashes).
		QueryRow(func(row pgx.Row) error { return row.Scan(&storedShards) })
	err = db.pool.SendBatch(ctx, &batch).Close()
	unverified = maps.Clone(cursors)
	for _, shard := range storedShards {
		delete(unverified, shard)
	}
	return unverified, err
}
