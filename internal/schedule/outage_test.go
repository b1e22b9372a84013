package schedule

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func openScheduler(t *testing.T, url string) (*Scheduler, redis.UniversalClient) {
	client, err := redisx.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return New(client, "namespace", slog.New(slog.DiscardHandler), nil), client
}

// startJob runs a job with one due time in the past, and waits until the scheduler reports its success.
func startJob(t *testing.T, s *Scheduler, do func(context.Context, time.Time) error) {
	due := time.Unix(1_700_000_000, 0)
	run := s.NewRunner(Job{Name: "test", Schedule: func(time.Time) time.Time { return due }, Run: do, PollInterval: time.Millisecond, RetryInterval: time.Hour})
	var running sync.WaitGroup
	running.Go(func() { run(t.Context()) })
	t.Cleanup(running.Wait)
	testenv.WaitUntil(t, "the job to succeed", func() bool {
		return testutil.ToFloat64(s.lastSuccessGauge.WithLabelValues("test")) == float64(due.Unix())
	})
}

func TestRunner_RunsWithoutRedis(t *testing.T) {
	t.Parallel()
	var runCount atomic.Int64
	countRun := func(context.Context, time.Time) error {
		runCount.Add(1)
		return nil
	}
	t.Run("down", func(t *testing.T) {
		s, _ := openScheduler(t, "redis://127.0.0.1:"+testenv.ReservePorts(t, 1)[0])
		startJob(t, s, countRun)
		require.EqualValues(t, 1, runCount.Swap(0))
	})
	t.Run("full", func(t *testing.T) {
		s, client := openScheduler(t, testenv.StartRedis(t))
		require.NoError(t, client.Do(t.Context(), "config", "set", "maxmemory-policy", "noeviction").Err())
		require.NoError(t, client.Do(t.Context(), "config", "set", "maxmemory", "1").Err())
		require.ErrorContains(t, client.Set(t.Context(), "key", 1, 0).Err(), "OOM")
		startJob(t, s, countRun)
		require.EqualValues(t, 1, runCount.Swap(0))
	})
	t.Run("full after the lock is acquired", func(t *testing.T) {
		s, client := openScheduler(t, testenv.StartRedis(t))
		startJob(t, s, func(ctx context.Context, _ time.Time) error {
			return client.Do(ctx, "config", "set", "maxmemory", "1").Err()
		})
	})
}

func TestRunner_ScopesCompletionByKeyPrefix(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t)
	var prefix atomic.Value
	prefix.Store("first ledger")
	var runCount atomic.Int64
	startNode := func(getPrefix func() string) {
		s, _ := openScheduler(t, url)
		s.KeyPrefix = getPrefix
		startJob(t, s, func(context.Context, time.Time) error {
			runCount.Add(1)
			return nil
		})
	}
	startNode(func() string { return prefix.Load().(string) })
	startNode(func() string { return "first ledger" })
	require.EqualValues(t, 1, runCount.Load())
	startNode(func() string { return "second ledger" })
	require.EqualValues(t, 2, runCount.Load())

	prefix.Store("first ledger, next epoch")

	testenv.WaitUntil(t, "a run under the new prefix", func() bool { return runCount.Load() == 3 })
}
