package ratelimit

import "time"

const (
	minLeaseInterval = 10 * time.Millisecond  // prevents one Redis call per token on an empty high-rate bucket
	leaseRetryDelay  = 100 * time.Millisecond // delay after a failed lease

	// undecided is returned instead of a wait if the request needs a lease.
	undecided time.Duration = -1
)

// A bucket is this node's state for a hot subject, whose token bucket is in Redis. table.mu guards it:
// waitForTokens and runLease lock the mutex, and the other methods require it.
type bucket struct {
	table  *table
	digest subjectDigest
	limit  Limit

	leasedTokens   int64         // tokens leased and not yet spent
	owedTokens     int64         // tokens taken on credit, minus refunds, not yet reported to Redis
	inFlightLease  chan struct{} // closed when the lease ends; nil between leases
	nextLeaseAt    time.Duration // no lease starts earlier, because Redis has no tokens or has just failed
	waiterCount    int32         // requests that wait for inFlightLease
	hasLeaseFailed bool          // the last lease failed

	local  localBucket
	window fixedWindow
}

// tryTake returns 0 to admit the request, the wait until the next token, or undecided.
func (b *bucket) tryTake(now time.Duration) time.Duration {
	isBreakerOpen := b.table.isBreakerOpen()
	canLease := now >= b.nextLeaseAt && !isBreakerOpen
	switch {
	case b.leasedTokens > 0:
		b.leasedTokens--
		if canLease && 2*b.leasedTokens < b.table.getBlockSize(b.limit) {
			b.startLease()
		}
		return 0
	case isBreakerOpen || b.hasLeaseFailed:
		if canLease {
			b.startLease()
		}
		return b.takeFallback(now)
	case canLease:
		return undecided
	}
	return b.nextLeaseAt - now
}

// waitForTokens decides requestCount undecided requests in order, within Options.Timeout, and returns their waits.
// It may wait for several leases, because other requests can exhaust one.
func (b *bucket) waitForTokens(requestCount int) (waits []time.Duration) {
	t := b.table
	t.metrics.waits.Add(float64(requestCount))
	timeout, hasTimedOut := time.After(t.options.Timeout), false
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(waits) < requestCount {
		wait := b.tryTake(t.now())
		if wait == undecided && hasTimedOut {
			wait = b.takeFallback(t.now())
		}
		if wait != undecided {
			waits = append(waits, wait)
			continue
		}
		undecidedCount, lease := int32(requestCount-len(waits)), b.startLease()
		b.waiterCount += undecidedCount
		t.mu.Unlock()
		select {
		case <-lease:
		case <-timeout:
			hasTimedOut = true
		}
		t.mu.Lock()
		b.waiterCount -= undecidedCount
	}
	return waits
}

// takeFallback decides locally, with this node's share of the limit.
func (b *bucket) takeFallback(now time.Duration) time.Duration {
	interval, burst := b.table.getNodeShare(b.limit)
	if b.table.isBreakerOpen() {
		b.table.metrics.windowFallbacks.Inc()
		return b.window.take(now, interval*time.Duration(burst), burst)
	}
	b.table.metrics.localFallbacks.Inc()
	return b.local.take(now, interval, burst, 1)
}

// chargeLocal removes tokens from the local bucket too, so that a fallback after one slow reply does not grant a
// new burst.
func (b *bucket) chargeLocal(now time.Duration, tokenCount int64) {
	interval, burst := b.table.getNodeShare(b.limit)
	b.local.drain(now, interval, burst, tokenCount)
}

func (b *bucket) refundToken() {
	interval, _ := b.table.getNodeShare(b.limit)
	b.local.fullAt -= interval
	b.window.count = max(0, b.window.count-1)
	if !b.table.isBreakerOpen() && !b.hasLeaseFailed {
		b.owedTokens--
		b.nextLeaseAt = 0
		b.startLease()
	}
}

// startLease starts a lease unless one is in flight, and returns a channel that is closed when the lease ends.
func (b *bucket) startLease() <-chan struct{} {
	if b.inFlightLease == nil {
		b.inFlightLease = make(chan struct{})
		go b.runLease()
	}
	return b.inFlightLease
}

func (b *bucket) runLease() {
	t, blockSize := b.table, b.table.getBlockSize(b.limit)
	t.mu.Lock()
	owed, requested := b.owedTokens, max(blockSize, int64(b.waiterCount)-b.leasedTokens)
	b.owedTokens = 0
	t.mu.Unlock()

	granted, retryAfter, err := t.leaseTokens(t.formatKey(b.digest), b.limit, owed, requested, 1)

	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	close(b.inFlightLease)
	b.inFlightLease = nil
	b.hasLeaseFailed = err != nil
	b.leasedTokens += granted
	b.chargeLocal(now, granted)
	switch {
	case b.owedTokens != 0: // A token was refunded during the lease.
		b.startLease()
	case err != nil:
		b.nextLeaseAt = now + leaseRetryDelay
	case granted < requested:
		b.nextLeaseAt = now + max(retryAfter, min(minLeaseInterval, b.limit.getInterval()*time.Duration(blockSize)))
	}
}
