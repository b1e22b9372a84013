package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// unhealthyDuration is how long a failed node is skipped before one call probes it again.
const unhealthyDuration = 2 * time.Second

type node struct {
	url            string
	unhealthyUntil atomic.Pointer[time.Time] // nil while the node is healthy
}

type nodePool struct {
	all               []*node
	roundRobinCounter atomic.Uint64
}

// selectNode returns the next healthy node in round-robin order. If all are unhealthy, it returns the one after
// last.
func (pool *nodePool) selectNode(last *node) *node {
	now, count := time.Now(), uint64(len(pool.all))
	for range count {
		n := pool.all[pool.roundRobinCounter.Add(1)%count]
		if until := n.unhealthyUntil.Load(); until == nil || now.After(*until) && n.unhealthyUntil.CompareAndSwap(until, new(now.Add(unhealthyDuration))) {
			return n
		}
	}
	for i, n := range pool.all {
		if n == last {
			return pool.all[(i+1)%len(pool.all)]
		}
	}
	return pool.all[pool.roundRobinCounter.Add(1)%count]
}

func newNoResponseError(cause error) *Error {
	return &Error{Code: codeUnavailable, Detail: cause.Error(), cause: cause, isOutcomeUnknown: true}
}

// retry calls attempt, whose errors are *Error, until it succeeds, its error is not transient, or Config.Patience
// has elapsed.
func (c *Client) retry(ctx context.Context, r *request, attempt func(*node) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	deadline := time.Now().Add(c.config.Patience)
	if ctxDeadline, ok := ctx.Deadline(); ok && ctxDeadline.Before(deadline) {
		deadline = ctxDeadline
	}
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second}
	var n *node
	for attemptCount, isOutcomeUnknown := 1, false; ; attemptCount++ {
		n = c.nodes.selectNode(n)
		e, failed := errors.AsType[*Error](attempt(n))
		if !failed || e.Status != 0 && e.Status < 500 {
			n.unhealthyUntil.Store(nil)
		} else if e.isTransient() && ctx.Err() == nil {
			n.unhealthyUntil.Store(new(time.Now().Add(unhealthyDuration)))
		}
		if !failed {
			return nil
		}
		isOutcomeUnknown = isOutcomeUnknown || e.isOutcomeUnknown && !r.isReadOnly
		wait := e.RetryAfter + rand.N(e.RetryAfter/4+1) // The jitter keeps clients that were rejected together from retrying together.
		if attemptCount >= len(c.nodes.all) {
			wait = max(wait, retryBackoff.NextBackOff())
		}
		if !e.isTransient() || time.Until(deadline) < wait || !sleepContext(ctx, wait) {
			return e.toFinalError(ctx, isOutcomeUnknown, r.idempotencyKey)
		}
	}
}

// toFinalError returns the error of a call whose last attempt failed with e. If an earlier attempt may have been
// executed, the call's outcome is unknown unless e is a definitive rejection.
func (e *Error) toFinalError(ctx context.Context, isOutcomeUnknown bool, key string) *Error {
	last := *e
	last.IdempotencyKey = key
	if e.isTransient() {
		last.cause = errors.Join(e.cause, ctx.Err())
	}
	if isOutcomeUnknown && !e.isDefinitive() && e.Code != codeOutcomeUnknown {
		last.Code, last.Detail = codeOutcomeUnknown, "repeat the same call to find out; the last attempt ended in "+e.Code+": "+e.Detail
	}
	return &last
}

func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
