package commands

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBurstDetector_StartsAfterMinAndEndsAfterMaxDuration(t *testing.T) {
	var detector burstDetector
	now := time.Now()
	observeFor := func(d time.Duration, queueDepth int) (isBurst bool) {
		for end := now.Add(d); now.Before(end); now = now.Add(burstGapTolerance / 5) {
			isBurst = detector.observeQueueDepth(queueDepth, now)
		}
		return isBurst
	}
	require.False(t, observeFor(2*minBurstDuration, burstQueueDepth-1))
	require.False(t, observeFor(minBurstDuration/2, burstQueueDepth))
	require.True(t, observeFor(minBurstDuration, burstQueueDepth))
	require.True(t, observeFor(burstGapTolerance/2, 0), "a gap below burstGapTolerance must not end the burst")
	require.True(t, observeFor(burstGapTolerance/5, burstQueueDepth))
	detector.skipInterval(now, now.Add(4*burstGapTolerance))
	now = now.Add(4 * burstGapTolerance)
	require.True(t, observeFor(burstGapTolerance/5, 0), "a batch of payouts must not end the burst")
	require.False(t, observeFor(burstGapTolerance, 0))
	require.False(t, observeFor(minBurstDuration/2, burstQueueDepth), "minBurstDuration applies again after a gap")
	require.False(t, observeFor(maxBurstDuration, burstQueueDepth))
	observeFor(burstResetInterval/2, 0)
	require.False(t, observeFor(2*minBurstDuration, burstQueueDepth), "a deep queue within burstResetInterval is sustained load")
	observeFor(burstResetInterval, 0)
	require.True(t, observeFor(2*minBurstDuration, burstQueueDepth))
}

func TestQueue_DefersBackgroundCommandsWithoutStarvation(t *testing.T) {
	step, now := &command{isBackground: true}, time.Now()
	q := commandQueue{capacity: 9, burstDetector: &burstDetector{burstStartedAt: now, continuousSince: now.Add(-2 * minBurstDuration), lastDeepQueueAt: now.Add(time.Hour)}, lastBackgroundAt: now.Add(time.Hour)}
	claim := &command{}
	for _, detector := range []*command{step, claim} {
		_, err := q.enqueue(detector)
		require.NoError(t, err)
	}
	require.Equal(t, []*command{claim}, q.dequeueBatch(nil))
	q.lastBackgroundAt = now.Add(-maxBackgroundDelay)
	require.Equal(t, []*command{step}, q.dequeueBatch(nil))
}
