package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// A fault injects a failure, keeps it active for a time, and then removes it.
type fault struct {
	name      string
	component string // the affected component; a round has at most one fault for each
	inject    func(*faultInjection) error
	// stopsClaims means that claims may fail while the fault is active.
	stopsClaims  bool
	isApplicable func(Options) bool
}

var faults = []*fault{
	{name: "node-kill", component: "node", inject: killNode},
	{name: "node-terminate", component: "node", inject: terminateNode},
	{name: "node-pause", component: "node", inject: pauseNode},
	{name: "node-pause-holding-locks", component: "node", inject: pauseHoldingLocks},
	{name: "node-stale-requests", component: "node", inject: resumeWithStaleRequests},
	{name: "node-mismatched-settings", component: "settings", inject: startMismatchedNode},

	{name: "postgres-crash", component: "postgres", inject: crashPostgres, stopsClaims: true},
	{name: "postgres-crash-unseen", component: "postgres node", inject: crashPostgresWhilePaused, stopsClaims: true},
	{name: "postgres-strand-transaction", component: "postgres", inject: stallTransaction},
	{name: "postgres-lose-commit-reply", component: "postgres", inject: loseCommitReplies},
	{name: "postgres-cut", component: "postgres", inject: newDisconnectFault(getPostgresProxy), stopsClaims: true},
	{name: "postgres-delay", component: "postgres", inject: newDelayFault(getPostgresProxy)},
	{name: "postgres-partition", component: "postgres", inject: newPartitionFault(getPostgresProxy), stopsClaims: true},
	{name: "postgres-standby-loss", component: "postgres", inject: loseSynchronousStandby, stopsClaims: true},
	{name: "postgres-failover-sync", component: "postgres node", inject: failOverToSynchronousStandby, stopsClaims: true},
	{name: "postgres-failover-async", component: allComponents, inject: failOverToAsynchronousStandby, isApplicable: hasOneDatabase},
	{name: "postgres-restore", component: allComponents, inject: restoreToPointInTime, isApplicable: hasOneDatabase},

	{name: "redis-flush", component: "redis", inject: flushRedis},
	{name: "redis-roll-back", component: "redis", inject: rollBackRedis},
	{name: "redis-stall", component: "redis", inject: stallRedis},
	{name: "redis-lose-reply", component: "redis", inject: loseRedisReply, isApplicable: isRedisProxied},
	{name: "redis-cut", component: "redis", inject: newDisconnectFault(getRedisProxy), isApplicable: isRedisProxied},
	{name: "redis-partition", component: "redis", inject: newPartitionFault(getRedisProxy), isApplicable: isRedisProxied},

	{name: "kafka-wipe", component: "kafka", inject: wipeBroker},
	{name: "kafka-restart", component: "kafka", inject: restartBroker},
	{name: "kafka-repeat-records", component: "kafka", inject: repeatRecords},
	{name: "kafka-cut", component: "kafka", inject: newDisconnectFault(getKafkaProxy)},
	{name: "kafka-delay", component: "kafka", inject: newDelayFault(getKafkaProxy)},
	{name: "kafka-partition", component: "kafka", inject: newPartitionFault(getKafkaProxy)},

	{name: "shard-move", component: "shards", inject: moveShard, isApplicable: func(o Options) bool { return o.Databases > 1 }},
}

// allComponents makes a fault run alone in its round.
const allComponents = "postgres node settings redis kafka shards"

// hasOneDatabase is the condition for a lossy fault. Several databases must be restored to the
// same instant, which independent servers under load cannot be.
func hasOneDatabase(o Options) bool { return o.Databases == 1 }

func isRedisProxied(o Options) bool { return !o.RedisCluster }

func (fi *faultInjection) restartNode() error {
	fi.keepFaultActive()
	return fi.node.start(fi.ctx)
}

func killNode(fi *faultInjection) error {
	fi.node.kill()
	return fi.restartNode()
}

func terminateNode(fi *faultInjection) error {
	p := fi.node
	p.urls.Store(nil)
	p.sendSignal(syscall.SIGTERM)
	if fi.waitUntil(fi.ctx, checkAvailability, func() error {
		if !p.hasExited() {
			return fmt.Errorf("%s does not exit on SIGTERM during %s", p.name, fi.round)
		}
		return nil
	}) && !p.cmd.ProcessState.Success() {
		fi.report.recordViolation(checkNodes, "%s exited on SIGTERM with %s", p.name, p.cmd.ProcessState)
	}
	p.kill()
	return fi.restartNode()
}

func pauseNode(fi *faultInjection) error {
	fi.node.sendSignal(syscall.SIGSTOP)
	defer fi.node.sendSignal(syscall.SIGCONT)
	fi.keepFaultActive()
	return nil
}

