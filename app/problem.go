package app

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
)

// CodeInternal is the code of every error that is not a domain.Error.
const CodeInternal = "internal"

// A Problem is the part of an error that the caller may see. Each transport maps Code to its own status.
type Problem struct {
	Code, Detail string
	// RetryAfterSeconds is the wait that a rate limit requires, and 0 for other errors.
	RetryAfterSeconds int64
	// IsReplayed is true for a rejection that was stored with the request's idempotency key.
	IsReplayed bool
}

// An ErrorReporter converts errors to problems, and logs the causes that a Problem omits.
type ErrorReporter struct {
	log         *slog.Logger
	outageLimit rate.Sometimes
}

// NewErrorReporter returns a reporter that logs every internal error, and one outage in 5 seconds.
func NewErrorReporter(log *slog.Logger) *ErrorReporter {
	return &ErrorReporter{log: log, outageLimit: rate.Sometimes{Interval: 5 * time.Second}}
}

// Report returns the Problem for err, which ended call on route.
func (r *ErrorReporter) Report(ctx context.Context, call *Call, route string, err error) Problem {
	rejection, ok := errors.AsType[*domain.Error](err)
	if !ok {
		r.log.Error("a request failed", "labels.route", route, "trace.id", call.TraceID(), "error.message", err.Error())
		return Problem{Code: CodeInternal, Detail: "the service failed; its log has the cause under trace id " + call.TraceID()}
	}
	if rejection.Is(domain.ErrUnavailable) && err.Error() != rejection.Error() && ctx.Err() == nil {
		r.outageLimit.Do(func() {
			r.log.Warn("a request was rejected as unavailable", "labels.route", route, "trace.id", call.TraceID(), "error.message", err.Error())
		})
	}
	limited, _ := errors.AsType[rateLimitError](err)
	return Problem{rejection.Code, rejection.Detail, limited.retryAfterSeconds, errors.Is(err, commands.ErrRejectionReplayed)}
}
