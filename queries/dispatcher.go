package queries

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// The cost budget. Under any number of subscriptions or rate of claims, streams lag instead of starving commands.
const (
	minPollInterval  = 50 * time.Millisecond // also the window in which events are batched into one write
	maxCostPerSecond = 64 << 20              // a byte sent costs 1
	operationCost    = 12 << 10              // the cost of one write, or of reading one event
	scanCostRatio    = 4                     // scanning this many new events costs as much as querying one stream
)

// The memory bounds.
const (
	// One round reads up to maxRoundEvents, which it divides among the subscriptions that can receive a chunk.
	maxRoundEvents, minChunkEvents, maxChunkEvents = 64_000, 32, 500
	// While subscriptions hold more than maxHeldBytes, a chunk has backpressureChunkEvents, about the size of a
	// connection's buffer. Stalled subscribers therefore slow the streams instead of filling the heap.
	maxHeldBytes, backpressureChunkEvents = 32 << 20, 8
	// maxReadsPerTopic bounds the offsets at which one round reads a stream.
	maxReadsPerTopic = 8
)

// A dispatcher serves the topics of one database, so that an unreachable database blocks no other. Each round
// marks the subscriptions of changed streams as pending, reads their events, delivers them, and sleeps in
// proportion to its cost.
type dispatcher struct {
	*SubscriptionHub
	db             *eventstore.Database
	scannedHeads   map[int]eventstore.Head // the database's shards, and the heads up to which changes are marked
	throttledUntil map[*topic]time.Time    // the topics that are too costly to read in every round
}

// Run delivers events until ctx ends. It then cancels all subscriptions and rejects new ones.
func (h *SubscriptionHub) Run(ctx context.Context) {
	var dispatchers sync.WaitGroup
	for _, db := range h.reader.store.Databases() {
		dispatchers.Go(func() {
			d := dispatcher{SubscriptionHub: h, db: db, throttledUntil: map[*topic]time.Time{}}
			errorLogger := loop.ThrottledErrorLogger{Log: h.reader.log, Message: "cannot read the log for event streams"}
			for delay := minPollInterval; loop.SleepContext(ctx, delay, nil); {
				cost, err := d.runRound(ctx)
				delay = max(minPollInterval, convertCostToDelay(cost))
				if errorLogger.LogError(ctx, err) {
					delay = max(delay, 10*minPollInterval)
				}
			}
		})
	}
	dispatchers.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isStopped = true
	for shard := range h.topics {
		h.cancelShard(shard)
	}
}

func convertCostToDelay(cost int) time.Duration {
	return time.Duration(float64(cost) / maxCostPerSecond * float64(time.Second))
}