// pauseHoldingLocks pauses a node during an append. Its locks must be released while it is paused.
func pauseHoldingLocks(fi *faultInjection) error {
	defer fi.node.sendSignal(syscall.SIGCONT)
	queryHoldsLocks := func() (queryHoldsLocks bool, err error) {
		err = testenv.GetPool(fi.store.Databases()[fi.database]).QueryRow(fi.ctx, `SELECT EXISTS (SELECT FROM pg_stat_activity JOIN pg_locks USING (pid)
			WHERE application_name = $1 AND wait_event = 'ClientRead' AND relation = 'heads'::regclass AND mode = 'RowShareLock')`, fi.node.name).Scan(&queryHoldsLocks)
		return queryHoldsLocks, err
	}
	isPausedInAppend := fi.waitUntil(fi.ctx, checkAvailability, func() error {
		fi.node.sendSignal(syscall.SIGSTOP)
		sleepContext(fi.ctx, 5*time.Millisecond)
		if isHoldingLocks, _ := queryHoldsLocks(); isHoldingLocks {
			return nil
		}
		fi.node.sendSignal(syscall.SIGCONT)
		return fmt.Errorf("%s holds no head lock when it is paused", fi.node.name)
	})
	if isPausedInAppend && fi.waitUntil(fi.ctx, checkAvailability, func() error {
		isHoldingLocks, err := queryHoldsLocks()
		if isHoldingLocks {
			return fmt.Errorf("%s still holds its locks while it is paused", fi.node.name)
		}
		return err
	}) {
		fi.keepFaultActive()
	}
	return nil
}

// crashPostgres also verifies that requests are rejected instead of blocking.
func crashPostgres(fi *faultInjection) error {
	server := fi.getCluster().Primary()
	if err := server.Crash(); err != nil {
		return err
	}
	unavailableBefore := fi.recorder.unavailableCount.Load()
	fi.waitUntil(fi.ctx, checkAvailability, func() error {
		if fi.recorder.unavailableCount.Load() == unavailableBefore {
			return errors.New("no command gets a 503 with Postgres down")
		}
		return nil
	})
	fi.keepFaultActive()
	return fi.retryStep(func() error { return server.Start(fi.ctx) })
}

// crashPostgresWhilePaused restarts Postgres while every node is paused, so that the nodes resume with
// cached state that the crash has rolled back.
func crashPostgresWhilePaused(fi *faultInjection) error {
	for _, p := range fi.nodes {
		p.sendSignal(syscall.SIGSTOP)
		defer p.sendSignal(syscall.SIGCONT)
	}
	server := fi.getCluster().Primary()
	if err := server.Crash(); err != nil {
		return err
	}
	return fi.retryStep(func() error { return server.Start(fi.ctx) })
}

// stallTransaction stalls one connection during an append, or a write of cursors or tasks. No Postgres
// timeout applies in that state, but the locks must still be released.
func stallTransaction(fi *faultInjection) error {
	proxy := getPostgresProxy(fi)
	defer proxy.ClearFaults()
	select {
	case <-proxy.StallConnection([]byte(pickRandom(fi.random, []string{faultproxy.SegmentPattern, "packet_expiry/", "packet_expiry/", "webhook/msg_"}))):
	case <-time.After(2 * time.Second):
		return nil // the node has no such work at present
	}
	since := time.Now()
	fi.keepFaultActive()
	fi.waitUntil(fi.ctx, checkAvailability, func() error {
		var isLocked bool
		err := testenv.GetPool(fi.store.Databases()[fi.database]).QueryRow(fi.ctx, `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE application_name = $1 AND backend_xid IS NOT NULL AND xact_start < $2)`, fi.node.name, since).Scan(&isLocked)
		if isLocked {
			return fmt.Errorf("a partially sent transaction of %s still holds its locks", fi.node.name)
		}
		return err
	})
	return nil
}

func loseCommitReplies(fi *faultInjection) error {
	return fi.dropReplies(getPostgresProxy(fi), faultproxy.SegmentPattern)
}
func loseRedisReply(fi *faultInjection) error { return fi.dropReplies(getRedisProxy(fi), "evalsha") }

// dropReplies drops the replies to a few requests that take effect. A node does not always send such
// requests.
func (fi *faultInjection) dropReplies(proxy *faultproxy.Proxy, request string) error {
	defer proxy.ClearFaults()
	waitCtx, cancel := context.WithTimeout(fi.ctx, 3*time.Second)
	defer cancel()
	for range 4 {
		select {
		case <-proxy.DropReply([]byte(request)):
		case <-waitCtx.Done():
		}
	}
	return nil
}

func getPostgresProxy(fi *faultInjection) *faultproxy.Proxy { return fi.node.postgres[fi.database] }
func getRedisProxy(fi *faultInjection) *faultproxy.Proxy    { return fi.node.redis }
func getKafkaProxy(fi *faultInjection) *faultproxy.Proxy    { return fi.brokerProxy }

