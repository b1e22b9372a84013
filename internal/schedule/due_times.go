package schedule

import (
	"fmt"
	"time"
)

// A Schedule returns the latest due time that is not after now.
type Schedule func(now time.Time) time.Time

// NewPeriodic returns a Schedule that is due at each multiple of period, which must be positive. All nodes agree on these times.
func NewPeriodic(period time.Duration) Schedule {
	return func(now time.Time) time.Time { return now.Truncate(period) }
}

// NewDaily returns a Schedule that is due once on each calendar day of zone (nil is UTC), at a time of day such as
// "02:00". That includes days on which daylight saving time skips or repeats that time.
func NewDaily(at string, zone *time.Location) (Schedule, error) {
	clock, err := time.Parse("15:04", at)
	if err != nil {
		return nil, fmt.Errorf("%q is not a time of day such as 02:00", at)
	}
	if zone == nil {
		zone = time.UTC
	}
	return func(now time.Time) time.Time {
		year, month, day := now.In(zone).Date()
		for day++; ; day-- { // If midnight is skipped, tomorrow's due time can resolve to today.
			if due := time.Date(year, month, day, clock.Hour(), clock.Minute(), 0, 0, zone); !due.After(now) {
				return due
			}
		}
	}, nil
}
