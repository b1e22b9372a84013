package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

var discardLogger = slog.New(slog.DiscardHandler)

// A memorySink records the streams of the events that it applies.
type memorySink struct {
	mu              sync.Mutex
	cursors         map[int]eventstore.Cursor
	streams         []string
	remainingPanics int
	outageErr       error
}

func (m *memorySink) ReadCursors(context.Context) (map[int]eventstore.Cursor, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.outageErr != nil {
		return nil, m.outageErr
	}
	all := map[int]eventstore.Cursor{}
	for shard := range domain.Shards {
		all[shard] = eventstore.Cursor{}
	}
	maps.Copy(all, m.cursors)
	return all, nil
}

func (m *memorySink) Apply(_ context.Context, batches []*bus.EventBatch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.remainingPanics > 0 {
		m.remainingPanics--
		panic("a bug")
	}
	for _, batch := range batches {
		batch.Err = m.outageErr
		if batch.Err != nil {
			continue
		}
		m.cursors[batch.Shard] = batch.To()
		for _, e := range batch.Events {
			m.streams = append(m.streams, e.Stream)
		}
	}
}

func (m *memorySink) Reset(_ context.Context, shards []int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, shard := range shards {
		delete(m.cursors, shard)
	}
	return nil
}

type fixture struct {
	*testing.T
	store   *eventstore.Store
	kafka   bus.Kafka
	sink    *memorySink
	metrics *prometheus.Registry
	log     *slog.Logger

	onUnknownPositions func(context.Context, int64, map[int]eventstore.Cursor)

	appended  []string // by waitForKafkaDelivery
	workerCtx context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup
}

func newFixture(t *testing.T, broker devstack.Broker) *fixture {
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(testenv.CreateDatabase(t)))
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Migrate(t.Context()))
	r := &fixture{
		T: t, log: discardLogger, store: store, sink: &memorySink{cursors: map[int]eventstore.Cursor{}}, metrics: prometheus.NewRegistry(),
		kafka: bus.Kafka{Brokers: broker.Brokers, User: broker.User, Password: broker.Password, Topic: fmt.Sprint("t", time.Now().UnixNano())},
	}
	r.workerCtx, r.cancel = context.WithCancel(t.Context())
	t.Cleanup(r.stop)
	return r
}

func (r *fixture) startBackground(run func(context.Context)) {
	r.workers.Go(func() { run(r.workerCtx) })
}

func (r *fixture) stop() {
	r.cancel()
	r.workers.Wait()
}

func (r *fixture) startConsumer(stallTimeout time.Duration) {
	r.startBackground(bus.NewConsumer(r.store, bus.ConsumerConfig{
		Name: "test", Kafka: r.kafka, Sinks: []bus.Sink{r.sink}, StallTimeout: stallTimeout, Log: r.log, DecodeCache: new(bus.DecodeCache), Metrics: bus.NewMetrics(r.metrics),
		OnUnknownPositions: r.onUnknownPositions,
	}).Run)
}

func (r *fixture) startRelay() {
	r.startBackground(func(ctx context.Context) { bus.RunRelay(ctx, r.store, r.kafka, nil, r.log) })
}

// beginAppend starts the append of one event, which end commits or rolls back.
func (r *fixture) beginAppend(shard int, stream string) (e *eventstore.Event, end func(commit bool)) {
	e = &eventstore.Event{Shard: shard, Stream: stream, Version: 1}
	require.NoError(r, e.Encode(domain.OperatorActed{}, struct{}{}))
	a := r.store.GetShardDatabase(shard).NewAppender()
	require.NoError(r, a.Begin(r.Context(), []int{shard}, &eventstore.Load{}))
	a.Append(e)
	return e, func(commit bool) {
		defer a.End(r.Context())
		if commit {
			require.NoError(r, a.Commit(r.Context()))
		}
	}
}

func (r *fixture) appendEvent(shard int, stream string) *eventstore.Event {
	e, end := r.beginAppend(shard, stream)
	end(true)
	return e
}

// publish sends each event as a record of its own.
func (r *fixture) publish(events ...*eventstore.Event) {
	publisher, err := bus.NewPublisher(r.kafka, discardLogger)
	require.NoError(r, err)
	for _, e := range events {
		err = errors.Join(err, publisher.Publish([]*eventstore.Event{e}))
	}
	require.NoError(r, errors.Join(err, publisher.Close()))
}

func (r *fixture) waitForStreams(streams ...string) {
	r.Helper()
	var actual []string
	testenv.WaitUntil(r, fmt.Sprint(streams), func() bool {
		r.sink.mu.Lock()
		defer r.sink.mu.Unlock()
		actual = slices.Clone(r.sink.streams)
		return len(actual) >= len(streams)
	})
	require.Equal(r, streams, actual)
}

