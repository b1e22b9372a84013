package loadshed

import (
	"context"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

var (
	errReadShed  = domain.ErrOverloaded.WithDetailf("this read is disabled while the load is high")
	errEqualOnly = domain.ErrOverloaded.WithDetailf("only equal packets can be sent while the load is high; nothing was changed")
	errThrottled = domain.ErrOverloaded.WithDetailf("payouts are lagging, so new claims and sends are throttled; nothing was changed")
)

// CountRequest adds one request to the rate that activates L1.
func (c *Controller) CountRequest() { c.requestCount.Add(1) }

// AdmitOptionalRead rejects a non-essential read while L1 is active.
func (c *Controller) AdmitOptionalRead() error {
	if c.getLevel(ShedReads).active.Load() {
		c.metrics.shedReads.Inc()
		return errReadShed
	}
	return nil
}

// AdmitPacketKind rejects a new lucky packet while L1 is active, if Config.EqualOnly is set.
func (c *Controller) AdmitPacketKind(kind domain.Kind) error {
	if c.config.EqualOnly && kind == domain.Lucky && c.getLevel(ShedReads).active.Load() {
		return errEqualOnly
	}
	return nil
}

// CountAdmitted records one admitted claim or send on shard, for the estimate of the payout rate.
func (c *Controller) CountAdmitted(shard int) { c.admittedByShard[shard].Add(1) }

// ObserveClaimDuration records the latency of a claim or a batch, including the wait in Admit.
func (c *Controller) ObserveClaimDuration(duration time.Duration) {
	c.metrics.claimSeconds.Observe(duration.Seconds())
}

// CountClaimOutcome records the outcome of one claim.
func (c *Controller) CountClaimOutcome(isReplayed bool, err error) {
	c.metrics.claimCounts[classifyOutcome(isReplayed, err)].Add(1)
}

// Admit paces commandCount claims or sends while L3 is active. It rejects them if the wait would exceed maxAdmissionDelay.
func (c *Controller) Admit(ctx context.Context, commandCount int) error {
	if commandCount == 0 || !c.getLevel(ThrottleAdmission).active.Load() {
		return nil
	}
	wait, ok := c.pacer.reserveSlot(time.Now(), commandCount)
	if !ok || wait > 0 && !loop.SleepContext(ctx, wait, nil) {
		c.metrics.throttledCommands.Add(float64(commandCount))
		return errThrottled
	}
	return nil
}

const (
	// maxAdmissionDelay bounds the pacer's queue, and therefore the memory of the waiting requests.
	maxAdmissionDelay = 300 * time.Millisecond
	// Wake-up times are rounded down to slotGranularity, so that waiting requests still share transactions.
	slotGranularity = 5 * time.Millisecond
)

// A pacer assigns time slots in order. A batch of any size gets one slot, and delays later slots in proportion.
type pacer struct {
	mu       sync.Mutex
	rate     float64
	nextSlot time.Time
}

func (p *pacer) setRate(rate float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rate = rate
}

func (p *pacer) getRate() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rate
}

func (p *pacer) reserveSlot(now time.Time, commandCount int) (wait time.Duration, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait = max(0, p.nextSlot.Sub(now))
	if wait > maxAdmissionDelay {
		return 0, false
	}
	slot := now.Add(wait)
	p.nextSlot = slot.Add(time.Duration(float64(commandCount) / p.rate * float64(time.Second)))
	return wait - time.Duration(slot.UnixNano())%slotGranularity, true
}
