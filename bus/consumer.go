package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// An EventBatch is consecutive events of one shard that are in the log, starting immediately after From.
type EventBatch struct {
	Shard  int
	From   eventstore.Cursor
	Events []*eventstore.Event
	// Err is set by a sink that did not apply the batch.
	Err error
}

// To returns the cursor after the batch.
func (r *EventBatch) To() eventstore.Cursor { return r.Events[len(r.Events)-1].Cursor() }

// A Sink applies events, and stores its cursors atomically with their effects.
type Sink interface {
	// ReadCursors returns the stored cursors. With an error it still returns those it could read.
	ReadCursors(ctx context.Context) (map[int]eventstore.Cursor, error)
	// Apply receives at most one batch per shard. During a rebalance another node may apply the same events
	// concurrently.
	Apply(ctx context.Context, batches []*EventBatch)
	// Reset discards the state of shards whose cursors are not in the log. ctx has no timeout, because the sink may
	// have to scan all its data.
	Reset(ctx context.Context, shards []int) error
}

// ErrCursorMoved is a sink's error for a batch that does not start at its stored cursor.
var ErrCursorMoved = errors.New("the batch does not start at the stored cursor")

// ConsumerConfig describes a Consumer.
type ConsumerConfig struct {
	// Name names the consumer group, and the consumer in metrics.
	Name  string
	Kafka Kafka
	Sinks []Sink
	// StallTimeout is how long a shard may be behind with no record arriving before it is read from
	// Postgres. Default 1s.
	StallTimeout time.Duration
	// Log defaults to slog.Default.
	Log *slog.Logger
	// DecodeCache may be shared with the node's relay and its other consumers.
	DecodeCache *DecodeCache
	// Metrics is required.
	Metrics *Metrics
	// OnUnknownPositions, if set, receives the last positions, by shard, of records of this ledger
	// that have an epoch header and that the log lacks. The consumer waits for it to return.
	OnUnknownPositions func(ctx context.Context, epoch int64, cursors map[int]eventstore.Cursor)
}

// maxInboxBytes bounds the records that are received and not yet applied, and therefore the size of a batch.
const maxInboxBytes = 6 << 20

type receivedRecord struct {
	payload []byte
	source  origin
}

// A Consumer feeds its sinks from Kafka.
type Consumer struct {
	name         string
	kafka        Kafka
	store        *eventstore.Store
	log          *slog.Logger
	metrics      *Metrics
	decodeCache  *DecodeCache
	followers    []*follower
	positions    *positionChecker
	stallTimeout time.Duration
	heads        map[int]eventstore.Head // the last head that was read for each shard

	inbox               chan receivedRecord
	inboxCapacity       *semaphore.Weighted
	hasStalled          atomic.Bool // a shard has stalled since the subscription's last health check
	healthCheckInterval time.Duration
	foreignRecordLogger loop.ThrottledErrorLogger // used only by the subscription
}

// NewConsumer returns a Consumer that does nothing until Run.
func NewConsumer(store *eventstore.Store, config ConsumerConfig) *Consumer {
	c := &Consumer{
		name: config.Name, kafka: config.Kafka, store: store, metrics: config.Metrics, decodeCache: config.DecodeCache,
		log:          cmp.Or(config.Log, slog.Default()).With("labels.consumer", config.Name),
		stallTimeout: cmp.Or(config.StallTimeout, time.Second), heads: map[int]eventstore.Head{},
		inbox: make(chan receivedRecord, 4096), inboxCapacity: semaphore.NewWeighted(maxInboxBytes),
	}
	c.healthCheckInterval = max(10*c.stallTimeout, 5*time.Second)
	c.positions = &positionChecker{store: store, onUnknown: config.OnUnknownPositions, unchecked: map[epochShard][]eventstore.Cursor{}}
	c.foreignRecordLogger = loop.ThrottledErrorLogger{Log: c.log, Message: "ignoring Kafka records of another ledger; set a different --namespace for each ledger"}
	labels := prometheus.Labels{"consumer": c.name}
	c.metrics.deadLetters.With(labels)
	for _, sink := range config.Sinks {
		c.followers = append(c.followers, &follower{
			sink: sink, store: store, positions: c.positions, log: c.log, panicCounter: c.metrics.panics.With(labels), lastKnownCursors: map[int]eventstore.Cursor{},
			deliveredCounter: c.metrics.delivered.With(labels), backfilledCounter: c.metrics.backfilled.With(labels),
		})
	}
	return c
}

