package bus_test

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// appendToShards commits eventCount events of about eventBytes to each of the first shardCount shards.
func (r *fixture) appendToShards(shardCount, eventCount, eventBytes int) {
	shards := r.store.GetShardDatabase(0).Shards()[:shardCount]
	for _, shard := range shards { // one short transaction each, within the idle timeout of an append
		var events []*eventstore.Event
		for range eventCount {
			e := &eventstore.Event{Shard: shard, Stream: uuid.NewString(), Version: 1}
			require.NoError(r, e.Encode(domain.OperatorActed{}, generateRandomText(eventBytes)))
			events = append(events, e)
		}
		require.NoError(r, testenv.RetryTransient(func() error {
			appender := r.store.GetShardDatabase(shard).NewAppender()
			if err := appender.Begin(r.Context(), []int{shard}, &eventstore.Load{}); err != nil {
				return err
			}
			defer appender.End(r.Context())
			for _, e := range events {
				appender.Append(e)
			}
			return appender.Commit(r.Context())
		}))
	}
}

// generateRandomText returns text that compression shortens by only a quarter.
func generateRandomText(byteCount int) string {
	random := make([]byte, byteCount)
	_, _ = rand.Read(random)
	return base64.StdEncoding.EncodeToString(random)[:byteCount]
}

// listUnpublishedShards returns the shards whose relay cursor is not at the head.
func (r *fixture) listUnpublishedShards() (shards []int) {
	heads, err := r.store.ReadHeads(r.Context())
	require.NoError(r, err)
	cursors, err := r.store.ReadCursors(r.Context(), bus.RelayReader)
	require.NoError(r, err)
	for _, shard := range slices.Sorted(maps.Keys(heads)) {
		if cursors[shard] != heads[shard].Cursor {
			shards = append(shards, shard)
		}
	}
	return shards
}

func (r *fixture) waitUntilPublishedExcept(shards ...int) {
	r.Helper()
	testenv.WaitUntil(r, fmt.Sprint("the relay to publish all shards except ", shards), func() bool {
		return slices.Equal(shards, r.listUnpublishedShards())
	})
}

// requireCompleteTopic checks the headers, and that the topic holds every event with no gap before it.
func (r *fixture) requireCompleteTopic() (eventCount int) {
	var positions [domain.Shards]int64
	require.NoError(r, bus.ScanTopic(r.Context(), r.kafka, 0, func(ledger uuid.UUID, epoch int64, events []*eventstore.Event) error {
		require.Equal(r, r.store.LedgerID(), ledger)
		require.Equal(r, r.store.Epoch(), epoch)
		shard := events[0].Shard
		require.LessOrEqual(r, events[0].Position, positions[shard]+1)
		positions[shard] = max(positions[shard], events[len(events)-1].Position)
		eventCount += len(events)
		return nil
	}))
	heads, err := r.store.ReadHeads(r.Context())
	require.NoError(r, err)
	for shard, head := range heads {
		require.Equal(r, head.Position, positions[shard], "shard %d", shard)
	}
	return eventCount
}

func TestRelay_AdvancesOverThrottledLink(t *testing.T) {
	t.Parallel()
	r, proxy := newProxiedFixture(t)
	r.appendToShards(domain.Shards, 16, 8<<10) // 6 MiB compressed, which takes longer than a lease
	proxy.SetDelay(time.Second / 16)           // at most 1 MiB/s
	r.startRelay()

	r.waitUntilPublishedExcept()

	proxy.ClearFaults()
	r.requireCompleteTopic()
}

func TestRelay_HoldsNoLockWhilePublishing(t *testing.T) {
	t.Parallel()
	r, proxy := newProxiedFixture(t)
	blocked := proxy.StallConnection([]byte(faultproxy.SegmentPattern)) // a record batch is also a zstd frame
	r.appendEvent(5, "blocked stream")
	r.startRelay()
	<-blocked

	_, err := testenv.GetPool(r.store.GetShardDatabase(5)).Exec(t.Context(), `SELECT FROM cursors WHERE shard = 5 FOR UPDATE NOWAIT`)
	require.NoError(t, err)

	proxy.ClearFaults()
	r.waitUntilPublishedExcept()
}

func TestRelay_FailingPartitionDoesNotStallOthers(t *testing.T) {
	t.Parallel()
	const failingPartition = 3
	var failingShards []int
	for shard := range domain.Shards {
		partition, err := sarama.NewHashPartitioner("").Partition(&sarama.ProducerMessage{Key: sarama.StringEncoder(strconv.Itoa(shard))}, 16)
		require.NoError(t, err)
		if partition == failingPartition {
			failingShards = append(failingShards, shard)
		}
	}
	require.NotEmpty(t, failingShards)
	for _, code := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.UnknownServerError} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			broker, err := devstack.StartBroker(t.Context(), t.TempDir(), devstack.BrokerOptions{})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, broker.Close()) })
			r := newFixture(t, broker.Broker)
			warnings := make(lineWriter, 1)
			r.log = slog.New(slog.NewTextHandler(warnings, nil))
			removeError := broker.InjectProduceError(r.kafka.Topic, failingPartition, code)
			r.startRelay()

			for range 3 {
				r.appendToShards(domain.Shards, 2, 10)
				r.waitUntilPublishedExcept(failingShards...)
				testenv.WaitUntil(t, "a warning", func() bool { return len(warnings) > 0 })
			}

			removeError()
			r.waitUntilPublishedExcept()
			r.requireCompleteTopic()
		})
	}
}

func TestRelay_ConcurrentRelaysPublishEachEventOnce(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	for range 3 {
		r.startRelay()
	}
	for range 5 {
		r.appendToShards(8, 2, 10)
		r.waitUntilPublishedExcept()
	}
	require.Equal(t, 5*8*2, r.requireCompleteTopic())
}

func TestRelay_TakesOverExpiredAndImplausibleLeases(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	r.appendToShards(2, 1, 10)
	_, err := testenv.GetPool(r.store.GetShardDatabase(0)).Exec(t.Context(), `INSERT INTO cursors (reader, shard, leased_until)
		VALUES ($1, 0, now() + interval '1 second'), ($1, 1, now() + interval '30 days')`, bus.RelayReader)
	require.NoError(t, err)

	r.startRelay()

	r.waitUntilPublishedExcept()
}

func TestRead_IsBoundedInBytesAndBackfillCoversAllShards(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	r.appendToShards(3, 5, 512<<10)

	read, err := r.store.GetShardDatabase(0).Read(t.Context(), map[int]int64{0: 0, 1: 0, 2: 0}, 100)
	require.NoError(t, err)
	eventCount := 0
	for _, events := range read {
		for i, e := range events {
			require.EqualValues(t, i+1, e.Position)
		}
		eventCount += len(events)
	}
	require.Equal(t, 8, eventCount, "4 MiB")

	// Cursors that the log lacks make the first check backfill these shards, and there is no second check.
	for shard := range 3 {
		r.sink.cursors[shard] = eventstore.Cursor{Position: 99}
	}
	r.startConsumer(time.Hour)
	testenv.WaitUntil(t, "15 refilled events", func() bool { return r.readCounter("refilled_events") == 15 })
}
