package eventstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Up to database schema 11, each event was a row. Migration 12 renames that table to unconverted_events, and this
// file converts it. Each insert continues a shard's chain, so the stored segments are the only record of progress.

// isConvertingSQL is true from migration 12 until the conversion has finished.
const isConvertingSQL = `to_regclass('unconverted_events') IS NOT NULL`

// conversionPageSize is the number of rows that one query streams.
const conversionPageSize = 50_000

// A shardConversion is the conversion of the events of one shard.
type shardConversion struct {
	shard     int
	converted Cursor // the last event that is in a segment
	end       Cursor
}

// convertEvents converts the remaining events, verifies every chain as it is stored, and drops the old table.
// The caller holds the migration lock.
func (db *Database) convertEvents(ctx context.Context) error {
	var isConverting bool
	if err := db.pool.QueryRow(ctx, `SELECT `+isConvertingSQL).Scan(&isConverting); err != nil || !isConverting {
		return err
	}
	conversions, err := db.planConversion(ctx)
	if err != nil {
		return err
	}
	for _, c := range conversions {
		db.store.OnConversionProgress(c.converted.Position, c.end.Position)
	}
	workers, workerCtx := errgroup.WithContext(ctx)
	workers.SetLimit(2) // each uses two connections
	for _, c := range conversions {
		workers.Go(func() error { return db.convertShard(workerCtx, c) })
	}
	if err := workers.Wait(); err != nil {
		return fmt.Errorf("the conversion of events to segments is unfinished, and the table unconverted_events is unchanged: %w", err)
	}
	return db.runDurableBatch(ctx, func(b *pgx.Batch) { b.Queue(`DROP TABLE unconverted_events`) })
}

// planConversion lists the shards that have events. A shard without a head is the copy of an unfinished move, which
// is still needed if it starts at position 1. Otherwise the target has the shard, and the move was deleting the
// copy. The rows of an unfinished import are never served.
func (db *Database) planConversion(ctx context.Context) ([]shardConversion, error) {
	rows, _ := db.pool.Query(ctx, `SELECT n, coalesce(s.position, 0), coalesce(s.hash, $2), coalesce(h.position, e.position), coalesce(h.hash, e.hash)
		FROM generate_series(0, $1::int - 1) n LEFT JOIN heads h ON h.shard = n
			LEFT JOIN LATERAL (SELECT position, hash FROM segments WHERE shard = n ORDER BY position DESC LIMIT 1) s ON true
			LEFT JOIN LATERAL (SELECT position, hash FROM unconverted_events WHERE shard = n ORDER BY position DESC LIMIT 1) e ON true
		WHERE NOT EXISTS (SELECT FROM ledger WHERE importing)
			AND (h.position > 0 OR EXISTS (SELECT FROM unconverted_events WHERE shard = n AND position = 1))`, domain.Shards, make([]byte, len(Hash{})))
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (c shardConversion, err error) {
		err = row.Scan(&c.shard, &c.converted.Position, &c.converted.Hash, &c.end.Position, &c.end.Hash)
		return c, err
	})
}

func (db *Database) convertShard(ctx context.Context, c shardConversion) error {
	for {
		converted, err := db.convertPage(ctx, c.shard, c.converted)
		if err != nil {
			return err
		}
		if converted == c.converted {
			break
		}
		c.converted = converted
	}
	stored, err := db.scanStoredChain(ctx, c.shard, Cursor{}, func([]*Event) error { return nil })
	if err == nil && stored != c.end {
		err = fmt.Errorf("the events of shard %d end at position %d with the hash %s, but its head is at position %d with the hash %s",
			c.shard, stored.Position, stored.Hash, c.end.Position, c.end.Hash)
	}
	return err
}

// convertPage converts the next events after the cursor, and returns the cursor of the last.
func (db *Database) convertPage(ctx context.Context, shard int, cursor Cursor) (Cursor, error) {
	var segments segmentBatch
	insertedPosition := cursor.Position
	insertSegments := func() error {
		if err := db.runDurableBatch(ctx, segments.queueInsert); err != nil {
			return err
		}
		segments.reset()
		db.store.OnConversionProgress(cursor.Position-insertedPosition, 0)
		insertedPosition = cursor.Position
		return nil
	}
	rows, _ := db.pool.Query(ctx, `SELECT position, id, at, stream, version, type, schema, coalesce(key, ''), actor, trace, data, after, hash, secret
		FROM unconverted_events WHERE shard = $1 AND position > $2 ORDER BY position LIMIT $3`, shard, cursor.Position, conversionPageSize)
	row := Event{Shard: shard}
	_, err := pgx.ForEachRow(rows, []any{
		&row.Position, (*[16]byte)(&row.ID), &row.At, &row.Stream, &row.Version, &row.Type, &row.Schema,
		&row.Key, &row.Actor, &row.Trace, (*[]byte)(&row.Data), (*[]byte)(&row.StateAfter), &row.Hash, &row.Secret,
	}, func() error {
		if !row.IsSuccessorOf(cursor) {
			return fmt.Errorf("the chain of shard %d breaks at position %d: restore that event from a backup", shard, cursor.Position+1)
		}
		segments.addEvent(new(row), cursor.Hash)
		cursor = row.Cursor()
		if segments.contentBytes < bulkInsertBytes {
			return nil
		}
		return insertSegments()
	})
	if err == nil && cursor.Position > insertedPosition {
		err = insertSegments()
	}
	return cursor, err
}
