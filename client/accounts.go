package client

import (
	"context"
	"net/http"
	"time"
)

// An Account is a user's money in one currency. All amounts are in minor units.
type Account struct {
	UserID    string `json:"user_id"`
	Currency  string `json:"currency"`
	Available int64  `json:"available"`
	Pending   int64  `json:"pending"` // won, but the payout has not finished
	Coupons   int64  `json:"coupons"` // face value of unspent coupons
	// Reserved is the total of the withdrawals that a restore or a failover lost and that have not been repeated. The
	// user can spend Available minus Reserved, which may be negative.
	Reserved int64 `json:"reserved,omitzero"`
	Frozen   bool  `json:"frozen"`
}

// Account returns a user's balances. Unless a method states otherwise, an empty currency means CNY.
func (c *Client) Account(ctx context.Context, userID, currency string) (*Account, error) {
	return getJSON[Account](ctx, c, appendQuery(formatPath("/v1/accounts/%s", userID), "currency", currency))
}

// A DepositRequest is money that the app has collected from a user.
type DepositRequest struct {
	// IdempotencyKey defaults to a random key, which covers only this call's own retries. Set it to an id that you
	// have stored, such as the payment's, to make the call safe to repeat after your process restarts. A rejection
	// such as ErrInsufficientFunds is stored with the key, so a new attempt needs a new key.
	IdempotencyKey string `json:"-"`

	UserID   string `json:"-"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency,omitzero"`
}

// A Deposit is money that entered the ledger.
type Deposit struct {
	UserID    string `json:"user_id"`
	Currency  string `json:"currency"`
	Amount    int64  `json:"amount"`
	Available int64  `json:"available"` // the balance after the deposit
	// Replayed reports that an earlier attempt or call made the deposit.
	Replayed bool `json:"-"`
}

// Deposit adds to a user's available balance.
func (c *Client) Deposit(ctx context.Context, r DepositRequest) (*Deposit, error) {
	d, meta, err := doRequest[Deposit](ctx, c, newIdempotentPost(formatPath("/v1/accounts/%s/deposits", r.UserID), r.IdempotencyKey, &r))
	if err == nil {
		d.Replayed = meta.replayed
	}
	return d, err
}

// CouponStatus is the state of a coupon.
type CouponStatus string

// A coupon ends exactly once: redeemed or expired.
const (
	CouponActive   CouponStatus = "active"
	CouponRedeemed CouponStatus = "redeemed"
	CouponExpired  CouponStatus = "expired"
)

// A Coupon is a prize in a winner's wallet. It is identified by its user and its packet.
type Coupon struct {
	PacketID  string       `json:"packet_id"`
	UserID    string       `json:"user_id"`
	SenderID  string       `json:"sender_id"`
	Currency  string       `json:"currency"`
	Amount    int64        `json:"amount"`
	Status    CouponStatus `json:"status"`
	ExpiresAt time.Time    `json:"expires_at"`
	Reference string       `json:"reference"` // what it was redeemed for
}

// Coupon returns the coupon that a user won from a packet. It exists once the claim is paid.
func (c *Client) Coupon(ctx context.Context, userID, packetID string) (*Coupon, error) {
	return getJSON[Coupon](ctx, c, formatPath("/v1/accounts/%s/coupons/%s", userID, packetID))
}

// Redeem spends a coupon on what reference identifies, such as an order. Repeating the call with the same
// reference succeeds, and a different reference fails with ErrAlreadyRedeemed.
func (c *Client) Redeem(ctx context.Context, userID, packetID, reference string) (*Coupon, error) {
	return doJSON[Coupon](ctx, c, http.MethodPost, formatPath("/v1/accounts/%s/coupons/%s/redeem", userID, packetID), map[string]string{"reference": reference})
}
