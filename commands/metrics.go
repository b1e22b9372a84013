package commands

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	batchSize, batchDuration                  prometheus.Histogram
	cacheInvalidations, batchFailures, panics prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	newCounter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		batchSize: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "hongbao_batch_commands", Help: "Commands in one transaction.", Buckets: prometheus.ExponentialBuckets(1, 4, 7),
		}),
		batchDuration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "hongbao_batch_duration_seconds", Help: "Time from lock to commit.", Buckets: prometheus.ExponentialBuckets(0.0005, 2.5, 10),
		}),
		cacheInvalidations: newCounter("hongbao_heads_moved_total", "Times that a shard's cache entries were invalidated because another writer had advanced its head."),
		batchFailures:      newCounter("hongbao_batch_failures_total", "Transactions that failed or were not confirmed."),
		panics:             newCounter("hongbao_command_panics_total", "Decisions that panicked."),
	}
}
