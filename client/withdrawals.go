package client

import (
	"context"
	"net/http"
	"time"
)

// A Destination is a user's account at the payment channel. An auditor key reads masked values.
type Destination struct {
	Account    string `json:"destination"`
	HolderName string `json:"holder_name,omitzero"`
}

// A WithdrawRequest is money to pay out.
type WithdrawRequest struct {
	// IdempotencyKey is as in DepositRequest.
	IdempotencyKey string `json:"-"`

	UserID   string `json:"-"`
	Amount   int64  `json:"amount"` // includes the fee
	Currency string `json:"currency,omitzero"`
	Destination
}

// WithdrawalStatus is the state of a withdrawal.
type WithdrawalStatus string

// A withdrawal is pending until it is in a batch, and processing until the channel reports its outcome.
const (
	WithdrawalPending    WithdrawalStatus = "pending"
	WithdrawalProcessing WithdrawalStatus = "processing"
	WithdrawalPaid       WithdrawalStatus = "paid"
	WithdrawalFailed     WithdrawalStatus = "failed"
)

// A Withdrawal is a transfer out of the ledger. If it fails, the full amount returns to the balance.
type Withdrawal struct {
	ID       string           `json:"id"`
	UserID   string           `json:"user_id"`
	Currency string           `json:"currency"`
	Amount   int64            `json:"amount"`
	Fee      int64            `json:"fee"`
	Net      int64            `json:"net"` // the amount that the destination receives
	Status   WithdrawalStatus `json:"status"`
	Destination
	BatchID   string    `json:"batch_id"`
	Reference string    `json:"reference"` // the channel's own number
	Reason    string    `json:"reason"`    // why it failed
	CreatedAt time.Time `json:"created_at"`
	// Replayed, from Withdraw, reports that an earlier attempt or call made the withdrawal.
	Replayed bool `json:"-"`
}

// Withdraw takes money out of a user's available balance, to be paid with the next batch.
func (c *Client) Withdraw(ctx context.Context, r WithdrawRequest) (*Withdrawal, error) {
	w, meta, err := doRequest[Withdrawal](ctx, c, newIdempotentPost(formatPath("/v1/accounts/%s/withdrawals", r.UserID), r.IdempotencyKey, &r))
	if err == nil {
		w.Replayed = meta.replayed
	}
	return w, err
}

// Withdrawal returns the current state of a withdrawal.
func (c *Client) Withdrawal(ctx context.Context, userID, id string) (*Withdrawal, error) {
	return getJSON[Withdrawal](ctx, c, formatPath("/v1/accounts/%s/withdrawals/%s", userID, id))
}

// Withdrawals lists a user's withdrawals.
func (c *Client) Withdrawals(userID string) List[Withdrawal] {
	return newAccountRecords[Withdrawal](c, userID, "withdrawals").List
}

const destinationPath = "/v1/accounts/%s/destination"

// SaveDestination sets the account to which the daily sweep pays a user's winnings.
func (c *Client) SaveDestination(ctx context.Context, userID string, to Destination) error {
	return writeOnce(ctx, c, http.MethodPut, formatPath(destinationPath, userID), &to)
}

// Destination returns what SaveDestination saved.
func (c *Client) Destination(ctx context.Context, userID string) (*Destination, error) {
	return getJSON[Destination](ctx, c, formatPath(destinationPath, userID))
}

// RemoveDestination excludes a user from the daily sweep.
func (c *Client) RemoveDestination(ctx context.Context, userID string) error {
	return writeOnce(ctx, c, http.MethodDelete, formatPath(destinationPath, userID), nil)
}
