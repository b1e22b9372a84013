package queries

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// A Disclosure selects whether destinations are shown masked or in clear text.
type Disclosure bool

// A destination whose clear values were erased, or do not match their commitment, is always shown masked.
const (
	ShowMasked Disclosure = false
	ShowClear  Disclosure = true
)

// A DestinationView is a destination for display, in either form. It is never used for a payment.
type DestinationView struct {
	Account string `json:"destination"`
	Holder  string `json:"holder_name,omitzero"`
}

func newMaskedView(masked domain.MaskedDestination) DestinationView {
	return DestinationView{string(masked.MaskedAccount), string(masked.MaskedHolder)}
}

// A Withdrawal is a withdrawal as the API and the CLI show it.
type Withdrawal struct {
	ID          domain.WithdrawalID `json:"withdrawal_id"`
	User        domain.UserID       `json:"user_id"`
	Currency    domain.Currency     `json:"currency"`
	Amount      int64               `json:"amount"`
	Net         int64               `json:"net"`
	PlatformFee int64               `json:"platform_fee"`
	ChannelFee  int64               `json:"channel_fee"`
	DestinationView
	Status    domain.WithdrawalStatus `json:"status"`
	Batch     domain.BatchID          `json:"batch_id,omitzero"`
	Channel   domain.Channel          `json:"channel,omitzero"`
	Reference string                  `json:"reference,omitzero"`
	Reason    string                  `json:"reason,omitzero"`
	CreatedAt time.Time               `json:"created_at"`
}

// NewWithdrawal returns w with the given form of its destination.
func NewWithdrawal(w domain.WithdrawalState, destination DestinationView) Withdrawal {
	return Withdrawal{
		ID: w.ID, User: w.User, Currency: w.Currency, Amount: w.Amount, Net: w.Net, PlatformFee: w.PlatformFee, ChannelFee: w.ChannelFee,
		DestinationView: destination, Status: w.Status, Batch: w.Batch, Channel: w.Channel, Reference: w.Reference, Reason: w.Reason, CreatedAt: w.RequestedAt,
	}
}

// readWithdrawals returns the withdrawals of ids in the same order.
func readWithdrawals(ctx context.Context, store *eventstore.Store, disclosure Disclosure, ids ...domain.WithdrawalID) ([]Withdrawal, error) {
	states, err := settlement.LoadWithdrawals(ctx, store, ids)
	if err != nil {
		return nil, err
	}
	var disclosed []domain.Withdrawal
	for _, w := range states {
		if disclosure == ShowClear && w.ID != "" {
			disclosed = append(disclosed, w.Withdrawal)
		}
	}
	destinations, err := store.ReadWithdrawalDestinations(ctx, disclosed...)
	if err != nil {
		return nil, WrapStoreError(err)
	}
	views := make([]Withdrawal, len(states))
	for i, w := range states {
		views[i] = NewWithdrawal(w, newMaskedView(w.MaskedDestination))
		if destination, ok := destinations[w.ID]; ok {
			views[i].DestinationView = DestinationView(destination)
		}
	}
	return views, nil
}

// GetWithdrawal returns one of user's withdrawals.
func GetWithdrawal(ctx context.Context, store *eventstore.Store, disclosure Disclosure, user domain.UserID, id domain.WithdrawalID) (Withdrawal, error) {
	if err := user.Check("user_id"); err != nil {
		return Withdrawal{}, err
	}
	withdrawals, err := readWithdrawals(ctx, store, disclosure, id)
	if err != nil {
		return Withdrawal{}, err
	}
	if withdrawals[0].User != user {
		return Withdrawal{}, domain.ErrNotFound.WithDetailf("the user has no such withdrawal")
	}
	return withdrawals[0], nil
}

// ListWithdrawals returns a page of user's withdrawals, newest first. nextCursor is empty on the last page.
func ListWithdrawals(ctx context.Context, store *eventstore.Store, disclosure Disclosure, user domain.UserID, cursor string, limit int) (page []Withdrawal, nextCursor string, err error) {
	beforeVersion, err := parseIntegerCursor(cursor, math.MaxInt64)
	if err := cmp.Or(err, user.Check("user_id")); err != nil {
		return nil, "", err
	}
	events, err := store.ListUserWithdrawals(ctx, user, beforeVersion, limit+1)
	if err != nil {
		return nil, "", WrapStoreError(err)
	}
	events, nextCursor = splitPage(events, limit)
	ids := make([]domain.WithdrawalID, len(events))
	for i, e := range events {
		request, err := eventstore.DecodePayloadAs[domain.WithdrawalRequested](e)
		if err != nil {
			return nil, "", err
		}
		ids[i] = request.ID
	}
	page, err = readWithdrawals(ctx, store, disclosure, ids...)
	return page, nextCursor, err
}

// parseIntegerCursor parses a positive integer, or returns start for an empty cursor.
func parseIntegerCursor(cursor string, start int64) (int64, error) {
	if cursor == "" {
		return start, nil
	}
	n, ok := domain.ParseSerial("", cursor)
	if !ok {
		return 0, errCursor
	}
	return n, nil
}

// splitPage takes up to limit+1 events of one stream, and returns the page and the cursor of the next page.
func splitPage(events []*eventstore.Event, limit int) ([]*eventstore.Event, string) {
	if len(events) <= limit {
		return events, ""
	}
	return events[:limit], strconv.FormatInt(events[limit-1].Version, 10)
}

// GetDestination returns the saved destination to which user's winnings are swept.
func GetDestination(ctx context.Context, store *eventstore.Store, disclosure Disclosure, user domain.UserID) (DestinationView, error) {
	if err := user.Check("user_id"); err != nil {
		return DestinationView{}, err
	}
	stream := eventstore.FormatDestinationStream(user)
	load := eventstore.Load{Last: []string{stream}}
	db := store.GetShardDatabase(user.Shard())
	if err := db.Load(ctx, []int{user.Shard()}, &load); err != nil {
		return DestinationView{}, WrapStoreError(err)
	}
	var masked domain.MaskedDestination
	last := load.LastByStream[stream]
	if last != nil {
		if err := last.DecodeState(&masked); err != nil {
			return DestinationView{}, err
		}
	}
	if masked.MaskedAccount == "" {
		return DestinationView{}, domain.ErrNotFound.WithDetailf("the user has saved no destination")
	}
	if disclosure == ShowMasked {
		return newMaskedView(masked), nil
	}
	destinations, err := db.ReadSavedDestinations(ctx, last)
	if destination, ok := destinations[stream]; ok {
		return DestinationView(destination), nil
	}
	return newMaskedView(masked), WrapStoreError(err)
}
