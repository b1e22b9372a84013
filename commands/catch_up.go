package commands

import (
	"context"
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxCatchUpEvents bounds the events of other writers that a committer reads before one batch. The entries of a
// shard that is further behind are invalidated instead.
const maxCatchUpEvents = 8192

// catchUp makes the cache valid for the locked heads of shards, by applying the events that other committers and
// other nodes have appended.
func (c *committer) catchUp(ctx context.Context, shards []int) error {
	after := map[int]int64{}
	var totalCount, maxCount int64
	for _, shard := range shards {
		head, _ := c.appender.Head(shard)
		cached := c.cache.heads[shard].Position
		if eventCount := head.Position - cached; eventCount > 0 && totalCount+eventCount <= maxCatchUpEvents && c.cache.hasPackets[shard] {
			after[shard] = cached
			totalCount += eventCount
			maxCount = max(maxCount, eventCount)
		}
	}
	if len(after) > 0 {
		eventsByShard, err := c.appender.ReadNext(ctx, after, int(maxCount))
		if err != nil && !eventstore.IsCorruptSegment(err) {
			return err
		}
		for shard, events := range eventsByShard {
			c.cache.applyEvents(shard, events)
		}
	}
	for _, shard := range shards {
		head, _ := c.appender.Head(shard)
		if c.cache.validateHead(shard, head.Cursor) {
			c.metrics.cacheInvalidations.Inc()
		}
	}
	return nil
}

// applyEvents advances the shard's cached head through events, if they follow it. It updates the counters of cached
// packets, and invalidates the other entries that the events name.
func (c *cache) applyEvents(shard int, events []*eventstore.Event) {
	last := events[len(events)-1]
	if !events[0].IsSuccessorOf(c.heads[shard]) || last.Position != c.heads[shard].Position+int64(len(events)) {
		return
	}
	// A stream's last event has its complete state, so the earlier ones are skipped by their version.
	for _, e := range slices.Backward(events) {
		if stream, isCached := c.entries.Peek(e.Stream); isCached && c.isValid(stream) && e.Version > stream.version {
			stream.updateFromEvent(e)
		}
		if key, isCached := c.entries.Peek(e.Key); isCached {
			key.invalidate()
		}
		if e.Key != "" && domain.GetDescriptor(e.Type).Key == domain.ClaimKey {
			c.writtenKeys.add(e.Key)
		}
	}
	c.heads[shard] = last.Cursor()
}

// updateFromEvent sets a packet's entry to its state after last. It invalidates any other entry.
func (e *cacheEntry) updateFromEvent(last *eventstore.Event) {
	var counters domain.PacketCounters
	if e.packet == nil || last.DecodeState(&counters) != nil {
		e.invalidate()
		return
	}
	e.version = last.Version
	e.packet.State().Counters = counters
}
