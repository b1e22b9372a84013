package queries

import (
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// This file defines the public form of events. It is an allow list of fields, so no new event type can
// expose a digest, a request hash or an operator's note.

// An Activity is an event of an account as its user may see it.
type Activity struct {
	// ID is the event's version in the account's stream.
	ID   int64     `json:"id,string"`
	Type string    `json:"type"`
	At   time.Time `json:"at"`

	Packet          domain.PacketID `json:"packet_id,omitzero"`
	Withdrawal      string          `json:"withdrawal_id,omitzero"`
	Currency        domain.Currency `json:"currency,omitzero"`
	Amount          int64           `json:"amount,omitzero"`
	Sender          domain.UserID   `json:"sender_id,omitzero"`
	CouponExpiresAt time.Time       `json:"coupon_expires_at,omitzero"`
	Reason          string          `json:"reason,omitzero"` // why a payout failed
}

func decodeActivity(e *eventstore.Event) (Activity, error) {
	var payload struct {
		ID any `json:"id"` // shadows Activity.ID
		Activity
	}
	err := e.DecodeData(&payload)
	a := payload.Activity
	a.ID, a.Type, a.At = e.Version, e.Type, e.At
	if e.Type != (domain.FailureNotified{}).Type() {
		a.Reason = ""
	}
	return a, err
}

// accountUpdate is a message of a user's stream. The balances are in the activity's currency.
type accountUpdate struct {
	Activity
	Available *int64 `json:"available,omitzero"`
	Coupons   *int64 `json:"coupons,omitzero"`
}

// packetUpdate is a message of a packet's stream.
type packetUpdate struct {
	ID   int64     `json:"id,string"`
	Type string    `json:"type"`
	At   time.Time `json:"at"`

	Claim          *domain.Claim `json:"claim,omitzero"`
	ClaimedCount   int64         `json:"claimed_count"`
	ClaimedAmount  int64         `json:"claimed_amount"`
	PaidCount      int64         `json:"paid_count"`
	RefundedAmount int64         `json:"refunded_amount"`
	Status         domain.Status `json:"status,omitzero"`
	Luckiest       domain.UserID `json:"luckiest_user_id,omitzero"`
	Seed           string        `json:"seed,omitzero"`
}

// buildUpdate returns the message for an event, or nil if its descriptor hides it.
func buildUpdate(e *eventstore.Event) (any, error) {
	switch descriptor := domain.GetDescriptor(e.Type); {
	case descriptor.Visibility == domain.Hidden:
		return nil, nil
	case descriptor.Stream == domain.PacketStream:
		return buildPacketUpdate(e)
	}
	activity, err := decodeActivity(e)
	if err != nil || activity.Currency == "" {
		return &activity, err
	}
	var state domain.AccountState
	err = e.DecodeState(&state)
	w := state.GetWallet(activity.Currency)
	return &accountUpdate{activity, &w.Available, &w.Coupons}, err
}

func buildPacketUpdate(e *eventstore.Event) (any, error) {
	payload, err := e.DecodePayload()
	if err != nil {
		return nil, err
	}
	u := &packetUpdate{ID: e.Version, Type: e.Type, At: e.At}
	switch f := payload.(type) {
	case domain.PacketClosed:
		u.Status = f.Cause
	case domain.PacketFinished:
		u.Status, u.Luckiest, u.Seed = f.Status, f.Luckiest, f.Seed
	}
	if claim, ok := domain.DeriveClaim(payload); ok {
		u.Claim = &claim
	}
	var s domain.PacketCounters
	err = e.DecodeState(&s)
	u.ClaimedCount, u.ClaimedAmount, u.PaidCount, u.RefundedAmount = s.ClaimedCount, s.ClaimedAmount, s.PaidCount, s.RefundedAmount
	return u, err
}
