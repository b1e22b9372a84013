package loadshed

import (
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
)

// An outcome classifies a claim's result. Only an error of the service itself is a failure.
type outcome int

const (
	outcomeWon outcome = iota
	outcomeReplayed
	outcomeSoldOut
	outcomeRejected
	outcomeFailed
)

var outcomeNames = [...]string{outcomeWon: "won", outcomeReplayed: "repeated", outcomeSoldOut: "sold_out", outcomeRejected: "refused", outcomeFailed: "failed"}

func classifyOutcome(isReplayed bool, err error) outcome {
	if err == nil {
		if isReplayed {
			return outcomeReplayed
		}
		return outcomeWon
	}
	rejection, ok := errors.AsType[*domain.Error](err)
	if !ok {
		return outcomeFailed
	}
	// A pause is a 503 that an operator requested. Rolling back a release would not end it.
	if rejection == commands.ErrClaimingPaused {
		return outcomeRejected
	}
	switch rejection.Code {
	case domain.ErrSoldOut.Code:
		return outcomeSoldOut
	case domain.ErrOverloaded.Code, domain.ErrUnavailable.Code, domain.ErrOutcomeUnknown.Code:
		return outcomeFailed
	}
	return outcomeRejected
}

// LatencyBuckets are the bounds, in seconds, of the histograms of requests.
var LatencyBuckets = []float64{0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 5}

type metrics struct {
	claimCounts                  [len(outcomeNames)]atomic.Int64
	claimSeconds                 prometheus.Histogram
	shedReads, throttledCommands prometheus.Counter
	levelChanges                 [Levels]prometheus.Counter

	recentSamples []outcomeSample // the samples of the last minute, oldest first
}

type outcomeSample struct {
	at                      time.Time
	totalCount, failedCount int64
}

func newMetrics(c *Controller) *metrics {
	factory := promauto.With(c.deps.Metrics)
	counter := func(name, help string, labels prometheus.Labels) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels})
	}
	gauge := func(name, help string, labels prometheus.Labels, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value)
	}
	m := &metrics{
		claimSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "hongbao_claim_duration_seconds", Help: "Latency of a claim or a batch, including the wait for admission.", Buckets: LatencyBuckets,
		}),
		shedReads:         counter("hongbao_shed_reads_total", "Optional reads rejected by L1.", nil),
		throttledCommands: counter("hongbao_paced_refusals_total", "Claims and sends rejected by L3.", nil),
		recentSamples:     []outcomeSample{{at: c.startedAt}},
	}
	for i, name := range outcomeNames {
		factory.NewCounterFunc(prometheus.CounterOpts{
			Name: "hongbao_claims_total", Help: "Completed claims, by outcome.", ConstLabels: prometheus.Labels{"outcome": name},
		}, func() float64 { return float64(m.claimCounts[i].Load()) })
	}
	for i := range c.levels {
		labels := prometheus.Labels{"level": strconv.Itoa(i + 1)}
		m.levelChanges[i] = counter("hongbao_degradation_changes_total", "Activations and deactivations of a level.", labels)
		gauge("hongbao_degradation_active", "1 while a level is on.", labels, func() float64 { return boolToFloat(c.levels[i].active.Load()) })
		gauge("hongbao_degradation_overridden", "1 while an operator overrides a level.", labels, func() float64 { return boolToFloat(c.levels[i].getMode() != Auto) })
	}
	c.signals.SuccessRate, c.signals.RedisUp = 1, true
	gauge("hongbao_degradation_level", "The highest level that is on, or 0.", nil, func() float64 { return float64(c.Degradation().Level) })
	gauge("hongbao_admission_limit_per_second", "Claims and sends that L3 admits; 0 while it is off.", nil, c.getAdmissionLimit)
	gauge("red_packet_take_success_rate", "Fraction of the last minute's claims that the service did not fail. Sold out is not a failure.", nil, func() float64 { return c.Signals().SuccessRate })
	gauge("hongbao_redis_up", "1 if Redis responded to the last probe.", nil, func() float64 { return boolToFloat(c.Signals().RedisUp) })
	gauge("hongbao_redis_cpu_ratio", "Load of the busiest Redis master, as a fraction of one core.", nil, func() float64 { return c.Signals().RedisCPU / 100 })
	gauge("hongbao_payout_lag_seconds", "How long this node has seen the oldest event wait for the sagas.", nil, func() float64 { return c.Signals().LagSeconds })
	for consumer, getLag := range map[string]func(Lag) int64{
		"relay": func(l Lag) int64 { return l.Relay }, "projections": func(l Lag) int64 { return l.Projections }, "sagas": func(l Lag) int64 { return l.Sagas },
	} {
		gauge("hongbao_consumer_lag_events", "Events in the log that a consumer has not processed, whether or not it runs.",
			prometheus.Labels{"consumer": consumer}, func() float64 { return float64(getLag(c.Signals().Lag)) })
	}
	return m
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// computeSuccessRate returns the fraction of the last minute's claims that did not fail. Only one goroutine calls it.
func (m *metrics) computeSuccessRate(now time.Time) float64 {
	t := outcomeSample{at: now, failedCount: m.claimCounts[outcomeFailed].Load()}
	t.totalCount = t.failedCount
	for o := range outcomeFailed {
		t.totalCount += m.claimCounts[o].Load()
	}
	m.recentSamples = append(m.recentSamples, t)
	for now.Sub(m.recentSamples[1].at) >= time.Minute {
		m.recentSamples = m.recentSamples[1:]
	}
	if first := m.recentSamples[0]; t.totalCount > first.totalCount {
		return 1 - float64(t.failedCount-first.failedCount)/float64(t.totalCount-first.totalCount)
	}
	return 1
}
