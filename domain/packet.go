package domain

import "time"

// Status is the lifecycle state of a packet.
type Status string

// The statuses. A sold-out packet opens again if a reversed share returns to it.
const (
	Open      Status = "open"
	SoldOut   Status = "sold_out"
	Expired   Status = "expired"
	Cancelled Status = "cancelled"
)

// PacketCounters is the mutable state of a packet. ClaimedCount and ClaimedAmount exclude reversed claims.
type PacketCounters struct {
	Draws          int64        `json:"draws,omitzero"`
	ClaimedCount   int64        `json:"claimed_count,omitzero"`
	ClaimedAmount  int64        `json:"claimed_amount,omitzero"`
	DeductedAmount int64        `json:"deducted_amount,omitzero"`
	PaidCount      int64        `json:"paid_count,omitzero"`
	PaidAmount     int64        `json:"paid_amount,omitzero"`
	RefundedAmount int64        `json:"refunded_amount,omitzero"`
	LargestShare   LargestShare `json:"best,omitzero"`
	EmptiedAt      time.Time    `json:"emptied_at,omitzero"`
	Closed         Status       `json:"closed,omitzero"`
	Seed           string       `json:"seed,omitzero"` // set when the packet is final
}

// LargestShare is the largest paid share so far. The earlier draw wins a tie.
type LargestShare struct {
	User   UserID `json:"user_id"`
	Amount int64  `json:"amount"`
	Draw   int64  `json:"draw"`
}

// A PacketState is the state of a packet without its secret, so it is safe to expose.
type PacketState struct {
	Sent     PacketSent
	Counters PacketCounters
}

// GetStatus returns the packet's status at now.
func (s *PacketState) GetStatus(now time.Time) Status {
	switch {
	case s.Counters.Closed == Cancelled:
		return Cancelled
	case s.RemainingShareCount() == 0:
		return SoldOut
	case s.isExpired(now):
		return Expired
	}
	return Open
}

// RemainingShareCount returns the number of unclaimed shares.
func (s *PacketState) RemainingShareCount() int64 { return s.Sent.Count - s.Counters.ClaimedCount }

// IsFinal reports whether PacketFinished, the packet's last event, has been applied.
func (s *PacketState) IsFinal() bool { return s.Counters.Seed != "" }

// Luckiest is the winner of the largest share of a fully paid lucky packet.
func (s *PacketState) Luckiest() UserID {
	if s.Sent.Kind == Lucky && s.Counters.PaidCount == s.Sent.Count {
		return s.Counters.LargestShare.User
	}
	return ""
}

// OpensAt is when the first claim may be made.
func (e *PacketSent) OpensAt() time.Time {
	if e.StartsAt.After(e.CreatedAt) {
		return e.StartsAt
	}
	return e.CreatedAt
}

func (s *PacketState) isExpired(now time.Time) bool {
	return s.Counters.Closed == Expired || !now.Before(s.Sent.ExpiresAt)
}

func (s *PacketState) unclaimedAmount() int64 {
	return s.Sent.Amount - s.Counters.ClaimedAmount - s.Counters.RefundedAmount
}

// A Packet is the aggregate that decides claims, expiry and cancellation.
type Packet struct {
	state  PacketState
	secret Secret
	seed   Seed
}

// NewPacket returns the packet that is in state.
func NewPacket(state PacketState, secret Secret) *Packet {
	return &Packet{state: state, secret: secret, seed: secret.Seed()}
}

// State returns the current state. The caller must not modify it.
func (p *Packet) State() *PacketState { return &p.state }

// ClaimParams are the inputs of Packet.Claim.
type ClaimParams struct {
	User       UserID
	Passphrase string // as typed, not normalized
	// Groups, unless nil, are the only groups that the user belongs to.
	Groups []string
	// IsEndUser is true if the request has the user's own token rather than an API key.
	IsEndUser bool
	// Winner is nil if the user's account was not read. The payout then makes the only check.
	Winner *Winner
}

// Claim assigns the next share to params.User, who must not have a claim on the packet yet.
func (p *Packet) Claim(params ClaimParams, now time.Time) (ShareClaimed, error) {
	s, sent := &p.state, &p.state.Sent
	if err := sent.CheckAccess(params.User, params.Groups, params.IsEndUser); err != nil {
		return ShareClaimed{}, err
	}
	switch {
	case s.Counters.Closed == Cancelled:
		return ShareClaimed{}, ErrCancelled
	case s.isExpired(now):
		return ShareClaimed{}, ErrExpired
	case now.Before(sent.StartsAt):
		return ShareClaimed{}, ErrNotStarted
	case s.RemainingShareCount() == 0:
		return ShareClaimed{}, ErrSoldOut
	}
	// This precedes the passphrase check, so that a rejected account cannot test passphrases.
	if err := s.checkWinner(params.Winner); err != nil {
		return ShareClaimed{}, err
	}
	if sent.Passphrase != "" && !p.matchesPassphrase(params.Passphrase) {
		return ShareClaimed{}, ErrWrongPassphrase
	}
	return ShareClaimed{
		Share:            Share{sent.Packet, params.User, sent.Currency, p.drawNextShare()},
		Draw:             s.Counters.Draws + 1,
		Sender:           sent.Sender,
		CouponTTLSeconds: sent.CouponTTLSeconds,
		ClaimedAt:        now,
	}, nil
}

