package recovery

import (
	"context"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxBufferedBytes bounds the events that wait for one comparison with the log.
const maxBufferedBytes = 4 << 20

// A lostEventFilter passes on, once each, the events that the log lacks.
type lostEventFilter struct {
	store *eventstore.Store
	visit func(*eventstore.Event) error

	buffered      map[shardEpoch][]*eventstore.Event
	bufferedBytes int
	visited       map[eventstore.Hash]bool
}

type shardEpoch struct {
	shard int
	epoch int64
}

// visitLostEvents reads the whole topic, and calls visit with each event of a lost history that the log lacks.
func (s Sources) visitLostEvents(ctx context.Context, visit func(*eventstore.Event) error) error {
	filter := lostEventFilter{store: s.Store, visit: visit, buffered: map[shardEpoch][]*eventstore.Event{}, visited: map[eventstore.Hash]bool{}}
	err := s.scanLedger(ctx, allRecords, func(history eventstore.HistoryID, events []*eventstore.Event) error {
		shard := events[0].Shard
		isLostHistory := history.Epoch < s.Store.Epoch() // after a resume, the events of earlier losses can still be saved
		if s.Store.IsHeld() {
			isLostHistory = s.Store.GetShardDatabase(shard).IsEvidence(history)
		}
		if !isLostHistory {
			return nil
		}
		return filter.add(ctx, shardEpoch{shard, history.Epoch}, events)
	})
	if err != nil {
		return err
	}
	return filter.flush(ctx)
}

func (f *lostEventFilter) add(ctx context.Context, key shardEpoch, events []*eventstore.Event) error {
	f.buffered[key] = append(f.buffered[key], events...)
	for _, e := range events {
		f.bufferedBytes += len(e.Data) + len(e.StateAfter)
	}
	if f.bufferedBytes < maxBufferedBytes {
		return nil
	}
	return f.flush(ctx)
}

func (f *lostEventFilter) flush(ctx context.Context) error {
	for key, events := range f.buffered {
		if err := f.compare(ctx, key.shard, events); err != nil {
			return err
		}
	}
	clear(f.buffered)
	f.bufferedBytes = 0
	return nil
}

func (f *lostEventFilter) compare(ctx context.Context, shard int, events []*eventstore.Event) error {
	last := events[0]
	positions := make([]int64, len(events))
	for i, e := range events {
		positions[i] = e.Position
		if e.Position > last.Position {
			last = e
		}
	}
	// The events of one epoch form a chain, so a log that has the last of them has them all.
	isPresent, err := f.store.VerifyCursors(ctx, map[int]eventstore.Cursor{shard: last.Cursor()})
	if err != nil || isPresent[shard] {
		return err
	}
	stored, err := f.store.ReadAtPositions(ctx, shard, positions)
	if err != nil {
		return err
	}
	isStored := map[eventstore.Hash]bool{}
	for _, e := range stored {
		isStored[e.Hash] = true
	}
	for _, e := range events {
		if isStored[e.Hash] || f.visited[e.Hash] {
			continue
		}
		f.visited[e.Hash] = true
		if err := f.visit(e); err != nil {
			return err
		}
	}
	return nil
}
