package eventstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// segmentColumns are what forEachSegment scans.
const segmentColumns = `shard, position, event_count, content_bytes, previous_hash, hash, body`

// selectLocatedSegments returns a query for the segments of the column location of locationsSQL. It returns each
// segment once, and those of a shard in order. A segment that is missing has no body.
func selectLocatedSegments(locationsSQL string) string {
	return `SELECT (location % 64)::smallint, location / 64, coalesce(event_count, 1::smallint), coalesce(content_bytes, 0), previous_hash, hash, body
		FROM (SELECT DISTINCT location FROM (` + locationsSQL + `) pointers ORDER BY location) locations LEFT JOIN LATERAL (
			SELECT * FROM segments WHERE shard = (location % 64)::smallint AND position = location / 64 LIMIT 1) segment ON true
		ORDER BY location`
}

// selectCoveringSegment returns a subquery for the segment that holds the event at the given SQL expressions.
func selectCoveringSegment(shardSQL, positionSQL string) string {
	return fmt.Sprintf(`(SELECT * FROM (SELECT * FROM segments WHERE shard = %[1]s AND position >= %[2]s ORDER BY position LIMIT 1) successor
		WHERE successor.position - event_count < %[2]s)`, shardSQL, positionSQL)
}

// forEachSegment scans rows of segmentColumns. The segment and its body are valid only during the call of visit.
func forEachSegment(rows pgx.Rows, visit func(*Segment) error, extraColumns ...any) error {
	var s Segment
	var shard, eventCount int16
	var contentBytes int32
	var previousHash, hash, body pgtype.DriverBytes
	_, err := pgx.ForEachRow(rows, append([]any{&shard, &s.Position, &eventCount, &contentBytes, &previousHash, &hash, &body}, extraColumns...), func() error {
		s.Shard, s.EventCount, s.ContentBytes, s.Body = int(shard), int(eventCount), int(contentBytes), body
		// A hash of another length fails the verification of the events.
		s.PreviousHash, s.Hash = Hash{}, Hash{}
		copy(s.PreviousHash[:], previousHash)
		copy(s.Hash[:], hash)
		return visit(&s)
	})
	return err
}

// forEachEvent scans rows of segmentColumns, and calls visit with the events that filter selects.
func forEachEvent(rows pgx.Rows, filter eventFilter, visit func(*Event) error, extraColumns ...any) error {
	var events []*Event
	return forEachSegment(rows, func(s *Segment) (err error) {
		events, err = s.decodeMatching(events[:0], filter)
		for i := 0; err == nil && i < len(events); i++ {
			err = visit(events[i])
		}
		return err
	}, extraColumns...)
}

// visitEvents is readConfirmed for one query that selects segmentColumns.
func (db *Database) visitEvents(ctx context.Context, shards []int, filter eventFilter, visit func(*Event) error, sql string, args ...any) error {
	return db.readConfirmed(ctx, shards, func(batch *pgx.Batch) {
		batch.Queue(sql, args...).Query(func(rows pgx.Rows) error { return forEachEvent(rows, filter, visit) })
	})
}

func (db *Database) listEvents(ctx context.Context, shards []int, filter eventFilter, sql string, args ...any) (events []*Event, err error) {
	err = db.visitEvents(ctx, shards, filter, func(e *Event) error {
		events = append(events, e)
		return nil
	}, sql, args...)
	return events, err
}

// maxReadBytes bounds the content of the segments that one sequential read decodes.
const maxReadBytes = 4 << 20

// selectNextSegmentsSQL selects, for each shard of $1, the segments with the positions after $2, up to $3 of them.
// The rows past maxReadBytes are not transferred.
var selectNextSegmentsSQL = fmt.Sprintf(`SELECT `+segmentColumns+` FROM (
	SELECT s.*, sum(s.content_bytes) OVER (ROWS UNBOUNDED PRECEDING) - s.content_bytes AS preceding_bytes
	FROM unnest($1::smallint[], $2::bigint[]) c(shard, position), LATERAL (
		SELECT * FROM segments WHERE shard = c.shard AND position > c.position AND position < c.position + $3 + %d
			AND position - event_count < c.position + $3 ORDER BY position LIMIT $3) s) sized
	WHERE preceding_bytes < %d`, maxSegmentEvents, maxReadBytes)

// queueReadNext adds to events, for each shard, up to limit events after its position, within maxReadBytes. The
// shards are in random order, so that bound starves none of them.
func queueReadNext(batch *pgx.Batch, after map[int]int64, limit int, events map[int][]*Event) {
	var shards []int
	var positions []int64
	for shard, position := range after {
		shards = append(shards, shard)
		positions = append(positions, position)
	}
	isInRange := func(e *Event) bool { return e.Position > after[e.Shard] && e.Position <= after[e.Shard]+int64(limit) }
	batch.Queue(selectNextSegmentsSQL, shards, positions, limit).Query(func(rows pgx.Rows) error {
		return forEachEvent(rows, isInRange, func(e *Event) error {
			events[e.Shard] = append(events[e.Shard], e)
			return nil
		})
	})
}

// scanStoredSegments calls visit with the segments of shard after a position, and with their events, until their
// content reaches maxReadBytes. It needs no head row. A segment's body is valid only during the call.
func (db *Database) scanStoredSegments(ctx context.Context, shard int, after int64, visit func(*Segment, []*Event) error) error {
	const maxEventCount = 8192
	return db.runDurableBatch(ctx, func(batch *pgx.Batch) {
		batch.Queue(selectNextSegmentsSQL, []int{shard}, []int64{after}, maxEventCount).Query(func(rows pgx.Rows) error {
			return forEachSegment(rows, func(s *Segment) error {
				events, err := s.Decode()
				if err != nil {
					return err
				}
				return visit(s, events)
			})
		})
	})
}

// scanStoredChain calls visit with all events of shard after the cursor, which it verifies as their predecessor,
// and returns the last cursor. It needs no head row.
func (db *Database) scanStoredChain(ctx context.Context, shard int, cursor Cursor, visit func([]*Event) error) (Cursor, error) {
	for {
		start := cursor
		err := db.scanStoredSegments(ctx, shard, start.Position, func(_ *Segment, events []*Event) error {
			events, err := db.trimToSuccessors(events, cursor)
			if err != nil {
				return err
			}
			cursor = events[len(events)-1].Cursor()
			return visit(events)
		})
		if err != nil || cursor == start {
			return cursor, err
		}
	}
}

// trimToSuccessors returns those of a segment's events that come after the cursor, and verifies that they follow it.
func (db *Database) trimToSuccessors(events []*Event, cursor Cursor) ([]*Event, error) {
	skipCount := cursor.Position + 1 - events[0].Position
	if skipCount < 0 || skipCount >= int64(len(events)) || !events[skipCount].IsSuccessorOf(cursor) {
		return nil, fmt.Errorf("the chain of shard %d breaks at position %d in %s", events[0].Shard, cursor.Position+1, db.Name)
	}
	return events[skipCount:], nil
}