// sumMetric sums a counter or a gauge over its labels.
func (r *fixture) sumMetric(name string) (sum float64) {
	families, err := r.metrics.Gather()
	require.NoError(r, err)
	for _, family := range families {
		if family.GetName() == name {
			for _, m := range family.GetMetric() {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
			return sum
		}
	}
	require.Fail(r, "no such metric", name)
	return 0
}

func (r *fixture) readCounter(name string) float64 {
	return r.sumMetric("hongbao_bus_" + name + "_total")
}

// waitForKafkaDelivery appends events until Kafka has delivered one.
func (r *fixture) waitForKafkaDelivery() {
	testenv.WaitUntil(r, "an event to come through Kafka", func() bool {
		before := r.readCounter("delivered_events")
		r.appended = append(r.appended, fmt.Sprint(len(r.appended)))
		r.appendEvent(5, r.appended[len(r.appended)-1])
		r.waitForStreams(r.appended...)
		return r.readCounter("delivered_events") > before
	})
}

// newProxiedFixture starts a dedicated broker behind a proxy.
func newProxiedFixture(t *testing.T) (*fixture, *faultproxy.Proxy) {
	broker, err := devstack.StartBroker(t.Context(), t.TempDir(), devstack.BrokerOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, broker.Close()) })
	proxy, err := faultproxy.Start(broker.Brokers[0])
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	require.NoError(t, broker.Advertise(broker.Brokers[0], proxy.Addr()))
	r := newFixture(t, broker.Broker)
	r.kafka.Brokers = []string{proxy.Addr()}
	return r, proxy
}

func TestConsumer_AppliesOnceInOrderDespiteDuplicatesAndGaps(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	e := []*eventstore.Event{nil, r.appendEvent(5, "1"), r.appendEvent(5, "2"), r.appendEvent(5, "3"), r.appendEvent(5, "4"), r.appendEvent(5, "5")}
	r.startConsumer(time.Hour)

	r.publish(e[1], e[3], e[2], e[2], e[3])
	r.waitForStreams("1", "2", "3")
	r.publish(e[1], e[5])
	r.waitForStreams("1", "2", "3", "4", "5")
}

func TestConsumer_AppliesOnlyEventsInLog(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	first := r.appendEvent(5, "first")
	// An event from a history that a restore has removed has a valid hash chain too.
	lostEvent, end := r.beginAppend(5, "lost")
	end(false)
	second := r.appendEvent(5, "second")
	edited := *second
	edited.Stream = "edited"
	r.sink.cursors[9] = eventstore.Cursor{Position: 7, Hash: lostEvent.Hash}
	r.appendEvent(9, "after the restore")
	r.startConsumer(time.Hour)
	r.waitForStreams("after the restore")

	r.publish(first, lostEvent, &edited)

	r.waitForStreams("after the restore", "first", "second")
}

func TestConsumer_DeadLettersInvalidRecordsAndContinues(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	invalidRecords := []string{"\x00\xff", "", `{"shard":64,"position":1}`, `[1]`}
	for _, text := range invalidRecords {
		r.produceRecord([]byte(text), nil)
	}
	r.sink.remainingPanics = 1
	r.startConsumer(time.Hour)

	r.publish(r.appendEvent(5, "good"))

	r.waitForStreams("good")
	require.EqualValues(t, len(invalidRecords), r.readCounter("parked_records"))
	require.EqualValues(t, 1, r.readCounter("panics"))
	var parked int
	require.NoError(t, testenv.GetPool(r.store.GetShardDatabase(0)).QueryRow(t.Context(), `SELECT count(*) FROM parked_records WHERE cause <> ''`).Scan(&parked))
	require.Equal(t, len(invalidRecords), parked)
}

func TestRelay_UnaffectedByOpenAndRolledBackTransactions(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	r.startRelay()
	r.startRelay()
	r.startConsumer(time.Hour)
	r.appendEvent(2, "warm")
	r.waitForStreams("warm")
	unrelated, err := testenv.GetPool(r.store.GetShardDatabase(0)).Begin(t.Context())
	require.NoError(t, err)
	defer func() { require.NoError(t, unrelated.Rollback(t.Context())) }()
	_, err = unrelated.Exec(t.Context(), `CREATE TABLE unrelated AS SELECT 1 AS x`)
	require.NoError(t, err)
	_, rolledBack := r.beginAppend(2, "rolled back")
	rolledBack(false)

	// Postgres ends an append that is idle for three seconds, so a loaded machine may need several attempts.
	streams := []string{"warm"}
	testenv.WaitUntil(t, "a commit of the append that began first", func() bool {
		late := r.store.GetShardDatabase(1).NewAppender()
		require.NoError(t, late.Begin(t.Context(), []int{1}, &eventstore.Load{}))
		defer late.End(t.Context())
		e := &eventstore.Event{Shard: 1, Stream: "begun first", Version: 1}
		require.NoError(t, e.Encode(domain.OperatorActed{}, struct{}{}))
		late.Append(e)
		streams = append(streams, fmt.Sprint("committed first ", len(streams)))
		r.appendEvent(2, streams[len(streams)-1])
		r.waitForStreams(streams...)
		return late.Commit(t.Context()) == nil
	})

	r.waitForStreams(append(streams, "begun first")...)
	require.Zero(t, r.readCounter("refilled_events"))
}

