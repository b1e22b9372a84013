package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// RelayReader names the relay's cursors.
const RelayReader = "relay"

const (
	relayPollInterval = 20 * time.Millisecond // how soon another process's commits are noticed
	maxPassEvents     = 8192                  // events in one pass, over all shards; Read also bounds their bytes

	// A record costs far more than an event in it. The relay therefore waits after a pass, in proportion to the number
	// of shards it served, so that the next records hold more events.
	batchDelay         = 4 * time.Millisecond
	batchDelayPerShard = time.Millisecond

	// leaseDuration is how long the shards of a dead or blocked relay wait for another relay.
	leaseDuration = 5 * time.Second
	// passTimeout bounds the Postgres queries of one pass.
	passTimeout = 15 * time.Second
	// maxAckWait is how long a pass waits for its sends. Slower sends continue during later passes.
	maxAckWait = 100 * time.Millisecond
	// retryDelay is the pause after a failure, of one shard or of a whole pass.
	retryDelay = 250 * time.Millisecond
	// maxInFlightBytes is the size of unacknowledged events above which no pass starts a send.
	maxInFlightBytes = 32 << 20
)

// RunRelay publishes the log to Kafka until ctx ends. Any number may run: a shard is leased to one
// relay while its records are in flight. Each shard advances independently, and no Postgres
// transaction is open while a record is sent.
func RunRelay(ctx context.Context, store *eventstore.Store, k Kafka, decodeCache *DecodeCache, log *slog.Logger) {
	var wg sync.WaitGroup
	for _, db := range store.Databases() {
		r := &relay{
			store: store, db: db, kafka: k.withContext(ctx), decodeCache: decodeCache, log: log,
			inFlightBytes: map[int]int{}, published: map[int]eventstore.Cursor{}, retryAt: map[int]time.Time{},
			results: make(chan sendResult, domain.Shards),
		}
		wg.Go(func() { r.run(ctx) })
	}
	wg.Wait()
}

// A relay serves one database. Only the goroutine of run uses its fields.
type relay struct {
	store       *eventstore.Store
	db          *eventstore.Database
	kafka       Kafka
	decodeCache *DecodeCache
	log         *slog.Logger

	// A shard whose last send failed uses retryConnection. A broker processes the requests of one
	// connection in order, so a slow partition would otherwise delay the healthy ones.
	mainConnection, retryConnection *connection
	closing                         sync.WaitGroup

	inFlightBytes  map[int]int               // by shard with a send in progress
	published      map[int]eventstore.Cursor // by shard whose lease is not released yet
	retryAt        map[int]time.Time         // by shard whose last send failed
	maxRecordBytes [domain.Shards]int
	results        chan sendResult
	sendErr        error // the last failure that run has not logged
}

func (r *relay) run(ctx context.Context) {
	defer r.shutDown(ctx)
	errorLogger := loop.ThrottledErrorLogger{Log: r.log, Message: "the relay cannot publish; consumers read from Postgres meanwhile"}
	for ctx.Err() == nil {
		shardCount, hasBacklog, err := r.runPass(ctx)
		errorLogger.LogError(ctx, errors.Join(err, r.sendErr))
		r.sendErr = nil
		switch {
		case err != nil:
			loop.SleepContext(ctx, retryDelay, nil)
		case shardCount == 0:
			loop.SleepContext(ctx, relayPollInterval, r.db.Committed())
		case !hasBacklog:
			loop.SleepContext(ctx, batchDelay+time.Duration(shardCount)*batchDelayPerShard, nil)
		}
	}
}

// shutDown waits for the sends, which end with their connections, and stores their progress.
func (r *relay) shutDown(ctx context.Context) {
	for len(r.inFlightBytes) > 0 {
		r.recordResult(<-r.results)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeGracePeriod)
	defer cancel()
	_ = r.storeProgress(ctx) // on failure the leases expire, and another relay repeats the records
	r.closeConnection(r.mainConnection)
	r.closeConnection(r.retryConnection)
	r.closing.Wait()
}

func (r *relay) closeConnection(c *connection) {
	if c != nil {
		r.closing.Go(c.close)
	}
}

// renewConnection returns c if it is usable, or else a replacement.
func (r *relay) renewConnection(c *connection) *connection {
	if c.isUsable() {
		return c
	}
	r.closeConnection(c)
	return &connection{getPublisher: sync.OnceValues(func() (*Publisher, error) {
		publisher, err := NewPublisher(r.kafka, r.log)
		if err == nil {
			publisher.decodeCache = r.decodeCache
		}
		return publisher, err
	})}
}

// ensureConnected runs before leases are acquired, so that a relay without Kafka takes no shard from one with it.
func (r *relay) ensureConnected(ctx context.Context) error {
	if r.mainConnection.isUsable() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	err := r.db.CreateCursors(ctx, RelayReader)
	if err != nil {
		return err
	}
	r.mainConnection = r.renewConnection(r.mainConnection)
	_, err = r.mainConnection.getPublisher()
	if err != nil {
		r.mainConnection.failed.Store(true)
	}
	return err
}

