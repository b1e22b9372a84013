package ratelimit

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
)

// A subjectDigest names a subject's bucket in Redis. It keeps users' text, and its length, out of Redis.
type subjectDigest [16]byte

func digestSubject(subject string) subjectDigest {
	sum := sha256.Sum256([]byte(subject))
	return subjectDigest(sum[:16])
}

// A table holds one scope's subjects in bounded memory.
type table struct {
	*cluster
	scope             Scope
	seed              maphash.Seed
	allowed, rejected prometheus.Counter

	mu         sync.Mutex    // never held during a Redis call
	credits    []localBucket // by hash; subjects that collide share their credit, which only makes them hot sooner
	hotBuckets *simplelru.LRU[uint64, *bucket]
}

func newTable(c *cluster, scope Scope, creditCount, maxHotCount int) *table {
	hotBuckets, _ := simplelru.NewLRU[uint64, *bucket](maxHotCount, nil) // fails only if maxHotCount < 1
	return &table{
		cluster: c, scope: scope, seed: maphash.MakeSeed(), credits: make([]localBucket, creditCount), hotBuckets: hotBuckets,
		allowed:  c.metrics.decisions.WithLabelValues(string(scope), "allowed"),
		rejected: c.metrics.decisions.WithLabelValues(string(scope), "refused"),
	}
}

// getBlockSize returns the number of tokens that a lease prefetches.
func (t *table) getBlockSize(limit Limit) int64 {
	if t.scope == ScopeGuess {
		return 0
	}
	return limit.Burst / 10
}

// getCreditLimit returns the refill interval and the size of a subject's credit. The credit of all nodes together
// refills at no more than a quarter of the rate.
func (t *table) getCreditLimit(limit Limit) (interval time.Duration, burst int64) {
	interval = limit.getInterval() * time.Duration(max(20, 4*t.nodeCount.Load()))
	if t.scope == ScopeGuess {
		return interval, 1 // A correct passphrase refunds its token, so one is enough.
	}
	return interval, limit.Burst / 10
}

func (t *table) formatKey(digest subjectDigest) string {
	return t.keyPrefix + string(t.scope) + ":" + hex.EncodeToString(digest[:])
}

// findBuckets returns a subject's credit, and its bucket if it is hot under exactly this limit. It requires t.mu.
func (t *table) findBuckets(hash uint64, limit Limit) (*localBucket, *bucket) {
	b, isHot := t.hotBuckets.Get(hash)
	if isHot && b.limit != limit {
		b = nil
	}
	return &t.credits[hash%uint64(len(t.credits))], b
}

// takeToken decides one request, and reports whether its token came from the subject's credit.
func (t *table) takeToken(subject string, limit Limit) (decision Decision, isOnCredit bool) {
	if subject == "" || limit.Off {
		return Decision{}, false
	}
	wait, b := t.tryTake(subject, limit)
	if wait == undecided {
		wait = b.waitForTokens(1)[0]
	}
	return t.recordDecision(wait), b == nil
}

// tryTake takes a token from the subject's credit. If the subject is hot, or becomes hot because its credit is
// exhausted, it returns the result of bucket.tryTake and the bucket.
func (t *table) tryTake(subject string, limit Limit) (time.Duration, *bucket) {
	hash, now := maphash.String(t.seed, subject), t.now()
	interval, creditSize := t.getCreditLimit(limit)
	t.mu.Lock()
	defer t.mu.Unlock()
	credit, b := t.findBuckets(hash, limit)
	if b == nil {
		if credit.take(now, interval, creditSize, 1) == 0 {
			return 0, nil
		}
		b = &bucket{table: t, digest: digestSubject(subject), limit: limit}
		// One more block on credit covers the first round trip. It comes from the same credit, so a subject gains
		// nothing by being evicted and added again.
		if blockSize := t.getBlockSize(limit); credit.take(now, interval, creditSize+blockSize, blockSize) == 0 {
			b.leasedTokens = blockSize
		}
		b.owedTokens = creditSize + b.leasedTokens
		b.chargeLocal(now, b.owedTokens)
		t.hotBuckets.Add(hash, b)
	}
	return b.tryTake(now), b
}

// refundToken reverses takeToken. A subject that has become hot since then was charged for its credit, so its
// bucket is refunded too.
func (t *table) refundToken(subject string, limit Limit, isOnCredit bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	credit, b := t.findBuckets(maphash.String(t.seed, subject), limit)
	if isOnCredit {
		interval, _ := t.getCreditLimit(limit)
		credit.fullAt -= interval
	}
	if b != nil {
		b.refundToken()
	}
}

// takeTokens takes tokenCount tokens or none, directly in Redis. If Redis fails, the subject's entry of t.credits
// serves as its local bucket. A table is therefore used either with takeToken or with takeTokens.
func (t *table) takeTokens(subject string, limit Limit, tokenCount int64) time.Duration {
	if !t.isBreakerOpen() {
		granted, retryAfter, err := t.leaseTokens(t.formatKey(digestSubject(subject)), limit, 0, tokenCount, tokenCount)
		if granted > 0 {
			return 0
		}
		if err == nil {
			return max(retryAfter, minLeaseInterval)
		}
	}
	t.metrics.localFallbacks.Inc()
	interval, burst := t.getNodeShare(limit)
	t.mu.Lock()
	defer t.mu.Unlock()
	local, _ := t.findBuckets(maphash.String(t.seed, subject), limit)
	return local.take(t.now(), interval, burst, min(tokenCount, burst))
}

// recordDecision counts a decision in the metrics and returns it. A wait of 0 admits the request.
func (t *table) recordDecision(wait time.Duration) Decision {
	if wait == 0 {
		t.allowed.Inc()
		return Decision{}
	}
	t.rejected.Inc()
	return Decision{Scope: t.scope, RetryAfter: wait}
}
