package domain

import "time"

// A Share is an amount that moves between one packet and one user.
type Share struct {
	Packet   PacketID `json:"packet_id"`
	User     UserID   `json:"user_id"`
	Currency Currency `json:"currency"`
	Amount   int64    `json:"amount"`
}

func (s Share) getCurrency() Currency { return s.Currency }

// A Failure is the payout step that was rejected, and the reason.
type Failure struct {
	Step   Step   `json:"step"`
	Reason string `json:"reason"`
}

// ShareClaimed assigns a share to a user. It contains all inputs of the payout.
type ShareClaimed struct {
	Share
	Draw             int64     `json:"draw"`
	Sender           UserID    `json:"sender_id"`
	CouponTTLSeconds int64     `json:"coupon_ttl_seconds,omitzero"`
	ClaimedAt        time.Time `json:"claimed_at"`
}

// QuotaReserved counts a share against the winner's quota of a day.
type QuotaReserved struct {
	Share
	Day Day `json:"day"`
}

// QuotaReleased compensates QuotaReserved. A compensation that precedes its step has the amount 0.
type QuotaReleased struct {
	Share
	Day Day `json:"day,omitzero"`
}

// ShareDeducted subtracts a share from the packet's escrow.
type ShareDeducted struct{ Share }

// ShareRestored compensates ShareDeducted.
type ShareRestored struct{ Share }

// CouponIssued credits a share to the winner as pending.
type CouponIssued struct{ Share }

// CouponRevoked compensates CouponIssued.
type CouponRevoked struct{ Share }

// WinnerNotified is the inbox entry of a win. The pending credit becomes available cash or,
// when it has an expiry, a coupon.
type WinnerNotified struct {
	Share
	Sender          UserID    `json:"sender_id"`
	CouponExpiresAt time.Time `json:"coupon_expires_at,omitzero"`
}

// PayoutRefused records the rejection of a step on the winner's account.
type PayoutRefused struct {
	Share
	Failure
}

// ShareRefused records the rejection of the deduct step on the packet.
type ShareRefused PayoutRefused

// FailureNotified is the inbox entry of a payout that was compensated.
type FailureNotified PayoutRefused

// ClaimPaid ends a claim whose four steps have succeeded.
type ClaimPaid struct {
	Share
	Draw      int64     `json:"draw"`
	ClaimedAt time.Time `json:"claimed_at"`
}

// ClaimReversed ends a claim whose steps were compensated. The share returns to the packet or, if ToSender is set,
// is refunded to the sender.
type ClaimReversed struct {
	Share
	Failure
	Draw      int64     `json:"draw"`
	ClaimedAt time.Time `json:"claimed_at"`
	ToSender  bool      `json:"to_sender,omitzero"`
}

// CouponRedeemed removes a coupon's value from the ledger. Reference identifies the purchase.
type CouponRedeemed struct {
	Share
	Reference string `json:"reference"`
}

// CouponExpired removes an unredeemed coupon from the winner's wallet.
type CouponExpired struct {
	Share
	Sender UserID `json:"sender_id"`
}

// CouponValueReturned refunds an expired coupon's value to the sender. User is the winner.
type CouponValueReturned CouponExpired

func (e QuotaReserved) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	*wallet = wallet.withQuotaDay(e.Day)
	wallet.DayReceived += e.Amount
}

func (e QuotaReleased) applyTo(a *Account) {
	if wallet := a.getOrCreateWallet(e.Currency); wallet.Day == e.Day {
		wallet.DayReceived -= e.Amount
	}
}

func (e CouponIssued) applyTo(a *Account)  { a.getOrCreateWallet(e.Currency).Pending += e.Amount }
func (e CouponRevoked) applyTo(a *Account) { a.getOrCreateWallet(e.Currency).Pending -= e.Amount }

func (e WinnerNotified) applyTo(a *Account) {
	wallet := a.getOrCreateWallet(e.Currency)
	wallet.Pending -= e.Amount
	wallet.ReceivedCount++
	wallet.ReceivedAmount += e.Amount
	if e.CouponExpiresAt.IsZero() {
		wallet.Available += e.Amount
	} else {
		wallet.Coupons += e.Amount
	}
}

func (e CouponRedeemed) applyTo(a *Account) { a.getOrCreateWallet(e.Currency).Coupons -= e.Amount }
func (e CouponExpired) applyTo(a *Account)  { a.getOrCreateWallet(e.Currency).Coupons -= e.Amount }
func (e CouponValueReturned) applyTo(a *Account) {
	a.getOrCreateWallet(e.Currency).Available += e.Amount
}

func (ShareClaimed) Type() string        { return "share.claimed" }
func (ShareDeducted) Type() string       { return "share.deducted" }
func (ShareRefused) Type() string        { return "share.refused" }
func (ShareRestored) Type() string       { return "share.restored" }
func (ClaimPaid) Type() string           { return "claim.paid" }
func (ClaimReversed) Type() string       { return "claim.reversed" }
func (QuotaReserved) Type() string       { return "quota.reserved" }
func (QuotaReleased) Type() string       { return "quota.released" }
func (CouponIssued) Type() string        { return "coupon.issued" }
func (CouponRevoked) Type() string       { return "coupon.revoked" }
func (WinnerNotified) Type() string      { return "payout.notified" }
func (PayoutRefused) Type() string       { return "payout.refused" }
func (FailureNotified) Type() string     { return "payout.failure_noticed" }
func (CouponRedeemed) Type() string      { return "coupon.redeemed" }
func (CouponExpired) Type() string       { return "coupon.expired" }
func (CouponValueReturned) Type() string { return "coupon.value_returned" }

func init() {
	registerEvents([]Descriptor{
		{ShareClaimed{}, PacketStream, ClaimKey, Visible, NoCategory},
		{ShareDeducted{}, PacketStream, ClaimKey, Hidden, NoCategory},
		{ShareRefused{}, PacketStream, ClaimKey, Hidden, NoCategory},
		{ShareRestored{}, PacketStream, ClaimKey, Hidden, NoCategory},
		{ClaimPaid{}, PacketStream, ClaimKey, Visible, NoCategory},
		{ClaimReversed{}, PacketStream, ClaimKey, Visible, NoCategory},
		{QuotaReserved{}, AccountStream, PayoutKey, Hidden, NoCategory},
		{QuotaReleased{}, AccountStream, PayoutKey, Hidden, NoCategory},
		{CouponIssued{}, AccountStream, PayoutKey, Hidden, NoCategory},
		{CouponRevoked{}, AccountStream, PayoutKey, Hidden, NoCategory},
		{WinnerNotified{}, AccountStream, PayoutKey, Visible, CategoryCash},
		{PayoutRefused{}, AccountStream, PayoutKey, Hidden, NoCategory},
		{FailureNotified{}, AccountStream, PayoutKey, Visible, CategoryFailed},
		{CouponRedeemed{}, AccountStream, PayoutKey, Visible, NoCategory},
		{CouponExpired{}, AccountStream, PayoutKey, Visible, NoCategory},
		{CouponValueReturned{}, AccountStream, ClaimKey, Visible, CategoryOther},
	})
}
