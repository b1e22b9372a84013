package commands

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// accountReadTimeout bounds how long a command waits for the database of another shard.
const accountReadTimeout = 2 * time.Second

// An accountReader reads accounts without a lock, for commands that run on another shard than
// the account's. Concurrent reads of one database share a round trip.
type accountReader struct {
	store      *eventstore.Store
	log        *slog.Logger
	batchers   map[*eventstore.Database]*batcher.Batcher[*accountQuery]
	everFrozen frozenFilter
}

// An accountQuery is one caller's request within a batched read.
type accountQuery struct {
	users      []domain.UserID
	lastEvents map[string]*eventstore.Event // by stream; shared with the other callers, read only
}

func newAccountReader(store *eventstore.Store, log *slog.Logger) *accountReader {
	r := &accountReader{store: store, log: log, batchers: map[*eventstore.Database]*batcher.Batcher[*accountQuery]{}}
	for _, db := range store.Databases() {
		limits := batcher.Limits{WorkerCount: 2, MaxBatchSize: 256, MaxPending: 1 << 16}
		r.batchers[db] = batcher.New(limits, func(queries []*accountQuery) error { return runAccountQueries(db, queries) })
	}
	return r
}

func runAccountQueries(db *eventstore.Database, queries []*accountQuery) error {
	ctx, cancel := context.WithTimeout(context.Background(), accountReadTimeout)
	defer cancel()
	var load eventstore.Load
	var shards []int
	for _, query := range queries {
		for _, user := range query.users {
			load.Last = append(load.Last, eventstore.FormatAccountStream(user))
			shards = append(shards, user.Shard())
		}
	}
	slices.Sort(shards)
	if err := db.Load(ctx, slices.Compact(shards), &load); err != nil {
		return err
	}
	for _, query := range queries {
		query.lastEvents = load.LastByStream
	}
	return nil
}

// readStates returns the state of each of users, or nil at its index if the read failed.
func (r *accountReader) readStates(ctx context.Context, users []domain.UserID) []*domain.AccountState {
	ctx, cancel := context.WithTimeout(ctx, accountReadTimeout)
	defer cancel()
	indexes := map[*eventstore.Database][]int{}
	for i, user := range users {
		db := r.store.GetShardDatabase(user.Shard())
		indexes[db] = append(indexes[db], i)
	}
	states := make([]*domain.AccountState, len(users))
	// The error is dropped because the freeze poller already logs an unavailable database.
	_ = r.store.ForEachDatabase(func(db *eventstore.Database) error {
		if len(indexes[db]) == 0 {
			return nil
		}
		query := &accountQuery{}
		for _, i := range indexes[db] {
			query.users = append(query.users, users[i])
		}
		if err := r.batchers[db].Do(ctx, query); err != nil {
			return err
		}
		for _, i := range indexes[db] {
			state := &domain.AccountState{}
			last := query.lastEvents[eventstore.FormatAccountStream(users[i])]
			if last == nil || last.DecodeState(state) == nil {
				states[i] = state
			}
		}
		return nil
	})
	return states
}

// checkUserIDs rejects "." and ".." unless an earlier version stored an account or a destination
// under that id. Streams are never deleted, so the result needs no lock. Other ids cost no read.
func (r *accountReader) checkUserIDs(ctx context.Context, field string, users ...domain.UserID) error {
	for _, user := range users {
		rejection := user.CheckNew(field)
		if rejection == nil {
			continue
		}
		exists, err := r.hasEvents(ctx, user)
		if err != nil {
			return domain.ErrUnavailable.WithCause(err)
		}
		if !exists {
			return rejection
		}
	}
	return nil
}

func (r *accountReader) hasEvents(ctx context.Context, user domain.UserID) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, accountReadTimeout)
	defer cancel()
	load := eventstore.Load{Last: []string{eventstore.FormatAccountStream(user), eventstore.FormatDestinationStream(user)}}
	err := r.store.GetShardDatabase(user.Shard()).Load(ctx, []int{user.Shard()}, &load)
	return len(load.LastByStream) > 0, err
}

// loadFrozenAccounts fills everFrozen, and returns a function that keeps it current until its context ends.
func (r *accountReader) loadFrozenAccounts(ctx context.Context) (watch func(context.Context)) {
	pollers := map[*eventstore.Database]*freezePoller{}
	for _, db := range r.store.Databases() {
		errorLogger := loop.ThrottledErrorLogger{Log: r.log.With("labels.database", db.Name), Message: "cannot read frozen accounts"}
		pollers[db] = &freezePoller{db: db, filter: &r.everFrozen, errorLogger: errorLogger}
	}
	_ = r.store.ForEachDatabase(func(db *eventstore.Database) error {
		pollers[db].pollFreezes(ctx)
		return nil
	})
	return func(ctx context.Context) {
		_ = r.store.ForEachDatabase(func(db *eventstore.Database) error {
			for loop.SleepContext(ctx, freezePollInterval, nil) {
				pollers[db].pollFreezes(ctx)
			}
			return nil
		})
	}
}
