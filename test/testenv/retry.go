package testenv

import (
	"regexp"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	retryTimeout = time.Minute
	retryDelay   = 100 * time.Millisecond
)

// The SQLSTATEs are those of lock_timeout, of idle_in_transaction_session_timeout and of a terminated session.
var transientFailurePattern = regexp.MustCompile(
	`database cannot be reached|` + regexp.QuoteMeta(domain.ErrOutcomeUnknown.Detail) + `|context deadline exceeded|SQLSTATE (55P03|25P03|57P01)`)

// IsTransientFailure reports whether message describes a database timeout, which any operation can have on a loaded
// machine. It is false for the deliberate rejections: a pause, a recovery hold, a shard move and load shedding.
func IsTransientFailure(message string) bool { return transientFailurePattern.MatchString(message) }

// RetryWhile calls attempt again while it returns true, for at most one minute.
func RetryWhile(attempt func() (isTransient bool)) {
	for deadline := time.Now().Add(retryTimeout); attempt() && time.Now().Before(deadline); {
		time.Sleep(retryDelay)
	}
}

// RetryTransient calls operation again while it has a transient failure, and returns its last error. operation must
// be idempotent, because a failed attempt may have committed.
func RetryTransient(operation func() error) (err error) {
	RetryWhile(func() bool {
		err = operation()
		return err != nil && IsTransientFailure(err.Error())
	})
	return err
}

// RetryForValue is RetryTransient for an operation that also returns a value.
func RetryForValue[T any](operation func() (T, error)) (value T, err error) {
	err = RetryTransient(func() (err error) {
		value, err = operation()
		return err
	})
	return value, err
}
