package eventstore_test

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func openStore(t *testing.T, url string) *eventstore.Store {
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(url))
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func createEmptyStore(t *testing.T) (*eventstore.Store, *eventstore.Database) {
	store := openStore(t, testenv.CreateDatabase(t))
	require.NoError(t, store.Migrate(t.Context()))
	return store, store.GetShardDatabase(0)
}

func newTestEvent(shard int, stream, key string) *eventstore.Event {
	e := &eventstore.Event{Shard: shard, Stream: stream, Version: 1, Key: key, Actor: "测试 🧧"}
	if err := e.Encode(domain.OperatorActed{Reason: "恭喜发财 <🧧>\u2028"}, struct{}{}); err != nil {
		panic(err)
	}
	return e
}

func appendAll(ctx context.Context, db *eventstore.Database, shift time.Duration, events ...*eventstore.Event) error {
	var shards []int
	for _, e := range events {
		shards = append(shards, e.Shard)
	}
	a := db.NewAppender()
	if err := a.Begin(ctx, shards, &eventstore.Load{}); err != nil {
		return err
	}
	defer a.End(ctx)
	a.ShiftClock(shift)
	for _, e := range events {
		a.Append(e)
	}
	return a.Commit(ctx)
}

func TestMigrate_ConcurrentNodesInitializeOneLedger(t *testing.T) {
	t.Parallel()
	url := testenv.CreateDatabase(t)
	var nodes errgroup.Group
	for range 5 {
		store := openStore(t, url)
		nodes.Go(func() error { return store.Migrate(t.Context()) })
	}
	require.NoError(t, nodes.Wait())
	heads, err := openStore(t, url).ReadHeads(t.Context())
	require.NoError(t, err)
	require.Len(t, heads, domain.Shards)
}

