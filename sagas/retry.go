package sagas

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/panics"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

// Errors have three classes. A business rejection is an outcome and is never retried. Network and database errors
// are retried briefly here. Work whose outcome is still unknown then becomes a task.

// retryNetwork retries after about 100, 200 and 400 ms.
func retryNetwork(ctx context.Context, call func() error) error {
	delays := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: time.Second}
	return retry(ctx, delays, 4, call, func(err error) bool { return !errors.Is(err, webhook.ErrRejected) })
}

const maxDatabaseAttempts = 3

var databaseBackoff = backoff.NewConstantBackOff(500 * time.Millisecond)

func isTransientDatabaseError(err error) bool {
	return errors.Is(err, domain.ErrUnavailable) || errors.Is(err, domain.ErrOutcomeUnknown) || errors.Is(err, domain.ErrOverloaded)
}

// retryDatabase makes three attempts, 500 ms apart.
func retryDatabase(ctx context.Context, command func() error) error {
	return retry(ctx, databaseBackoff, maxDatabaseAttempts, command, isTransientDatabaseError)
}

// executeWithRetries executes steps, and retries those that fail with a transient error.
func (m *Manager) executeWithRetries(ctx context.Context, steps []commands.PayoutStep) (results []commands.Result[commands.StepOutcome]) {
	var failedIndexes []int
	_ = retryDatabase(ctx, func() error { // each result has its own error
		if results == nil {
			results = m.commands.ExecutePayoutSteps(ctx, steps)
		}
		failedSteps := make([]commands.PayoutStep, len(failedIndexes))
		for i, index := range failedIndexes {
			failedSteps[i] = steps[index]
		}
		for i, result := range m.commands.ExecutePayoutSteps(ctx, failedSteps) {
			results[failedIndexes[i]] = result
		}
		failedIndexes = nil
		var lastErr error
		for i := range results {
			if isTransientDatabaseError(results[i].Err) {
				failedIndexes = append(failedIndexes, i)
				lastErr = results[i].Err
			}
		}
		return lastErr
	})
	return results
}

func retry(ctx context.Context, delays backoff.BackOff, maxAttempts uint, operation func() error, isTransient func(error) bool) (lastErr error) {
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		lastErr = operation()
		if lastErr != nil && isTransient(lastErr) {
			return struct{}{}, lastErr
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(delays), backoff.WithMaxTries(maxAttempts))
	return lastErr
}

// computeRetryDelay keeps a task's backoff short in relation to the webhook deadline. It never delays
// the notify step past that deadline, so that a winner is paid on time.
func (m *Manager) computeRetryDelay(task *taskqueue.Task) time.Duration {
	deadline := m.getDeadline(task)
	delay := taskqueue.ComputeBackoff(task.Attempts, cmp.Or(deadline/5, taskqueue.MaxBackoff))
	if task.Kind == KindNotify && task.Age < deadline {
		return min(delay, deadline-task.Age)
	}
	return delay
}

// runWithRecovery converts a panic into an error, so that the work is retried like any other failure.
func (m *Manager) runWithRecovery(operation func() error) (err error) {
	if caught := panics.Catch(func() { err = operation() }); caught != nil {
		m.metrics.panics.Inc()
		caught.Log(m.config.Log, "a saga panicked")
		return caught
	}
	return err
}
