package loadshed

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Signals are a node's latest samples.
type Signals struct {
	RequestRate float64 `json:"requests_per_second"`
	SuccessRate float64 `json:"success_rate"`
	RedisUp     bool    `json:"redis_up"`
	RedisCPU    float64 `json:"redis_cpu_percent"`
	Lag         Lag     `json:"lag"`
	LagSeconds  float64 `json:"payout_lag_seconds"`
}

// Lag is the number of events in the whole log that each consumer has not processed.
type Lag struct {
	Relay       int64 `json:"relay"`
	Projections int64 `json:"projections"`
	Sagas       int64 `json:"sagas"`
}

// Signals returns the latest samples.
func (c *Controller) Signals() Signals {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signals
}

// Degradation is the state of the levels on one node.
type Degradation struct {
	Level  Level              `json:"level"` // the highest active level, or 0
	Levels [Levels]LevelState `json:"levels"`
	// AdmissionLimit is the claims and sends per second that L3 admits, or 0 while it is inactive.
	AdmissionLimit float64 `json:"admission_limit"`
}

// A LevelState is the state of one level.
type LevelState struct {
	Level     Level   `json:"level"`
	Mode      Mode    `json:"mode"`
	Active    bool    `json:"active"`
	Signal    float64 `json:"signal"`
	Threshold float64 `json:"threshold"`
}

// Degradation returns the state of the levels.
func (c *Controller) Degradation() Degradation {
	d, s := Degradation{AdmissionLimit: c.getAdmissionLimit()}, c.Signals()
	for i, sample := range [Levels][2]float64{{s.RequestRate, c.config.Rate}, {s.RedisCPU, c.config.RedisCPU}, {s.LagSeconds, c.config.Lag.Seconds()}} {
		state := LevelState{Level(i + 1), c.levels[i].getMode(), c.levels[i].active.Load(), sample[0], sample[1]}
		d.Levels[i] = state
		if state.Active {
			d.Level = state.Level
		}
	}
	return d
}

func (c *Controller) getAdmissionLimit() float64 {
	return boolToFloat(c.getLevel(ThrottleAdmission).active.Load()) * c.pacer.getRate()
}

// Status is the data that the console needs for live charts. Totals are this node's since StartedAt, so
// a rate is the difference of two responses with the same StartedAt.
type Status struct {
	At        time.Time `json:"at"`
	StartedAt time.Time `json:"started_at"`
	Degradation
	Signals
	Claims        map[string]int64 `json:"claims"`
	Payouts       map[string]int64 `json:"payouts"`
	ClaimLatency  Latency          `json:"claim_latency"`
	PayoutLatency Latency          `json:"payout_latency"`
}

// Latency is a cumulative histogram. Each bucket counts the observations up to its bound.
type Latency struct {
	Count   uint64   `json:"count"`
	Buckets []Bucket `json:"buckets"`
}

// A Bucket is one bucket of a Latency.
type Bucket struct {
	Seconds float64 `json:"le_seconds"`
	Count   uint64  `json:"count"`
}

// Status does no I/O, so it works during an outage.
func (c *Controller) Status() *Status {
	sagaCursors, reversed := c.deps.Sagas.GetPayoutDurations()
	s := &Status{
		At: time.Now().UTC(), StartedAt: c.startedAt.UTC(), Degradation: c.Degradation(), Signals: c.Signals(),
		Claims: map[string]int64{}, ClaimLatency: snapshotLatency(c.metrics.claimSeconds), PayoutLatency: snapshotLatency(sagaCursors),
	}
	s.Payouts = map[string]int64{"paid": int64(s.PayoutLatency.Count), "reversed": int64(snapshotLatency(reversed).Count)}
	for i, name := range outcomeNames {
		s.Claims[name] = c.metrics.claimCounts[i].Load()
	}
	return s
}

func snapshotLatency(histogram prometheus.Metric) Latency {
	var m dto.Metric
	_ = histogram.Write(&m) // never fails for a histogram
	l := Latency{Count: m.GetHistogram().GetSampleCount()}
	for _, b := range m.GetHistogram().GetBucket() {
		l.Buckets = append(l.Buckets, Bucket{b.GetUpperBound(), b.GetCumulativeCount()})
	}
	return l
}
