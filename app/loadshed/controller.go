// Package loadshed is a node's admission control. It admits or rejects work and observes the outcomes,
// but executes no command. Its three levels are independent: L1 sheds optional reads, L2 bypasses Redis
// for reads, and L3 paces new work to the payout rate. No level changes a result or loses accepted work.
package loadshed

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/sagas"
)

// Config holds the thresholds. A zero field takes its value from DefaultConfig.
type Config struct {
	// Rate is the requests per second on this node above which L1 activates.
	Rate float64
	// EqualOnly makes L1 also reject new lucky packets.
	EqualOnly bool
	// RedisCPU is the percentage of one core above which L2 activates.
	RedisCPU float64
	// RedisManual keeps L2 active until an operator overrides it.
	RedisManual bool
	// Lag is how long an event may wait for the sagas before L3 activates. A shorter burst is never throttled.
	Lag time.Duration
	// MinRate is the claims and sends per second that L3 admits on this node regardless of the lag.
	MinRate float64
	// RecoveryDelay is how long a level's signal must stay below its recovery threshold before the level deactivates.
	RecoveryDelay time.Duration
	// Interval is the time between two samples of the signals.
	Interval time.Duration
}

// DefaultConfig has thresholds that a normal peak does not reach.
var DefaultConfig = Config{Rate: 80_000, RedisCPU: 92, Lag: 10 * time.Second, MinRate: 1000, RecoveryDelay: 10 * time.Second, Interval: 500 * time.Millisecond}

// Validate rejects negative and NaN thresholds.
func (c Config) Validate() error {
	if c.Rate >= 0 && c.RedisCPU >= 0 && c.MinRate >= 0 && min(c.Lag, c.RecoveryDelay, c.Interval) >= 0 { // NaN fails too
		return nil
	}
	return errors.New("a threshold must be a positive number or duration")
}

// Dependencies are the components that a Controller monitors and controls.
type Dependencies struct {
	Store   *eventstore.Store
	Redis   redis.UniversalClient
	Reader  *queries.Reader
	Sagas   *sagas.Manager
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Controller holds one node's degradation levels. It is safe for concurrent use.
type Controller struct {
	deps      Dependencies
	config    Config
	metrics   *metrics
	startedAt time.Time

	levels          [Levels]level
	pacer           pacer
	requestCount    atomic.Int64
	admittedByShard [domain.Shards]atomic.Int64

	overridesMutex    sync.Mutex // guards lastOperatorEvent
	lastOperatorEvent *eventstore.Event

	mu      sync.Mutex
	signals Signals
}

// New returns a Controller whose levels stay inactive until Run.
func New(deps Dependencies, config Config) *Controller {
	d := DefaultConfig
	config.Rate, config.RedisCPU, config.MinRate = cmp.Or(config.Rate, d.Rate), cmp.Or(config.RedisCPU, d.RedisCPU), cmp.Or(config.MinRate, d.MinRate)
	config.Lag, config.RecoveryDelay, config.Interval = cmp.Or(config.Lag, d.Lag), cmp.Or(config.RecoveryDelay, d.RecoveryDelay), cmp.Or(config.Interval, d.Interval)
	c := &Controller{deps: deps, config: config, startedAt: time.Now()}
	for i := range c.levels {
		l := &c.levels[i]
		l.mode, l.recoveryDelay = Auto, config.RecoveryDelay
		l.onChange = func(isActive bool) {
			if Level(i+1) == BypassRedis {
				deps.Reader.SetRedisBypass(isActive)
			}
			c.metrics.levelChanges[i].Inc()
			deps.Log.Warn("a degradation level changed", "labels.level", i+1, "labels.active", isActive)
		}
	}
	c.getLevel(BypassRedis).isManual = config.RedisManual
	c.pacer.setRate(config.MinRate)
	c.metrics = newMetrics(c)
	return c
}

func (c *Controller) getLevel(l Level) *level { return &c.levels[l-1] }

// Run samples the signals until ctx ends. Each has its own loop, so an unresponsive server delays no other signal.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for errorMessage, read := range map[string]func(context.Context) error{
		"cannot measure the request rate":       c.newRateSampler(),
		"cannot reach Redis":                    c.newRedisSampler(),
		"cannot measure the lag":                c.newLagSampler(),
		"cannot read the degradation overrides": c.LoadOverrides,
	} {
		wg.Go(func() {
			errorLogger := loop.ThrottledErrorLogger{Log: c.deps.Log, Message: errorMessage}
			for isRunning := true; isRunning; isRunning = loop.SleepContext(ctx, c.config.Interval, nil) {
				sampleContext, cancel := context.WithTimeout(ctx, 2*time.Second)
				errorLogger.LogError(ctx, read(sampleContext))
				cancel()
			}
		})
	}
	wg.Wait()
}

// recoveryRatio is the fraction of its threshold that a rate or a CPU load must fall below to deactivate its level.
const recoveryRatio = 0.8

func (c *Controller) newRateSampler() func(context.Context) error {
	last := time.Now()
	return func(context.Context) error {
		now := time.Now()
		if now.Sub(last) < c.config.Interval {
			return nil // the interval is too short for a stable rate
		}
		rate := float64(c.requestCount.Swap(0)) / now.Sub(last).Seconds()
		last = now
		c.getLevel(ShedReads).observeSample(now, rate > c.config.Rate, rate < recoveryRatio*c.config.Rate)
		success := c.metrics.computeSuccessRate(now)
		c.updateSignals(func(s *Signals) { s.RequestRate, s.SuccessRate = rate, success })
		return nil
	}
}

func (c *Controller) updateSignals(change func(*Signals)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.signals)
}
