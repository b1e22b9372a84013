package ratelimit

import (
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var discardLogger = slog.New(slog.DiscardHandler)

// longTimeoutOptions prevent a fallback that is caused only by machine load.
var longTimeoutOptions = Options{Timeout: time.Minute, Heartbeat: 20 * time.Millisecond}

// newSlowRefillLimit returns a limit that gains no token during a test, so that counts are exact.
func newSlowRefillLimit(burst int64) Limit { return Limit{Rate: float64(burst) / 80_000, Burst: burst} }

func newUserRules(user Limit) Rules {
	rules := DefaultRules()
	rules.User = user
	return rules
}

func newTestLimiter(t testing.TB, url string, rules Rules, options Options) *Limiter {
	t.Helper()
	client, err := redisx.Open(url)
	require.NoError(t, err)
	options.Log, options.Registerer = discardLogger, prometheus.NewPedanticRegistry()
	l, err := New(client, rules, options)
	require.NoError(t, err)
	t.Cleanup(func() {
		l.Close()
		require.NoError(t, client.Close())
	})
	return l
}

func countAdmitted(l *Limiter, user string, attemptCount int) (n int) {
	for range attemptCount {
		if l.Allow("route", "key", user).Allowed() {
			n++
		}
	}
	return n
}

func listUserKeys(t *testing.T, l *Limiter) []string {
	keys, err := l.cluster.client.Keys(t.Context(), "hongbao:limit:user:*").Result()
	require.NoError(t, err)
	return keys
}

func TestAllow_BurstIsExactOnOneNode(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t)
	for _, burst := range []int64{1, 9, 10, 40, 1000} {
		l, user := newTestLimiter(t, url, newUserRules(newSlowRefillLimit(burst)), longTimeoutOptions), "红包 {"+strconv.FormatInt(burst, 10)
		var total atomic.Int64
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() { total.Add(int64(countAdmitted(l, user, 100))) })
		}
		callers.Wait()
		require.Equal(t, burst, total.Load())
		require.InDelta(t, 1600-burst, testutil.ToFloat64(l.users.rejected), 0)

		d := l.Allow("route", "key", user)
		require.Equal(t, ScopeUser, d.Scope)
		require.InDelta(t, 1/newSlowRefillLimit(burst).Rate, d.RetryAfter.Seconds(), 60)
		require.Equal(t, 1, countAdmitted(l, "other"+user, 1))
	}
}

func TestAllow_OverloadGetsBurstThenRate(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 2, 4} {
		t.Run(strconv.Itoa(n)+" nodes", func(t *testing.T) {
			t.Parallel()
			url := testenv.StartRedis(t)
			var nodes []*Limiter
			for range n {
				nodes = append(nodes, newTestLimiter(t, url, DefaultRules(), longTimeoutOptions))
			}
			start, total := time.Now(), 0
			testenv.WaitUntil(t, "80 requests are admitted", func() bool {
				for _, l := range nodes {
					total += countAdmitted(l, "ann", 50)
				}
				// Only the other nodes' credit can exceed the limit, and it is charged later.
				require.LessOrEqual(t, float64(total), float64(40+8*(n-1))+20*time.Since(start).Seconds())
				require.GreaterOrEqual(t, total, 40)
				return total >= 80
			})
		})
	}
}

func TestLease_RefillsAtRate(t *testing.T) {
	t.Parallel()
	c := newTestLimiter(t, testenv.StartRedis(t), DefaultRules(), longTimeoutOptions).cluster
	before := c.client.Time(t.Context()).Val()
	require.NoError(t, c.client.HSet(t.Context(), "b", "tokens", -5, "at", before.Add(-10*time.Second).UnixMicro()).Err())
	granted, retryAfter, err := c.leaseTokens("b", Limit{Rate: 20, Burst: 10_000}, 15, 10_000, 1)
	require.NoError(t, err)
	require.GreaterOrEqual(t, granted, int64(180))
	require.LessOrEqual(t, float64(granted), 180+20*time.Since(before).Seconds())
	require.LessOrEqual(t, retryAfter, 50*time.Millisecond)
}

