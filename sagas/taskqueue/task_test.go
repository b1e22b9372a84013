package taskqueue

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestComputeBackoff(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		attempts           int
		maxDelay, expected time.Duration
	}{
		{0, time.Hour, time.Second},
		{1, time.Hour, time.Second},
		{4, time.Hour, 8 * time.Second},
		{4, 3 * time.Second, 3 * time.Second},
		{1_000_000, time.Hour, MaxBackoff},
	} {
		delay := ComputeBackoff(c.attempts, c.maxDelay)
		require.GreaterOrEqual(t, delay, c.expected, "%+v", c)
		require.LessOrEqual(t, delay, c.expected+c.expected/5, "%+v", c)
	}
}

func TestNewJSONHandler_DecodesPayload(t *testing.T) {
	t.Parallel()
	var payloads []int
	handle := NewJSONHandler(func(_ context.Context, _ *Task, payload int) error {
		payloads = append(payloads, payload)
		return nil
	})
	require.NoError(t, handle(t.Context(), &Task{Payload: []byte("7")}))
	require.ErrorContains(t, handle(t.Context(), &Task{Payload: []byte("invalid")}), "read the task's payload")
	require.Equal(t, []int{7}, payloads)
}
