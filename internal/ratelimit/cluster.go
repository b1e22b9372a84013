package ratelimit

import (
	"context"
	"crypto/rand"
	_ "embed"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/internal/batcher"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
)

const (
	breakerFailureThreshold = 3
	maxMissedHeartbeats     = 5 // missed heartbeats after which a node is no longer counted
)

var (
	//go:embed lease.lua
	leaseSource string
	leaseScript = redis.NewScript(leaseSource)
	//go:embed heartbeat.lua
	heartbeatSource string
	heartbeatScript = redis.NewScript(heartbeatSource)
)

// A cluster coordinates this node with the others through Redis: token leases, the node count and the circuit
// breaker.
type cluster struct {
	client         redis.UniversalClient
	options        Options
	keyPrefix      string // prefix of the Redis keys
	id             string
	startedAt      time.Time
	metrics        *metrics
	batcher        *batcher.Batcher[*redisx.Call]
	stopHeartbeats func()

	leaseCount          atomic.Uint64
	nodeCount           atomic.Int64
	consecutiveFailures atomic.Int64 // reset by any success
}

func newCluster(client redis.UniversalClient, options Options) *cluster {
	c := &cluster{client: client, options: options, keyPrefix: options.Namespace + ":limit:", id: rand.Text(), startedAt: time.Now()}
	c.nodeCount.Store(1)
	c.batcher = batcher.New(batcher.Limits{WorkerCount: 2, MaxBatchSize: 512, MaxPending: 4096}, c.runBatch)
	c.metrics = newMetrics(options.Registerer, c)
	return c
}

func (c *cluster) nodesKey() string { return c.keyPrefix + "nodes" }

func (c *cluster) now() time.Duration { return time.Since(c.startedAt) }

func (c *cluster) isBreakerOpen() bool {
	return c.consecutiveFailures.Load() >= breakerFailureThreshold
}

// getNodeShare returns this node's part of limit.
func (c *cluster) getNodeShare(limit Limit) (interval time.Duration, burst int64) {
	nodeCount := c.nodeCount.Load()
	return limit.getInterval() * time.Duration(nodeCount), max(1, limit.Burst/nodeCount)
}

// recordResult updates the circuit breaker with the result of a Redis call.
func (c *cluster) recordResult(err error) {
	if err == nil {
		if c.consecutiveFailures.Swap(0) >= breakerFailureThreshold {
			c.options.Log.Info("rate limits are cluster-wide again")
		}
		return
	}
	c.metrics.failures.Inc()
	if c.consecutiveFailures.Add(1) == breakerFailureThreshold {
		c.options.Log.Warn("rate limits fall back to this node's share: Redis is failing", "error.message", err.Error())
	}
}

// leaseTokens charges the owed tokens and requests more. None is granted while the bucket has fewer than minimum,
// and retryAfter is the time until it has that many.
func (c *cluster) leaseTokens(key string, l Limit, owed, requested, minimum int64) (granted int64, retryAfter time.Duration, err error) {
	call := &redisx.Call{
		Script: leaseScript,
		Keys:   []string{key},
		Args:   []any{l.Rate, l.Burst, owed, requested, c.id + strconv.FormatUint(c.leaseCount.Add(1), 36), minimum},
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.options.Timeout)
	defer cancel()
	if err := c.batcher.Do(ctx, call); err != nil {
		return 0, 0, err
	}
	reply, err := call.Reply.Int64Slice()
	if err != nil {
		return 0, 0, err
	}
	return reply[0], time.Duration(reply[1]) * time.Microsecond, nil
}

// runBatch counts as one failure regardless of the batch size, and as none if any call succeeds. An unavailable
// shard of a Redis Cluster therefore makes only its own buckets fall back.
func (c *cluster) runBatch(calls []*redisx.Call) error {
	ctx, cancel := context.WithTimeout(context.Background(), c.options.Timeout)
	defer cancel()
	redisx.RunScripts(ctx, c.client, calls)
	var err error
	for _, call := range calls {
		if err = call.Reply.Err(); err == nil {
			break
		}
	}
	c.recordResult(err)
	return nil
}

// startHeartbeats counts the nodes periodically. A heartbeat also probes Redis for the circuit breaker, so that
// requests never do.
func (c *cluster) startHeartbeats() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		c.sendHeartbeat()
		for loop.SleepContext(ctx, c.options.Heartbeat, nil) {
			c.sendHeartbeat()
		}
		ctx, cancel := context.WithTimeout(context.Background(), c.options.Timeout)
		defer cancel()
		c.client.ZRem(ctx, c.nodesKey(), c.id) // If this fails, the entry expires.
	})
	c.stopHeartbeats = func() {
		cancel()
		running.Wait()
	}
}

func (c *cluster) sendHeartbeat() {
	ctx, cancel := context.WithTimeout(context.Background(), c.options.Timeout)
	defer cancel()
	ttl := maxMissedHeartbeats * max(c.options.Heartbeat, time.Second)
	nodeCount, err := heartbeatScript.Run(ctx, c.client, []string{c.nodesKey()}, c.id, ttl.Milliseconds()).Int64()
	if err == nil {
		c.nodeCount.Store(nodeCount)
	}
	c.recordResult(err)
}
