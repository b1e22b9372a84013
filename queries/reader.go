// Package queries serves the reads of the API and the CLI, and the event streams. Redis is only a faster
// source of what the log holds: a value that is missing there, too old, or from a lost history is read
// from Postgres. Withdrawals, batches and tasks are always read from Postgres.
package queries

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
	"github.com/hongbao-ledger/hongbao/projections"
)

const (
	// freshnessInterval is how often a Reader compares the Redis cursors with the log.
	freshnessInterval = projections.GenerationPollInterval
	// maxLagIntervals is how many freshness checks a shard may lag before its reads fall back to the log.
	maxLagIntervals = 3
	// maxSpecReads bounds the concurrent reads of uncached packet specs, each up to about 300 KiB.
	maxSpecReads = 64
	// maxPageLoads bounds the concurrent loads of a page of keys, each up to about 2 MiB.
	maxPageLoads = 8
)

// A Reader serves reads from Redis if it is fresh enough, and from the log otherwise.
type Reader struct {
	redis     projections.Redis
	store     *eventstore.Store
	log       *slog.Logger
	ticketTTL time.Duration

	view    atomic.Pointer[freshnessView]
	lookups *batcher.Batcher[*lookup]
	loads   map[*eventstore.Database]*batcher.Batcher[*logRead]
	grabs   *batcher.Batcher[*grab]
	lag     atomic.Int64
	// firstCheckDone is closed when the first freshness check has ended.
	firstCheckDone chan struct{}
	// Each database has its own semaphores, so that an unreachable one blocks no other.
	specReads, pageLoads map[*eventstore.Database]semaphore

	bypassRedis atomic.Bool
	packets     packetCache
	accounts    *byteCache[domain.UserID, cachedAccount]

	fromRedis, fromLog, fromLocal prometheus.Counter
	grabSeconds                   prometheus.Histogram
	unticketedGrabs               prometheus.Counter
}

// NewReader returns a Reader that reads only from the log until Run has checked Redis. A ticketTTL of 0 means
// DefaultTicketTTL.
func NewReader(r projections.Redis, store *eventstore.Store, ticketTTL time.Duration, log *slog.Logger, registry prometheus.Registerer) *Reader {
	reads := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "hongbao_reads_total", Help: "Lookups for reads, by the source that served them.",
	}, []string{"source"})
	reader := &Reader{
		redis: r, store: store, ticketTTL: cmp.Or(ticketTTL, DefaultTicketTTL), log: cmp.Or(log, slog.Default()),
		loads:     map[*eventstore.Database]*batcher.Batcher[*logRead]{},
		fromRedis: reads.WithLabelValues("redis"), fromLog: reads.WithLabelValues("log"), fromLocal: reads.WithLabelValues("local"),
		packets: packetCache{
			small: newByteCache[domain.PacketID, *cachedPacket](smallPacketCacheBytes),
			large: newByteCache[domain.PacketID, *cachedPacket](largePacketCacheBytes),
		},
		accounts:       newByteCache[domain.UserID, cachedAccount](accountCacheBytes),
		firstCheckDone: make(chan struct{}),
		specReads:      map[*eventstore.Database]semaphore{},
		pageLoads:      map[*eventstore.Database]semaphore{},
		unticketedGrabs: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "hongbao_grabs_without_redis_total", Help: "Grabs with the result go and no ticket, because Redis was unavailable or bypassed.",
		}),
		grabSeconds: promauto.With(registry).NewHistogram(prometheus.HistogramOpts{
			Name: "redis_stock_decr_latency_seconds", Help: "Round trips of the script that takes grab tickets from a packet's stock.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 11),
		}),
	}
	reader.view.Store(&freshnessView{})
	reader.lookups = batcher.New(batcher.Limits{WorkerCount: 2, MaxBatchSize: 512, MaxPending: 16384}, reader.lookUpAll)
	reader.grabs = batcher.New(batcher.Limits{WorkerCount: 2, MaxBatchSize: 512, MaxPending: 16384}, reader.grabAll)
	for _, db := range store.Databases() {
		reader.specReads[db] = make(semaphore, maxSpecReads)
		reader.pageLoads[db] = make(semaphore, maxPageLoads)
		reader.loads[db] = batcher.New(batcher.Limits{WorkerCount: 2, MaxBatchSize: 256, MaxPending: 8192}, func(reads []*logRead) error {
			return loadAll(db, reads)
		})
	}
	return reader
}
