package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/panics"
)

const (
	// queryTimeout bounds one query to Postgres or to a sink.
	queryTimeout = 3 * time.Second
	// maxBackfillEvents is how many events one backfill reads, over all shards.
	maxBackfillEvents = 4096
	// A shard is stalled after this many consecutive checks find it behind without progress. The limit is low when the
	// inbox was empty, and high when the shard's records may still be queued.
	maxIdleStallChecks = 3
	maxBusyStallChecks = 60
)

// A follower keeps one sink consistent with the log.
type follower struct {
	sink  Sink
	store *eventstore.Store
	log   *slog.Logger

	positions *positionChecker

	deliveredCounter, backfilledCounter, panicCounter prometheus.Counter

	cursors          map[int]eventstore.Cursor // cached; the sink is authoritative
	lastKnownCursors map[int]eventstore.Cursor // as cursors, but retained while the sink is unavailable
	backfillTargets  map[int]int64             // by shard, the position through which to read from Postgres
	stalls           [domain.Shards]stallState
}

// verifiedEvents are the events of one record, whose hash chain is verified.
type verifiedEvents []*eventstore.Event

type stallState struct {
	cursor                     eventstore.Cursor
	checkCount, idleCheckCount int
}

func (f *follower) reloadCursors(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	f.cursors, err = f.sink.ReadCursors(ctx)
	return err
}

func (f *follower) scheduleBackfill(shard int, through int64) {
	if f.backfillTargets == nil {
		f.backfillTargets = map[int]int64{}
	}
	f.backfillTargets[shard] = max(f.backfillTargets[shard], through)
}

// applyRecords applies the events that continue each shard's cursor, and schedules a backfill for the rest.
func (f *follower) applyRecords(ctx context.Context, recordsByShard map[int][]verifiedEvents) error {
	batches, gaps := f.buildBatches(recordsByShard)
	var errs []error
	if len(gaps) > 0 { // another node may have applied the missing events
		errs = append(errs, f.reloadCursors(ctx))
		batches, gaps = f.buildBatches(recordsByShard)
	}
	endCursors := map[int]eventstore.Cursor{}
	for _, batch := range batches {
		endCursors[batch.Shard] = batch.To()
	}
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	isInLog, err := f.store.VerifyCursors(queryCtx, endCursors)
	cancel()
	batches = slices.DeleteFunc(batches, func(batch *EventBatch) bool {
		if isInLog[batch.Shard] {
			f.positions.confirmPosition(batch.Shard, batch.To())
		} else {
			gaps[batch.Shard] = max(gaps[batch.Shard], batch.To().Position)
		}
		return !isInLog[batch.Shard]
	})
	for shard, through := range gaps {
		f.scheduleBackfill(shard, through)
	}
	return errors.Join(append(errs, err, f.applyBatches(ctx, batches, f.deliveredCounter))...)
}

// buildBatches selects, for each shard, the events that continue its cursor, regardless of record order and
// duplicates. gaps holds the last received position of each shard whose batch ends before that position.
func (f *follower) buildBatches(recordsByShard map[int][]verifiedEvents) (batches []*EventBatch, gaps map[int]int64) {
	gaps = map[int]int64{}
	for shard, records := range recordsByShard {
		slices.SortStableFunc(records, func(a, b verifiedEvents) int { return cmp.Compare(a[0].Position, b[0].Position) })
		cursor, isKnown := f.cursors[shard]
		batch := &EventBatch{Shard: shard, From: cursor}
		last := int64(0)
		for _, events := range records {
			appliedCount := cursor.Position + 1 - events[0].Position
			if isKnown && appliedCount >= 0 && appliedCount < int64(len(events)) && events[appliedCount].IsSuccessorOf(cursor) {
				batch.Events = append(batch.Events, events[appliedCount:]...)
				cursor = batch.To()
			}
			last = max(last, events[len(events)-1].Position)
		}
		if len(batch.Events) > 0 {
			batches = append(batches, batch)
		}
		if last > cursor.Position {
			gaps[shard] = last
		}
	}
	return batches, gaps
}

