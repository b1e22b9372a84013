package projections

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

//go:embed switch.lua
var switchSource string

var switchScript = redis.NewScript(switchSource)

const (
	// shardConcurrency keeps Postgres, this process and Redis busy, and leaves capacity for traffic.
	shardConcurrency = 4
	// A rebuild switches generations after a pass of at most maxSwitchLag events. If the lag is still higher
	// after maxPassCount passes, the live projectors apply the remainder.
	maxSwitchLag = 2000
	maxPassCount = 10
	// switchGracePeriod is how long the old generation is kept, so that readers discover the new one first.
	switchGracePeriod = 2 * GenerationPollInterval
)

// A Progress receives increments of the number of events read and the number discovered to need reading. It
// is called from several goroutines.
type Progress func(read, found int64)

// RebuildResult summarizes a Rebuild.
type RebuildResult struct {
	// Generations has the generation that each model is now read from.
	Generations map[string]int64 `json:"generations"`
	// Events counts those that were read, and Resumed those that an earlier run had applied.
	Events      int64 `json:"events"`
	Resumed     int64 `json:"resumed"`
	RemovedKeys int64 `json:"removed_keys"`
}

// Rebuild builds the next generation of models from the log, catches up, switches all models atomically and
// removes the other generations. It writes only to Redis. Its only state is the generation's cursors, so it
// resumes an interrupted rebuild, and concurrent rebuilds share one generation.
func (r Redis) Rebuild(ctx context.Context, store *eventstore.Store, models []*Model, progress Progress) (*RebuildResult, error) {
	b := &rebuild{Redis: r, store: store, progress: progress}
	report := &RebuildResult{Generations: map[string]int64{}}
	var switches []any
	for _, m := range models {
		live, err := r.GetLiveKeyspace(ctx, m)
		if err != nil {
			return nil, fmt.Errorf("read from Redis: %w", err)
		}
		next := r.getGenerationKeyspace(m, live.generation+1)
		b.keyspaces, switches = append(b.keyspaces, next), append(switches, m.Name, next.generation)
		report.Generations[m.Name] = next.generation
	}
	// A rebuild that was killed after its switch leaves an old generation, which would be a third copy.
	if err := r.removeStaleGenerations(ctx, models, &report.RemovedKeys); err != nil {
		return nil, err
	}
	for pass := range maxPassCount {
		applied, behind, err := b.runPass(ctx)
		if err != nil {
			return nil, err
		}
		if pass == 0 {
			report.Resumed = applied
		}
		if behind <= maxSwitchLag {
			break
		}
	}
	if err := switchScript.Run(ctx, r.Client, []string{r.formatGenerationsKey(r.Store.History())}, switches...).Err(); err != nil {
		return nil, fmt.Errorf("switch generations: %w", err)
	}
	if _, _, err := b.runPass(ctx); err != nil {
		return nil, err
	}
	report.Events = b.readCount.Load()
	if !loop.SleepContext(ctx, switchGracePeriod, nil) {
		return nil, ctx.Err()
	}
	return report, r.removeStaleGenerations(ctx, models, &report.RemovedKeys)
}

type rebuild struct {
	Redis
	store     *eventstore.Store
	keyspaces []*Keyspace
	progress  Progress
	readCount atomic.Int64
}

// runPass applies every shard up to its current head. It returns the numbers of events that were applied and
// unapplied when it started.
func (b *rebuild) runPass(ctx context.Context) (applied, behind int64, err error) {
	var cursors [domain.Shards][]eventstore.Cursor
	for _, k := range b.keyspaces {
		cursor, invalidShards, err := k.loadValidCursors(ctx, b.store)
		if err != nil {
			return 0, 0, err
		}
		if err := b.clearShards(ctx, k, invalidShards); err != nil {
			return 0, 0, fmt.Errorf("write to Redis: %w", err)
		}
		for shard := range cursors {
			cursors[shard] = append(cursors[shard], cursor[shard])
		}
	}
	heads, err := b.store.ReadHeads(ctx)
	if err != nil {
		return 0, 0, err
	}
	for shard, cursor := range cursors {
		applied, behind = applied+findMinPosition(cursor), behind+heads[shard].Position-findMinPosition(cursor)
	}
	b.progress(0, behind)
	return applied, behind, forEachShard(ctx, func(ctx context.Context, shard int) error {
		return b.buildShard(ctx, shard, cursors[shard], heads[shard].Position)
	})
}

