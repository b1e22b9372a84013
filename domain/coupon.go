package domain

import "time"

// CouponStatus is the lifecycle state of a coupon prize.
type CouponStatus string

// A coupon ends exactly once: redeemed or expired.
const (
	CouponIsActive   CouponStatus = "active"
	CouponIsRedeemed CouponStatus = "redeemed"
	CouponIsExpired  CouponStatus = "expired"
)

// A WonCoupon is the read model of a coupon prize. Its packet and its winner identify it.
type WonCoupon struct {
	Share
	Sender    UserID       `json:"sender_id"`
	Status    CouponStatus `json:"status"`
	ExpiresAt time.Time    `json:"expires_at"`
	Reference string       `json:"reference,omitzero"`
}

// GetCoupon returns the coupon's state at now, or false if no coupon was won. h must be the history of the payout on
// the winner's stream.
func (history History) GetCoupon(now time.Time) (WonCoupon, bool) {
	notified, _ := FindEvent[WinnerNotified](history)
	coupon := WonCoupon{Share: notified.Share, Sender: notified.Sender, Status: CouponIsActive, ExpiresAt: notified.CouponExpiresAt}
	if redeemed, ok := FindEvent[CouponRedeemed](history); ok {
		coupon.Status, coupon.Reference = CouponIsRedeemed, redeemed.Reference
	} else if hasEvent[CouponExpired](history) || !now.Before(coupon.ExpiresAt) {
		coupon.Status = CouponIsExpired
	}
	return coupon, !coupon.ExpiresAt.IsZero()
}

// Redeem spends a coupon on the purchase that reference identifies. The event is nil if the coupon was already
// redeemed with the same reference.
func (a *Account) Redeem(history History, reference string, now time.Time) (Event, error) {
	coupon, found := history.GetCoupon(now)
	switch {
	case !found:
		return nil, ErrNotFound.WithDetailf("the user has no coupon from this packet")
	case coupon.Status == CouponIsRedeemed && coupon.Reference == reference:
		return nil, nil
	case coupon.Status == CouponIsRedeemed:
		return nil, ErrAlreadyRedeemed
	case coupon.Status == CouponIsExpired:
		return nil, ErrExpired.WithDetailf("the coupon has expired")
	case a.state.Frozen:
		return nil, ErrAccountFrozen
	}
	return CouponRedeemed{coupon.Share, reference}, nil
}

// ExpireCoupon expires an unredeemed coupon. The event is nil if its redemption or expiry is already recorded.
func ExpireCoupon(history History, now time.Time) (Event, error) {
	coupon, found := history.GetCoupon(now)
	switch {
	case !found:
		return nil, ErrOutOfOrder
	case coupon.Status == CouponIsRedeemed, hasEvent[CouponExpired](history):
		return nil, nil
	case coupon.Status == CouponIsActive:
		return nil, ErrNotDue
	}
	return CouponExpired{coupon.Share, coupon.Sender}, nil
}

// ReturnCouponValue refunds an expired coupon's value to the sender. h is the history of the claim on the packet's
// stream. The event is nil if the refund is already recorded.
func ReturnCouponValue(expired CouponExpired, history History) Event {
	if hasEvent[CouponValueReturned](history) {
		return nil
	}
	return CouponValueReturned(expired)
}
