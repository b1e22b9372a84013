package schedule

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestDaily_IsDueOncePerDayInZone(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Asia/Shanghai", "America/New_York", "America/Santiago"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for _, at := range []string{"00:00", "01:30", "02:00"} {
			getDueTime, err := NewDaily(at, zone)
			require.NoError(t, err)
			start := time.Date(2026, 1, 1, 12, 0, 0, 0, zone).UTC()
			require.Equal(t, "2026-01-01 "+at, getDueTime(start).In(zone).Format("2006-01-02 15:04"))
			dueTimes := map[int64]bool{}
			for now := start; now.Before(start.AddDate(1, 0, 0)); now = now.Add(30 * time.Minute) {
				require.False(t, getDueTime(now).After(now))
				dueTimes[getDueTime(now).Unix()] = true
			}
			require.Len(t, dueTimes, 366, "%s at %s", name, at)
		}
	}
	_, err := NewDaily("25:00", nil)
	require.ErrorContains(t, err, `"25:00" is not a time of day`)
}

func startNodes(t *testing.T, client redis.UniversalClient, nodeCount int, job Job) (stop func()) {
	job.Name, job.PollInterval, job.RetryInterval = "test", time.Millisecond, time.Millisecond
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for range nodeCount {
		run := New(client, t.Name(), slog.New(slog.DiscardHandler), nil).NewRunner(job)
		wg.Go(func() { run(ctx) })
	}
	return func() { cancel(); wg.Wait() }
}

func TestRunner_CoordinatesAndRetries(t *testing.T) {
	t.Parallel()
	client, err := redisx.Open(testenv.StartRedis(t))
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close()) }()

	t.Run("each due time runs once among many nodes", func(t *testing.T) {
		var mu sync.Mutex
		runs := map[int64]int{}
		stop := startNodes(t, client, 4, Job{Schedule: NewPeriodic(30 * time.Millisecond), Run: func(_ context.Context, due time.Time) error {
			mu.Lock()
			defer mu.Unlock()
			runs[due.UnixMilli()]++
			return nil
		}})
		testenv.WaitUntil(t, "five runs", func() bool { mu.Lock(); defer mu.Unlock(); return len(runs) >= 5 })
		stop()
		for _, n := range runs {
			require.Equal(t, 1, n)
		}
	})

	t.Run("a missed run is executed, and retried after an error, a panic and a timeout", func(t *testing.T) {
		var attemptCount atomic.Int64
		yesterday := time.Now().Add(-24 * time.Hour)
		defer startNodes(t, client, 1, Job{
			Schedule: func(time.Time) time.Time { return yesterday }, Timeout: 10 * time.Millisecond,
			Run: func(ctx context.Context, _ time.Time) error {
				switch attemptCount.Add(1) {
				case 1:
					return errors.New("no")
				case 2:
					panic("bug")
				case 3:
					<-ctx.Done()
					return ctx.Err()
				}
				return nil
			},
		})()
		testenv.WaitUntil(t, "the completion mark", func() bool { return client.Exists(t.Context(), "hongbao:ran:"+t.Name()+":test").Val() == 1 })
		require.EqualValues(t, 4, attemptCount.Load())
	})
}
