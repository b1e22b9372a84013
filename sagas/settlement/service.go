// Package settlement pays withdrawals: it groups each business day's withdrawals into a batch, submits them to a
// payment channel, and reconciles the channel's statement with the event log.
//
// It keeps no state outside the event log. A withdrawal belongs to one batch and one channel, keeps one transfer
// number and has one outcome, so every step is idempotent and can run on several nodes concurrently.
package settlement

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/text/currency"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// pageSize is the number of withdrawals in one read or one submission to a committer.
const pageSize = 1024

// Config is the ledger settings in the form that settlement uses.
type Config struct {
	WithdrawalPolicy domain.WithdrawalPolicy
	Calendar         Calendar
	// Channel is assigned to new batches. A batch keeps the channel with which it was opened.
	Channel domain.Channel
	// Provider identifies the payment provider behind the HTTP channel. It is assigned to new HTTP batches.
	Provider string
	// Sweep enables the automatic withdrawal of each day's winnings for users who saved a destination.
	Sweep bool
}

// NewConfig converts settings, whose time zone is zone. The error names the first invalid setting.
func NewConfig(settings *domain.Settings, zone *time.Location) (c Config, err error) {
	c = Config{WithdrawalPolicy: settings.WithdrawalPolicy(), Channel: settings.Channel, Provider: settings.Provider, Sweep: settings.Sweep}
	if unit, err := currency.ParseISO(string(c.WithdrawalPolicy.Currency)); err != nil || unit.String() != string(c.WithdrawalPolicy.Currency) {
		return c, fmt.Errorf("the currency of withdrawals must be an uppercase ISO 4217 code, not %q", c.WithdrawalPolicy.Currency)
	}
	if c.Channel != domain.ChannelFile && c.Channel != domain.ChannelHTTP {
		return c, fmt.Errorf("the channel must be %s or %s, not %q", domain.ChannelHTTP, domain.ChannelFile, c.Channel)
	}
	c.Calendar, err = NewCalendar(zone, settings.CutOff, settings.NonBusinessDays)
	return c, cmp.Or(err, c.WithdrawalPolicy.FeeRate.Validate())
}

// A Service builds, exports and reconciles batches. It is safe for concurrent use.
type Service struct {
	store      *eventstore.Store
	commands   *commands.Service
	onProgress func(rowCount int)
}

// New returns a Service that uses the settings of service. It calls onProgress with the number of rows processed
// since the previous call.
func New(store *eventstore.Store, service *commands.Service, onProgress func(rowCount int)) *Service {
	return &Service{store: store, commands: service, onProgress: onProgress}
}

// loadFromShard reads streams and keys of one shard.
func loadFromShard(ctx context.Context, store *eventstore.Store, shard int, load *eventstore.Load) error {
	return store.GetShardDatabase(shard).Load(ctx, []int{shard}, load)
}

func decodePayloads[E domain.Event](events []*eventstore.Event) (payloads []E, err error) {
	payloads = make([]E, len(events))
	for i, e := range events {
		if payloads[i], err = eventstore.DecodePayloadAs[E](e); err != nil {
			return nil, err
		}
	}
	return payloads, nil
}
