// Package loop has helpers for background workers: a sleep that a context can cancel, and a logger that throttles
// a recurring error.
package loop

import (
	"context"
	"log/slog"
	"time"
)

// SleepContext waits for d, or until wake (which may be nil) signals. It returns false if ctx has ended.
func SleepContext(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A ThrottledErrorLogger logs the errors of one job: the first immediately, then at most one every 30 seconds. It
// is not safe for concurrent use.
type ThrottledErrorLogger struct {
	Log     *slog.Logger
	Message string // the log message

	lastLoggedAt time.Time
}

// LogError logs err, which may be nil, and reports whether it is non-nil. An error after ctx has ended is caused
// by the shutdown, and is not logged.
func (t *ThrottledErrorLogger) LogError(ctx context.Context, err error) (failed bool) {
	if err != nil && ctx.Err() == nil && time.Since(t.lastLoggedAt) > 30*time.Second {
		t.lastLoggedAt = time.Now()
		t.Log.Warn(t.Message, "error.message", err.Error())
	}
	return err != nil
}
