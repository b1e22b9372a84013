package loadshed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A simulation is one shard under the default thresholds, on a simulated clock. Its sagas starve while
// claims saturate the committer, advance their cursor in steps, and append their own events after each claim.
type simulation struct {
	rateEstimator
	level    level
	now      time.Time
	capacity float64 // payouts per second

	log                      []bool // true for a claim
	cursor                   int
	credit                   float64
	admittedCount, paidCount int64
	limit                    float64
}

func newSimulation(capacity float64) *simulation {
	m := &simulation{now: time.Now(), capacity: capacity, level: level{mode: Auto, recoveryDelay: DefaultConfig.RecoveryDelay, onChange: func(bool) {}}}
	m.rateEstimator = rateEstimator{config: DefaultConfig, lastUpdate: m.now}
	m.simulate(0, time.Second)
	return m
}

func (m *simulation) simulate(offered float64, d time.Duration) (wasThrottled bool) {
	step := DefaultConfig.Interval.Seconds()
	for end := m.now.Add(d); m.now.Before(end); {
		m.now = m.now.Add(DefaultConfig.Interval)
		rate := offered
		if m.level.active.Load() {
			rate, wasThrottled = min(rate, m.limit), true
		}
		for range int(rate * step) {
			m.log, m.admittedCount = append(m.log, true), m.admittedCount+1
		}
		if rate > 2*m.capacity {
			m.credit += m.capacity * step / 10
		} else {
			m.credit += m.capacity * step
		}
		for ; m.credit >= 4000; m.credit -= 4000 {
			for left := 4000; left > 0 && m.cursor < len(m.log); m.cursor++ {
				if m.log[m.cursor] {
					m.log, m.paidCount, left = append(m.log, false, false), m.paidCount+1, left-1
				}
			}
		}
		m.observeShard(0, headSample{int64(len(m.log)), m.admittedCount, m.now}, int64(m.cursor))
		_, age := m.getBacklogAges(m.now)
		m.limit = m.updateRate(m.now, age, m.level.active.Load())
		m.level.observeSample(m.now, age > DefaultConfig.Lag, age < m.getRecoveryLag())
	}
	return wasThrottled
}

func TestRateEstimator_DoesNotThrottleShortBurst(t *testing.T) {
	require.False(t, newSimulation(12_000).simulate(150_000, 5*time.Second))
}

func TestRateEstimator_DoesNotThrottleWhileConsumerIsDown(t *testing.T) {
	m := newSimulation(12_000)
	m.simulate(30_000, 3*time.Second) // the consumer stops with a backlog
	m.capacity = 0
	require.False(t, m.simulate(1000, time.Hour))
	require.LessOrEqual(t, len(m.shards[0].pending), maxPendingSamples)
	oldestAge, _ := m.getBacklogAges(m.now)
	require.InDelta(t, time.Hour.Seconds(), oldestAge.Seconds(), 4)
}

func TestRateEstimator_BoundsLagUnderOverloadAndRecovers(t *testing.T) {
	const capacity = 12_000
	m := newSimulation(capacity)
	m.simulate(3*capacity, 15*time.Second)
	peak := m.admittedCount - m.paidCount
	for minute := range 10 {
		before := m.admittedCount
		m.simulate(3*capacity, time.Minute)
		require.Greater(t, float64(m.admittedCount-before)/60, 0.8*capacity, "goodput in minute %d", minute)
		require.LessOrEqual(t, m.admittedCount-m.paidCount, peak, "backlog after minute %d", minute)
		require.True(t, m.level.active.Load())
	}
	require.Less(t, m.admittedCount-m.paidCount, int64(DefaultConfig.Lag.Seconds()*capacity))
	m.simulate(capacity/2, time.Minute)
	require.False(t, m.level.active.Load())
}

func TestRateEstimator_ResetsAfterRestore(t *testing.T) {
	m := newSimulation(0)
	m.simulate(1000, time.Minute)
	m.log = nil
	m.simulate(0, time.Second)
	oldestAge, _ := m.getBacklogAges(m.now)
	require.Zero(t, oldestAge)
}

func TestLevel_DeactivatesOnlyAfterRecoveryDelay(t *testing.T) {
	for _, manual := range []bool{false, true} {
		l, now := &level{mode: Auto, recoveryDelay: 2 * time.Second, isManual: manual, onChange: func(bool) {}}, time.Now()
		applySamples := func(signal string) (states string) {
			for _, s := range signal {
				now = now.Add(time.Second)
				l.observeSample(now, s == 'H', s == 'l')
				states += map[bool]string{true: "#", false: "."}[l.active.Load()]
			}
			return states
		}
		require.Equal(t, "..######", applySamples("l-Hll-ll"))
		require.Equal(t, map[bool]string{false: "..", true: "##"}[manual], applySamples("l-"))
		l.setMode(Auto)
		require.Equal(t, ".#", applySamples("lH"))
		l.setMode(Off)
		require.Equal(t, "..", applySamples("HH"))
		l.setMode(On)
		require.Equal(t, "####", applySamples("llll"))
	}
}

func TestPacer_BoundsQueue(t *testing.T) {
	p, now := pacer{rate: 100}, time.Now()
	waitingCount := 0
	for wait, ok := p.reserveSlot(now, 1); ok; wait, ok = p.reserveSlot(now, 1) {
		require.InDelta(t, time.Duration(waitingCount)*10*time.Millisecond, wait, float64(slotGranularity))
		waitingCount++
	}
	require.Equal(t, 31, waitingCount)

	now = now.Add(time.Hour) // idle time earns no burst
	_, ok := p.reserveSlot(now, 1000)
	require.True(t, ok, "a batch of any size gets a slot")
	_, ok = p.reserveSlot(now.Add(9*time.Second), 1)
	require.False(t, ok)
	_, ok = p.reserveSlot(now.Add(10*time.Second), 1)
	require.True(t, ok)
}

func TestSuccessRate_IgnoresSoldOutAndExpiresFailures(t *testing.T) {
	now := time.Now()
	m := &metrics{recentSamples: []outcomeSample{{at: now}}}
	m.claimCounts[outcomeWon].Add(1)
	m.claimCounts[outcomeSoldOut].Add(97)
	m.claimCounts[outcomeFailed].Add(2)
	require.InDelta(t, 0.98, m.computeSuccessRate(now.Add(time.Second)), 1e-9)
	require.InDelta(t, 1, m.computeSuccessRate(now.Add(2*time.Minute)), 1e-9)
}
