package ratelimit

import (
	"cmp"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
)

// A Scope is a kind of bucket.
type Scope string

// The scopes, named as in Rules.
const (
	ScopeRoute     Scope = "route"
	ScopeKey       Scope = "key"
	ScopeUser      Scope = "user"
	ScopeGuess     Scope = "guess"
	ScopeUserBytes Scope = "user_bytes"
)

// A Decision admits a request if it is the zero value.
type Decision struct {
	Scope      Scope         // the limit that rejected the request
	RetryAfter time.Duration // until it has a token again; round it up for a Retry-After header
}

// Allowed reports whether the request may proceed.
func (decision Decision) Allowed() bool { return decision.RetryAfter == 0 }

// Options are all optional.
type Options struct {
	Namespace  string                // Redis key prefix, so that deployments share no bucket; default "hongbao"
	Timeout    time.Duration         // the longest wait for Redis; default 200 ms
	Heartbeat  time.Duration         // heartbeat interval; a heartbeat counts the nodes and closes the breaker; default 1 s
	Log        *slog.Logger          // logs circuit breaker transitions; default slog.Default()
	Registerer prometheus.Registerer // default: metrics are not registered
}

// A Limiter is one node's limiter. It is safe for concurrent use. Its calls take no context
// because none exceeds Options.Timeout for each limit that it checks, and none fails.
type Limiter struct {
	cluster                                 *cluster
	rules                                   atomic.Pointer[Rules]
	routes, keys, users, guesses, userBytes *table
}

// New starts a limiter on a client from redisx.Open. Redis need not be available. The only error is that of
// rules.Validate. Create a limiter only on nodes that serve requests, because each limiter reduces the others'
// fallback share.
func New(client redis.UniversalClient, rules Rules, options Options) (*Limiter, error) {
	l := &Limiter{}
	if err := l.SetRules(rules); err != nil {
		return nil, err
	}
	options.Namespace = cmp.Or(options.Namespace, "hongbao")
	options.Timeout = cmp.Or(options.Timeout, 200*time.Millisecond)
	options.Heartbeat = cmp.Or(options.Heartbeat, time.Second)
	options.Log = cmp.Or(options.Log, slog.Default())
	l.cluster = newCluster(client, options)
	l.routes = newTable(l.cluster, ScopeRoute, 1<<12, 1<<10)
	l.keys = newTable(l.cluster, ScopeKey, 1<<14, 1<<13)
	// A low-rate user occupies a credit for a second, so 150,000 users per second rarely collide in 2^20 credits.
	l.users = newTable(l.cluster, ScopeUser, 1<<20, 1<<16)
	l.guesses = newTable(l.cluster, ScopeGuess, 1<<20, 1<<15)
	l.userBytes = newTable(l.cluster, ScopeUserBytes, 1<<16, 1)
	l.cluster.startHeartbeats()
	return l, nil
}

// Close stops the heartbeat and removes this node from the node count. The client stays open.
func (l *Limiter) Close() { l.cluster.stopHeartbeats() }

// SetRules replaces the rules atomically, or keeps the current ones if r is invalid. It refills no bucket in
// Redis.
func (l *Limiter) SetRules(r Rules) error {
	if err := r.Validate(); err != nil {
		return err
	}
	r.Routes, r.Keys = maps.Clone(r.Routes), maps.Clone(r.Keys)
	l.rules.Store(&r)
	return nil
}

// Allow takes one token each for a request's user, API key and route template. An empty name skips that limit. It
// checks the narrowest scope first and stops at the first rejection, so a rejected user consumes no tokens of the
// key, and a rejected key none of the route.
func (l *Limiter) Allow(route, key, user string) Decision {
	rules := l.rules.Load()
	decision, _ := l.users.takeToken(user, rules.User)
	if decision.Allowed() {
		decision, _ = l.keys.takeToken(key, cmp.Or(rules.Keys[key], rules.Key))
	}
	if decision.Allowed() {
		decision, _ = l.routes.takeToken(route, cmp.Or(rules.Routes[route], rules.Route))
	}
	return decision
}

// AllowUsers takes one token for each item of a batch, and returns the decisions in order. All
// items that need Redis wait for it together. Check the request itself with Allow(route, key, "").
func (l *Limiter) AllowUsers(users []string) []Decision {
	limit, decisions := l.rules.Load().User, make([]Decision, len(users))
	undecidedIndexes := map[*bucket][]int{}
	for i, user := range users {
		if user == "" || limit.Off {
			continue
		}
		if wait, b := l.users.tryTake(user, limit); wait == undecided {
			undecidedIndexes[b] = append(undecidedIndexes[b], i)
		} else {
			decisions[i] = l.users.recordDecision(wait)
		}
	}
	var waiters sync.WaitGroup
	for b, indexes := range undecidedIndexes {
		waiters.Go(func() {
			for i, wait := range b.waitForTokens(len(indexes)) {
				decisions[indexes[i]] = l.users.recordDecision(wait)
			}
		})
	}
	waiters.Wait()
	return decisions
}

// AllowBytes takes byteCount tokens from user's UserBytes bucket, or none. A byteCount above the burst takes the
// whole burst. Writes of this kind are infrequent, so each is decided in Redis, without credit or leases.
func (l *Limiter) AllowBytes(user string, byteCount int64) Decision {
	limit := l.rules.Load().UserBytes
	if user == "" || limit.Off {
		return Decision{}
	}
	return l.userBytes.recordDecision(l.userBytes.takeTokens(user, limit, min(byteCount, limit.Burst)))
}

// A Guess is one attempt at a passphrase. It counts as wrong unless it is refunded.
type Guess struct {
	Decision
	refund func()
}

// Refund returns the token of an attempt that was not a wrong guess: the passphrase was correct, or was never
// compared. It does not block, and has no effect on a rejected guess or on a second call.
func (g *Guess) Refund() {
	if g.refund != nil {
		g.refund()
		g.refund = nil
	}
}

// Guess takes a token before a passphrase is tried, so that parallel attempts cannot exceed the limit.
func (l *Limiter) Guess(user, packet string) Guess {
	limit, subject := l.rules.Load().Guess, strconv.Itoa(len(user))+":"+user+packet
	decision, isOnCredit := l.guesses.takeToken(subject, limit)
	if limit.Off || !decision.Allowed() {
		return Guess{Decision: decision}
	}
	return Guess{refund: func() { l.guesses.refundToken(subject, limit, isOnCredit) }}
}
