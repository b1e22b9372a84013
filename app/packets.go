package app

import (
	"context"
	"time"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// A Packet is a packet's state without its secrets.
type Packet struct {
	ID domain.PacketID `json:"id"`
	domain.PacketSpec
	HasPassphrase  bool           `json:"has_passphrase"`
	MaxShare       int64          `json:"max_share"`
	Status         domain.Status  `json:"status"`
	ClaimedCount   int64          `json:"claimed_count"`
	ClaimedAmount  int64          `json:"claimed_amount"`
	PaidCount      int64          `json:"paid_count"`
	RefundedAmount int64          `json:"refunded_amount"`
	LuckiestUser   *domain.UserID `json:"luckiest_user_id"`
	EmptiedInMs    *int64         `json:"emptied_in_ms"`
	CreatedAt      time.Time      `json:"created_at"`
	ExpiresAt      time.Time      `json:"expires_at"`
	SeedHash       string         `json:"seed_hash"`
	Seed           *string        `json:"seed"`
}

func newPacket(state *domain.PacketState, now time.Time) *Packet {
	sent, counters := &state.Sent, &state.Counters
	packet := &Packet{
		ID: sent.Packet, PacketSpec: sent.PacketSpec, HasPassphrase: sent.Passphrase != "", MaxShare: sent.MaxShare, Status: state.GetStatus(now),
		ClaimedCount: counters.ClaimedCount, ClaimedAmount: counters.ClaimedAmount, PaidCount: counters.PaidCount,
		RefundedAmount: counters.RefundedAmount, LuckiestUser: nilIfZero(state.Luckiest()),
		CreatedAt: sent.CreatedAt, ExpiresAt: sent.ExpiresAt, SeedHash: sent.SeedHash, Seed: nilIfZero(counters.Seed),
	}
	if !counters.EmptiedAt.IsZero() {
		packet.EmptiedInMs = new(counters.EmptiedAt.Sub(sent.OpensAt()).Milliseconds())
	}
	return packet
}

// A SendRequest is a packet to send.
type SendRequest struct {
	domain.PacketSpec
	// TTL and CouponTTL replace the fields of PacketSpec, to distinguish an explicit 0 from an absent value.
	TTL        *int64 `json:"ttl_seconds"`
	CouponTTL  *int64 `json:"coupon_ttl_seconds"`
	Passphrase string `json:"passphrase"`
}

// sendOverheadBytes approximates what a packet's events add to the log besides the request's own text.
const sendOverheadBytes = 4 << 10

// SendPacket creates a packet. A replay returns the packet as it was when it was sent.
func (s *Service) SendPacket(ctx context.Context, call *Call, idempotencyKey string, r SendRequest) (packet *Packet, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpSendPacket, newMemberObject(r.Sender, r.Group)); err != nil {
		return nil, commit, err
	}
	// An API key has no user, and therefore no user_bytes limit.
	if err := checkRateLimit(s.deps.Limiter.AllowBytes(string(call.caller.User), int64(call.BodyBytes+sendOverheadBytes))); err != nil {
		return nil, commit, err
	}
	if err := s.deps.LoadShedder.Admit(ctx, 1); err != nil {
		return nil, commit, err
	}
	spec := r.WithTTLs(r.TTL, r.CouponTTL)
	sent, commit, err := s.deps.Commands.SendPacket(ctx, call.metadata(), commands.SendRequest{
		Key: idempotencyKey, Spec: spec, Passphrase: r.Passphrase, AdmissionErr: s.deps.LoadShedder.AdmitPacketKind(spec.Kind),
	})
	s.deps.LoadShedder.CountAdmitted(commit.Shard)
	if err != nil {
		return nil, commit, err
	}
	return newPacket(&domain.PacketState{Sent: sent}, sent.CreatedAt), commit, nil
}

// A PacketRequest selects a packet to read.
type PacketRequest struct {
	Packet           domain.PacketID
	ConsistencyToken string
}

// GetPacket returns a packet. An end user sees its metadata only if they sent it.
func (s *Service) GetPacket(ctx context.Context, call *Call, r PacketRequest) (*Packet, error) {
	if err := s.admitCall(ctx, call, OpGetPacket, newPacketObject(r.Packet)); err != nil {
		return nil, err
	}
	token, err := queries.ParseConsistencyToken(r.ConsistencyToken)
	if err != nil {
		return nil, err
	}
	state, err := s.deps.Reader.GetPacket(ctx, r.Packet, token)
	if err != nil {
		return nil, err
	}
	return newPacket(call.caller.RedactPacket(state), time.Now()), nil
}

// CancelPacket closes a packet and refunds the unclaimed amount.
func (s *Service) CancelPacket(ctx context.Context, call *Call, id domain.PacketID, reason string) (packet *Packet, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpCancelPacket, keysOnly); err != nil {
		return nil, commit, err
	}
	state, commit, err := s.deps.Commands.CancelPacket(ctx, call.metadata(), id, reason)
	if err != nil {
		return nil, commit, err
	}
	return newPacket(&state, time.Now()), commit, nil
}
