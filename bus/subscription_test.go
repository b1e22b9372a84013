package bus

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSubscriptionHealth_RejoinsWhenPartitionsStall(t *testing.T) {
	var h subscriptionHealth
	period := func(hasReceived, stalled bool) bool {
		h.hasReceived = h.hasReceived || hasReceived
		return h.endPeriod(stalled)
	}
	require.False(t, period(false, false), "the log is idle")
	for range 2 {
		require.False(t, period(true, false))
		for range maxStalledPeriods - 1 {
			require.False(t, period(true, true), "another node may only be slow")
		}
	}
	require.True(t, period(true, true))

	h = subscriptionHealth{}
	require.False(t, period(true, true))
	require.True(t, period(false, true), "nothing at all arrives")
}
