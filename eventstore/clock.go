package eventstore

import (
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Business time is the database's clock, and a shard's time never decreases. One event written while
// that clock is far ahead would keep the shard ahead, so every write compares it with the node's clock.
const (
	// maxClockSkew is how far the database's clock may be from the node's.
	maxClockSkew = time.Minute
	// A step of the node's own clock over maxImmediateStep counts only after it has lasted for
	// stepConfirmationPeriod, because Postgres may run on the same machine and share the fault.
	maxImmediateStep       = 5 * time.Second
	stepConfirmationPeriod = 30 * time.Second
)

// A stepFilter removes short-lived steps from a wall clock, by comparing it with the monotonic clock.
type stepFilter struct {
	mutex          sync.Mutex
	acceptedOffset time.Duration
	isStepPending  bool
	stepSeenAt     time.Duration
}

// filter takes the time that has elapsed on each clock since one instant, and returns the plausible elapsed wall time.
func (f *stepFilter) filter(wall, monotonic time.Duration) time.Duration {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	offset := wall - monotonic
	switch {
	case (offset - f.acceptedOffset).Abs() <= maxImmediateStep, f.isStepPending && monotonic-f.stepSeenAt >= stepConfirmationPeriod:
		f.acceptedOffset, f.isStepPending = offset, false
	case !f.isStepPending:
		f.isStepPending, f.stepSeenAt = true, monotonic
	}
	return monotonic + f.acceptedOffset
}

var (
	processStart = time.Now()
	nodeClock    stepFilter
)

func readNodeClock() time.Time {
	now := time.Now()
	wallStart := processStart.Round(0)
	return wallStart.Add(nodeClock.filter(now.Sub(wallStart), now.Sub(processStart)))
}

// checkClock rejects a database time that was read between the node's times earliest and latest, and is far from both.
func checkClock(databaseTime, earliest, latest time.Time) error {
	if databaseTime.Before(earliest.Add(-maxClockSkew)) || databaseTime.After(latest.Add(maxClockSkew)) {
		return domain.ErrUnavailable.WithDetailf("the database's clock reads %s and the node's %s, more than %s apart; nothing was changed",
			databaseTime.UTC().Format(time.RFC3339), latest.UTC().Format(time.RFC3339), maxClockSkew)
	}
	return nil
}

// queueClockCheck fails batch if the database's clock is implausibly far ahead. Queue it before statements that use now().
func queueClockCheck(batch *pgx.Batch) {
	batch.Queue(`SELECT check_clock($1)`, readNodeClock().Add(maxClockSkew))
}
