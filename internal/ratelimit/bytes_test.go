package ratelimit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestAllowBytes_SharesOneBucketAndTakesAllOrNothing(t *testing.T) {
	t.Parallel()
	url, rules := testenv.StartRedis(t), DefaultRules()
	rules.UserBytes = Limit{Rate: 0.02, Burst: 1000}
	first, second := newTestLimiter(t, url, rules, longTimeoutOptions), newTestLimiter(t, url, rules, longTimeoutOptions)

	require.True(t, first.AllowBytes("ann", 700).Allowed())
	rejection := second.AllowBytes("ann", 400)
	require.Equal(t, ScopeUserBytes, rejection.Scope)
	require.InEpsilon(t, 100/0.02, rejection.RetryAfter.Seconds(), 0.1)
	require.True(t, second.AllowBytes("ann", 300).Allowed(), "the rejected request took no tokens")
	require.False(t, first.AllowBytes("ann", 100).Allowed())

	require.True(t, first.AllowBytes("bob", 5000).Allowed(), "a request above the burst takes the whole burst")
	require.False(t, first.AllowBytes("bob", 100).Allowed())
	require.True(t, first.AllowBytes("", 5000).Allowed())
}

func TestAllowBytes_LimitsLocallyWithoutRedis(t *testing.T) {
	t.Parallel()
	proxy, url, err := faultproxy.StartURL(testenv.StartRedis(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	proxy.RefuseConnections()
	rules := DefaultRules()
	rules.UserBytes = Limit{Rate: 0.02, Burst: 1000}
	limiter := newTestLimiter(t, url, rules, Options{})

	require.True(t, limiter.AllowBytes("ann", 700).Allowed())
	require.False(t, limiter.AllowBytes("ann", 400).Allowed())
}
