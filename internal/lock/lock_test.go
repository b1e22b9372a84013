package lock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/lock"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const (
	lockKey  = "hongbao:lock:purge"
	shortTTL = 6 * time.Second
)

func TestMain(m *testing.M) { testenv.Main(m) }

func startProxiedRedis(t *testing.T) (redis.UniversalClient, *faultproxy.Proxy) {
	t.Helper()
	t.Parallel()
	proxy, url, err := faultproxy.StartURL(testenv.StartRedis(t))
	require.NoError(t, err)
	client, err := redisx.Open(url + "?" + testenv.RedisTimeouts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(client.Close(), proxy.Close())) })
	return client, proxy
}

func doNothing(context.Context) error { return nil }

func TestDo_HoldsLockUntilJobReturnsOrPanics(t *testing.T) {
	client, _ := startProxiedRedis(t)
	jobErr := errors.New("the job failed")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := lock.Do(ctx, client, "purge", time.Hour, func(ctx context.Context) error {
		cancel()
		require.Error(t, ctx.Err())
		require.ErrorIs(t, lock.Do(t.Context(), client, "purge", time.Hour, doNothing), lock.ErrHeld)
		require.NoError(t, lock.Do(t.Context(), client, "settle", time.Hour, doNothing))
		return jobErr
	})
	require.Equal(t, jobErr, err)
	require.Panics(t, func() {
		_ = lock.Do(t.Context(), client, "purge", time.Hour, func(context.Context) error { panic("job") })
	})
	require.NoError(t, lock.Do(t.Context(), client, "purge", time.Hour, doNothing))
	require.ErrorContains(t, lock.Do(t.Context(), client, "purge", 0, doNothing), "at least")
}

// runUnderShortLock runs job once. It retries until it has the lock, because each Redis call times out after a
// third of shortTTL.
func runUnderShortLock(t *testing.T, client redis.UniversalClient, job func(context.Context) error) (err error) {
	t.Helper()
	testenv.WaitUntil(t, "the job starts", func() (started bool) {
		err = lock.Do(t.Context(), client, "purge", shortTTL, func(ctx context.Context) error {
			started = true
			return job(ctx)
		})
		return started
	})
	return err
}

func TestDo_RenewsLockBeyondTTL(t *testing.T) {
	client, _ := startProxiedRedis(t)
	require.NoError(t, runUnderShortLock(t, client, func(ctx context.Context) error {
		expiry := time.UnixMilli(client.PExpireTime(ctx, lockKey).Val().Milliseconds())
		require.WithinDuration(t, time.Now(), expiry, time.Minute)
		testenv.WaitUntil(t, "the first expiry passes", func() bool { return time.Now().After(expiry) })
		require.ErrorIs(t, lock.Do(ctx, client, "purge", time.Hour, doNothing), lock.ErrHeld)
		return nil
	}))
}

func requireLockLoss(t *testing.T, client redis.UniversalClient, injectFault func()) {
	t.Helper()
	err := runUnderShortLock(t, client, func(ctx context.Context) error {
		injectFault()
		testenv.WaitUntil(t, "the job is cancelled", func() bool { return ctx.Err() != nil })
		require.ErrorIs(t, context.Cause(ctx), lock.ErrLost)
		return nil
	})
	require.ErrorIs(t, err, lock.ErrLost)
}

func TestDo_CancelsJobAndKeepsNextOwnersLock(t *testing.T) {
	client, _ := startProxiedRedis(t)
	requireLockLoss(t, client, func() { require.NoError(t, client.Set(t.Context(), lockKey, "next", time.Hour).Err()) })
	require.Equal(t, "next", client.Get(t.Context(), lockKey).Val())
	require.Greater(t, client.TTL(t.Context(), lockKey).Val(), shortTTL)
}

func TestDo_CancelsJobWhenRedisIsUnreachable(t *testing.T) {
	client, proxy := startProxiedRedis(t)
	requireLockLoss(t, client, proxy.DropTraffic)
	err := lock.Do(t.Context(), client, "other", shortTTL/10, func(context.Context) error { panic("ran with no lock") })
	require.Error(t, err)
	require.NotErrorIs(t, err, lock.ErrHeld)
}

func TestDo_AcquiresLockAfterLostReply(t *testing.T) {
	client, proxy := startProxiedRedis(t)
	require.NoError(t, lock.Do(t.Context(), client, "load the scripts", time.Hour, doNothing))
	dropped := proxy.DropReply([]byte(lockKey))
	require.NoError(t, lock.Do(t.Context(), client, "purge", time.Hour, doNothing))
	<-dropped
}
