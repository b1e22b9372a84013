package sagas

import (
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

func newPacketExpiryTask(_ *Manager, e *eventstore.Event) (*taskqueue.Task, error) {
	sent, err := eventstore.DecodePayloadAs[domain.PacketSent](e)
	if err != nil {
		return nil, err
	}
	task := taskqueue.NewTask(KindPacketExpiry, string(sent.Packet), e.Shard, e.Trace, sent.Packet)
	task.DueAt = sent.ExpiresAt
	return task, nil
}

func (m *Manager) expirePacket(ctx context.Context, task *taskqueue.Task, id domain.PacketID) error {
	return retryDatabase(ctx, func() error { return m.commands.ExpirePacket(ctx, newCommandMetadata(task), id) })
}

func newCouponExpiryTask(_ *Manager, e *eventstore.Event) (*taskqueue.Task, error) {
	winner, err := eventstore.DecodePayloadAs[domain.WinnerNotified](e)
	if err != nil || winner.CouponExpiresAt.IsZero() {
		return nil, err
	}
	task := taskqueue.NewTask(KindCouponExpiry, string(winner.Packet)+"/"+string(winner.User), e.Shard, e.Trace, winner.Share)
	task.DueAt = winner.CouponExpiresAt
	return task, nil
}

func (m *Manager) expireCoupon(ctx context.Context, task *taskqueue.Task, winner domain.Share) error {
	return retryDatabase(ctx, func() error {
		return m.commands.ExpireCoupon(ctx, newCommandMetadata(task), winner.User, winner.Packet)
	})
}
