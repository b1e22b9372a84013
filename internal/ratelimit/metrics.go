package ratelimit

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	decisions                       *prometheus.CounterVec
	localFallbacks, windowFallbacks prometheus.Counter
	waits, failures                 prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, c *cluster) *metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hongbao_ratelimit_nodes", Help: "Live nodes that share the limits, as last counted.",
	}, func() float64 { return float64(c.nodeCount.Load()) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hongbao_ratelimit_breaker_open", Help: "1 while Redis is failing and fixed windows decide.",
	}, func() float64 {
		if c.isBreakerOpen() {
			return 1
		}
		return 0
	})
	fallbacks := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "hongbao_ratelimit_fallbacks_total", Help: "Decisions made on this node's share because Redis was unavailable.",
	}, []string{"mode"})
	return &metrics{
		decisions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_ratelimit_decisions_total", Help: "Rate limit decisions.",
		}, []string{"scope", "result"}),
		localFallbacks:  fallbacks.WithLabelValues("local"),
		windowFallbacks: fallbacks.WithLabelValues("window"),
		waits: factory.NewCounter(prometheus.CounterOpts{
			Name: "hongbao_ratelimit_waits_total", Help: "Decisions that had to wait for Redis.",
		}),
		failures: factory.NewCounter(prometheus.CounterOpts{
			Name: "hongbao_ratelimit_redis_failures_total", Help: "Round trips to Redis that failed or timed out.",
		}),
	}
}
