package client

import (
	"context"
	"iter"
	"strconv"
	"time"
)

// A List can be read a page at a time or as a whole. Creating one makes no request.
type List[T any] struct {
	client     *Client
	path       string
	parameters []string
}

// A Page is a part of a list. It may be shorter than the requested limit; only an empty NextCursor ends the list.
type Page[T any] struct {
	Items      []T    `json:"items"`
	NextCursor string `json:"next_cursor"`
}

// Page returns up to limit items (0 means 100, at most 1,000) after cursor, which is empty for the first.
func (l List[T]) Page(ctx context.Context, cursor string, limit int) (*Page[T], error) {
	return getJSON[Page[T]](ctx, l.client, appendQuery(l.path, append([]string{"cursor", cursor, "limit", formatNonZero(limit)}, l.parameters...)...))
}

// All yields every item, reading pages as they are needed. An error is the last thing it yields.
func (l List[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor := ""; ; {
			page, err := l.Page(ctx, cursor, 0)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			cursor = page.NextCursor
			if cursor == "" {
				return
			}
		}
	}
}

func formatNonZero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// Records are a List, newest first, that can be filtered by year.
type Records[T any] struct{ List[T] }

// InYear returns the items of one year, in the deployment's time zone.
func (r Records[T]) InYear(year int) List[T] {
	return List[T]{r.client, r.path, append([]string{"year", strconv.Itoa(year)}, r.parameters...)}
}

func newAccountRecords[T any](c *Client, userID, name string, parameters ...string) Records[T] {
	return Records[T]{List[T]{c, formatPath("/v1/accounts/%s/", userID) + name, parameters}}
}

// An Activity is an event of an account. Fields that its type does not have are zero.
type Activity struct {
	ID           string    `json:"id"`   // the same in every list and in the user's stream
	Type         string    `json:"type"` // such as "account.deposited" or "payout.notified"
	At           time.Time `json:"at"`
	PacketID     string    `json:"packet_id"`
	WithdrawalID string    `json:"withdrawal_id"`
	SenderID     string    `json:"sender_id"`
	Currency     string    `json:"currency"`
	Amount       int64     `json:"amount"`
	// CouponExpiresAt is set if the prize is a coupon.
	CouponExpiresAt time.Time `json:"coupon_expires_at"`
	// Reason is why a payout was reversed.
	Reason string `json:"reason"`
}

// A StatementLine is a change of an available balance, and the resulting balance.
type StatementLine struct {
	Activity
	Change    int64 `json:"change"`
	Available int64 `json:"available"`
}

// Claims lists a packet's claims in the order they were made, reversed ones included.
func (c *Client) Claims(packetID string) List[Claim] {
	return List[Claim]{client: c, path: formatPath("/v1/packets/%s/claims", packetID)}
}

// Sent lists the packets that a user has sent.
func (c *Client) Sent(userID string) Records[Packet] {
	return newAccountRecords[Packet](c, userID, "sent")
}

// Received lists the shares that a user has been paid.
func (c *Client) Received(userID string) Records[Activity] {
	return newAccountRecords[Activity](c, userID, "received")
}

// Inbox lists the notifications of a user's payouts, paid and reversed.
func (c *Client) Inbox(userID string) Records[Activity] {
	return newAccountRecords[Activity](c, userID, "inbox")
}

// Statement lists the changes of a user's balance in currency or, if that is empty, in all currencies.
func (c *Client) Statement(userID, currency string) Records[StatementLine] {
	return newAccountRecords[StatementLine](c, userID, "statement", "currency", currency)
}

// Coupons lists the coupons that a user has won, spent and expired ones included.
func (c *Client) Coupons(userID string) Records[Coupon] {
	return newAccountRecords[Coupon](c, userID, "coupons")
}

// GroupPackets lists the packets that were sent to a group.
func (c *Client) GroupPackets(groupID string) Records[Packet] {
	return Records[Packet]{List[Packet]{client: c, path: formatPath("/v1/groups/%s/packets", groupID)}}
}

// Totals are what a user sent and was paid in one year. Refunds are not subtracted.
type Totals struct {
	Year           int    `json:"year"`
	Currency       string `json:"currency"`
	SentCount      int64  `json:"sent_count"`
	SentAmount     int64  `json:"sent_amount"`
	ReceivedCount  int64  `json:"received_count"`
	ReceivedAmount int64  `json:"received_amount"`
}

// Totals returns a user's totals for a year; 0 means the current year.
func (c *Client) Totals(ctx context.Context, userID, currency string, year int) (*Totals, error) {
	return getJSON[Totals](ctx, c, appendQuery(formatPath("/v1/accounts/%s/totals", userID), "currency", currency, "year", formatNonZero(year)))
}
