package domain

import (
	"cmp"
	"slices"
	"time"
)

// Kind is how a packet's amount is split.
type Kind string

// The kinds of packet.
const (
	Lucky Kind = "lucky"
	Equal Kind = "equal"
)

// Prize is the form in which a share is credited to the winner.
type Prize string

// The prizes.
const (
	Cash   Prize = "cash"
	Coupon Prize = "coupon"
)

// Limits and defaults of a packet's optional fields.
const (
	MaxRecipients = 1000
	MaxMetadata   = 16
	MaxSeconds    = 366 * 24 * 60 * 60

	DefaultTTLSeconds       = 24 * 60 * 60
	DefaultCouponTTLSeconds = 30 * 24 * 60 * 60
)

// ErrRecipientCount rejects a list of recipients that is empty or longer than MaxRecipients.
var ErrRecipientCount = ErrInvalid.WithDetailf("recipients must name 1 to %d users", MaxRecipients)

// ErrMetadataCount rejects metadata with more than MaxMetadata keys.
var ErrMetadataCount = ErrInvalid.WithDetailf("metadata has more than %d keys", MaxMetadata)

// A PacketSpec is the sender's specification of a packet. It is immutable.
type PacketSpec struct {
	Sender           UserID            `json:"sender_id"`
	Kind             Kind              `json:"kind"`
	Currency         Currency          `json:"currency"`
	Amount           int64             `json:"amount"`
	Count            int64             `json:"count"`
	TTLSeconds       int64             `json:"ttl_seconds"`
	Prize            Prize             `json:"prize"`
	CouponTTLSeconds int64             `json:"coupon_ttl_seconds,omitzero"`
	StartsAt         time.Time         `json:"starts_at,omitzero"`
	Message          string            `json:"message"`
	Cover            string            `json:"cover,omitzero"`
	Group            string            `json:"group_id,omitzero"`
	Recipients       []UserID          `json:"recipients,omitzero"`
	Metadata         map[string]string `json:"metadata,omitempty"`
	// Public opens a packet with no Group and no Recipients to end-user tokens. It is omitted when
	// false, so the request hash of a send without it does not depend on it.
	Public bool `json:"public,omitzero"`
}

// WithTTLs sets TTLSeconds and CouponTTLSeconds from optional values. Nil selects the default. An explicit 0 does
// not: Check rejects it like a negative value.
func (s PacketSpec) WithTTLs(ttlSeconds, couponTTLSeconds *int64) PacketSpec {
	s.TTLSeconds, s.CouponTTLSeconds = 0, 0
	if ttlSeconds != nil {
		s.TTLSeconds = cmp.Or(*ttlSeconds, -1)
	}
	if couponTTLSeconds != nil {
		s.CouponTTLSeconds = cmp.Or(*couponTTLSeconds, -1)
	}
	return s
}

// WithDefaults sets omitted fields to their defaults, so that equivalent requests have equal specs.
func (s PacketSpec) WithDefaults() PacketSpec {
	s.Currency = cmp.Or(s.Currency, DefaultCurrency)
	s.TTLSeconds = cmp.Or(s.TTLSeconds, DefaultTTLSeconds)
	s.Prize = cmp.Or(s.Prize, Cash)
	if s.Prize == Coupon {
		s.CouponTTLSeconds = cmp.Or(s.CouponTTLSeconds, DefaultCouponTTLSeconds)
	}
	s.StartsAt = s.StartsAt.UTC()
	return s
}

// Check rejects a spec that is invalid regardless of the Rules.
func (s PacketSpec) Check() error {
	if err := cmp.Or(
		s.Sender.Check("sender_id"),
		CheckAmount("amount", s.Amount),
		CheckText("message", s.Message, 128),
		CheckText("cover", s.Cover, 512),
		s.checkAudience(),
		s.checkMetadata(),
	); err != nil {
		return err
	}
	switch {
	case s.Kind != Lucky && s.Kind != Equal:
		return ErrInvalid.WithDetailf("kind must be lucky or equal")
	case s.Count < 1:
		return ErrInvalid.WithDetailf("count must be 1 or more")
	case s.TTLSeconds < 1 || s.TTLSeconds > MaxSeconds:
		return ErrInvalid.WithDetailf("ttl_seconds must be from 1 to %d", MaxSeconds)
	case s.Prize != Cash && s.Prize != Coupon:
		return ErrInvalid.WithDetailf("prize must be cash or coupon")
	case s.Prize == Cash && s.CouponTTLSeconds != 0:
		return ErrInvalid.WithDetailf("coupon_ttl_seconds requires prize to be coupon")
	case s.CouponTTLSeconds < 0 || s.CouponTTLSeconds > MaxSeconds:
		return ErrInvalid.WithDetailf("coupon_ttl_seconds must be from 1 to %d", MaxSeconds)
	case s.StartsAt.Year() < 1 || s.StartsAt.Year() > 9999:
		return ErrInvalid.WithDetailf("starts_at must be in the years 1 to 9999")
	}
	return nil
}

