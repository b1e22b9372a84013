package eventstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Pointer is a row of event_pointers.
type Pointer struct {
	Name    [16]byte
	Ordinal int64
	Segment EventLocation
}

// ReadWithPointers is Read for the positions in r. It also derives the pointers of each segment that it read and
// that ends in r. With an error it still returns what it decoded.
func (db *Database) ReadWithPointers(ctx context.Context, r PositionRange) (events []*Event, pointers []Pointer, err error) {
	var derived pointerRows
	addSegment := func(s *Segment) error {
		decoded, err := s.Decode()
		if err != nil {
			return err
		}
		if s.Position <= r.Through {
			derived.addSegment(s, decoded)
		}
		events = append(events, slices.DeleteFunc(decoded, func(e *Event) bool { return !r.Contains(e.Position) })...)
		return nil
	}
	err = db.readConfirmed(ctx, []int{r.Shard}, func(batch *pgx.Batch) {
		batch.Queue(selectNextSegmentsSQL, []int{r.Shard}, []int64{r.After}, r.Through-r.After).
			Query(func(rows pgx.Rows) error { return forEachSegment(rows, addSegment) })
	})
	pointers = make([]Pointer, len(derived.names))
	for i, name := range derived.names {
		pointers[i] = Pointer{name.Bytes, derived.ordinals[i], decodeLocation(derived.locations[i])}
	}
	return events, pointers, err
}

// Contains reports whether position is in the range.
func (r PositionRange) Contains(position int64) bool {
	return position > r.After && position <= r.Through
}

// decodeLocation returns a valid shard for any location, also for a negative one.
func decodeLocation(location int64) EventLocation {
	return EventLocation{Shard: int(location & (domain.Shards - 1)), Position: location >> 6}
}

// pointerScanBlocks is the number of table blocks that one query of ScanPointers reads.
const pointerScanBlocks = 2048

// selectPointerBlocksSQL reads the rows from $1 up to $2 in physical order, because no index leads with location.
// $3 and $4 hold the position range of each shard.
const selectPointerBlocksSQL = `SELECT name, ordinal, location FROM event_pointers WHERE ctid >= $1 AND ctid < $2 AND CASE
	WHEN location >> 6 > ($3::bigint[])[(location & 63) + 1] AND location >> 6 <= ($4::bigint[])[(location & 63) + 1] THEN true
	WHEN $5 THEN (SELECT true FROM segments WHERE shard = (location & 63)::smallint AND position = location >> 6) IS NULL
	ELSE false END`

// A PointerScan selects stored pointers by their segment.
type PointerScan struct {
	// Ranges has at most one range for each shard.
	Ranges []PositionRange
	// WithDangling adds the pointers outside Ranges whose segment does not exist.
	WithDangling bool
}

// ScanPointers calls visit with the selected pointers that were stored before the call, unordered. It reads the
// whole table in short transactions, so a concurrent VACUUM FULL can make it skip or repeat rows. movedShards are
// the shards of scan.Ranges that the database did not hold throughout; their pointers may be incomplete.
func (db *Database) ScanPointers(ctx context.Context, scan PointerScan, visit func(Pointer)) (movedShards []int, err error) {
	after, through := make([]int64, domain.Shards), make([]int64, domain.Shards)
	for _, r := range scan.Ranges {
		after[r.Shard], through[r.Shard] = r.After, r.Through
	}
	visitRows := func(rows pgx.Rows) error {
		var name pgtype.UUID
		var ordinal, location int64
		_, err := pgx.ForEachRow(rows, []any{&name, &ordinal, &location}, func() error {
			visit(Pointer{name.Bytes, ordinal, decodeLocation(location)})
			return nil
		})
		return err
	}
	// The first query reads no block. It finds the table's size after it has seen the heads.
	for first, end, blockCount := int64(0), int64(0), int64(-1); blockCount < 0 || first < blockCount; first, end = end, end+pointerScanBlocks {
		var ownedShards []int
		var batch pgx.Batch
		batch.Queue(forceIndexScanSQL)
		batch.Queue(selectPointerBlocksSQL, pgtype.TID{BlockNumber: uint32(first), Valid: true}, pgtype.TID{BlockNumber: uint32(end), Valid: true},
			after, through, scan.WithDangling).Query(visitRows)
		batch.Queue(`SELECT array(SELECT shard FROM heads)`).QueryRow(func(row pgx.Row) error { return row.Scan(&ownedShards) })
		if blockCount < 0 {
			batch.Queue(`SELECT pg_relation_size('event_pointers') / current_setting('block_size')::int`).
				QueryRow(func(row pgx.Row) error { return row.Scan(&blockCount) })
		}
		if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
			return nil, err
		}
		for _, r := range scan.Ranges {
			if !slices.Contains(ownedShards, r.Shard) && !slices.Contains(movedShards, r.Shard) {
				movedShards = append(movedShards, r.Shard)
			}
		}
	}
	return movedShards, nil
}
