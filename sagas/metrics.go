package sagas

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

type metrics struct {
	paidDuration, reversedDuration prometheus.Observer
	compensations, purgedRows      *prometheus.CounterVec
	panics                         prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	durations := factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "hongbao_saga_duration_seconds", Help: "Time from a claim to the end of its payout.",
		Buckets: []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30, 300, 3600},
	}, []string{"outcome"})
	m := metrics{
		paidDuration: durations.WithLabelValues("paid"), reversedDuration: durations.WithLabelValues("reversed"),
		compensations: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_saga_compensations_total", Help: "Payouts compensated, by the step that was rejected.",
		}, []string{"step", "reason"}),
		purgedRows: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_purged_rows_total", Help: "Rows that the daily purge has deleted.",
		}, []string{"table"}),
		panics: factory.NewCounter(prometheus.CounterOpts{Name: "hongbao_saga_panics_total", Help: "Panics in sagas and tasks."}),
	}
	for _, target := range eventstore.ListPurgeTargets() {
		m.purgedRows.WithLabelValues(target.Table())
	}
	return m
}

// GetPayoutDurations returns the histograms of the payouts that ended on this node, from claim to end.
func (m *Manager) GetPayoutDurations() (paid, reversed prometheus.Metric) {
	return m.metrics.paidDuration.(prometheus.Metric), m.metrics.reversedDuration.(prometheus.Metric)
}