func TestConsumer_RecoversAfterBrokerDataLoss(t *testing.T) {
	t.Parallel()
	broker, err := devstack.StartBroker(t.Context(), t.TempDir(), devstack.BrokerOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, broker.Close()) })
	r := newFixture(t, broker.Broker)
	r.startRelay()
	r.startConsumer(200 * time.Millisecond)
	for range 10 { // so that the offsets after the wipe are behind the consumer's
		r.waitForKafkaDelivery()
	}

	require.NoError(t, broker.Wipe(t.Context()))

	r.waitForKafkaDelivery()
}

func TestShutdown_NotBlockedByUnresponsiveBroker(t *testing.T) {
	t.Parallel()
	r, proxy := newProxiedFixture(t)
	r.startRelay()
	r.startConsumer(200 * time.Millisecond)
	r.waitForKafkaDelivery()
	proxy.DropTraffic()
	r.appendEvent(5, "in flight")
	r.waitForStreams(append(r.appended, "in flight")...)

	stopped := make(chan struct{})
	go func() {
		r.stop()
		close(stopped)
	}()

	testenv.WaitForClose(t, "the relay and the consumer to stop", stopped)
}

// When Watermill reconnects by itself, it logs no error and leaks a goroutine for each attempt.
func TestConsumer_LogsBrokerLossWhileIdle(t *testing.T) {
	t.Parallel()
	r, proxy := newProxiedFixture(t)
	warnings := make(lineWriter, 1)
	r.log = slog.New(slog.NewTextHandler(warnings, nil))
	r.startConsumer(time.Hour)
	r.publish(r.appendEvent(5, "before"))
	r.waitForStreams("before")

	proxy.RefuseConnections()
	proxy.CloseConnections()

	testenv.WaitUntil(t, "a warning", func() bool { return len(warnings) > 0 })
	require.Contains(t, <-warnings, "no records from Kafka")
}

// A lineWriter buffers writes, and drops them when it is full.
type lineWriter chan string

func (l lineWriter) Write(p []byte) (int, error) {
	select {
	case l <- string(p):
	default:
	}
	return len(p), nil
}

func TestConsumer_LagGrowsWhileSinkIsDown(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	r.appendEvent(5, "applied")
	r.startConsumer(20 * time.Millisecond)
	r.waitForStreams("applied")
	waitForLag := func(expected float64) {
		testenv.WaitUntil(t, fmt.Sprint("a lag of ", expected), func() bool { return r.sumMetric("kafka_lag_per_partition") == expected })
	}
	waitForLag(0)

	r.sink.mu.Lock()
	r.sink.outageErr = errors.New("down")
	r.sink.mu.Unlock()
	r.appendEvent(5, "waiting")
	r.appendEvent(6, "waiting too")

	waitForLag(2)
}

// An accepted record is a contiguous hash chain of one shard, and encodes again with every hashed byte unchanged.
func FuzzRecord(f *testing.F) {
	first := &eventstore.Event{Position: 1, Stream: "account/小明", Data: []byte(`{"a":"\u00e9"}`), StateAfter: []byte(`{}`)}
	first.Hash = first.ComputeHash(eventstore.Hash{})
	second := &eventstore.Event{Position: 2, Key: "k\"", Data: []byte(`{ "n": 1.0 }`), StateAfter: []byte(`{}`)}
	second.Hash = second.ComputeHash(first.Hash)
	f.Add(first.AppendLine(nil))
	f.Add(first.AppendLine(first.AppendLine(nil)))
	f.Add(second.AppendLine(first.AppendLine(nil)))
	f.Add([]byte(`{"position":1}`))
	f.Fuzz(func(t *testing.T, record []byte) {
		events, err := bus.DecodeRecord(record)
		if err != nil {
			return
		}
		require.True(t, events[0].Shard >= 0 && events[0].Shard < domain.Shards && events[0].Position > 0)
		for i, e := range events[1:] {
			require.True(t, e.Shard == events[0].Shard && e.IsSuccessorOf(events[i].Cursor()))
		}
		written, eventCount := bus.EncodeRecord(events)
		decoded, err := bus.DecodeRecord(written)
		require.NoError(t, err)
		require.Len(t, decoded, eventCount)
		for i, e := range decoded {
			require.Equal(t, events[i].ComputeHash(events[i].Hash), e.ComputeHash(e.Hash))
		}
	})
}
