package eventstore_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// createTwoDatabases returns a function that opens the same two databases. The second holds shards.
func createTwoDatabases(t *testing.T, shards string) (open func() *eventstore.Store) {
	placements, err := eventstore.ParseShardMap(testenv.CreateDatabase(t), []string{shards + "=" + testenv.CreateDatabase(t)})
	require.NoError(t, err)
	return func() *eventstore.Store {
		store, err := eventstore.Open(placements)
		require.NoError(t, err)
		t.Cleanup(store.Close)
		require.NoError(t, store.Migrate(t.Context()))
		return store
	}
}

// moveToSecond moves shard 7, and cancels the move before the step cancelAtStep if that is set.
func moveToSecond(ctx context.Context, store *eventstore.Store, cancelAtStep string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	move := eventstore.ShardMove{
		Shard: 7, To: store.Databases()[1],
		Record: func(context.Context, *eventstore.ShardMove) error { return nil },
		Progress: func(step string, _, _ int64) {
			if step == cancelAtStep {
				cancel()
			}
		},
	}
	return move.Run(ctx)
}

func deleteAllEvents(ctx context.Context, db *eventstore.Database) error {
	_, err := testenv.GetPool(db).Exec(ctx, `SET LOCAL session_replication_role = replica; DELETE FROM segments; DELETE FROM event_pointers; UPDATE heads SET position = DEFAULT, hash = DEFAULT`)
	return err
}

func TestShardMove_RejectsTargetWithPreRestoreCopy(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	store := createTwoDatabases(t, "none")()
	source := store.Databases()[0]
	require.NoError(t, appendAll(ctx, source, 0, newTestEvent(7, "a", ""), newTestEvent(7, "b", "")))
	require.ErrorIs(t, moveToSecond(ctx, store, eventstore.MoveDepart), context.Canceled)
	require.NoError(t, deleteAllEvents(ctx, source))

	// The new history is shorter than the copy, as long, and longer.
	for _, stream := range []string{"c", "d", "e"} {
		require.NoError(t, appendAll(ctx, source, 0, newTestEvent(7, stream, "")))
		err := moveToSecond(ctx, store, "")
		heads, _ := source.ReadHeads(ctx)
		require.Contains(t, heads, 7, "the shard has left: %v", err)
		require.ErrorContains(t, err, "as after a restore")
	}
}

func TestScan_FollowsMovedShard(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	open := createTwoDatabases(t, "none")
	reader := open()
	require.NoError(t, appendAll(ctx, reader.GetShardDatabase(7), 0, newTestEvent(7, "a", "")))
	require.NoError(t, moveToSecond(ctx, open(), ""))

	require.NoError(t, reader.Scan(ctx, 7, 0, 1, func([]*eventstore.Event) error { return nil }))
}

func TestTail_FollowsMovingShard(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	open := createTwoDatabases(t, "none")
	mover := open()
	errStop := errors.New("stop tailing")
	var streams []string
	err := open().TailEvents(ctx, eventstore.Selection{}, func() {
		require.NoError(t, appendAll(ctx, mover.GetShardDatabase(7), 0, newTestEvent(7, "before", "")))
		require.ErrorIs(t, moveToSecond(ctx, mover, eventstore.MoveArrive), context.Canceled)
		require.NoError(t, appendAll(ctx, mover.GetShardDatabase(8), 0, newTestEvent(8, "meanwhile", "")))
	}, func(events []*eventstore.Event) error {
		streams = append(streams, events[0].Stream)
		if len(streams) == 1 {
			return moveToSecond(ctx, mover, "")
		}
		return errStop
	})
	require.ErrorIs(t, err, errStop)
	require.Equal(t, []string{"meanwhile", "before"}, streams)
}
