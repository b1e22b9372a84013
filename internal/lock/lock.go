// Package lock runs a job on one node at a time, under the Redis key hongbao:lock:NAME.
//
// The lock only avoids duplicate work, and must not protect money. Redis can lose a lock and a node can pause, so
// there may briefly be two holders, and a job must be correct in that case. The lock does not record that a job
// has run: a node that acquires it after the release runs the job again.
package lock

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrHeld means that another owner holds the lock, and the job was not started.
	ErrHeld = errors.New("the lock is held by another owner")
	// ErrLost means that the lock expired or changed owner, or could not be renewed in time.
	ErrLost = errors.New("the lock was lost")
)

const (
	keyPrefix = "hongbao:lock:"
	minTTL    = 100 * time.Millisecond
)

var (
	//go:embed acquire.lua
	acquireSource string
	acquireScript = redis.NewScript(acquireSource)
	//go:embed expire.lua
	expireSource string
	expireScript = redis.NewScript(expireSource)
)

// Do runs job under the named lock and returns its error, or returns ErrHeld without waiting. A watchdog renews
// the lock while the job runs, so ttl only limits how long a crashed holder blocks others; 30 seconds suits most
// jobs. If the lock is lost, the job's context is cancelled with the cause ErrLost, and Do's error is ErrLost too.
// The lock is also released after a panic.
func Do(ctx context.Context, client redis.UniversalClient, name string, ttl time.Duration, job func(context.Context) error) error {
	if ttl < minTTL {
		return fmt.Errorf("lock %s: the TTL must be at least %v, not %v", name, minTTL, ttl)
	}
	l := &lock{client: client, key: keyPrefix + name, owner: rand.Text(), ttl: ttl}
	// The lock is kept until the job has returned, even if ctx ends first.
	renewalCtx, stopRenewal := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRenewal()

	requestedAt := time.Now()
	switch isOwner, err := l.runScript(ctx, acquireScript, ttl); {
	case err != nil:
		return fmt.Errorf("lock %s: %w", name, err)
	case !isOwner:
		return ErrHeld
	}

	jobCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var watchdog sync.WaitGroup
	watchdog.Go(func() { l.renew(renewalCtx, requestedAt, func() { cancel(ErrLost) }) })
	defer func() {
		stopRenewal()
		watchdog.Wait()
		_, _ = l.runScript(context.WithoutCancel(ctx), expireScript, 0) // If this fails, the lock expires.
	}()

	err := job(jobCtx)
	if errors.Is(context.Cause(jobCtx), ErrLost) {
		return errors.Join(ErrLost, err)
	}
	return err
}

type lock struct {
	client     redis.UniversalClient
	key, owner string
	ttl        time.Duration
}

func (l *lock) runScript(ctx context.Context, script *redis.Script, ttl time.Duration) (isOwner bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.ttl/3)
	defer cancel()
	return script.Run(ctx, l.client, []string{l.key}, l.owner, ttl.Milliseconds()).Bool()
}

// renew extends the lock until ctx ends. The local deadline is 90% of the TTL, measured from before each request,
// so onLost is called before Redis can grant the lock to another owner.
func (l *lock) renew(ctx context.Context, requestedAt time.Time, onLost func()) {
	safeTTL := l.ttl - l.ttl/10
	deadline := time.AfterFunc(safeTTL-time.Since(requestedAt), onLost)
	defer deadline.Stop()
	ticker := time.NewTicker(l.ttl / 5)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		requestedAt = time.Now()
		switch isOwner, err := l.runScript(ctx, expireScript, l.ttl); {
		case err != nil: // The outcome is unknown, so retry until the deadline.
		case isOwner:
			deadline.Reset(safeTTL - time.Since(requestedAt))
		default:
			onLost()
			return
		}
	}
}
