package eventstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

var selectPositionsSQL = selectLocatedSegments(`SELECT s.position * 64 + s.shard AS location
	FROM unnest($2::bigint[]) requested_position, LATERAL ` + selectCoveringSegment("$1", "requested_position") + ` s`)

// ReadAtPositions returns those events of a shard that are at the given positions, in order.
func (s *Store) ReadAtPositions(ctx context.Context, shard int, positions []int64) ([]*Event, error) {
	positions = slices.Sorted(slices.Values(positions))
	isRequested := func(e *Event) bool {
		_, isFound := slices.BinarySearch(positions, e.Position)
		return isFound
	}
	return s.GetShardDatabase(shard).listEvents(ctx, []int{shard}, isRequested, selectPositionsSQL, shard, positions)
}

// VerifyCursors reports for each shard whether the log has an event with the cursor's position and hash. With an
// error it still returns the results that it could read.
func (s *Store) VerifyCursors(ctx context.Context, cursors map[int]Cursor) (map[int]bool, error) {
	return collectByShard(s, func(db *Database) (map[int]bool, error) {
		local := maps.Clone(cursors)
		maps.DeleteFunc(local, func(shard int, _ Cursor) bool { return s.GetShardDatabase(shard) != db })
		if len(local) == 0 {
			return nil, nil
		}
		// Every cursor comes from a confirmed event, so this read needs no confirmation.
		var isPresent map[int]bool
		_, _, err := db.readUnconfirmed(ctx, slices.Collect(maps.Keys(local)), func(batch *pgx.Batch) {
			isPresent = queuePositionLookup(batch, local)
		})
		if err != nil {
			return nil, err
		}
		return isPresent, nil
	})
}

// Most cursors are at the end of a segment, whose hash is in a column, so the body is not needed.
var selectCursorSegmentsSQL = `SELECT s.shard, s.position, event_count, content_bytes, previous_hash, hash, CASE WHEN s.position <> c.position THEN body END
	FROM unnest($1::smallint[], $2::bigint[]) c(shard, position), LATERAL ` + selectCoveringSegment("c.shard", "c.position") + ` s`

// queuePositionLookup returns a map that, once batch has run, reports for each shard whether the log has its cursor.
func queuePositionLookup(batch *pgx.Batch, cursors map[int]Cursor) (isPresent map[int]bool) {
	isPresent = make(map[int]bool, len(cursors))
	for shard, cursor := range cursors {
		isPresent[shard] = cursor == Cursor{}
	}
	queueFindSegmentEnds(batch, cursors, func(shard int, _ Cursor) { isPresent[shard] = true })
	return isPresent
}

// queueFindSegmentEnds calls visit for each cursor that the log has, with the end of the segment that holds it.
func queueFindSegmentEnds(batch *pgx.Batch, cursors map[int]Cursor, visit func(shard int, segmentEnd Cursor)) {
	var shards []int
	var positions []int64
	for shard, cursor := range cursors {
		shards = append(shards, shard)
		positions = append(positions, cursor.Position)
	}
	batch.Queue(selectCursorSegmentsSQL, shards, positions).Query(func(rows pgx.Rows) error {
		return forEachSegment(rows, func(s *Segment) error {
			cursor, end := cursors[s.Shard], Cursor{s.Position, s.Hash}
			isPresent := cursor == end
			if cursor.Position != end.Position {
				events, err := s.decodeMatching(nil, func(e *Event) bool { return e.Cursor() == cursor })
				if err != nil {
					return err
				}
				isPresent = len(events) > 0
			}
			if isPresent {
				visit(s.Shard, end)
			}
			return nil
		})
	})
}

// A PositionRange is the positions (After, Through] of a shard.
type PositionRange struct {
	Shard          int
	After, Through int64
}

var selectRangesSQL = fmt.Sprintf(`SELECT s.* FROM unnest($1::smallint[], $2::bigint[], $3::bigint[]) r(shard, after, through), LATERAL (
	SELECT `+segmentColumns+` FROM segments WHERE shard = r.shard AND position > r.after AND position < r.through + %d
		AND position - event_count < r.through ORDER BY position) s`, maxSegmentEvents)

// ListChangedStreams returns, by shard, the streams that have an event in the ranges. Each shard may have one range.
func (db *Database) ListChangedStreams(ctx context.Context, ranges []PositionRange) (map[int][]string, error) {
	shards, after, through := make([]int, len(ranges)), make([]int64, len(ranges)), make([]int64, len(ranges))
	rangeByShard := map[int]PositionRange{}
	for i, r := range ranges {
		shards[i], after[i], through[i] = r.Shard, r.After, r.Through
		rangeByShard[r.Shard] = r
	}
	streams := map[int][]string{}
	isListed := map[string]bool{}
	isNew := func(e *Event) bool {
		return e.Position > rangeByShard[e.Shard].After && e.Position <= rangeByShard[e.Shard].Through && !isListed[e.Stream]
	}
	err := db.visitEvents(ctx, shards, isNew, func(e *Event) error {
		if !isListed[e.Stream] {
			isListed[e.Stream] = true
			streams[e.Shard] = append(streams[e.Shard], e.Stream)
		}
		return nil
	}, selectRangesSQL, shards, after, through)
	return streams, err
}

// ReadHeadAges returns, by shard, the age of the last event on the database's clock. It omits the shards whose last
// event has none of eventTypes. With an error it still returns the ages that it read.
func (db *Database) ReadHeadAges(ctx context.Context, eventTypes []string) (map[int]time.Duration, error) {
	var now time.Time
	lastEvents := map[int]*Event{}
	var batch pgx.Batch
	batch.Queue(forceIndexScanSQL)
	batch.Queue(`SELECT now()`).QueryRow(func(row pgx.Row) error { return row.Scan(&now) })
	batch.Queue(`SELECT s.* FROM heads h, LATERAL (
		SELECT ` + segmentColumns + ` FROM segments WHERE shard = h.shard AND position = h.position LIMIT 1) s`).
		Query(func(rows pgx.Rows) error {
			return forEachSegment(rows, func(s *Segment) error {
				events, err := s.decodeMatching(nil, func(e *Event) bool { return e.Position == s.Position && slices.Contains(eventTypes, e.Type) })
				if len(events) > 0 {
					lastEvents[s.Shard] = events[0]
				}
				return err
			})
		})
	err := db.pool.SendBatch(ctx, &batch).Close()
	ages := map[int]time.Duration{}
	for shard, e := range lastEvents {
		ages[shard] = now.Sub(e.At)
	}
	return ages, err
}
