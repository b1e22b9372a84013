package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// SubscribeToPacket subscribes to a packet's events after lastEventID. It returns nil if the packet
// has no further events. The caller closes the subscription.
func (s *Service) SubscribeToPacket(ctx context.Context, call *Call, packet domain.PacketID, lastEventID string) (*queries.Subscription, error) {
	if err := s.admitCall(ctx, call, OpSubscribeToPacket, newPacketObject(packet)); err != nil {
		return nil, err
	}
	return s.deps.Subscriptions.SubscribeToPacket(ctx, packet, queries.SubscriptionOptions{LastEventID: lastEventID, Owner: string(call.caller.User)})
}

// SubscribeToAccount subscribes to an account's events after lastEventID. The caller closes the subscription.
func (s *Service) SubscribeToAccount(ctx context.Context, call *Call, user domain.UserID, lastEventID string) (*queries.Subscription, error) {
	if err := s.admitCall(ctx, call, OpSubscribeToAccount, newUserObject(user)); err != nil {
		return nil, err
	}
	return s.deps.Subscriptions.SubscribeToAccount(ctx, user, queries.SubscriptionOptions{LastEventID: lastEventID, Owner: string(call.caller.User)})
}
