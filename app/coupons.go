package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
)

// ListCoupons returns the coupons that user won.
func (s *Service) ListCoupons(ctx context.Context, call *Call, user domain.UserID, r HistoryRequest) (page Page[domain.WonCoupon], err error) {
	selection, err := s.admitHistoryPage(ctx, call, OpListCoupons, newUserObject(user), r)
	if err != nil {
		return page, err
	}
	return newPage(s.deps.History.ListCoupons(ctx, user, selection))
}

// GetCoupon returns the coupon that user won from packet.
func (s *Service) GetCoupon(ctx context.Context, call *Call, user domain.UserID, packet domain.PacketID) (*domain.WonCoupon, error) {
	if err := s.admitCall(ctx, call, OpGetCoupon, newUserObject(user)); err != nil {
		return nil, err
	}
	return s.deps.History.GetCoupon(ctx, user, packet)
}

// RedeemCoupon redeems the coupon that user won from packet. reference is its idempotency key.
func (s *Service) RedeemCoupon(ctx context.Context, call *Call, user domain.UserID, packet domain.PacketID, reference string) (coupon domain.WonCoupon, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpRedeemCoupon, keysOnly); err != nil {
		return coupon, commit, err
	}
	return s.deps.Commands.RedeemCoupon(ctx, call.metadata(), user, packet, reference)
}
