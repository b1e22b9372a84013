// Package ratelimit keeps cluster-wide token buckets by route template, API key and user, for
// wrong passphrase guesses, and for the bytes that an end user writes (see Limiter.AllowBytes).
// A typical request costs one short critical section per scope and no wait for Redis.
//
// # How a request is decided
//
// A subject is the route, key or user that a bucket limits. A node admits a tenth of a subject's burst on local
// credit, which refills at a twentieth of the rate (less above five nodes). A subject that stays within its credit
// causes no Redis call. A subject that exceeds it becomes hot: its usage is charged to its bucket in Redis, on
// Redis's clock, and the node then spends tokens leased from that bucket in blocks of a tenth of the burst. Leases
// are prefetched and batched. A request waits only if the lease is exhausted, and an empty bucket rejects locally
// until its next token is due. A burst under 10 gets no credit and no blocks: each request is decided in Redis.
//
// # The bound
//
// While Redis is available, n nodes admit for one subject in any t seconds at most
//
//	burst*(1 + n/5) + rate*t*(1 + min(n/20, 1/4))
//
// A subject that continuously exceeds its limit gets no new credit, so it gets burst + rate*t. Conversely, a
// subject can be rejected early, because each other node may hold a fifth of its burst. For guesses, the n/5 of
// the burst is one guess per node.
//
// # When Redis fails
//
// A request waits at most 200 ms. Its bucket then continues as a local token bucket with this node's share of the
// limit (nodes are counted by a heartbeat in Redis), and retries Redis in the background. After three consecutive
// failures a circuit breaker opens: no leases are attempted, and a fixed-window counter admits the node's share.
// The first successful heartbeat closes the breaker. Requests that were admitted locally are not charged to Redis
// afterwards.
//
// # Memory
//
// The credits take 17 MiB, and the LRU caches of hot subjects at most 25 MiB more. An evicted hot subject
// loses its lease and may use its credit again; its bucket in Redis is unchanged. Redis stores one small key for
// each hot subject, NAMESPACE:limit:SCOPE:HASH, which expires as soon as the bucket is full again.
package ratelimit