func findMinPosition(cursors []eventstore.Cursor) int64 {
	position := cursors[0].Position
	for _, c := range cursors {
		position = min(position, c.Position)
	}
	return position
}

func forEachShard(ctx context.Context, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(shardConcurrency)
	for shard := range domain.Shards {
		group.Go(func() error { return do(ctx, shard) })
	}
	return group.Wait()
}

// buildShard reads a shard once for all models. cursors holds each model's cursor.
func (b *rebuild) buildShard(ctx context.Context, shard int, cursors []eventstore.Cursor, through int64) error {
	return b.store.Scan(ctx, shard, findMinPosition(cursors), through, func(events []*eventstore.Event) (err error) {
		for i, k := range b.keyspaces {
			if cursors[i], err = k.applyAfter(ctx, shard, cursors[i], events); err != nil {
				return err
			}
		}
		b.readCount.Add(int64(len(events)))
		b.progress(int64(len(events)), 0)
		return nil
	})
}

var errCursorRegressed = errors.New("the read models were flushed, rolled back or replaced concurrently: run this again")

// applyAfter applies the events after cursor and returns the new cursor. A concurrent rebuild or, after the
// switch, a live projector may already have applied any of them.
func (k *Keyspace) applyAfter(ctx context.Context, shard int, cursor eventstore.Cursor, events []*eventstore.Event) (eventstore.Cursor, error) {
	for {
		next := cursor.Position + 1 - events[0].Position
		if next >= int64(len(events)) {
			return cursor, nil
		}
		if next < 0 || !events[next].IsSuccessorOf(cursor) {
			return cursor, fmt.Errorf("shard %d position %d does not follow the position before it: run hongbao audit verify", shard, cursor.Position+1)
		}
		batch := &bus.EventBatch{Shard: shard, From: cursor, Events: events[next:]}
		k.apply(ctx, []*bus.EventBatch{batch})
		if !errors.Is(batch.Err, bus.ErrCursorMoved) {
			return batch.To(), batch.Err
		}
		var err error
		if cursor, err = k.readCursorAtLeast(ctx, shard, cursor.Position+1); err != nil {
			return cursor, err
		}
	}
}

// readCursorAtLeast reads a shard's cursor. A position below minPosition means that Redis has lost writes.
func (k *Keyspace) readCursorAtLeast(ctx context.Context, shard int, minPosition int64) (eventstore.Cursor, error) {
	text, err := k.client.Get(ctx, k.FormatCursorKey(shard)).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return eventstore.Cursor{}, fmt.Errorf("read from Redis: %w", err)
	}
	cursor := ParseCursor(text)
	if cursor.Position < minPosition {
		return cursor, errCursorRegressed
	}
	return cursor, nil
}

// loadValidCursors returns the cursors that match the log, and the shards whose cursors do not.
func (k *Keyspace) loadValidCursors(ctx context.Context, store *eventstore.Store) (cursors map[int]eventstore.Cursor, invalidShards []int, err error) {
	if cursors, err = k.LoadCursors(ctx); err != nil {
		return nil, nil, fmt.Errorf("read from Redis: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	isValid, err := store.VerifyCursors(ctx, cursors)
	if err != nil {
		return nil, nil, err
	}
	for shard := range cursors {
		if !isValid[shard] {
			invalidShards = append(invalidShards, shard)
			delete(cursors, shard)
		}
	}
	slices.Sort(invalidShards)
	return cursors, invalidShards, nil
}
