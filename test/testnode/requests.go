package testnode

import (
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// NewIdempotencyHeader returns an Idempotency-Key header with a random value.
func NewIdempotencyHeader() []string { return []string{"Idempotency-Key", rand.Text()} }

// FormatAccountPath returns the path of user's account.
func FormatAccountPath(user string) string { return "/v1/accounts/" + url.PathEscape(user) }

// RequireStatus fails the test unless r has the status.
func (c Client) RequireStatus(status int, r *Response) *Response {
	c.T.Helper()
	require.Equal(c.T, status, r.Status, r.Body)
	return r
}

// RequireProblem fails the test unless r is the problem with this status and code.
func (c Client) RequireProblem(status int, code string, r *Response) *Response {
	c.T.Helper()
	require.Equal(c.T, code, c.RequireStatus(status, r).GetString("code"), r.Body)
	return r
}

// DepositFunds deposits amount into user's account.
func (c Client) DepositFunds(user string, amount int64) *Response {
	c.T.Helper()
	return c.RequireStatus(http.StatusCreated, c.Post(FormatAccountPath(user)+"/deposits", M{"amount": amount}, NewIdempotencyHeader()...))
}

// SendPacket deposits amount for sender and sends a packet, with extraFields added to the request. It returns the
// packet's ID.
func (c Client) SendPacket(sender, kind string, amount, count int64, extraFields ...M) string {
	c.T.Helper()
	c.DepositFunds(sender, amount)
	body := M{"sender_id": sender, "kind": kind, "amount": amount, "count": count}
	for _, fields := range extraFields {
		maps.Copy(body, fields)
	}
	return c.RequireStatus(http.StatusCreated, c.Post("/v1/packets", body, NewIdempotencyHeader()...)).GetString("id")
}

// ClaimShare requests a share of packet for user.
func (c Client) ClaimShare(packet, user string) *Response {
	c.T.Helper()
	return c.Post("/v1/packets/"+packet+"/claims", M{"user_id": user})
}

// PostAdminAction posts an operator's action, such as a freeze or a cancellation.
func (c Client) PostAdminAction(path string) *Response {
	c.T.Helper()
	return c.RequireStatus(http.StatusOK, c.Post(path, M{"reason": "a test"}))
}

// WaitForResponse polls path until the response has status 200 and condition returns true for its body.
func (c Client) WaitForResponse(path string, condition func(M) bool) (r *Response) {
	c.T.Helper()
	defer func() {
		if c.T.Failed() && r != nil {
			c.T.Logf("last response from %s: %d %s", path, r.Status, r.Body)
		}
	}()
	testenv.WaitUntil(c.T, path, func() bool {
		r = c.Get(path)
		return r.Status == http.StatusOK && condition(r.M)
	})
	return r
}

// WaitForClaim waits until user's claim has the status.
func (c Client) WaitForClaim(packet, user, status string) *Response {
	c.T.Helper()
	return c.WaitForResponse("/v1/packets/"+packet+"/claims/"+url.PathEscape(user), func(m M) bool { return m.GetString("status") == status })
}

// WaitForFinalPacket waits until a packet is final, which is when its seed is revealed.
func (c Client) WaitForFinalPacket(packet string) *Response {
	c.T.Helper()
	return c.WaitForResponse("/v1/packets/"+packet, func(m M) bool { return m.GetString("seed") != "" })
}

// WaitForBalance waits until user's available balance equals available and the pending balance is 0.
func (c Client) WaitForBalance(user string, available int64) {
	c.T.Helper()
	c.WaitForResponse(FormatAccountPath(user), func(m M) bool { return m.GetInt("available") == available && m.GetInt("pending") == 0 })
}

// RunConcurrently calls send count times, with up to 128 concurrent calls, and returns the responses in index
// order.
func RunConcurrently(count int, send func(i int) *Response) []*Response {
	responses := make([]*Response, count)
	var calls errgroup.Group
	calls.SetLimit(128)
	for i := range responses {
		calls.Go(func() error {
			responses[i] = send(i)
			return nil
		})
	}
	_ = calls.Wait() // no call returns an error
	return responses
}

// CountResponses counts responses by problem code, or by "created" and "ok" for a success.
func CountResponses(responses []*Response) map[string]int {
	counts := map[string]int{}
	for _, r := range responses {
		switch r.Status {
		case http.StatusCreated:
			counts["created"]++
		case http.StatusOK:
			counts["ok"]++
		default:
			counts[r.GetString("code")]++
		}
	}
	return counts
}
