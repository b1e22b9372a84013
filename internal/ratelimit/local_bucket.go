package ratelimit

import "time"

// Timestamps in this package are durations since the limiter was created, on the monotonic clock.

// A localBucket is a token bucket whose only state is the time at which it is full again, so the zero value is
// full. It takes 8 bytes, a tenth of a rate.Limiter, which matters because a table has up to 2^20 of them.
type localBucket struct{ fullAt time.Duration }

// take removes tokenCount tokens and returns 0, or removes none and returns how long until it could.
func (b *localBucket) take(now, interval time.Duration, burst, tokenCount int64) time.Duration {
	if wait := max(b.fullAt-now, 0) + time.Duration(tokenCount-burst)*interval; wait > 0 {
		return wait
	}
	b.drain(now, interval, burst, tokenCount)
	return 0
}

// drain removes tokenCount tokens, or all that there are.
func (b *localBucket) drain(now, interval time.Duration, burst, tokenCount int64) {
	fullAt := max(b.fullAt, now) + time.Duration(min(tokenCount, burst))*interval
	b.fullAt = min(fullAt, now+time.Duration(burst)*interval)
}

// A fixedWindow counts the requests of the current window.
type fixedWindow struct {
	endsAt time.Duration
	count  int64
}

// take counts one request and returns 0, or returns how long until the next window.
func (w *fixedWindow) take(now, length time.Duration, limit int64) time.Duration {
	if now >= w.endsAt {
		*w = fixedWindow{endsAt: now.Truncate(length) + length}
	}
	if w.count >= limit {
		return w.endsAt - now
	}
	w.count++
	return 0
}
