package settlement

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Calendar divides time into business days. Each one lasts from the cut-off of the previous business day
// (inclusive) to its own cut-off (exclusive).
type Calendar struct {
	Zone *time.Location

	cutOffMinutes int // minutes after midnight; 0 means 24:00
	holidays      map[domain.Day]bool
	isWeekend     [7]bool
}

const minutesPerDay = 24 * 60

// NewCalendar returns the calendar of zone. cutOff is a time such as "16:00" or "24:00". Each element of
// nonBusinessDays is a date or the name of a weekday.
func NewCalendar(zone *time.Location, cutOff string, nonBusinessDays []string) (Calendar, error) {
	c := Calendar{Zone: zone, holidays: map[domain.Day]bool{}}
	if cutOff != "24:00" {
		clock, err := time.Parse("15:04", cutOff)
		c.cutOffMinutes = clock.Hour()*60 + clock.Minute()
		if err != nil || c.cutOffMinutes == 0 {
			return c, fmt.Errorf("the cut-off must be a time from 00:01 to 24:00, not %q", cutOff)
		}
	}
	for _, text := range nonBusinessDays {
		if weekday, ok := parseWeekday(strings.TrimSpace(text)); ok {
			c.isWeekend[weekday] = true
		} else if day, err := ParseDay(strings.TrimSpace(text)); err == nil {
			c.holidays[day] = true
		} else {
			return c, fmt.Errorf("a non-business day must be a date such as 2027-10-01 or a weekday such as sunday, not %q", text)
		}
	}
	if c.isWeekend == [7]bool{true, true, true, true, true, true, true} {
		return c, errors.New("the non-business days must not include all seven weekdays")
	}
	return c, nil
}

func parseWeekday(text string) (time.Weekday, bool) {
	for weekday := time.Sunday; weekday <= time.Saturday; weekday++ {
		if strings.EqualFold(text, weekday.String()) || strings.EqualFold(text, weekday.String()[:3]) {
			return weekday, true
		}
	}
	return 0, false
}

// ParseDay parses a date such as 2027-01-31.
func ParseDay(text string) (domain.Day, error) {
	date, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a date such as 2027-01-31", text)
	}
	return domain.GetDay(date, time.UTC), nil
}

// FormatDay is the inverse of ParseDay.
func FormatDay(day domain.Day) string { return getTimeOnDay(day, 0, time.UTC).Format(time.DateOnly) }

func getTimeOnDay(day domain.Day, minutes int, zone *time.Location) time.Time {
	return time.Date(int(day/10000), time.Month(day/100%100), int(day%100), 0, minutes, 0, 0, zone)
}

// GetCutOff returns the time at which day ends. If a zone transition skips that time, day ends at the transition.
func (c *Calendar) GetCutOff(day domain.Day) time.Time {
	minutes := cmp.Or(c.cutOffMinutes, minutesPerDay)
	endTime := getTimeOnDay(day, minutes, c.Zone)
	if _, offset := endTime.Zone(); endTime.Unix()+int64(offset) < getTimeOnDay(day, minutes, time.UTC).Unix() {
		_, endTime = endTime.ZoneBounds()
	}
	return endTime
}

// GetBusinessDay returns the business day that contains t.
func (c *Calendar) GetBusinessDay(t time.Time) domain.Day {
	day := c.getAdjacentBusinessDay(domain.GetDay(t, c.Zone), -1)
	for !t.Before(c.GetCutOff(day)) {
		day = c.getAdjacentBusinessDay(day, 1)
	}
	return day
}

func (c *Calendar) isBusinessDay(day domain.Day) bool {
	return !c.holidays[day] && !c.isWeekend[getTimeOnDay(day, 0, time.UTC).Weekday()]
}

// getAdjacentBusinessDay returns the next business day if direction is 1, and the previous one if it is -1.
func (c *Calendar) getAdjacentBusinessDay(day domain.Day, direction int) domain.Day {
	for {
		day = domain.GetDay(getTimeOnDay(day, direction*minutesPerDay, time.UTC), time.UTC)
		if c.isBusinessDay(day) {
			return day
		}
	}
}
