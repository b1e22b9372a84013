package eventstore

import (
	"context"
	"fmt"
	"io/fs"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const releasedSchemaVersion = 5

// createRowLedger returns a store at the released schema, in which each of shards has eventCount events.
func createRowLedger(t *testing.T, eventCount int, shards ...int) (store *Store, eventsByShard map[int][]*Event) {
	store, err := Open(NewSingleDatabaseMap(testenv.CreateDatabase(t)))
	require.NoError(t, err)
	t.Cleanup(store.Close)
	pool := store.databases[0].pool
	files, err := fs.Sub(migrations, "migrations")
	require.NoError(t, err)
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(pool), files)
	require.NoError(t, err)
	defer func() { _ = provider.Close() }()
	_, err = provider.UpTo(t.Context(), releasedSchemaVersion)
	require.NoError(t, err)
	executeSQL(t, store, `INSERT INTO ledger (id, founded) VALUES (gen_random_uuid(), true); INSERT INTO heads (shard) SELECT generate_series(0, 63)`)

	eventsByShard = map[int][]*Event{}
	for _, shard := range shards {
		var cursor Cursor
		var rows [][]any
		for i := range int64(eventCount) {
			e := &Event{Shard: shard, Position: i + 1, ID: uuid.New(), At: time.UnixMicro(1e15 + i).UTC(), Stream: fmt.Sprint("s/", shard), Version: i + 1}
			require.NoError(t, e.Encode(domain.OperatorActed{Reason: fmt.Sprint(i)}, nil))
			e.payload = nil
			e.Hash = e.ComputeHash(cursor.Hash)
			cursor = e.Cursor()
			eventsByShard[shard] = append(eventsByShard[shard], e)
			rows = append(rows, []any{e.Position, e.Version, e.At, e.ID, shard, 1, e.Stream, e.Type, "", "", string(e.Data), string(e.StateAfter), e.Hash[:]})
		}
		columns := []string{"position", "version", "at", "id", "shard", "schema", "stream", "type", "actor", "trace", "data", "after", "hash"}
		_, err = pool.CopyFrom(t.Context(), pgx.Identifier{"events"}, columns, pgx.CopyFromRows(rows))
		require.NoError(t, err)
		executeSQL(t, store, fmt.Sprintf(`SELECT move_heads('{%d}')`, shard))
	}
	return store, eventsByShard
}

func executeSQL(t *testing.T, store *Store, sql string) {
	_, err := store.databases[0].pool.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func requireStoredEvents(t *testing.T, store *Store, shard int, expected []*Event) {
	var actual []*Event
	require.NoError(t, store.ScanImportedShard(t.Context(), shard, func(events []*Event) error {
		actual = append(actual, events...)
		return nil
	}))
	require.Equal(t, expected, actual)
}

func TestConversion_ResumesAfterEachInsert(t *testing.T) {
	t.Parallel()
	store, eventsByShard := createRowLedger(t, 150, 0, 1, 2, 3, 4, 5, 6, 7, 63)
	interruptionCount := 0
	for {
		ctx, cancel := context.WithCancel(t.Context())
		var totalCount atomic.Int64
		store.OnConversionProgress = func(convertedCount, discoveredCount int64) {
			totalCount.Add(discoveredCount)
			if convertedCount > 0 && discoveredCount == 0 {
				cancel()
			}
		}
		err := store.Migrate(ctx)
		cancel()
		require.EqualValues(t, 150*len(eventsByShard), totalCount.Load())
		if err == nil {
			break
		}
		interruptionCount++
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, store.Check(t.Context()), "has not finished: run hongbao migrate")
	}
	require.GreaterOrEqual(t, interruptionCount, 2)
	for shard, events := range eventsByShard {
		requireStoredEvents(t, store, shard, events)
	}
	var hasOldTable bool
	require.NoError(t, store.databases[0].pool.QueryRow(t.Context(), `SELECT `+isConvertingSQL+` OR to_regclass('events') IS NOT NULL`).Scan(&hasOldTable))
	require.False(t, hasOldTable)
}

func TestConversion_KeepsRowsOfBrokenChain(t *testing.T) {
	t.Parallel()
	for corruptSQL, expected := range map[string]string{
		`UPDATE events SET actor = 'x' WHERE position = 70`: "the chain of shard 3 breaks at position 70",
		`DELETE FROM events WHERE position = 1`:             "the chain of shard 3 breaks at position 1",
		`DELETE FROM events WHERE position > 90`:            "the events of shard 3 end at position 90",
		`UPDATE heads SET position = 0`:                     "its head is at position 0",
	} {
		store, eventsByShard := createRowLedger(t, 100, 3)
		executeSQL(t, store, `CREATE TABLE backup AS TABLE events; ALTER TABLE events DISABLE TRIGGER USER; `+corruptSQL)
		require.ErrorContains(t, store.Migrate(t.Context()), expected)

		executeSQL(t, store, `DELETE FROM unconverted_events; INSERT INTO unconverted_events TABLE backup; UPDATE heads SET position = 100 WHERE shard = 3`)
		require.NoError(t, store.Migrate(t.Context()))
		requireStoredEvents(t, store, 3, eventsByShard[3])
	}
}

func TestConversion_KeepsCopiesThatUnfinishedMovesNeed(t *testing.T) {
	t.Parallel()
	store, eventsByShard := createRowLedger(t, 100, 3, 4)
	executeSQL(t, store, `DELETE FROM heads WHERE shard IN (3, 4); ALTER TABLE events DISABLE TRIGGER USER; DELETE FROM events WHERE shard = 4 AND position < 50`)
	require.NoError(t, store.databases[0].migrate(t.Context()))
	requireStoredEvents(t, store, 3, eventsByShard[3])
	requireStoredEvents(t, store, 4, nil)
}