func TestCredit_StaysWithinBound(t *testing.T) {
	t.Parallel()
	users, limit := newTable(newCluster(nil, Options{}), ScopeUser, 1, 1), DefaultRules().User
	for _, nodeCount := range []int64{1, 2, 5, 50} {
		users.nodeCount.Store(nodeCount)
		interval, creditSize := users.getCreditLimit(limit)
		var credit localBucket
		var total int64
		for now := time.Duration(0); now <= time.Minute; now += time.Millisecond {
			if credit.take(now, interval, creditSize+users.getBlockSize(limit), 1) == 0 {
				total += nodeCount
			}
		}
		require.Equal(t, 8*nodeCount+min(60*nodeCount, 300), total)
	}
}

func TestTables_StayWithinMemoryBound(t *testing.T) {
	readHeapBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	url := testenv.StartRedis(t)
	before := readHeapBytes()
	l := newTestLimiter(t, url, DefaultRules(), longTimeoutOptions)
	limit := newSlowRefillLimit(1)
	for table, maxHotCount := range map[*table]int{l.routes: 1 << 10, l.keys: 1 << 13, l.users: 1 << 16, l.guesses: 1 << 15} {
		for i := range maxHotCount + 1000 {
			if _, b := table.tryTake(strconv.Itoa(i), limit); b == nil { // A guess has one token of credit.
				table.tryTake(strconv.Itoa(i), limit)
			}
		}
		require.Equal(t, maxHotCount, table.hotBuckets.Len())
	}
	usedBytes := readHeapBytes() - before
	t.Logf("the full tables use %.1f MiB", float64(usedBytes)/(1<<20))
	require.Less(t, usedBytes, int64(17+25)<<20)
}

func TestAllow_DistinctUsersNeedNoRedis(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), DefaultRules(), longTimeoutOptions)
	const users = 50_000
	for i := range users {
		require.Equal(t, 1, countAdmitted(l, strconv.Itoa(i), 1))
	}
	require.Less(t, len(listUserKeys(t, l)), 10)
	l.users = newTable(l.cluster, ScopeUser, 1, 4) // An earlier user may have shared the next user's credit bucket.
	require.Equal(t, 8, countAdmitted(l, "frequent", 8))
	require.Zero(t, testutil.ToFloat64(l.cluster.metrics.waits))
	testenv.WaitUntil(t, "full buckets leave Redis", func() bool { return len(listUserKeys(t, l)) == 0 })
}

func TestAllow_WithinCreditDoesNotAllocate(t *testing.T) {
	l := newTestLimiter(t, testenv.StartRedis(t), DefaultRules(), Options{Heartbeat: time.Hour})
	users, i := generateUserNames(1001), 0
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		l.Allow("route", "key", users[i])
		i++
	}))
}

func TestAllow_LimitsAfterEviction(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), newUserRules(newSlowRefillLimit(40)), longTimeoutOptions)
	const maxHotCount = 4
	l.users = newTable(l.cluster, ScopeUser, 1<<20, maxHotCount)
	for _, expected := range []int{40, 0, 0} {
		for _, user := range generateUserNames(3 * maxHotCount) {
			require.Equal(t, expected, countAdmitted(l, user, 50))
		}
	}
}

func TestAllow_RejectionConsumesNoWiderScopeTokens(t *testing.T) {
	t.Parallel()
	rules := newUserRules(newSlowRefillLimit(2))
	rules.Keys = map[string]Limit{"small": newSlowRefillLimit(3), "free": {Off: true}}
	rules.Routes = map[string]Limit{"POST /packets": newSlowRefillLimit(4)}
	l := newTestLimiter(t, testenv.StartRedis(t), rules, longTimeoutOptions)
	for i, step := range []struct {
		key, user     string
		expectedScope Scope
	}{
		{"small", "ann", ""}, {"small", "ann", ""}, {"small", "ann", ScopeUser},
		{"small", "bob", ""}, {"small", "bob", ScopeKey},
		{"free", "", ""}, {"free", "", ScopeRoute},
	} {
		require.Equal(t, step.expectedScope, l.Allow("POST /packets", step.key, step.user).Scope, "step %d", i)
	}
	require.True(t, l.Allow("GET /packets", "free", "").Allowed())
}