func TestMigrate_RejectsNewerSchema(t *testing.T) {
	t.Parallel()
	store, db := createEmptyStore(t)
	_, err := testenv.GetPool(db).Exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (99999, true)`)
	require.NoError(t, err)
	require.ErrorContains(t, store.Migrate(t.Context()), "upgrade hongbao")
}

func TestAppend_ConcurrentChainsAreGaplessUnderClockSkew(t *testing.T) {
	t.Parallel()
	store, db := createEmptyStore(t)
	var writers errgroup.Group
	for w := range 6 {
		writers.Go(func() error {
			for i := 0; i < 10; {
				// Half the writers name the shards in the other order, and all disagree on the time.
				first := newTestEvent(w%2, fmt.Sprint("a", w, "-", i), "")
				second := newTestEvent(1-w%2, fmt.Sprint("b", w, "-", i), "")
				err := appendAll(t.Context(), db, -time.Duration(w)*time.Hour+time.Nanosecond, first, second)
				if err == nil {
					i++
				} else if !testenv.IsTransientFailure(err.Error()) { // a deadlock is not transient
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())

	heads, err := store.ReadHeads(t.Context())
	require.NoError(t, err)
	for shard := range 2 {
		var at eventstore.Head
		require.NoError(t, store.Scan(t.Context(), shard, 0, 60, func(events []*eventstore.Event) error {
			for _, e := range events {
				require.True(t, e.IsSuccessorOf(at.Cursor), "position %d", e.Position)
				require.True(t, e.At.After(at.At))
				at = eventstore.Head{Cursor: e.Cursor(), At: e.At}
			}
			return nil
		}))
		require.Equal(t, heads[shard], at)
	}
}

func TestSchema_RejectsDuplicatesAndMutations(t *testing.T) {
	t.Parallel()
	store, db := createEmptyStore(t)
	require.NoError(t, appendAll(t.Context(), db, 0, newTestEvent(3, "stream", "key")))

	newKeyedEvent := func(stream string, payload domain.Event) *eventstore.Event {
		e := newTestEvent(3, stream, "claim/RP_3/bob")
		require.NoError(t, e.Encode(payload, nil))
		return e
	}
	require.NoError(t, appendAll(t.Context(), db, 0, newKeyedEvent("x", domain.QuotaReserved{}), newKeyedEvent("y", domain.WinnerNotified{})))
	for name, events := range map[string][]*eventstore.Event{
		"stored credit":       {newKeyedEvent("a", domain.WinnerNotified{})},
		"stored version":      {newTestEvent(3, "stream", "")},
		"stored key":          {newTestEvent(3, "other", "key")},
		"version in a commit": {newTestEvent(3, "other", ""), newTestEvent(3, "other", "")},
		"key in a commit":     {newTestEvent(3, "a", "new"), newTestEvent(3, "b", "new")},
		"step in a commit":    {newKeyedEvent("a", domain.ShareClaimed{}), newKeyedEvent("b", domain.ShareDeducted{}), newKeyedEvent("c", domain.ShareDeducted{})},
	} {
		require.ErrorContains(t, appendAll(t.Context(), db, 0, events...), "event_pointers_pkey", name)
	}
	for sql, expectedError := range map[string]string{
		`UPDATE segments SET body = ''`:          "append-only",
		`DELETE FROM segments`:                   "append-only",
		`TRUNCATE segments`:                      "append-only",
		`INSERT INTO segments TABLE segments`:    "segments_pkey",
		`UPDATE event_pointers SET location = 0`: "append-only",
		`DELETE FROM event_pointers`:             "append-only",
		`TRUNCATE event_pointers`:                "append-only",

		`SET LOCAL hongbao.moving = on; DELETE FROM segments`:       "append-only",
		`SET LOCAL hongbao.moving = on; DELETE FROM event_pointers`: "append-only",
	} {
		_, err := testenv.GetPool(db).Exec(t.Context(), sql)
		require.ErrorContains(t, err, expectedError, sql)
	}
	heads, err := store.ReadHeads(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 3, heads[3].Position)
}

func TestAppend_OverridesAsynchronousCommitDefault(t *testing.T) {
	t.Parallel()
	url := testenv.CreateDatabase(t)
	setup := openStore(t, url)
	require.NoError(t, setup.Migrate(t.Context()))
	_, err := testenv.GetPool(setup.GetShardDatabase(0)).Exec(t.Context(), `
		DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); END $$;
		ALTER TABLE segments ADD CONSTRAINT durable CHECK (current_setting('synchronous_commit') = 'on')`)
	require.NoError(t, err)
	require.NoError(t, appendAll(t.Context(), openStore(t, url).GetShardDatabase(0), 0, newTestEvent(0, "stream", "")))
}

func TestAppend_ReleasesLocksOfStalledNode(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*testing.T, *eventstore.Database){
		"between statements": func(t *testing.T, db *eventstore.Database) {
			a := db.NewAppender()
			require.NoError(t, a.Begin(t.Context(), []int{0}, &eventstore.Load{}))
			t.Cleanup(func() { a.End(context.Background()) })
		},
		"in the middle of a COPY": func(t *testing.T, db *eventstore.Database) {
			conn, err := testenv.GetPool(db).Acquire(t.Context())
			require.NoError(t, err)
			_, err = conn.Exec(t.Context(), `BEGIN; SELECT FROM heads WHERE shard = 0 FOR NO KEY UPDATE`)
			require.NoError(t, err)
			rows, stalled := io.Pipe()
			t.Cleanup(func() { _ = stalled.Close() })
			go func() {
				defer conn.Release()
				_, _ = conn.Conn().PgConn().CopyFrom(context.Background(), rows, `COPY segments FROM STDIN`)
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, db := createEmptyStore(t)
			stall(t, db)
			testenv.WaitUntil(t, "another node to append", func() bool { return appendAll(t.Context(), db, 0, newTestEvent(0, "stream", "")) == nil })
		})
	}
}

func TestAppendLine_MatchesJSONMarshal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := newTestEvent(rapid.IntRange(0, 63).Draw(t, "shard"), rapid.String().Draw(t, "stream"), rapid.String().Draw(t, "key"))
		e.At = time.UnixMicro(rapid.Int64Range(0, 4e15).Draw(t, "at")).UTC()
		e.Secret = []byte("never in a line")
		e.Hash = e.ComputeHash(eventstore.Hash{})
		copy(e.ID[:], e.Hash[:])

		expected, err := json.Marshal(e, eventstore.LineOptions)
		require.NoError(t, err)
		require.Equal(t, string(expected)+"\n", string(e.AppendLine(nil)))
	})
}