func (d *dispatcher) runRound(ctx context.Context) (cost int, err error) {
	d.mu.Lock()
	isIdle := d.openCount == 0
	d.mu.Unlock()
	if isIdle {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	if err := d.markChangedTopics(ctx); err != nil {
		return 0, err
	}
	groups, limit := d.planReads()
	if len(groups) == 0 {
		return 0, nil
	}
	tails := make([]eventstore.StreamTail, len(groups))
	for i, group := range groups {
		tails[i] = eventstore.StreamTail{Shard: group.topic.shard, Stream: group.topic.stream, After: group.after}
	}
	events, err := d.db.ReadStreamTails(ctx, tails, limit)
	if err != nil {
		return 0, err
	}
	costs := map[*topic]int{}
	for i, group := range groups {
		groupCost, groupErr := d.deliverEvents(group, events[i], len(events[i]) == limit)
		costs[group.topic] += groupCost
		err = errors.Join(err, groupErr)
	}
	return d.throttleCostlyTopics(costs), err
}

// throttleCostlyTopics returns the total cost of the cheap topics. A topic that costs more than minPollInterval
// delays only itself. Such topics divide a second budget of maxCostPerSecond equally.
func (d *dispatcher) throttleCostlyTopics(costs map[*topic]int) (roundCost int) {
	for t, cost := range costs {
		if convertCostToDelay(cost) <= minPollInterval {
			roundCost += cost
		} else {
			d.throttledUntil[t] = time.Now().Add(convertCostToDelay(cost * (len(d.throttledUntil) + 1)))
		}
	}
	return roundCost
}

// markChangedTopics marks the subscriptions whose stream may have new events. It scans a shard's new events if
// they are few, and otherwise marks all of the shard's topics, so both counts bound its cost.
func (d *dispatcher) markChangedTopics(ctx context.Context) error {
	heads, err := d.db.ReadHeads(ctx)
	if err != nil {
		return err
	}
	var ranges []eventstore.PositionRange
	d.mu.Lock()
	for shard, head := range heads {
		scanned, isKnown := d.scannedHeads[shard]
		switch newCount := head.Position - scanned.Position; {
		case !isKnown || newCount > int64(scanCostRatio*len(d.topics[shard])):
			for _, t := range d.topics[shard] {
				maps.Copy(d.pending, t.subscriptions)
			}
		case newCount > 0:
			ranges = append(ranges, eventstore.PositionRange{Shard: shard, After: scanned.Position, Through: head.Position})
		case newCount < 0: // the log was restored, so delivered events may be lost
			d.cancelShard(shard)
		}
	}
	d.mu.Unlock()
	if len(ranges) > 0 {
		streamsByShard, err := d.db.ListChangedStreams(ctx, ranges)
		if err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		for shard, streams := range streamsByShard {
			for _, stream := range streams {
				if t := d.topics[shard][stream]; t != nil {
					maps.Copy(d.pending, t.subscriptions)
				}
			}
		}
	}
	d.scannedHeads = heads
	return nil
}

// A readGroup is the subscriptions of a topic that one read serves. The read advances them all to the same
// version.
type readGroup struct {
	topic         *topic
	after         int64
	subscriptions []*Subscription
}

// planReads returns this round's read groups and the event limit of each read.
func (d *dispatcher) planReads() (groups []readGroup, limit int) {
	maps.DeleteFunc(d.throttledUntil, func(_ *topic, until time.Time) bool { return time.Now().After(until) })
	d.mu.Lock()
	defer d.mu.Unlock()
	ready, readyCount := map[*topic][]*Subscription{}, 0
	for s := range d.pending {
		if _, isThrottled := d.throttledUntil[s.topic]; isThrottled || s.heldBytes.Load() > 0 {
			continue
		}
		if _, isLocal := d.scannedHeads[s.topic.shard]; isLocal {
			ready[s.topic] = append(ready[s.topic], s)
			readyCount++
		}
	}
	limit = min(max(maxRoundEvents/max(readyCount, 1), minChunkEvents), maxChunkEvents)
	if d.heldBytes.Load() > maxHeldBytes {
		limit = backpressureChunkEvents
	}
	for t, subscriptions := range ready { // random map order keeps the same topics from being skipped in every round
		groups = append(groups, buildReadGroups(t, subscriptions, limit)...)
		if len(groups)*limit >= maxRoundEvents {
			break
		}
	}
	return groups, limit
}

func buildReadGroups(t *topic, subscriptions []*Subscription, limit int) (groups []readGroup) {
	slices.SortFunc(subscriptions, func(a, b *Subscription) int { return cmp.Compare(a.version, b.version) })
	for _, s := range subscriptions {
		if len(groups) == 0 || s.version >= groups[len(groups)-1].after+int64(limit) {
			groups = append(groups, readGroup{topic: t, after: s.version})
		}
		last := &groups[len(groups)-1]
		last.subscriptions = append(last.subscriptions, s)
	}
	// The most advanced group is always served. The lagging groups are sampled at random.
	lagging := groups[:len(groups)-1]
	rand.Shuffle(len(lagging), func(i, j int) { lagging[i], lagging[j] = lagging[j], lagging[i] })
	return groups[max(0, len(groups)-maxReadsPerTopic):]
}

// deliverEvents encodes events once, and sends each subscription the suffix that it has not received.
func (d *dispatcher) deliverEvents(group readGroup, events []*eventstore.Event, hasMore bool) (cost int, err error) {
	d.eventsRead.Add(float64(len(events)))
	text, offsets, err := encodeEvents(events)
	isLast := len(events) > 0 && events[len(events)-1].Type == (domain.PacketFinished{}).Type()
	d.mu.Lock()
	defer d.mu.Unlock()
	// If the shard has moved since the read, its new database may have later events.
	hasMore = hasMore || d.reader.store.GetShardDatabase(group.topic.shard) != d.db
	for _, s := range group.subscriptions {
		if err != nil {
			s.cancel()
		}
		if s.heldBytes.Load() > 0 { // the shard has just moved, and the other database's dispatcher delivered first
			continue
		}
		if !hasMore {
			delete(d.pending, s)
		}
		deliveredCount := s.version - group.after // versions are gapless, so this counts events
		if s.Ended.Err() != nil || deliveredCount >= int64(len(events)) {
			continue
		}
		s.version = group.after + int64(len(events))
		if undelivered := text[offsets[deliveredCount]:]; len(undelivered) > 0 {
			d.heldBytes.Add(int64(len(undelivered)))
			s.heldBytes.Store(int64(len(undelivered)))
			s.Chunks <- Chunk{undelivered, isLast} // does not block: the buffer is empty while heldBytes is 0
			cost += operationCost + len(undelivered)
		}
	}
	return cost + operationCost*len(events) + operationCost/2, err
}

// encodeEvents also returns the offset of each event's message in text.
func encodeEvents(events []*eventstore.Event) (text []byte, offsets []int, err error) {
	var b bytes.Buffer
	for _, e := range events {
		offsets = append(offsets, b.Len())
		update, err := buildUpdate(e)
		if err == nil && update != nil {
			fmt.Fprintf(&b, "id: %d\nevent: %s\ndata: ", e.Version, e.Type)
			err = json.MarshalWrite(&b, update) // one line: JSON escapes every line break
			b.WriteString("\n\n")
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return b.Bytes(), offsets, nil
}
