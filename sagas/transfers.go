package sagas

import (
	"context"
	"errors"
	"fmt"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

func newTransferTask(_ *Manager, e *eventstore.Event) (*taskqueue.Task, error) {
	batched, err := eventstore.DecodePayloadAs[domain.WithdrawalBatched](e)
	if err != nil || batched.Channel != domain.ChannelHTTP {
		return nil, err
	}
	return taskqueue.NewTask(KindTransfer, string(batched.ID), e.Shard, e.Trace, settlement.Transfer{ID: batched.ID, User: batched.User}), nil
}

// executeTransfer has no deadline, because only the channel knows whether the transfer was paid.
func (m *Manager) executeTransfer(ctx context.Context, task *taskqueue.Task, transfer settlement.Transfer) error {
	if m.config.Channel == nil {
		return errors.New("this node has no channel URL")
	}
	settings := m.commands.Settings()
	if m.config.ChannelAddress != settings.ChannelAddress {
		return fmt.Errorf("this node's channel address is %q, but the ledger's is %q: restart the node with that --channel-url", m.config.ChannelAddress, settings.ChannelAddress)
	}
	return settlement.PayWithdrawal(ctx, m.store, m.commands, settings, m.config.Channel, newCommandMetadata(task), transfer)
}