// backfill reads the next events before backfillTargets from Postgres, and applies them.
func (f *follower) backfill(ctx context.Context) error {
	var batches []*EventBatch
	var errs []error
	var unreadShards []int // possibly omitted by the byte bound of Read
	for _, db := range f.store.Databases() {
		after := map[int]int64{}
		for shard, through := range f.backfillTargets {
			if cursor, isKnown := f.cursors[shard]; isKnown && cursor.Position < through && f.store.GetShardDatabase(shard) == db {
				after[shard] = cursor.Position
			}
		}
		if len(after) == 0 {
			continue
		}
		queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
		read, err := db.Read(queryCtx, after, maxBackfillEvents/len(after))
		cancel()
		errs = append(errs, err)
		for shard := range after {
			if err == nil && read[shard] == nil {
				unreadShards = append(unreadShards, shard)
			}
		}
		for shard, events := range read {
			events = events[:min(int64(len(events)), f.backfillTargets[shard]-after[shard])]
			if from := f.cursors[shard]; err == nil && events[0].IsSuccessorOf(from) {
				batches = append(batches, &EventBatch{Shard: shard, From: from, Events: events})
			}
		}
	}
	errs = append(errs, f.applyBatches(ctx, batches, f.backfilledCounter))
	// A shard stays scheduled if it advanced, or if it was not read while another advanced. The next check reschedules
	// the others, so a persistent error cannot cause a busy loop.
	targets := f.backfillTargets
	f.backfillTargets = nil
	for _, batch := range batches {
		if batch.Err == nil && batch.To().Position < targets[batch.Shard] {
			f.scheduleBackfill(batch.Shard, targets[batch.Shard])
		}
	}
	if slices.ContainsFunc(batches, func(batch *EventBatch) bool { return batch.Err == nil }) {
		for _, shard := range unreadShards {
			f.scheduleBackfill(shard, targets[shard])
		}
	}
	return errors.Join(errs...)
}

func (f *follower) applyBatches(ctx context.Context, batches []*EventBatch, applied prometheus.Counter) (err error) {
	if len(batches) == 0 {
		return nil
	}
	if caught := panics.Catch(func() { f.sink.Apply(ctx, batches) }); caught != nil {
		f.panicCounter.Inc()
		caught.Log(f.log, "a consumer panicked")
		for _, batch := range batches {
			batch.Err = caught
		}
	}
	needsReload := false
	for _, batch := range batches {
		if batch.Err == nil {
			f.cursors[batch.Shard] = batch.To()
			applied.Add(float64(len(batch.Events)))
			continue
		}
		needsReload = true
		f.scheduleBackfill(batch.Shard, batch.To().Position)
		if !errors.Is(batch.Err, ErrCursorMoved) {
			err = batch.Err
		}
	}
	if needsReload {
		return errors.Join(err, f.reloadCursors(ctx))
	}
	return nil
}

// checkCursors resets the shards whose cursor is not in the log, and schedules a backfill for stalled shards.
func (f *follower) checkCursors(ctx context.Context, heads map[int]eventstore.Head, wasInboxEmpty bool) (stalled bool, err error) {
	errs := []error{f.reloadCursors(ctx)}
	unverifiedCursors := map[int]eventstore.Cursor{}
	for shard, cursor := range f.cursors {
		if head, isKnown := heads[shard]; isKnown && head.Cursor != cursor {
			unverifiedCursors[shard] = cursor
		} else {
			f.stalls[shard] = stallState{}
		}
	}
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	isInLog, err := f.store.VerifyCursors(queryCtx, unverifiedCursors)
	cancel()
	errs = append(errs, err)
	var invalidCursorShards []int
	for shard, inLog := range isInLog {
		cursor, s := f.cursors[shard], &f.stalls[shard]
		if !inLog {
			invalidCursorShards = append(invalidCursorShards, shard)
			f.cursors[shard] = eventstore.Cursor{}
			f.scheduleBackfill(shard, heads[shard].Position)
			continue
		}
		if s.cursor != cursor {
			*s = stallState{cursor: cursor}
		}
		s.checkCount++
		if wasInboxEmpty {
			s.idleCheckCount++
		}
		if cursor.Position < heads[shard].Position && (s.idleCheckCount >= maxIdleStallChecks || s.checkCount >= maxBusyStallChecks) {
			f.scheduleBackfill(shard, heads[shard].Position)
			stalled = true
		}
	}
	slices.Sort(invalidCursorShards)
	if len(invalidCursorShards) > 0 {
		f.log.Warn("a cursor matches no event in the log, as after a restore; reading the shard from position 0", "labels.shards", eventstore.FormatShards(invalidCursorShards))
		errs = append(errs, f.sink.Reset(ctx, invalidCursorShards))
	}
	return stalled, errors.Join(errs...)
}