var errNotPublic = ErrNotARecipient.WithDetailf("the packet has no group_id or recipients and is not public, so only its sender's token has access")

// CheckAccess rejects a user outside the packet's audience. Nil groups match any group. isEndUser
// is true if the request has the user's own token; with an API key, the app has authorized the user.
func (s *PacketSpec) CheckAccess(user UserID, groups []string, isEndUser bool) error {
	switch {
	case isEndUser && !s.Public && !s.hasAudience() && user != s.Sender:
		return errNotPublic
	case s.Group != "" && groups != nil && !slices.Contains(groups, s.Group):
		return ErrNotARecipient.WithDetailf("the packet belongs to another group")
	case s.Recipients != nil && !slices.Contains(s.Recipients, user):
		return ErrNotARecipient
	}
	return nil
}

func (s *PacketSpec) hasAudience() bool { return s.Group != "" || s.Recipients != nil }

// EstimateBytes approximates the heap memory of the variable-length fields, for cache limits.
func (s *PacketSpec) EstimateBytes() int {
	const stringOverhead = 32 // the string header, and rounding to an allocation size
	byteCount := len(s.Sender) + len(s.Message) + len(s.Cover) + len(s.Group)
	for _, user := range s.Recipients {
		byteCount += stringOverhead + len(user)
	}
	for key, value := range s.Metadata {
		byteCount += 2*stringOverhead + len(key) + len(value)
	}
	return byteCount
}

func (s PacketSpec) checkAudience() error {
	if s.Public && s.hasAudience() {
		return ErrInvalid.WithDetailf("public cannot be combined with recipients or group_id")
	}
	if s.Group != "" {
		if err := CheckName("group_id", s.Group, 128); err != nil {
			return err
		}
	}
	if s.Recipients == nil {
		return nil
	}
	// An empty list is rejected, not treated as unrestricted, because the sender intended a restriction.
	if len(s.Recipients) == 0 || len(s.Recipients) > MaxRecipients {
		return ErrRecipientCount
	}
	for _, user := range s.Recipients {
		if err := user.Check("each of recipients"); err != nil {
			return err
		}
	}
	if len(slices.Compact(slices.Sorted(slices.Values(s.Recipients)))) < len(s.Recipients) {
		return ErrInvalid.WithDetailf("recipients contains a duplicate user id")
	}
	return nil
}

func (s PacketSpec) checkMetadata() error {
	if len(s.Metadata) > MaxMetadata {
		return ErrMetadataCount
	}
	for key, value := range s.Metadata {
		if err := cmp.Or(CheckName("a metadata key", key, 64), CheckText("a metadata value", value, 512)); err != nil {
			return err
		}
	}
	return nil
}

// checkLimits rejects a spec whose amount cannot be split, or that exceeds limits.
func (s PacketSpec) checkLimits(limits Limits, now time.Time) error {
	switch {
	case s.Count > limits.MaxCount:
		return ErrLimitExceeded.WithDetailf("count is more than %d shares", limits.MaxCount)
	case s.Amount < s.Count:
		return ErrInvalidSplit.WithDetailf("amount %d is less than 1 for each of %d shares", s.Amount, s.Count)
	case s.Kind == Equal && s.Amount%s.Count != 0:
		return ErrInvalidSplit.WithDetailf("amount %d does not divide into %d equal shares", s.Amount, s.Count)
	case s.Recipients != nil && s.Count > int64(len(s.Recipients)):
		return ErrInvalidSplit.WithDetailf("count %d is more than the %d recipients", s.Count, len(s.Recipients))
	case (s.Amount-1)/s.Count >= limits.MaxShare:
		return ErrLimitExceeded.WithDetailf("amount is more than %d a share", limits.MaxShare)
	case s.Amount > limits.MaxAmount:
		return ErrLimitExceeded.WithDetailf("amount is more than %d a packet", limits.MaxAmount)
	case s.StartsAt.After(now.Add(MaxSeconds * time.Second)):
		return ErrLimitExceeded.WithDetailf("starts_at is more than 366 days ahead")
	}
	return nil
}