func (p *Packet) drawNextShare() int64 {
	s := &p.state
	if s.Sent.Kind == Equal {
		return s.Sent.Amount / s.Sent.Count
	}
	return p.seed.Draw(s.Counters.Draws+1, s.unclaimedAmount(), s.RemainingShareCount(), s.Sent.MaxShare)
}

// Expire closes a packet whose expiry time has passed. The event is nil if the packet is already closed or final.
func (p *Packet) Expire(now time.Time) (Event, error) {
	s := &p.state
	switch {
	case s.IsFinal() || s.Counters.Closed != "":
		return nil, nil
	case !s.isExpired(now):
		return nil, ErrNotDue
	}
	return PacketClosed{Packet: s.Sent.Packet, Cause: Expired, Refund: s.unclaimedAmount()}, nil
}

// Cancel closes a packet at an operator's request. Claims that are not yet deducted will be reversed. The event is
// nil if the packet is already cancelled.
func (p *Packet) Cancel(reason string) (Event, error) {
	s := &p.state
	switch {
	case s.Counters.Closed == Cancelled:
		return nil, nil
	case s.IsFinal() && s.RemainingShareCount() == 0:
		return nil, ErrSoldOut.WithDetailf("every share has been paid: there is nothing to cancel")
	case s.IsFinal():
		return nil, ErrExpired.WithDetailf("the packet has expired and is refunded: there is nothing to cancel")
	}
	return PacketClosed{Packet: s.Sent.Packet, Cause: Cancelled, Refund: s.unclaimedAmount(), Reason: reason}, nil
}

// Finish returns the packet's last event once its whole amount is paid or refunded.
func (p *Packet) Finish(now time.Time) (PacketFinished, bool) {
	s := &p.state
	if s.IsFinal() || s.Counters.PaidAmount+s.Counters.RefundedAmount < s.Sent.Amount {
		return PacketFinished{}, false
	}
	return PacketFinished{
		Packet: s.Sent.Packet, Sender: s.Sent.Sender, Currency: s.Sent.Currency, Status: s.GetStatus(now),
		Paid: s.Counters.PaidAmount, Refunded: s.Counters.RefundedAmount, Luckiest: s.Luckiest(), Seed: p.seed.Hex(),
	}, true
}

// Refund returns the event, if any, to record on the sender's account in the same transaction as event.
func (p *Packet) Refund(event Event) (Refunded, bool) {
	var amount int64
	switch e := event.(type) {
	case PacketClosed:
		amount = e.Refund
	case ClaimReversed:
		if e.ToSender {
			amount = e.Amount
		}
	}
	sent := &p.state.Sent
	return Refunded{Share{sent.Packet, sent.Sender, sent.Currency, amount}, p.state.Counters.Closed}, amount > 0
}

// Apply updates the packet's counters with event.
func (p *Packet) Apply(event Event) {
	s := &p.state.Counters
	switch e := event.(type) {
	case ShareClaimed:
		s.Draws = e.Draw
		s.ClaimedCount++
		s.ClaimedAmount += e.Amount
		if p.state.RemainingShareCount() == 0 {
			s.EmptiedAt = e.ClaimedAt
		}
	case ShareDeducted:
		s.DeductedAmount += e.Amount
	case ShareRestored:
		s.DeductedAmount -= e.Amount
	case ClaimPaid:
		s.PaidCount++
		s.PaidAmount += e.Amount
		if e.Amount > s.LargestShare.Amount || e.Amount == s.LargestShare.Amount && e.Draw < s.LargestShare.Draw {
			s.LargestShare = LargestShare{e.User, e.Amount, e.Draw}
		}
	case ClaimReversed:
		s.ClaimedCount--
		s.ClaimedAmount -= e.Amount
		s.EmptiedAt = time.Time{}
		if e.ToSender {
			s.RefundedAmount += e.Amount
		}
	case PacketClosed:
		s.Closed = e.Cause
		s.RefundedAmount += e.Refund
	case PacketFinished:
		s.Seed = e.Seed
	}
}
