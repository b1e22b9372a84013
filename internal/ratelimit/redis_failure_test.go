package ratelimit

import (
	"errors"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func startProxy(t *testing.T, url string) (*faultproxy.Proxy, string) {
	proxy, url, err := faultproxy.StartURL(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	return proxy, url
}

func waitForNodeCount(t *testing.T, l *Limiter, n int64) {
	t.Helper()
	testenv.WaitUntil(t, "the nodes are counted", func() bool {
		return l.cluster.nodeCount.Load() == n && l.cluster.consecutiveFailures.Load() == 0
	})
}

func TestAllow_FallsBackToNodeShareOnRedisTimeout(t *testing.T) {
	t.Parallel()
	url, rules := testenv.StartRedis(t), newUserRules(newSlowRefillLimit(40))
	newTestLimiter(t, url, rules, longTimeoutOptions).cluster.sendHeartbeat() // The next node counts the nodes only once.
	proxy, url := startProxy(t, url)
	l := newTestLimiter(t, url, rules, Options{Timeout: time.Second, Heartbeat: time.Hour})
	testenv.WaitUntil(t, "the nodes are counted", func() bool {
		if l.cluster.consecutiveFailures.Load() > 0 { // Its only heartbeat has timed out.
			l.cluster.sendHeartbeat()
		}
		return l.cluster.nodeCount.Load() == 2 && l.cluster.consecutiveFailures.Load() == 0
	})

	proxy.DropTraffic()
	require.Equal(t, 20, countAdmitted(l, "ann", 100))
	m := l.cluster.metrics
	require.InDelta(t, 92, testutil.ToFloat64(m.localFallbacks), 0, "all but the credit")
	require.LessOrEqual(t, testutil.ToFloat64(m.waits), 5.0, "a failed bucket no longer waits")

	proxy.ClearFaults()
	testenv.WaitUntil(t, "Redis decides again", func() bool { return countAdmitted(l, "ann", 1) == 1 })
}

func TestBreaker_OpensAndClosesAutomatically(t *testing.T) {
	t.Parallel()
	url, rules := testenv.StartRedis(t), newUserRules(newSlowRefillLimit(8))
	other := newTestLimiter(t, url, rules, longTimeoutOptions)
	proxy, url := startProxy(t, url)
	l := newTestLimiter(t, url, rules, longTimeoutOptions)
	waitForNodeCount(t, l, 2)

	proxy.RefuseConnections()
	proxy.CloseConnections()
	testenv.WaitUntil(t, "the breaker opens", l.cluster.isBreakerOpen)
	require.Equal(t, 4, countAdmitted(l, "ann", 100))
	require.InDelta(t, 100, testutil.ToFloat64(l.cluster.metrics.windowFallbacks), 0)
	require.Zero(t, l.cluster.leaseCount.Load())

	require.NoError(t, other.cluster.client.ScriptFlush(t.Context()).Err())
	proxy.ClearFaults()
	waitForNodeCount(t, l, 2)
	require.Equal(t, 6, countAdmitted(other, "bob", 6))
	require.Equal(t, 2, countAdmitted(l, "bob", 100))

	other.Close()
	waitForNodeCount(t, l, 1)
}

func TestBreaker_OpensAfterThreeConsecutiveFailures(t *testing.T) {
	t.Parallel()
	c := newCluster(nil, Options{Log: discardLogger})
	redisErr := errors.New("down")
	for _, err := range []error{redisErr, redisErr, nil, redisErr, redisErr} {
		c.recordResult(err)
		require.False(t, c.isBreakerOpen())
	}
	c.recordResult(redisErr)
	require.True(t, c.isBreakerOpen())
}

func TestHeartbeat_ExpiresDeadNode(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), DefaultRules(), longTimeoutOptions)
	sendHeartbeat := func(ttlMillis int) {
		require.NoError(t, heartbeatScript.Run(t.Context(), l.cluster.client, []string{l.cluster.nodesKey()}, "dead", ttlMillis).Err())
	}
	sendHeartbeat(3_600_000)
	waitForNodeCount(t, l, 2)
	sendHeartbeat(500)
	waitForNodeCount(t, l, 1)
}

func TestLease_RetryIsChargedOnce(t *testing.T) {
	t.Parallel()
	proxy, url := startProxy(t, testenv.StartRedis(t))
	l := newTestLimiter(t, url, newUserRules(newSlowRefillLimit(8)), longTimeoutOptions)
	require.Equal(t, 1, countAdmitted(l, "ann", 1))
	dropped := proxy.DropReply([]byte("hongbao:limit:user:"))
	require.Equal(t, 7, countAdmitted(l, "ann", 100))
	<-dropped
}
