package sagas

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// measureRetryDelays returns the delays between the attempts that policy makes at a call that always fails.
func measureRetryDelays(t *testing.T, policy func(context.Context, func() error) error, failure error) (delays []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		var last time.Time
		require.ErrorIs(t, policy(t.Context(), func() error {
			if !last.IsZero() {
				delays = append(delays, time.Since(last))
			}
			last = time.Now()
			return failure
		}), failure)
	})
	return delays
}

func TestRetry_ScheduleByErrorClass(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	network := measureRetryDelays(t, retryNetwork, errors.New("connection refused"))
	require.InEpsilonSlice(t, []float64{100, 200, 400}, []float64{network[0].Seconds() * 1000, network[1].Seconds() * 1000, network[2].Seconds() * 1000}, 0.26)
	require.Len(t, network, 3)
	require.NotEqual(t, network, measureRetryDelays(t, retryNetwork, errors.New("connection refused")), "no jitter")
	for _, transientErr := range []error{domain.ErrUnavailable, domain.ErrOutcomeUnknown, domain.ErrOverloaded} {
		require.Equal(t, []time.Duration{500 * ms, 500 * ms}, measureRetryDelays(t, retryDatabase, transientErr))
	}
	require.Empty(t, measureRetryDelays(t, retryNetwork, webhook.ErrRejected))
	require.Empty(t, measureRetryDelays(t, retryDatabase, domain.ErrNotFound))
}

func newManagerWithDeadline(t *testing.T, deadline time.Duration, config Config) *Manager {
	service := commands.New(new(eventstore.Store), commands.Config{})
	require.NoError(t, service.SetSettings(domain.Settings{WebhookDeadlineMillis: deadline.Milliseconds()}))
	return &Manager{commands: service, config: config}
}

func TestIsOverdue_WithoutDeadlineExcludesNotifyStep(t *testing.T) {
	t.Parallel()
	m := newManagerWithDeadline(t, 0, Config{})
	require.False(t, m.isOverdue(&taskqueue.Task{Kind: KindNotify, Age: 1000 * time.Hour}))
	require.False(t, m.isOverdue(&taskqueue.Task{Kind: KindWebhook, Age: defaultWebhookDeadline - time.Second}))
	require.True(t, m.isOverdue(&taskqueue.Task{Kind: KindWebhook, Age: defaultWebhookDeadline}))
}

func TestComputeRetryDelay_GrowsExponentially(t *testing.T) {
	t.Parallel()
	m := newManagerWithDeadline(t, 5*time.Minute, Config{})
	for attempts, seconds := range map[int]float64{0: 1, 1: 1, 2: 2, 3: 4, 6: 32, 7: 60, 1_000_000: 60} {
		wait := m.computeRetryDelay(&taskqueue.Task{Kind: KindIssuer, Attempts: attempts, Age: time.Hour}).Seconds()
		require.InDelta(t, seconds*1.1, wait, seconds*0.101, "after %d attempts", attempts)
	}
	require.Equal(t, 3*time.Second, m.computeRetryDelay(&taskqueue.Task{Kind: KindNotify, Attempts: 9, Age: 297 * time.Second}))
}

func TestSendWebhook_OverdueTaskSkipsUnavailableApp(t *testing.T) {
	t.Parallel()
	var calls, status atomic.Int64
	status.Store(500)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.WriteHeader(int(status.Load()))
	}))
	defer server.Close()
	app, err := webhook.New(server.URL, "whsec_"+strings.Repeat("a", 32), time.Minute)
	require.NoError(t, err)
	m := newManagerWithDeadline(t, time.Minute, Config{Webhook: app, LeaseDuration: time.Minute})
	message := webhook.Message{Data: []byte("{}")}
	for app.CheckAvailability() == nil {
		require.Error(t, app.Send(t.Context(), message, ""))
		require.Less(t, calls.Load(), int64(100))
	}

	calls.Store(0)
	require.ErrorAs(t, m.sendWebhook(t.Context(), &taskqueue.Task{Age: time.Minute}, message), new(taskqueue.PermanentError))
	require.Zero(t, calls.Load())

	// A message before its deadline is still sent, and one successful response makes the endpoint available again.
	status.Store(200)
	require.NoError(t, m.sendWebhook(t.Context(), &taskqueue.Task{}, message))
	require.NoError(t, m.sendWebhook(t.Context(), &taskqueue.Task{Age: time.Minute}, message))
	require.EqualValues(t, 2, calls.Load())
}

