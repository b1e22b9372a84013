package commands

import (
	"sync"
	"time"
)

const (
	// burstQueueDepth is the number of foreground commands in one queue that indicates a burst.
	burstQueueDepth = 96
	// burstGapTolerance is how long the queue depth may stay below burstQueueDepth without ending the burst. The
	// queues are briefly empty while the callers receive their responses.
	burstGapTolerance = 50 * time.Millisecond
	// minBurstDuration keeps a short spike from pausing the payouts, because a pause reduces their throughput.
	minBurstDuration = 250 * time.Millisecond
	// maxBurstDuration limits a burst. Load that lasts longer is sustained load, and the payouts must keep up with
	// it.
	maxBurstDuration = 6 * time.Second
	// burstResetInterval is how long the queue depth must stay below burstQueueDepth before a new burst can start.
	// Near the maximum payout rate the queues fill repeatedly, and a pause each time would leave the CPUs idle.
	burstResetInterval = time.Second
)

// A burstDetector detects bursts of foreground commands. All committers share one. It is safe for concurrent use.
type burstDetector struct {
	mu              sync.Mutex
	burstStartedAt  time.Time // first deep queue after the last burstResetInterval without one
	continuousSince time.Time // first deep queue after the last burstGapTolerance without one
	lastDeepQueueAt time.Time // most recent deep queue
}

// skipInterval excludes the time from start to end from a gap that had not reached burstGapTolerance at start. A
// committer cannot observe its queue while it commits a batch of payouts, which can take longer than that.
func (d *burstDetector) skipInterval(start, end time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if gap := start.Sub(d.lastDeepQueueAt); gap >= 0 && gap < burstGapTolerance {
		d.lastDeepQueueAt = end.Add(-gap)
	}
}

// observeQueueDepth records the depth of one foreground queue, and reports whether a burst is in progress.
func (d *burstDetector) observeQueueDepth(queueDepth int, now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	idleDuration := now.Sub(d.lastDeepQueueAt)
	if queueDepth >= burstQueueDepth {
		d.lastDeepQueueAt = now
		if idleDuration >= burstGapTolerance {
			d.continuousSince = now
		}
		if idleDuration >= burstResetInterval {
			d.burstStartedAt = now
		}
	}
	return idleDuration < burstGapTolerance && now.Sub(d.continuousSince) > minBurstDuration && now.Sub(d.burstStartedAt) < maxBurstDuration
}