// runPass starts a send for each available shard that is behind, and stores the progress of finished sends.
func (r *relay) runPass(ctx context.Context) (shardCount int, hasBacklog bool, err error) {
	err = r.ensureConnected(ctx)
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	var leases map[int]eventstore.ShardLease
	if err == nil && r.sumInFlightBytes() < maxInFlightBytes {
		leases, err = r.db.AcquireLeases(ctx, RelayReader, r.listUnavailableShards(), leaseDuration)
	}
	if len(leases) > 0 {
		hasBacklog, err = r.startSends(ctx, leases)
	}
	r.collectResults(leases)
	return len(leases), hasBacklog, errors.Join(err, r.storeProgress(ctx))
}

func (r *relay) sumInFlightBytes() (total int) {
	for _, size := range r.inFlightBytes {
		total += size
	}
	return total
}

func (r *relay) listUnavailableShards() []int {
	shards := slices.AppendSeq(slices.Collect(maps.Keys(r.inFlightBytes)), maps.Keys(r.published))
	for shard, retryAt := range r.retryAt {
		if time.Now().Before(retryAt) {
			shards = append(shards, shard)
		}
	}
	return shards
}

func (r *relay) startSends(ctx context.Context, leases map[int]eventstore.ShardLease) (hasBacklog bool, err error) {
	// The epoch is read before the events, so that a lost event never has the epoch of a later history.
	source := getOrigin(r.store)
	next, err := r.readEvents(ctx, leases)
	for shard, lease := range leases {
		events := next[shard]
		if len(events) == 0 {
			r.published[shard] = eventstore.Cursor{}
			continue
		}
		hasBacklog = hasBacklog || events[len(events)-1].Position < lease.HeadPosition && !r.isRetrying(shard)
		r.startSend(sendRequest{shard: shard, source: source, events: events, maxRecordBytes: cmp.Or(r.maxRecordBytes[shard], initialRecordBytes)})
	}
	return hasBacklog, err
}

func (r *relay) isRetrying(shard int) bool {
	_, retrying := r.retryAt[shard]
	return retrying
}

// readEvents returns the next events of each shard, and only one event for a shard that is retrying.
// With an error it still returns the events that it has.
func (r *relay) readEvents(ctx context.Context, leases map[int]eventstore.ShardLease) (map[int][]*eventstore.Event, error) {
	after, retryAfter := map[int]int64{}, map[int]int64{}
	var backlogs []int64
	for shard, lease := range leases {
		if r.isRetrying(shard) {
			retryAfter[shard] = lease.Cursor.Position
		} else {
			after[shard] = lease.Cursor.Position
			backlogs = append(backlogs, lease.HeadPosition-lease.Cursor.Position)
		}
	}
	next := map[int][]*eventstore.Event{}
	for _, query := range []struct {
		after map[int]int64
		limit int
	}{{after, computeShardLimit(backlogs)}, {retryAfter, 1}} {
		if len(query.after) == 0 {
			continue
		}
		read, err := r.db.Read(ctx, query.after, query.limit)
		if err != nil {
			return next, err
		}
		maps.Copy(next, read)
	}
	return next, nil
}

// computeShardLimit divides maxPassEvents among shards with the given backlogs. A shard with a large
// backlog also gets what the smaller ones leave unused.
func computeShardLimit(backlogs []int64) int {
	remaining := int64(maxPassEvents)
	for i, backlog := range slices.Sorted(slices.Values(backlogs)) {
		share := remaining / int64(len(backlogs)-i)
		if backlog >= share || i == len(backlogs)-1 {
			return int(share)
		}
		remaining -= backlog
	}
	return maxPassEvents
}

func (r *relay) startSend(s sendRequest) {
	c := r.mainConnection
	if r.isRetrying(s.shard) {
		r.retryConnection = r.renewConnection(r.retryConnection)
		c = r.retryConnection
	}
	size := 0
	for _, e := range s.events {
		size += estimateLineBytes(e)
	}
	r.inFlightBytes[s.shard] = size
	c.sends.Go(func() { r.results <- c.publishEvents(s) })
}

// collectResults waits at most maxAckWait for the healthy shards among leases, and takes any other result that is ready.
func (r *relay) collectResults(leases map[int]eventstore.ShardLease) {
	timeout := time.After(maxAckWait)
	for shard := range leases {
		for r.inFlightBytes[shard] > 0 && !r.isRetrying(shard) {
			select {
			case result := <-r.results:
				r.recordResult(result)
			case <-timeout:
				return
			}
		}
	}
	for len(r.results) > 0 {
		r.recordResult(<-r.results)
	}
}

func (r *relay) recordResult(result sendResult) {
	delete(r.inFlightBytes, result.shard)
	delete(r.retryAt, result.shard)
	r.published[result.shard] = result.published
	r.maxRecordBytes[result.shard] = result.maxRecordBytes
	if result.err != nil {
		r.retryAt[result.shard] = time.Now().Add(retryDelay)
		r.sendErr = fmt.Errorf("shard %d: %w", result.shard, result.err)
	}
}

func (r *relay) storeProgress(ctx context.Context) error {
	if len(r.published) == 0 {
		return nil
	}
	if err := r.db.ReleaseLeases(ctx, RelayReader, r.published); err != nil {
		return err
	}
	clear(r.published)
	return nil
}