func newProxyFault(proxy func(*faultInjection) *faultproxy.Proxy, injectFault func(*faultInjection, *faultproxy.Proxy)) func(*faultInjection) error {
	return func(fi *faultInjection) error {
		defer proxy(fi).ClearFaults()
		injectFault(fi, proxy(fi))
		return nil
	}
}

func newDisconnectFault(proxy func(*faultInjection) *faultproxy.Proxy) func(*faultInjection) error {
	return newProxyFault(proxy, func(fi *faultInjection, p *faultproxy.Proxy) {
		p.RefuseConnections()
		p.CloseConnections()
		fi.keepFaultActive()
	})
}

func newDelayFault(proxy func(*faultInjection) *faultproxy.Proxy) func(*faultInjection) error {
	return newProxyFault(proxy, func(fi *faultInjection, p *faultproxy.Proxy) {
		p.SetDelay(10*time.Millisecond + fi.pickDuration(100*time.Millisecond))
		fi.keepFaultActive()
	})
}

// newPartitionFault sometimes lasts longer than the nodes' timeouts. Data sent during it arrives late, or
// never.
func newPartitionFault(proxy func(*faultInjection) *faultproxy.Proxy) func(*faultInjection) error {
	return newProxyFault(proxy, func(fi *faultInjection, p *faultproxy.Proxy) {
		p.DropTraffic()
		if fi.keepFaultActive(); fi.random.IntN(3) == 0 {
			sleepContext(fi.ctx, 5*time.Second)
		}
		if fi.random.IntN(2) == 0 {
			p.CloseConnections()
		}
	})
}

func flushRedis(fi *faultInjection) error {
	return fi.redis.runLossyFault(func() error {
		return fi.retryStep(func() error { return fi.targetRedis.client.FlushAll(fi.ctx).Err() })
	})
}

func rollBackRedis(fi *faultInjection) error {
	if err := fi.retryStep(func() error { return fi.targetRedis.client.Save(fi.ctx).Err() }); err != nil {
		return err
	}
	sleepContext(fi.ctx, 200*time.Millisecond+fi.pickDuration(time.Second))
	return fi.redis.runLossyFault(func() error {
		if err := fi.targetRedis.Crash(); err != nil {
			return err
		}
		fi.keepFaultActive()
		return fi.retryStep(func() error { return fi.targetRedis.Start(fi.ctx) })
	})
}

func stallRedis(fi *faultInjection) error {
	duration := 300*time.Millisecond + fi.pickDuration(2500*time.Millisecond)
	defer sleepContext(fi.ctx, duration)
	return fi.retryStep(func() error { return fi.targetRedis.client.ClientPause(fi.ctx, duration).Err() })
}

func wipeBroker(fi *faultInjection) error {
	return fi.retryStep(func() error { return fi.broker.Wipe(fi.ctx) })
}

func restartBroker(fi *faultInjection) error {
	if err := fi.broker.Stop(); err != nil {
		return err
	}
	fi.keepFaultActive()
	return fi.retryStep(func() error { return fi.broker.Start(fi.ctx) })
}

// repeatRecords republishes old batches of every shard, as a relay that lost its cursor would.
func repeatRecords(fi *faultInjection) error {
	return fi.retryStep(func() error {
		if err := fi.store.Check(fi.ctx); err != nil { // reads the ledger's id and epoch for the records' headers
			return err
		}
		publisher, err := bus.NewLedgerPublisher(fi.store, fi.kafka, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		defer func() { _ = publisher.Close() }()
		heads, err := fi.store.ReadHeads(fi.ctx)
		for shard := 0; shard < domain.Shards && err == nil; shard++ {
			endPosition := heads[shard].Position - fi.random.Int64N(20)
			err = fi.store.Scan(fi.ctx, shard, max(0, endPosition-1-fi.random.Int64N(20)), endPosition, publisher.Publish)
		}
		return err
	})
}

// moveShard kills the command at a random point a few times, then lets it finish.
func moveShard(fi *faultInjection) error {
	shard := pickRandom(fi.random, users).Shard()
	if err := fi.retryStep(func() error { _, err := fi.store.ReadHeads(fi.ctx); return err }); err != nil {
		return err
	}
	targetDatabase := fi.database
	if fi.store.Databases()[targetDatabase] == fi.store.GetShardDatabase(shard) {
		targetDatabase = (targetDatabase + 1) % len(fi.postgres)
	}
	args := []string{"shards", "move", strconv.Itoa(shard), "--to", strconv.Itoa(targetDatabase + 1), "--reason", "chaos"}
	for range fi.random.IntN(4) {
		attemptCtx, kill := context.WithTimeout(fi.ctx, fi.pickDuration(400*time.Millisecond))
		_ = fi.runCommand(attemptCtx, args...)
		kill()
	}
	fi.waitUntil(fi.ctx, checkAvailability, func() error { return fi.runCommand(fi.ctx, args...) })
	return nil
}
