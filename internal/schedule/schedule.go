// Package schedule runs a job once per cluster each time it is due, under a Redis lock.
//
// Redis records the last successful run. If the latest due time has none, because every node was down or Redis was
// flushed, the job runs as soon as a node starts. While Redis is down or full, every node runs the job. A job must
// therefore be idempotent and safe to run concurrently.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/internal/lock"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/panics"
)

const lockTTL = 30 * time.Second

// A Job is work on a schedule.
type Job struct {
	// Name names the lock, and labels the job's metrics and log lines.
	Name     string
	Schedule Schedule
	// Run receives the time at which the job became due. It must stop when ctx ends.
	Run func(ctx context.Context, due time.Time) error
	// Timeout limits the duration of one run. Default 1 hour.
	Timeout time.Duration
	// RetryInterval is the delay after a failed run. Default 1 minute.
	RetryInterval time.Duration
	// PollInterval is how often the clock is read. Default 1 second.
	PollInterval time.Duration
}

// A Scheduler runs the jobs of one node.
type Scheduler struct {
	// KeyPrefix scopes the locks and the completion marks in Redis. It is evaluated at each use, and
	// every job is due again when its value changes. Set it before a Runner starts. Default: the namespace.
	KeyPrefix func() string

	redis redis.UniversalClient
	log   *slog.Logger

	runCounter                      *prometheus.CounterVec
	durationGauge, lastSuccessGauge *prometheus.GaugeVec
}

// New returns a Scheduler that shares its jobs with all others of the same namespace. metrics may be nil.
func New(client redis.UniversalClient, namespace string, log *slog.Logger, metrics prometheus.Registerer) *Scheduler {
	factory := promauto.With(metrics)
	return &Scheduler{
		KeyPrefix: func() string { return namespace }, redis: client, log: cmp.Or(log, slog.Default()),
		runCounter: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_job_runs_total", Help: "Runs of scheduled jobs on this node.",
		}, []string{"name", "outcome"}),
		durationGauge: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "hongbao_job_duration_seconds", Help: "Duration of a job's last run on this node.",
		}, []string{"name"}),
		lastSuccessGauge: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "hongbao_job_last_success_timestamp_seconds", Help: "The latest due time for which a job is known to have succeeded, on any node.",
		}, []string{"name"}),
	}
}

// NewRunner returns a function that runs job on its schedule until its context ends.
func (s *Scheduler) NewRunner(job Job) func(context.Context) {
	job.Timeout = cmp.Or(job.Timeout, time.Hour)
	job.RetryInterval = cmp.Or(job.RetryInterval, time.Minute)
	job.PollInterval = cmp.Or(job.PollInterval, time.Second)
	s.runCounter.WithLabelValues(job.Name, "ok")
	s.runCounter.WithLabelValues(job.Name, "failed")
	return func(ctx context.Context) {
		jobErrors := loop.ThrottledErrorLogger{Log: s.log, Message: "the " + job.Name + " job failed"}
		redisErrors := loop.ThrottledErrorLogger{Log: s.log, Message: "cannot coordinate the " + job.Name + " job through Redis; it may run on several nodes"}
		var completedDue time.Time
		var completedPrefix string
		for delay := time.Duration(0); loop.SleepContext(ctx, delay, nil); {
			delay = job.PollInterval
			due, prefix := job.Schedule(time.Now()), s.KeyPrefix()
			if !due.After(completedDue) && prefix == completedPrefix {
				continue
			}
			switch err := s.runUnderLock(ctx, &job, prefix+":"+job.Name, due, &redisErrors); {
			case err == nil:
				completedDue, completedPrefix = due, prefix
				s.lastSuccessGauge.WithLabelValues(job.Name).Set(float64(due.Unix()))
			case errors.Is(err, lock.ErrHeld): // The holder may still fail, so continue polling.
			default:
				jobErrors.LogError(ctx, err)
				delay = job.RetryInterval
			}
		}
	}
}

// runUnderLock returns lock.ErrHeld or the job's result. A Redis failure neither prevents nor
// cancels the run, and is only logged.
func (s *Scheduler) runUnderLock(ctx context.Context, job *Job, name string, due time.Time, redisErrors *loop.ThrottledErrorLogger) error {
	var acquired bool
	var jobErr error
	lockErr := lock.Do(ctx, s.redis, name, lockTTL, func(context.Context) error {
		acquired = true
		jobErr = s.runUnlessDone(ctx, job, name, due, redisErrors)
		return nil
	})
	if errors.Is(lockErr, lock.ErrHeld) {
		return lockErr
	}
	redisErrors.LogError(ctx, lockErr)
	if acquired {
		return jobErr
	}
	return s.runUnlessDone(ctx, job, name, due, redisErrors)
}

// runUnlessDone runs the job unless Redis shows that some node has done so for this due time.
func (s *Scheduler) runUnlessDone(ctx context.Context, job *Job, name string, due time.Time, redisErrors *loop.ThrottledErrorLogger) error {
	key := "hongbao:ran:" + name
	last, err := s.redis.Get(ctx, key).Int64()
	// A completion mark in the future comes from a skewed clock, and must not suppress the job.
	if err == nil && last >= due.UnixMilli() && last <= time.Now().Add(time.Minute).UnixMilli() {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.runJob(ctx, job, due); err != nil {
		return err
	}
	redisErrors.LogError(ctx, s.redis.Set(ctx, key, due.UnixMilli(), 0).Err())
	return nil
}

func (s *Scheduler) runJob(ctx context.Context, job *Job, due time.Time) (err error) {
	ctx, cancel := context.WithTimeout(ctx, job.Timeout)
	defer cancel()
	start := time.Now()
	if caught := panics.Catch(func() { err = job.Run(ctx, due) }); caught != nil {
		err = fmt.Errorf("%w\n%s", caught, caught.Stack)
	}
	outcome := "ok"
	if err != nil {
		outcome = "failed"
	}
	s.runCounter.WithLabelValues(job.Name, outcome).Inc()
	s.durationGauge.WithLabelValues(job.Name).Set(time.Since(start).Seconds())
	return err
}
