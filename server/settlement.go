package server

import (
	"context"
	"errors"
	"time"

	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/schedule"
	"github.com/hongbao-ledger/hongbao/internal/trace"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// Defaults of the HTTP channel.
const (
	DefaultChannelRate    = 50
	DefaultChannelTimeout = 5 * time.Second
)

// Settlement configures how a node pays withdrawals.
type Settlement struct {
	// Interval is how often the cluster checks for a day to settle. 0 leaves that to "hongbao settle run".
	Interval time.Duration

	// Endpoint is the HTTP channel, with its maximum calls per second and the timeout of one call.
	Endpoint Endpoint
	Rate     float64
	Timeout  time.Duration
}

func (c *Config) validateSettlement() error {
	switch s := &c.Settlement; {
	case s.Interval < 0 || s.Timeout < 0:
		return errors.New("--settle-every and --channel-timeout must not be negative")
	case s.Rate != 0 && !(s.Rate >= 0.1 && s.Rate <= 100_000):
		return errors.New("--channel-rate must be from 0.1 to 100000")
	case c.Settings.Values.Channel == domain.ChannelHTTP && s.Endpoint.URL == "" && c.hasRole(Sagas):
		return errors.New("set --channel-url, or --channel file")
	}
	return settings.Validate(c.Settings.Values)
}

// startSettlement schedules the daily settlement run.
func (n *Node) startSettlement(ctx context.Context) error {
	c := n.config.Settlement
	n.Settlement = settlement.New(n.Store, n.Commands, func(int) {})
	if c.Interval > 0 && n.config.hasRole(Sagas) {
		startWorkers(ctx, "settlement", n.Jobs.NewRunner(schedule.Job{
			Name: "settlement", Schedule: schedule.NewPeriodic(c.Interval), PollInterval: min(c.Interval, time.Second), RetryInterval: min(c.Interval, time.Minute),
			Run: func(ctx context.Context, _ time.Time) error {
				sealed, err := n.Settlement.Run(ctx, commands.Metadata{Actor: commands.SagaActor, Trace: trace.NewID()}, 0, false)
				for _, id := range sealed {
					n.config.Log.Info("sealed a batch", "labels.batch_id", id)
				}
				return err
			},
		}))
	}
	return nil
}
