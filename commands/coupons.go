package commands

import (
	"cmp"
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// RedeemCoupon spends the coupon that user won from packet id on the purchase that reference identifies. A second
// call with the same reference is a replay; one with a different reference is rejected.
func (s *Service) RedeemCoupon(ctx context.Context, metadata Metadata, user domain.UserID, id domain.PacketID, reference string) (domain.WonCoupon, CommitResult, error) {
	c := command{
		metadata: metadata, shard: user.Shard(), user: user, key: eventstore.FormatPayoutKey(id, user),
		err: cmp.Or(user.Check("user_id"), id.Check("packet id"), domain.CheckName("reference", reference, 255)),
	}
	return executeDecision(ctx, s, c, func(t *transaction) (domain.WonCoupon, error) {
		event, err := t.account().Redeem(t.history(), reference, t.now)
		if err != nil {
			return domain.WonCoupon{}, err
		}
		t.record(event)
		coupon, _ := t.history().GetCoupon(t.now)
		return coupon, nil
	})
}

// ExpireCoupon removes an unredeemed coupon from the winner's wallet and refunds its value to the sender. The two
// accounts can be on different shards, so this takes two transactions: the caller must retry after an error.
func (s *Service) ExpireCoupon(ctx context.Context, metadata Metadata, user domain.UserID, id domain.PacketID) error {
	c := command{metadata: metadata, shard: user.Shard(), user: user, key: eventstore.FormatPayoutKey(id, user), isBackground: true}
	expired, _, err := executeDecision(ctx, s, c, func(t *transaction) (domain.CouponExpired, error) {
		event, err := domain.ExpireCoupon(t.history(), t.now)
		if err != nil {
			return domain.CouponExpired{}, err
		}
		t.record(event)
		expired, _ := domain.FindEvent[domain.CouponExpired](t.history())
		return expired, nil
	})
	if isRedeemed := expired == (domain.CouponExpired{}); err != nil || isRedeemed {
		return err
	}
	_, err = s.executeOne(ctx, &command{
		metadata: metadata, shard: id.Shard(), user: expired.Sender, key: eventstore.FormatClaimKey(id, user), isBackground: true,
		decide: func(t *transaction) error {
			t.record(domain.ReturnCouponValue(expired, t.history()))
			return nil
		},
	})
	return err
}
