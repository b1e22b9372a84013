package audit

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A Query selects one page of a timeline.
type Query struct {
	At    time.Time // the time of the state, and the end of the timeline; zero means now
	After int64     // Next of the previous page
	Limit int       // events of an account, or claims of a packet
	// User, if set, narrows a packet's timeline to that user's claim.
	User domain.UserID
	// Newest puts an account's latest event first.
	Newest bool
}

// A Timeline is a state at an instant, and one page of the events that led to it.
type Timeline[State any] struct {
	At      time.Time
	State   State
	Entries []TimelineEntry
	Next    int64 // 0 on the last page
}

// An TimelineEntry is one event of a timeline. Data and After are in the current schema, so destinations are masked.
type TimelineEntry struct {
	At         time.Time           `json:"at"`
	Type       string              `json:"type"`
	Packet     domain.PacketID     `json:"packet_id,omitzero"`
	Withdrawal domain.WithdrawalID `json:"withdrawal_id,omitzero"`
	User       domain.UserID       `json:"user_id,omitzero"`
	Currency   domain.Currency     `json:"currency,omitzero"`
	Amount     int64               `json:"amount"`
	From       LedgerAccount       `json:"from,omitzero"`
	To         LedgerAccount       `json:"to,omitzero"`
	Fees       int64               `json:"fees,omitzero"` // the part of Amount that goes to fees, not to To
	Step       domain.Step         `json:"step,omitzero"`
	Outcome    string              `json:"outcome,omitzero"` // of the step: done, refused or undone
	Reason     string              `json:"reason,omitzero"`
	Actor      string              `json:"actor"`
	Trace      string              `json:"trace_id"`
	ID         uuid.UUID           `json:"event_id"`
	Shard      int                 `json:"shard"`
	Position   int64               `json:"position"`
	Stream     string              `json:"stream"`
	Data       jsontext.Value      `json:"data"`
	After      jsontext.Value      `json:"after"`
}

func newEntry(e *eventstore.Event) (TimelineEntry, error) {
	event := decodedEvent{Event: e}
	if violation := event.decode(); violation != nil {
		return TimelineEntry{}, event.attachLocation(violation)
	}
	entry := TimelineEntry{
		At: e.At, Type: e.Type, Packet: event.share.Packet, Withdrawal: event.withdrawalID, User: event.share.User, Currency: event.share.Currency, Amount: event.share.Amount,
		From: event.from, To: event.to, Fees: event.platformFee + event.channelFee, Step: event.rule.step, Reason: event.reason,
		Actor: e.Actor, Trace: e.Trace, ID: e.ID, Shard: e.Shard, Position: e.Position, Stream: e.Stream, Data: event.currentData, After: event.currentAfter,
	}
	switch {
	case event.rejectedStep != "":
		entry.Step, entry.Outcome = event.rejectedStep, "refused"
	case event.rule.isCompensation:
		entry.Outcome = "undone"
	case entry.Step != "":
		entry.Outcome = "done"
	}
	return entry, nil
}

// appendEntries appends an entry for each event that is not after q.At.
func (t *Timeline[State]) appendEntries(events []*eventstore.Event, q Query) error {
	for _, e := range events {
		if q.At.IsZero() || !e.At.After(q.At) {
			entry, err := newEntry(e)
			if err != nil {
				return err
			}
			t.Entries = append(t.Entries, entry)
			t.advanceTime(e)
		}
	}
	return nil
}

// advanceTime raises At to the time of e, because the database's clock can be ahead of this process's.
func (t *Timeline[State]) advanceTime(e *eventstore.Event) {
	if e.At.After(t.At) {
		t.At = e.At
	}
}

func (q Query) resolveTime() time.Time { return cmp.Or(q.At, time.Now()).UTC() }

// readPage reads a page of the stream up to the event last, and returns the cursor of the next page.
func (q Query) readPage(ctx context.Context, store *eventstore.Store, last *eventstore.Event, types []string) (events []*eventstore.Event, next int64, err error) {
	p := eventstore.StreamPageQuery{Shard: last.Shard, Stream: last.Stream, Types: types, From: q.After, NewestFirst: q.Newest, Limit: q.Limit + 1}
	if q.Newest && (p.From == 0 || p.From > last.Version) {
		p.From = last.Version + 1
	}
	events, err = store.ReadPage(ctx, p)
	events = slices.DeleteFunc(events, func(e *eventstore.Event) bool { return e.Version > last.Version })
	if len(events) > q.Limit {
		events, next = events[:q.Limit], events[q.Limit-1].Version
	}
	return events, next, err
}

// An AccountState is an account at an instant.
type AccountState struct {
	User    domain.UserID `json:"user_id"`
	Frozen  bool          `json:"frozen"`
	Wallets []Wallet      `json:"wallets"`
}

// A Wallet is an account's money in one currency.
type Wallet struct {
	Currency    domain.Currency `json:"currency"`
	Available   int64           `json:"available"`
	Pending     int64           `json:"pending"`
	Coupons     int64           `json:"coupons"`
	Withdrawing int64           `json:"withdrawing"`
	Reserved    int64           `json:"reserved,omitzero"` // for lost withdrawals
	// Totals since the account's first event.
	Deposited int64 `json:"deposited"`
	Sent      int64 `json:"sent"`
	Received  int64 `json:"received"`
	Withdrawn int64 `json:"withdrawn"`
	Fees      int64 `json:"fees"`
}

// ReadAccountTimeline returns a page of an account's timeline. An account that was never used has no wallets.
func ReadAccountTimeline(ctx context.Context, store *eventstore.Store, user domain.UserID, q Query) (*Timeline[AccountState], error) {
	t := &Timeline[AccountState]{At: q.resolveTime(), State: AccountState{User: user}}
	last, err := store.FindLastEventAt(ctx, computeUserShard(user), eventstore.FormatAccountStream(user), q.At)
	if err != nil || last == nil {
		return t, err
	}
	t.advanceTime(last)
	var state domain.AccountState
	if err := last.DecodeState(&state); err != nil {
		return nil, err
	}
	t.State.Frozen = state.Frozen
	for _, w := range state.Wallets {
		t.State.Wallets = append(t.State.Wallets, Wallet{
			w.Currency, w.Available, w.Pending, w.Coupons, w.Withdrawing, w.Reserved,
			w.Deposited, w.SentAmount, w.ReceivedAmount, w.Withdrawn, w.PlatformFees + w.ChannelFees,
		})
	}
	var events []*eventstore.Event
	events, t.Next, err = q.readPage(ctx, store, last, nil)
	if err != nil {
		return nil, err
	}
	return t, t.appendEntries(events, q)
}

// ParseInstant reads RFC 3339, or a plain date, which means the last instant of that day in zone.
func ParseInstant(text string, zone *time.Location) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		// Search from noon, which exists on every day, for the first minute of the next date.
		end := time.Date(day.Year(), day.Month(), day.Day(), 12, 0, 0, 0, zone)
		for end.Day() == day.Day() {
			end = end.Add(time.Minute)
		}
		return end.Add(-time.Microsecond), nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil || t.IsZero() {
		return t, errors.New("must be a date such as 2027-02-06, or a time such as 2027-02-06T20:00:00+08:00")
	}
	return t, nil
}
