package eventstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hongbao-ledger/hongbao/domain"
)

// forceIndexScanSQL keeps one transaction's plans on the indexes. Without it, a plan made while a table
// was small would continue to scan the whole table as it grows.
const forceIndexScanSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)`

// ErrShardMoved means that a shard has left the queried database. Store.ReadHeads updates its location.
var ErrShardMoved = errors.New("the shard is moving to another database")

// SQLSTATE codes.
const (
	notNullViolation          = "23502"
	readOnlyTransaction       = "25006"
	invalidAuthorizationClass = "28"
	invalidDatabaseName       = "3D000"
	undefinedTable            = "42P01"
	undefinedColumn           = "42703"
	lockNotAvailable          = "55P03"
)

func getSQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// readConfirmed runs queries in one round trip, and returns once the rows that they read would survive a failover.
func (db *Database) readConfirmed(ctx context.Context, shards []int, queue func(*pgx.Batch)) error {
	server, heads, err := db.readUnconfirmed(ctx, shards, queue)
	if err != nil {
		return err
	}
	return db.confirmRead(ctx, server, heads)
}

// readUnconfirmed runs queries, and then reads the heads of shards. It fails if the database no
// longer holds one of them: the events of a shard that has left must not appear as an empty result.
func (db *Database) readUnconfirmed(ctx context.Context, shards []int, queue func(*pgx.Batch)) (server serverInfo, heads map[int]Head, err error) {
	var batch pgx.Batch
	batch.Queue(forceIndexScanSQL)
	queue(&batch)
	heads = map[int]Head{}
	batch.Queue(`SELECT `+serverColumns+`, shard, position, hash FROM ledger, heads WHERE shard = ANY($1)`, shards).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var shard int
			var head Head
			if err := server.scan(rows, &shard, &head.Position, &head.Hash); err != nil {
				return err
			}
			heads[shard] = head
		}
		return rows.Err()
	})
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return server, nil, err
	}
	for _, shard := range shards {
		if _, isOwned := heads[shard]; !isOwned {
			return server, nil, ErrShardMoved
		}
	}
	return server, heads, nil
}

// A Head is the last event of a shard.
type Head struct {
	Cursor
	At time.Time
}

func scanHeads(rows pgx.Rows, target map[int]Head) error {
	var shard int
	var h Head
	_, err := pgx.ForEachRow(rows, []any{&shard, &h.Position, &h.Hash, &h.At}, func() error {
		target[shard] = Head{h.Cursor, h.At.UTC()}
		return nil
	})
	return err
}

// ReadHeads returns the head of each shard that the database holds, and records it as their location.
func (db *Database) ReadHeads(ctx context.Context) (map[int]Head, error) {
	heads := make(map[int]Head, domain.Shards)
	rows, _ := db.pool.Query(ctx, `SELECT shard, position, hash, at FROM heads`)
	if err := scanHeads(rows, heads); err != nil {
		return nil, err
	}
	for shard := range heads {
		db.store.currentDatabases[shard].Store(db)
	}
	return heads, nil
}

// ReadHeads returns the head of every shard. With an error it still returns those that it could read.
func (s *Store) ReadHeads(ctx context.Context) (map[int]Head, error) {
	return s.collectHeads(func(db *Database) (map[int]Head, error) { return db.ReadHeads(ctx) })
}

func (s *Store) collectHeads(readHeads func(*Database) (map[int]Head, error)) (map[int]Head, error) {
	all, err := collectByShard(s, readHeads)
	if err == nil && len(all) < domain.Shards {
		err = ErrShardMoved
	}
	return all, err
}

func collectByShard[V any](s *Store, query func(*Database) (map[int]V, error)) (map[int]V, error) {
	var mu sync.Mutex
	all := make(map[int]V, domain.Shards)
	err := s.ForEachDatabase(func(db *Database) error {
		if err := db.rejectIfUnresponsive(); err != nil {
			return err
		}
		part, err := query(db)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(all, part)
		return err
	})
	return all, err
}

// Read returns, for each shard, the next events after the given position: at most limit of each,
// and fewer if they are large. A shard has no entry if it has nothing new, or if the events of
// other shards have reached maxReadBytes.
func (db *Database) Read(ctx context.Context, after map[int]int64, limit int) (map[int][]*Event, error) {
	events := map[int][]*Event{}
	err := db.readConfirmed(ctx, slices.Collect(maps.Keys(after)), func(batch *pgx.Batch) { queueReadNext(batch, after, limit, events) })
	return events, err
}

// Scan calls visit with the events of shard in (after, through], in order and in batches of bounded size. It
// follows a shard that has moved to another database.
func (s *Store) Scan(ctx context.Context, shard int, after, through int64, visit func([]*Event) error) error {
	for after < through {
		db := s.GetShardDatabase(shard)
		read, err := db.Read(ctx, map[int]int64{shard: after}, int(min(through-after, 2000)))
		if errors.Is(err, ErrShardMoved) {
			_, _ = s.ReadHeads(ctx) // updates the shard's location
			if s.GetShardDatabase(shard) != db {
				continue
			}
		}
		if err != nil {
			return err
		}
		events := read[shard]
		if len(events) == 0 {
			return fmt.Errorf("shard %d ends at position %d, before %d", shard, after, through)
		}
		if err := visit(events); err != nil {
			return err
		}
		after = events[len(events)-1].Position
	}
	return nil
}
