package loadshed

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Level is one degradation measure.
type Level int

// The levels.
const (
	ShedReads Level = iota + 1
	BypassRedis
	ThrottleAdmission

	Levels = int(ThrottleAdmission)
)

// A Mode is an operator's override of a level.
type Mode string

// The modes. Only Auto follows the level's signal.
const (
	Auto Mode = "auto"
	On   Mode = "on"
	Off  Mode = "off"
)

// A level activates as soon as its signal is high, and deactivates once the signal has been low for recoveryDelay.
type level struct {
	active        atomic.Bool
	recoveryDelay time.Duration
	isManual      bool // only an override deactivates it
	onChange      func(active bool)

	mu        sync.Mutex
	mode      Mode
	isTripped bool
	lowSince  time.Time
}

// observeSample records a sample, which may be neither high nor low.
func (l *level) observeSample(now time.Time, isHigh, isLow bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case isHigh || !isLow:
		l.isTripped, l.lowSince = l.isTripped || isHigh, time.Time{}
	case l.lowSince.IsZero():
		l.lowSince = now
	case now.Sub(l.lowSince) >= l.recoveryDelay && !l.isManual:
		l.isTripped = false
	}
	l.updateActive()
}

// setMode applies an override and discards earlier samples. A signal that is still high trips the level again.
func (l *level) setMode(mode Mode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mode, l.isTripped = mode, false
	l.updateActive()
}

func (l *level) updateActive() {
	isActive := l.mode == On || l.mode == Auto && l.isTripped
	if l.active.Load() != isActive {
		l.onChange(isActive)
		l.active.Store(isActive)
	}
}

func (l *level) getMode() Mode {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mode
}
