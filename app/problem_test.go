package app

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

func TestErrorReporter_LogsOutageCauseOnceAndHidesIt(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	reporter := NewErrorReporter(slog.New(slog.NewTextHandler(&log, nil)))
	reporter.outageLimit.Interval = time.Hour
	reporter.Report(t.Context(), new(Call), "/", domain.ErrUnavailable.WithDetailf("claiming is paused"))
	require.Empty(t, log.String())
	for range 2 {
		problem := reporter.Report(t.Context(), new(Call), "/", domain.ErrUnavailable.WithCause(errors.New("db7 is down")))
		require.Equal(t, domain.ErrUnavailable.Detail, problem.Detail)
	}
	require.Equal(t, 1, strings.Count(log.String(), "db7 is down"))
}

func TestErrorReporter_HidesInternalError(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	call := new(Call)
	problem := NewErrorReporter(slog.New(slog.NewTextHandler(&log, nil))).Report(t.Context(), call, "/", errors.New("nil map"))
	require.Equal(t, CodeInternal, problem.Code)
	require.NotContains(t, problem.Detail, "nil map")
	require.Contains(t, problem.Detail, call.TraceID())
	require.Contains(t, log.String(), "nil map")
}