func TestAllowUsers_DecidesEachItem(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), newUserRules(newSlowRefillLimit(40)), longTimeoutOptions)
	require.Equal(t, 40, countAdmitted(l, "exhausted", 40))
	batch := slices.Concat(generateUserNames(400), slices.Repeat([]string{"exhausted", "repeated-1", "repeated-2"}, 200))
	allowed := map[string]int{}
	for i, d := range l.AllowUsers(batch) {
		if d.Allowed() {
			allowed[batch[i]]++
		}
	}
	expected := map[string]int{"repeated-1": 40, "repeated-2": 40}
	for _, user := range generateUserNames(400) {
		expected[user] = 1
	}
	require.Equal(t, expected, allowed)
}

func TestAllowUsers_AdmitsEarliestItemsWithOneLease(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), newUserRules(newSlowRefillLimit(9)), longTimeoutOptions)
	for i, decision := range l.AllowUsers(slices.Repeat([]string{"ann"}, 20)) {
		require.Equal(t, i < 9, decision.Allowed(), "item %d", i)
	}
	require.EqualValues(t, 1, l.cluster.leaseCount.Load())
}

func TestSetRules_AppliesWithoutRefill(t *testing.T) {
	t.Parallel()
	l := newTestLimiter(t, testenv.StartRedis(t), newUserRules(newSlowRefillLimit(5)), longTimeoutOptions)
	require.Equal(t, 5, countAdmitted(l, "ann", 10))
	require.ErrorContains(t, l.SetRules(newUserRules(Limit{})), "user: rate")
	require.Zero(t, countAdmitted(l, "ann", 10))

	require.NoError(t, l.SetRules(newUserRules(newSlowRefillLimit(7))))
	require.Zero(t, countAdmitted(l, "ann", 10), "SetRules does not refill buckets")
	require.Equal(t, 7, countAdmitted(l, "bob", 10))
	require.NoError(t, l.SetRules(newUserRules(Limit{Rate: 1000, Burst: 7})))
	testenv.WaitUntil(t, "the faster rate applies", func() bool { return countAdmitted(l, "ann", 1) == 1 })
	require.NoError(t, l.SetRules(newUserRules(Limit{Off: true})))
	require.Equal(t, 100, countAdmitted(l, "bob", 100))
}

func TestGuess_CountsOnlyWrongGuesses(t *testing.T) {
	t.Parallel()
	url, rules := testenv.StartRedis(t), DefaultRules()
	rules.Guess = newSlowRefillLimit(5)
	l, other := newTestLimiter(t, url, rules, longTimeoutOptions), newTestLimiter(t, url, rules, longTimeoutOptions)
	guessCorrectly := func() {
		for range 20 {
			g := l.Guess("ann", "RP_1")
			require.True(t, g.Allowed())
			g.Refund()
			g.Refund()
		}
	}
	countWrongGuesses := func(l *Limiter, attemptCount int) (n int) {
		for range attemptCount {
			if g := l.Guess("ann", "RP_1"); g.Allowed() {
				n++
			} else {
				require.Equal(t, ScopeGuess, g.Scope)
				g.Refund()
			}
		}
		return n
	}
	guessCorrectly()
	require.Zero(t, testutil.ToFloat64(l.cluster.metrics.waits), "a correct passphrase needs no Redis call")
	require.Equal(t, 4, countWrongGuesses(l, 4))
	guessCorrectly()
	require.Equal(t, 1, countWrongGuesses(l, 20))
	require.Equal(t, 1, countWrongGuesses(other, 20), "the other node's credit")
	require.True(t, l.Guess("ann", "RP_2").Allowed())
	require.True(t, l.Guess("annR", "P_1").Allowed())
}

func generateUserNames(n int) []string {
	users := make([]string, n)
	for i := range users {
		users[i] = "user-" + strconv.Itoa(i)
	}
	return users
}

// The rates are scaled to the benchmark's request rate, which is many times the service's.
func BenchmarkAllow(b *testing.B) {
	highLimit := Limit{Rate: maxRate, Burst: 2 * maxRate}
	rules := newUserRules(Limit{Rate: 1000, Burst: 40})
	rules.Route, rules.Key = highLimit, highLimit
	l, users := newTestLimiter(b, testenv.StartRedis(b), rules, Options{}), generateUserNames(1<<21)
	for i := 0; b.Loop(); i++ {
		l.Allow("POST /v1/packets/:id/claims", "key", users[i%len(users)])
	}
	b.ReportMetric(testutil.ToFloat64(l.cluster.metrics.waits)/float64(b.N), "waits/op")
}
