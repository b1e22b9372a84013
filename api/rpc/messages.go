package rpc

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// checkKnownFields rejects a field of a newer .proto, as HTTP does, because it may be a restriction.
func checkKnownFields(request proto.Message) error {
	if len(request.ProtoReflect().GetUnknown()) > 0 {
		return domain.ErrInvalid.WithDetailf("the request has an unknown field")
	}
	return nil
}

func requireField(name, value string) error {
	if value == "" {
		return domain.ErrInvalid.WithDetailf("%s is required", name)
	}
	return nil
}

func decodeSendRequest(r *pb.SendRequest) (app.SendRequest, error) {
	spec := domain.PacketSpec{
		Sender: domain.UserID(r.SenderId), Kind: domain.Kind(r.Kind), Currency: domain.Currency(r.Currency), Amount: r.Amount, Count: r.Count,
		Prize: domain.Prize(r.Prize), Message: r.Message, Cover: r.Cover, Group: r.GroupId, Metadata: r.Metadata, Public: r.Public,
	}
	if r.Recipients != nil {
		spec.Recipients = convertStrings[domain.UserID](r.Recipients.UserIds)
	}
	if r.StartsAt != nil {
		if !r.StartsAt.IsValid() {
			return app.SendRequest{}, domain.ErrInvalid.WithDetailf("a timestamp must be in the years 1 to 9999")
		}
		spec.StartsAt = r.StartsAt.AsTime()
	}
	return app.SendRequest{PacketSpec: spec, TTL: r.TtlSeconds, CouponTTL: r.CouponTtlSeconds, Passphrase: r.Passphrase}, nil
}

func decodeClaimRequest(r *pb.ClaimRequest) app.ClaimRequest {
	return app.ClaimRequest{User: domain.UserID(r.UserId), Passphrase: r.Passphrase, Group: r.GroupId}
}

func encodePacket(p *app.Packet) *pb.Packet {
	message := &pb.Packet{
		Id: string(p.ID), SenderId: string(p.Sender), Kind: string(p.Kind), Currency: string(p.Currency), Amount: p.Amount, Count: p.Count,
		Message: p.Message, Cover: p.Cover, Metadata: p.Metadata, GroupId: p.Group, Public: p.Public, HasPassphrase: p.HasPassphrase,
		Prize: string(p.Prize), CouponTtlSeconds: p.CouponTTLSeconds, TtlSeconds: p.TTLSeconds, MaxShare: p.MaxShare, Status: string(p.Status),
		ClaimedCount: p.ClaimedCount, ClaimedAmount: p.ClaimedAmount, PaidCount: p.PaidCount, RefundedAmount: p.RefundedAmount,
		LuckiestUserId: dereferenceString(p.LuckiestUser), EmptiedInMs: p.EmptiedInMs, SeedHash: p.SeedHash, Seed: dereferenceString(p.Seed),
		CreatedAt: timestamppb.New(p.CreatedAt), ExpiresAt: timestamppb.New(p.ExpiresAt),
	}
	if p.Recipients != nil {
		message.Recipients = &pb.Recipients{UserIds: convertStrings[string](p.Recipients)}
	}
	if !p.StartsAt.IsZero() {
		message.StartsAt = timestamppb.New(p.StartsAt)
	}
	return message
}

func encodeClaim(c *domain.Claim) *pb.Claim {
	return &pb.Claim{
		PacketId: string(c.Packet), UserId: string(c.User), Currency: string(c.Currency), Amount: c.Amount,
		Status: string(c.Status), Reason: c.Reason, Draw: c.Draw, ClaimedAt: timestamppb.New(c.ClaimedAt),
	}
}

func formatToken(commit commands.CommitResult) string {
	return queries.FormatPair(int64(commit.Shard), commit.Position)
}

// convertStrings never returns nil, so an empty list of recipients stays distinct from an absent one.
func convertStrings[To, From ~string](values []From) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}

func dereferenceString[T ~string](value *T) string {
	if value == nil {
		return ""
	}
	return string(*value)
}
