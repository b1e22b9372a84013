package client

import (
	"context"
	"time"
)

// Kind is how a packet's amount is split.
type Kind string

// The kinds of packet.
const (
	Lucky Kind = "lucky"
	Equal Kind = "equal"
)

// Prize is what a share becomes in the winner's wallet.
type Prize string

// The prizes.
const (
	PrizeCash   Prize = "cash"
	PrizeCoupon Prize = "coupon"
)

// PacketStatus is the state of a packet.
type PacketStatus string

// A sold-out packet opens again if a reversed share returns to it.
const (
	PacketOpen      PacketStatus = "open"
	PacketSoldOut   PacketStatus = "sold_out"
	PacketExpired   PacketStatus = "expired"
	PacketCancelled PacketStatus = "cancelled"
)

// A SendRequest is a packet to send. SenderID, Kind, Amount and Count are required.
type SendRequest struct {
	// IdempotencyKey is as in DepositRequest.
	IdempotencyKey string `json:"-"`

	SenderID string `json:"sender_id"`
	Kind     Kind   `json:"kind"`
	Amount   int64  `json:"amount"` // the total
	Count    int64  `json:"count"`
	Currency string `json:"currency,omitzero"`

	Message  string            `json:"message,omitzero"`
	Cover    string            `json:"cover,omitzero"`
	Metadata map[string]string `json:"metadata,omitempty"`

	StartsAt   time.Time `json:"starts_at,omitzero"`   // default now
	TTLSeconds int64     `json:"ttl_seconds,omitzero"` // from the start; default a day
	GroupID    string    `json:"group_id,omitzero"`
	Recipients []string  `json:"recipients,omitzero"` // nil means no restriction; an empty list is rejected
	Passphrase string    `json:"passphrase,omitzero"`
	// Public lets any end-user token see and claim the packet. It is invalid with GroupID or Recipients.
	Public bool `json:"public,omitzero"`

	Prize            Prize `json:"prize,omitzero"`              // default cash
	CouponTTLSeconds int64 `json:"coupon_ttl_seconds,omitzero"` // default 30 days
}

// Progress has a packet's counters. The claimed count and amount exclude reversed claims.
type Progress struct {
	ClaimedCount   int64 `json:"claimed_count"`
	ClaimedAmount  int64 `json:"claimed_amount"`
	PaidCount      int64 `json:"paid_count"`
	RefundedAmount int64 `json:"refunded_amount"`
	// LuckiestUserID is set once every share of a lucky packet is paid.
	LuckiestUserID string `json:"luckiest_user_id"`
	// Seed is set once the packet's state is final.
	Seed string `json:"seed"`
}

// A Packet is an amount of money that is split into shares.
type Packet struct {
	ID       string       `json:"id"`
	SenderID string       `json:"sender_id"`
	Kind     Kind         `json:"kind"`
	Currency string       `json:"currency"`
	Amount   int64        `json:"amount"`
	Count    int64        `json:"count"`
	MaxShare int64        `json:"max_share"`
	Status   PacketStatus `json:"status"`
	Progress

	Message  string            `json:"message"`
	Cover    string            `json:"cover"`
	Metadata map[string]string `json:"metadata"`

	GroupID          string   `json:"group_id"`
	Recipients       []string `json:"recipients"`
	Public           bool     `json:"public"`
	HasPassphrase    bool     `json:"has_passphrase"`
	Prize            Prize    `json:"prize"`
	CouponTTLSeconds int64    `json:"coupon_ttl_seconds"`

	CreatedAt  time.Time `json:"created_at"`
	StartsAt   time.Time `json:"starts_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	TTLSeconds int64     `json:"ttl_seconds"`
	// EmptiedInMs is the time from the start to the claim of the last share, if that has been made.
	EmptiedInMs *int64 `json:"emptied_in_ms"`
	SeedHash    string `json:"seed_hash"`

	// Replayed, from Send, reports that an earlier attempt or call sent the packet.
	Replayed bool `json:"-"`
}

// Send opens a packet with money from the sender's balance.
func (c *Client) Send(ctx context.Context, r SendRequest) (*Packet, error) {
	p, meta, err := doRequest[Packet](ctx, c, newIdempotentPost("/v1/packets", r.IdempotencyKey, &r))
	if err == nil {
		p.Replayed = meta.replayed
	}
	return p, err
}

// Packet returns the current state of a packet.
func (c *Client) Packet(ctx context.Context, id string) (*Packet, error) {
	return getJSON[Packet](ctx, c, formatPath("/v1/packets/%s", id))
}
