package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/internal/schedule"
)

// Purge configures the daily purge. A zero field takes its value from DefaultPurge.
type Purge struct {
	TimeOfDay          string // HH:MM in the ledger's time zone
	Retention, Timeout time.Duration
}

// DefaultPurge runs at night and retains one week.
var DefaultPurge = Purge{TimeOfDay: "02:00", Retention: 7 * 24 * time.Hour, Timeout: 30 * time.Minute}

func (p Purge) parseSchedule(zone *time.Location) (schedule.Schedule, error) {
	nextRun, err := schedule.NewDaily(cmp.Or(p.TimeOfDay, DefaultPurge.TimeOfDay), zone)
	if err != nil {
		return nil, fmt.Errorf("--purge-at: %w", err)
	}
	return nextRun, nil
}

func (p Purge) validate() error {
	switch {
	case p.Retention != 0 && p.Retention < time.Hour:
		return errors.New("--purge-after must be at least 1h, so that no fingerprint is deleted within its deduplication window")
	case p.Timeout < 0:
		return errors.New("--purge-limit must not be negative")
	}
	_, err := p.parseSchedule(nil)
	return err
}

func (n *Node) startPurge(ctx context.Context) error {
	p := n.config.Purge
	if !n.config.hasRole(Sagas) {
		return nil
	}
	nextRun := func(now time.Time) time.Time {
		daily, _ := p.parseSchedule(n.Commands.Zone()) // validate has checked the time of day
		return daily(now)
	}
	startWorkers(ctx, "purge", n.Jobs.NewRunner(schedule.Job{
		Name: "purge", Schedule: nextRun, Timeout: cmp.Or(p.Timeout, DefaultPurge.Timeout), RetryInterval: 30 * time.Minute,
		Run: func(ctx context.Context, _ time.Time) error {
			return n.Sagas.Purge(ctx, cmp.Or(p.Retention, DefaultPurge.Retention))
		},
	}))
	return nil
}
