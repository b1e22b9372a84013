package loadshed

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas"
)

// newLagSampler compares the log's heads with the cursors stored in Postgres, so it needs no consumer on this node.
func (c *Controller) newLagSampler() func(context.Context) error {
	e := rateEstimator{config: c.config, lastUpdate: time.Now()}
	return func(ctx context.Context) error {
		// Cursors are read first, so that none is past its head.
		sagaCursors, errSagas := c.deps.Store.ReadCursors(ctx, sagas.Reader)
		relayCursors, errRelay := c.deps.Store.ReadCursors(ctx, bus.RelayReader)
		heads, errHeads := c.deps.Store.ReadHeads(ctx)
		now, lag := time.Now(), Lag{Projections: c.deps.Reader.Lag()}
		for shard, head := range heads {
			if cursor, ok := relayCursors[shard]; ok {
				lag.Relay += max(0, head.Position-cursor.Position)
			}
			if cursor, ok := sagaCursors[shard]; ok {
				lag.Sagas += max(0, head.Position-cursor.Position)
				e.observeShard(shard, headSample{head.Position, c.admittedByShard[shard].Load(), now}, cursor.Position)
			}
		}
		var errSteps error
		if oldestAge, _ := e.getBacklogAges(now); oldestAge >= e.getRecoveryLag() {
			errSteps = c.findPayoutSteps(ctx, func(shard int, age time.Duration) { e.shards[shard].recordProgress(now.Add(-max(0, age))) })
		}
		l := c.getLevel(ThrottleAdmission)
		oldestAge, activeAge := e.getBacklogAges(now)
		c.pacer.setRate(e.updateRate(now, activeAge, l.active.Load() && l.getMode() == Auto))
		l.observeSample(now, activeAge > c.config.Lag, activeAge < e.getRecoveryLag())
		c.updateSignals(func(s *Signals) { s.Lag, s.LagSeconds = lag, oldestAge.Seconds() })
		return errors.Join(errSagas, errRelay, errHeads, errSteps)
	}
}

// findPayoutSteps finds the shards whose last event is a payout step on a packet. During a burst, the
// sagas can take long to advance a cursor, and meanwhile only their events show progress.
func (c *Controller) findPayoutSteps(ctx context.Context, visit func(shard int, age time.Duration)) error {
	var errs []error
	for _, db := range c.deps.Store.Databases() {
		ages, err := db.ReadHeadAges(ctx, []string{domain.ShareDeducted{}.Type(), domain.ClaimPaid{}.Type(), domain.ClaimReversed{}.Type()})
		for shard, age := range ages {
			visit(shard, age)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// A rateEstimator computes the rate at which this node may admit work. With each head, it samples how
// much the node has admitted. As the saga cursors pass the samples, it measures how fast this node's
// own work completes, so nodes divide the capacity without coordination.
type rateEstimator struct {
	config Config
	shards [domain.Shards]shardProgress

	lastUpdate     time.Time
	completedCount float64 // commands completed since lastUpdate
	drainRate      float64 // commands per second, smoothed
	allowedRate    float64
}

// A headSample is a shard's head, and the work that this node had admitted on the shard by then.
type headSample struct {
	position, admittedCount int64
	at                      time.Time
}

type shardProgress struct {
	lastPassed     headSample   // the last sample that the sagas have reached
	pending        []headSample // the later samples, oldest first
	completedCount float64
	cursor         int64
	isInitialized  bool
	lastProgressAt time.Time // when the sagas last made progress on the shard
}

func (p *shardProgress) recordProgress(at time.Time) {
	if at.After(p.lastProgressAt) {
		p.lastProgressAt = at
	}
}

const (
	// maxPendingSamples bounds shardProgress.pending while no consumer runs.
	maxPendingSamples = 512
	// backlogAdmissionRatio is the fraction of the drain rate that is admitted during a backlog. The rest reduces the backlog.
	backlogAdmissionRatio = 0.9
	// smoothingWindow is longer than one batch of the sagas, whose cursors advance in steps.
	smoothingWindow = 1500 * time.Millisecond
	// doublingInterval is the time in which the allowed rate doubles while there is no backlog.
	doublingInterval = 3 * time.Second
)

func (e *rateEstimator) observeShard(shard int, head headSample, cursor int64) {
	progress := &e.shards[shard]
	newest := progress.lastPassed
	if len(progress.pending) > 0 {
		newest = progress.pending[len(progress.pending)-1]
	}
	if !progress.isInitialized || head.position < newest.position || cursor < progress.cursor { // the first sample, or a restore
		newest = headSample{cursor, head.admittedCount, head.at}
		*progress = shardProgress{isInitialized: true, cursor: cursor, lastPassed: newest, completedCount: float64(head.admittedCount)}
	}
	if cursor > progress.cursor {
		progress.cursor, progress.lastProgressAt = cursor, head.at
	}
	if head.position > newest.position {
		progress.addSample(head)
	}
	for len(progress.pending) > 0 && progress.pending[0].position <= cursor {
		progress.lastPassed, progress.pending = progress.pending[0], progress.pending[1:]
	}
	if len(progress.pending) == 0 {
		progress.lastPassed = head // work that left no event, such as a rejected claim, is complete too
	}
	completedCount := float64(progress.lastPassed.admittedCount)
	if len(progress.pending) > 0 {
		next := progress.pending[0]
		completedCount += float64(next.admittedCount-progress.lastPassed.admittedCount) * float64(cursor-progress.lastPassed.position) / float64(next.position-progress.lastPassed.position)
	}
	e.completedCount += completedCount - progress.completedCount
	progress.completedCount = completedCount
}

func (p *shardProgress) addSample(m headSample) {
	if len(p.pending) == maxPendingSamples {
		for i := range maxPendingSamples / 2 {
			p.pending[i] = p.pending[2*i]
		}
		p.pending = p.pending[:maxPendingSamples/2]
	}
	p.pending = append(p.pending, m)
}

// getBacklogAges returns how long the oldest event has waited for the sagas: until now, and until they last
// made progress on its shard. L3 uses the second age, because throttling cannot help a consumer that is down or stuck.
func (e *rateEstimator) getBacklogAges(now time.Time) (oldestAge, activeAge time.Duration) {
	for i := range e.shards {
		if progress := &e.shards[i]; len(progress.pending) > 0 {
			oldestAge = max(oldestAge, now.Sub(progress.pending[0].at))
			if now.Sub(progress.lastProgressAt) < e.config.Lag {
				activeAge = max(activeAge, progress.lastProgressAt.Sub(progress.pending[0].at))
			}
		}
	}
	return oldestAge, activeAge
}

func (e *rateEstimator) getRecoveryLag() time.Duration { return e.config.Lag / 4 }

// updateRate returns the rate that L3 admits. If isProbing is set, the rate grows once the backlog is empty.
func (e *rateEstimator) updateRate(now time.Time, age time.Duration, isProbing bool) float64 {
	if elapsed := now.Sub(e.lastUpdate).Seconds(); elapsed > 0 {
		e.drainRate += (e.completedCount/elapsed - e.drainRate) * -math.Expm1(-elapsed/smoothingWindow.Seconds())
		switch {
		case age >= e.getRecoveryLag():
			e.allowedRate = backlogAdmissionRatio * e.drainRate
		case isProbing:
			e.allowedRate = min(max(e.allowedRate, e.drainRate)*math.Exp2(elapsed/doublingInterval.Seconds()), 1e9)
		default:
			e.allowedRate = 0
		}
		e.lastUpdate, e.completedCount = now, 0
	}
	e.allowedRate = max(e.allowedRate, e.config.MinRate)
	return e.allowedRate
}