// Run consumes until ctx ends.
func (c *Consumer) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { c.subscribe(ctx) })

	errorLogger := loop.ThrottledErrorLogger{Log: c.log, Message: "cannot apply events; they stay in the log and are tried again"}
	errorLogger.LogError(ctx, c.checkSinks(ctx, true))
	ticker := time.NewTicker(c.stallTimeout / 2)
	defer ticker.Stop()
	wasInboxEmpty := true // the inbox was empty at some time since the last check
	for ctx.Err() == nil {
		var err error
		backfillSignal := c.getBackfillSignal()
		wasInboxEmpty = wasInboxEmpty || len(c.inbox) == 0
		select {
		case <-ctx.Done():
		case <-ticker.C:
			err = c.checkSinks(ctx, wasInboxEmpty)
			wasInboxEmpty = false
		case record := <-c.inbox:
			err = c.applyRecords(ctx, record)
		case <-backfillSignal:
			err = c.forEachFollower(func(f *follower) error { return f.backfill(ctx) })
		}
		errorLogger.LogError(ctx, err)
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// getBackfillSignal returns a channel that is ready if a backfill is pending, and otherwise nil.
func (c *Consumer) getBackfillSignal() <-chan struct{} {
	for _, f := range c.followers {
		if len(f.backfillTargets) > 0 {
			return closedChannel
		}
	}
	return nil
}

func (c *Consumer) forEachFollower(operation func(*follower) error) error {
	var errs []error
	for _, f := range c.followers {
		errs = append(errs, operation(f))
	}
	return errors.Join(errs...)
}

// applyRecords applies first and every other queued record as one batch.
func (c *Consumer) applyRecords(ctx context.Context, first receivedRecord) error {
	var errs []error
	recordsByShard := map[int][]verifiedEvents{}
	records := []receivedRecord{first}
	for range len(c.inbox) {
		records = append(records, <-c.inbox)
	}
	received := c.metrics.received.WithLabelValues(c.name)
	for _, record := range records {
		received.Observe(float64(len(record.payload)))
		c.inboxCapacity.Release(min(int64(len(record.payload)), maxInboxBytes))
		events, err := c.decodeCache.decode(record.payload)
		if err != nil {
			errs = append(errs, c.storeDeadLetter(ctx, record.payload, err))
			continue
		}
		recordsByShard[events[0].Shard] = append(recordsByShard[events[0].Shard], events)
		c.positions.addRecord(record.source, events)
	}
	errs = append(errs, c.forEachFollower(func(f *follower) error { return f.applyRecords(ctx, recordsByShard) }))
	return errors.Join(append(errs, c.positions.checkPositions(ctx))...)
}

// checkSinks compares the sinks with the log. It repairs what no record would: a flushed Redis, a broker that is
// down or has lost its data, and cursors from a history that a restore has removed.
func (c *Consumer) checkSinks(ctx context.Context, wasInboxEmpty bool) error {
	queryCtx, stop := context.WithTimeout(ctx, queryTimeout)
	heads, err := c.store.ReadHeads(queryCtx)
	stop()
	// Lag is computed from the last known values, so that an outage does not appear as zero lag.
	maps.Copy(c.heads, heads)
	var lag [domain.Shards]int64
	err = errors.Join(err, c.forEachFollower(func(f *follower) error {
		stalled, err := f.checkCursors(ctx, heads, wasInboxEmpty)
		if stalled {
			c.hasStalled.Store(true)
		}
		maps.Copy(f.lastKnownCursors, f.cursors)
		for shard, cursor := range f.lastKnownCursors {
			lag[shard] = max(lag[shard], c.heads[shard].Position-cursor.Position)
		}
		return err
	}))
	c.metrics.setLag(c.name, &lag)
	return errors.Join(err, c.positions.checkPositions(ctx))
}
