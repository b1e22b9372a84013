package client

import (
	"context"
	"net/http"
	"time"
)

// postOperatorAction posts an operator's action. The event log records its reason with the API key's name.
func postOperatorAction[T any](ctx context.Context, c *Client, path, reason string) (*T, error) {
	return doJSON[T](ctx, c, http.MethodPost, path, map[string]string{"reason": reason})
}

// Freeze stops a user from sending, spending and winning. It needs an admin key.
func (c *Client) Freeze(ctx context.Context, userID, reason string) error {
	return writeOnce(ctx, c, http.MethodPost, formatPath("/v1/accounts/%s/freeze", userID), map[string]string{"reason": reason})
}

// Unfreeze reverts Freeze. It needs an admin key.
func (c *Client) Unfreeze(ctx context.Context, userID, reason string) error {
	return writeOnce(ctx, c, http.MethodPost, formatPath("/v1/accounts/%s/unfreeze", userID), map[string]string{"reason": reason})
}

// Cancel closes a packet and refunds what is unclaimed. It needs an admin key.
func (c *Client) Cancel(ctx context.Context, packetID, reason string) (*Packet, error) {
	return postOperatorAction[Packet](ctx, c, formatPath("/v1/packets/%s/cancel", packetID), reason)
}

// Work is a payout, a timer or a webhook that has failed.
type Work struct {
	ID        string    `json:"id"`
	Kind      string    `json:"kind"`
	State     string    `json:"state"` // "stuck" is retried automatically; "parked" is a dead letter that waits for RetryWork
	Attempts  int       `json:"attempts"`
	Cause     string    `json:"cause"`
	CreatedAt time.Time `json:"created_at"`
}

// StuckWork lists work that has failed. It needs an admin or auditor key.
func (c *Client) StuckWork() List[Work] { return List[Work]{client: c, path: "/v1/sagas"} }

// RetryWork retries one item of StuckWork immediately. It needs an admin key.
func (c *Client) RetryWork(ctx context.Context, id, reason string) error {
	_, err := postOperatorAction[struct{}](ctx, c, formatPath("/v1/sagas/%s/retry", id), reason)
	return err
}
