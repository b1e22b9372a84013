package queries

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
)

// logTimeout bounds one read from Postgres.
const logTimeout = 3 * time.Second

var errLogUnavailable = domain.ErrUnavailable.WithDetailf("the database cannot be reached")

// A logRead is one caller's request in a batched load.
type logRead struct {
	shard             int
	first, last, keys []string
	result            *eventstore.Load
}

// A semaphore bounds the concurrent reads of one kind, and so their memory.
type semaphore chan struct{}

// acquire waits up to logTimeout. After a nil error the caller must call release.
func (s semaphore) acquire(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return domain.ErrOverloaded.WithDetailf("too many reads are in progress")
	}
}

func (s semaphore) release() { <-s }

func (r *Reader) load(ctx context.Context, read *logRead) (*eventstore.Load, error) {
	if len(read.keys) > 1 {
		pageLoads := r.pageLoads[r.store.GetShardDatabase(read.shard)]
		if err := pageLoads.acquire(ctx); err != nil {
			return nil, err
		}
		defer pageLoads.release()
	}
	r.fromLog.Inc()
	err := r.loads[r.store.GetShardDatabase(read.shard)].Do(ctx, read)
	if errors.Is(err, eventstore.ErrShardMoved) { // the moved shard may belong to another request in the batch
		err = loadAll(r.store.GetShardDatabase(read.shard), []*logRead{read})
	}
	if err != nil {
		return nil, WrapStoreError(err)
	}
	return read.result, nil
}

// WrapStoreError converts a database error to a domain error that callers retry. It returns nil for nil.
func WrapStoreError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, batcher.ErrFull):
		return domain.ErrOverloaded
	}
	return errLogUnavailable.WithCause(err)
}

func loadAll(db *eventstore.Database, reads []*logRead) error {
	ctx, cancel := context.WithTimeout(context.Background(), logTimeout)
	defer cancel()
	var load eventstore.Load
	var shards []int
	for _, read := range reads {
		shards, read.result = append(shards, read.shard), &load
		load.First, load.Last, load.Keys = append(load.First, read.first...), append(load.Last, read.last...), append(load.Keys, read.keys...)
	}
	slices.Sort(shards)
	slices.Sort(load.Last)
	load.Last = slices.Compact(load.Last)
	return db.Load(ctx, slices.Compact(shards), &load)
}

func (r *Reader) readLogPage(ctx context.Context, p eventstore.StreamPageQuery) ([]*eventstore.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	r.fromLog.Inc()
	events, err := r.store.ReadPage(ctx, p)
	return events, WrapStoreError(err)
}
