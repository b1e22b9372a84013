package sagas

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxGaugeCount bounds each count, and therefore the cost of a scrape.
const maxGaugeCount = 100_000

var (
	taskGauges = map[string]*prometheus.Desc{
		eventstore.TaskWaiting: prometheus.NewDesc("hongbao_tasks_stuck", "Tasks that have failed and are being retried, up to 100,000 a database.", []string{"kind"}, nil),
		eventstore.TaskParked:  prometheus.NewDesc("hongbao_tasks_parked", "Tasks that wait for an operator, up to 100,000 a database.", []string{"kind"}, nil),
	}
	oldestPayoutGauge = prometheus.NewDesc("hongbao_saga_oldest_age_seconds", "How long the oldest unfinished payout has waited.", nil, nil)
	deadLettersGauge  = prometheus.NewDesc("hongbao_parked_records", "Kafka records that consumers have dead-lettered.", nil, nil)
)

// A taskCollector reports on the whole cluster, so that any node shows failing tasks even when no saga node runs.
// It reads the databases on a scrape, and omits its metrics if one of them fails.
type taskCollector struct {
	store *eventstore.Store

	mu            sync.Mutex
	expiresAt     time.Time
	cachedMetrics []prometheus.Metric
}

func (c *taskCollector) Describe(output chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{taskGauges[eventstore.TaskWaiting], taskGauges[eventstore.TaskParked], oldestPayoutGauge, deadLettersGauge} {
		output <- desc
	}
}

func (c *taskCollector) Collect(output chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if start := time.Now(); start.After(c.expiresAt) {
		c.cachedMetrics = c.readMetrics()
		c.expiresAt = time.Now().Add(min(10*time.Since(start), 10*time.Second)) // limits the database load of frequent scrapes
	}
	for _, metric := range c.cachedMetrics {
		output <- metric
	}
}

// readMetrics returns nil if any database fails.
func (c *taskCollector) readMetrics() []prometheus.Metric {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	query := eventstore.TaskStatsQuery{Kinds: TaskKinds, MaxCount: maxGaugeCount, PayoutKinds: payoutKinds, Reader: Reader}
	var mu sync.Mutex
	total := eventstore.TaskStats{FailingCounts: map[eventstore.TaskGroup]int64{}}
	err := c.store.ForEachDatabase(func(db *eventstore.Database) error {
		stats, err := db.ReadTaskStats(ctx, query)
		mu.Lock()
		defer mu.Unlock()
		for group, count := range stats.FailingCounts {
			total.FailingCounts[group] += count
		}
		total.OldestPayoutAgeSeconds = max(total.OldestPayoutAgeSeconds, stats.OldestPayoutAgeSeconds)
		total.DeadLetterCount += stats.DeadLetterCount
		return err
	})
	if err != nil {
		return nil
	}
	var metrics []prometheus.Metric
	for group, count := range total.FailingCounts {
		metrics = append(metrics, prometheus.MustNewConstMetric(taskGauges[group.State], prometheus.GaugeValue, float64(count), group.Kind))
	}
	return append(metrics,
		prometheus.MustNewConstMetric(oldestPayoutGauge, prometheus.GaugeValue, total.OldestPayoutAgeSeconds),
		prometheus.MustNewConstMetric(deadLettersGauge, prometheus.GaugeValue, float64(total.DeadLetterCount)))
}