func TestWorker(t *testing.T) {
	t.Parallel()
	// The session's zone is hours from the process's, whichever that is.
	zone := "Asia/Shanghai"
	if _, offset := time.Now().Zone(); offset == 8*3600 {
		zone = "UTC"
	}
	url := testenv.CreateDatabase(t)
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(url + map[bool]string{true: "&", false: "?"}[strings.Contains(url, "?")] + "timezone=" + zone))
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.Migrate(t.Context()))
	m := New(store, commands.New(new(eventstore.Store), commands.Config{}), Config{Log: slog.New(slog.DiscardHandler)})
	db := store.GetShardDatabase(0)
	startWorker := func(t *testing.T, kind string, handle taskqueue.Handler) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() { m.newQueue(map[string]taskqueue.KindConfig{kind: {Handle: handle}}).Run(ctx) })
		return func() {
			cancel()
			wg.Wait()
		}
	}
	waitForTask := func(t *testing.T, id string, matches func(eventstore.TaskRow) bool) (row eventstore.TaskRow) {
		testenv.WaitUntil(t, id+" to reach the expected state", func() bool {
			rows, err := db.FindTaskRows(t.Context(), id)
			require.NoError(t, err)
			require.Len(t, rows, 1)
			row = rows[0]
			return matches(row)
		})
		return row
	}
	isDone := func(row eventstore.TaskRow) bool { return row.State == eventstore.TaskDone }
	isWaiting := func(row eventstore.TaskRow) bool { return row.State == eventstore.TaskWaiting && row.Cause == "" }
	isStuck := func(row eventstore.TaskRow) bool { return row.State == eventstore.TaskWaiting && row.Cause != "" }

	t.Run("a panic is counted and retried after its backoff, in any time zone", func(t *testing.T) {
		var session string
		require.NoError(t, testenv.GetPool(db).QueryRow(t.Context(), `SHOW timezone`).Scan(&session))
		require.Equal(t, zone, session)
		timer := taskqueue.NewTask(KindWebhook, "later", 0, "", nil)
		timer.DueAt = time.Now().Add(time.Hour)
		for _, task := range []*taskqueue.Task{timer, taskqueue.NewTask(KindWebhook, "a", 0, "", nil), taskqueue.NewTask(KindWebhook, "a", 0, "", nil)} {
			require.NoError(t, m.queue.Enqueue(t.Context(), task))
		}
		var attemptTimes []time.Time
		var cause string
		stop := startWorker(t, KindWebhook, func(_ context.Context, task *taskqueue.Task) error {
			attemptTimes = append(attemptTimes, time.Now())
			cause = task.Cause
			if len(attemptTimes) == 1 {
				panic("a bug \x00")
			}
			return nil
		})
		waitForTask(t, "webhook/a", isDone)
		stop()
		require.Len(t, attemptTimes, 2)
		require.GreaterOrEqual(t, attemptTimes[1].Sub(attemptTimes[0]), taskqueue.InitialBackoff)
		require.Equal(t, "panic: a bug ?", cause)
		require.InDelta(t, 1, testutil.ToFloat64(m.metrics.panics), 0)
		require.WithinDuration(t, timer.DueAt, waitForTask(t, "webhook/later", isWaiting).DueAt, time.Millisecond)
	})

	t.Run("a payout that panics in the consumer becomes a task", func(t *testing.T) {
		// This manager has no commands, so the first step panics.
		tasks := m.startPayouts(t.Context(), []*payout{{}})
		require.Len(t, tasks, 1)
		require.Equal(t, KindPayout, tasks[0].Kind)
		require.Contains(t, tasks[0].Cause, "panic: ")
	})

	t.Run("a task whose workers die is taken over, and shown", func(t *testing.T) {
		require.NoError(t, m.queue.Enqueue(t.Context(), taskqueue.NewTask(KindPacketExpiry, "b", 0, "", nil)))
		request := eventstore.TaskLeaseRequest{Kind: KindPacketExpiry, Limit: 10, Duration: m.config.LeaseDuration}
		for range 3 {
			leased, err := db.LeaseTasks(t.Context(), request)
			require.NoError(t, err)
			require.Len(t, leased.Tasks, 1)
			leased, err = db.LeaseTasks(t.Context(), request)
			require.NoError(t, err)
			require.Empty(t, leased.Tasks, "the lease holds")
			_, err = testenv.GetPool(db).Exec(t.Context(), `UPDATE tasks SET due_at = due_at - $1::interval WHERE key = 'packet_expiry/b'`, m.config.LeaseDuration)
			require.NoError(t, err)
		}
		require.Equal(t, "its worker stopped before the end", waitForTask(t, "packet_expiry/b", isStuck).Cause)
	})

	t.Run("a node without the issuer does not skip the call", func(t *testing.T) {
		m := newManagerWithDeadline(t, time.Minute, Config{})
		p := &payout{HasCalledIssuer: true, task: &taskqueue.Task{Kind: KindIssuer, Age: time.Hour}}
		require.True(t, m.requiresService(issuerService, p))
		_, err := m.issueCoupon(t.Context(), p)
		require.ErrorIs(t, err, errNoIssuer)
		require.ErrorIs(t, m.compensateExternal(t.Context(), p, issuerService), errNoIssuer)

		_, err = m.notifyApp(t.Context(), &payout{task: &taskqueue.Task{Kind: KindNotify, Age: time.Hour}})
		require.ErrorIs(t, err, errNoWebhook, "a missed deadline does not count as acceptance if the app was never called")
	})
}
