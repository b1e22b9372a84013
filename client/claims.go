package client

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"
)

// ClaimStatus is the state of a claim.
type ClaimStatus string

// A claim is pending until its payout ends.
const (
	ClaimPending  ClaimStatus = "pending"
	ClaimPaid     ClaimStatus = "paid"
	ClaimReversed ClaimStatus = "reversed"
)

// A ClaimRequest is a user's request for a share.
type ClaimRequest struct {
	PacketID   string `json:"packet_id,omitzero"`
	UserID     string `json:"user_id"`
	Passphrase string `json:"passphrase,omitzero"`
	// GroupID, if set, makes a claim on a packet of any other group fail with ErrNotARecipient.
	GroupID string `json:"group_id,omitzero"`
}

// A Claim is one user's share of one packet.
type Claim struct {
	PacketID  string      `json:"packet_id"`
	UserID    string      `json:"user_id"`
	Currency  string      `json:"currency"`
	Amount    int64       `json:"amount"`
	Status    ClaimStatus `json:"status"`
	Reason    string      `json:"reason"` // why it was reversed
	Draw      int64       `json:"draw"`   // its sequence number in the packet, from 1
	ClaimedAt time.Time   `json:"claimed_at"`
	// Replayed, from Claim and ClaimBatch, reports that an earlier attempt or call made the claim.
	Replayed bool `json:"-"`
}

// Claim claims a share for a user, or returns the user's existing claim.
func (c *Client) Claim(ctx context.Context, r ClaimRequest) (*Claim, error) {
	claimsPath := formatPath("/v1/packets/%s/claims", r.PacketID)
	r.PacketID = ""
	claim, meta, err := doRequest[Claim](ctx, c, request{method: http.MethodPost, path: claimsPath, body: &r})
	if err == nil {
		claim.Replayed = meta.status == http.StatusOK
	}
	return claim, err
}

// ClaimOf returns a user's claim on a packet, without making one.
func (c *Client) ClaimOf(ctx context.Context, packetID, userID string) (*Claim, error) {
	return getJSON[Claim](ctx, c, formatPath("/v1/packets/%s/claims/%s", packetID, userID))
}

// GrabResult is what a user who opened a packet should do next.
type GrabResult string

// The results of a grab.
const (
	GrabGo      GrabResult = "go"      // claim now
	GrabWait    GrabResult = "wait"    // others hold the tickets, or the packet has not started
	GrabClaimed GrabResult = "claimed" // the user has a claim
	GrabSoldOut GrabResult = "sold_out"
	GrabExpired GrabResult = "expired"
)

// Grab checks whether a claim is likely to succeed. It is meant for bursts of traffic, so it sends no consistency
// token and may be stale. It does not check the passphrase.
func (c *Client) Grab(ctx context.Context, r ClaimRequest) (GrabResult, error) {
	response, _, err := doRequest[struct {
		Result GrabResult `json:"result"`
	}](ctx, c, request{
		method: http.MethodPost, path: formatPath("/v1/packets/%s/grabs", r.PacketID), isReadOnly: true,
		body: &ClaimRequest{UserID: r.UserID, GroupID: r.GroupID},
	})
	if err != nil {
		return "", err
	}
	return response.Result, nil
}

// A BatchResult is what Claim would have returned.
type BatchResult struct {
	Claim *Claim
	Err   error
}

// The server's limits on one request.
const (
	maxBatchSize  = 1000
	maxBatchBytes = 1<<20 - len(`{"claims":[]}`)
)

// A batchItem is a claim of a batch that has no outcome yet.
type batchItem struct {
	encoded          jsontext.Value
	result           *BatchResult
	isOutcomeUnknown bool
}

// ClaimBatch makes any number of claims, up to 1,000 per request, and returns their results in order. Items that
// fail with a transient error are retried, except for ErrRateLimited, so that one rate-limited user does not delay
// the others.
func (c *Client) ClaimBatch(ctx context.Context, claims []ClaimRequest) []BatchResult {
	results := make([]BatchResult, len(claims))
	var items []*batchItem
	for i := range claims {
		if encoded, err := json.Marshal(&claims[i]); err != nil {
			results[i].Err = newInvalidRequestError(err)
		} else {
			items = append(items, &batchItem{encoded: encoded, result: &results[i]})
		}
	}
	for len(items) > 0 {
		pendingItems := items[:countItemsForRequest(items)]
		items = items[len(pendingItems):]
		// An unknown outcome is tracked for each item, not for the request.
		r := request{method: http.MethodPost, path: "/v1/claims/batch", isReadOnly: true}
		err := c.retry(ctx, &r, func(n *node) (err error) {
			pendingItems, err = c.attemptClaimBatch(ctx, n, &r, pendingItems)
			return err
		})
		for _, item := range pendingItems {
			item.result.Err = cmp.Or(item.result.Err, err)
		}
	}
	return results
}

// countItemsForRequest returns how many of items fit in the next request. An oversized item is sent alone, and
// fails.
func countItemsForRequest(items []*batchItem) (count int) {
	for size := 0; count < min(len(items), maxBatchSize); count++ {
		size += len(items[count].encoded) + len(",")
		if size > maxBatchBytes {
			break
		}
	}
	return max(count, 1)
}

// attemptClaimBatch makes one attempt, and returns the items that need a retry.
func (c *Client) attemptClaimBatch(ctx context.Context, n *node, r *request, items []*batchItem) (pendingItems []*batchItem, retryErr error) {
	encodedClaims := make([]jsontext.Value, len(items))
	for i, item := range items {
		encodedClaims[i] = item.encoded
	}
	r.body = map[string]any{"claims": encodedClaims}
	var response struct {
		Results []struct {
			Status int     `json:"status"`
			Claim  *Claim  `json:"claim"`
			Error  problem `json:"error"`
		} `json:"results"`
	}
	_, err := c.attemptRequest(ctx, n, r, &response)
	if err == nil && len(response.Results) != len(items) {
		err = newNoResponseError(errors.New("the response does not have one result for each claim"))
	}
	requestErr, failed := errors.AsType[*Error](err)
	for i, item := range items {
		e := requestErr
		if !failed {
			result := response.Results[i]
			if result.Claim != nil {
				result.Claim.Replayed = result.Status == http.StatusOK
				*item.result = BatchResult{Claim: result.Claim}
				continue
			}
			e = result.Error.toError()
		}
		item.isOutcomeUnknown = item.isOutcomeUnknown || e.isOutcomeUnknown
		item.result.Err = e.toFinalError(ctx, item.isOutcomeUnknown, "")
		if failed || e.isTransient() && e.Code != codeRateLimited {
			pendingItems = append(pendingItems, item)
			retryErr = e
		}
	}
	return pendingItems, retryErr
}
