package recovery

import (
	"context"
	"encoding/json/v2"
	"fmt"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A ResumeResult reports what Resume did.
type ResumeResult struct {
	WasHeld bool `json:"was_held"`
	// Reserved are the lost withdrawals whose amounts are reserved, including those of an interrupted Resume.
	Reserved []commands.LostWithdrawal `json:"reserved,omitzero"`
	// Warnings name the sources that could not be checked.
	Warnings []string `json:"warnings,omitzero"`
}

// Resume reserves the amounts of the lost withdrawals, records that an operator accepts the loss, and ends the
// hold, in that order. After an error or a crash, it can be called again.
func (s Sources) Resume(ctx context.Context, service *commands.Service, metadata commands.Metadata, reason string) (*ResumeResult, error) {
	if err := s.Store.DetectLostHistory(ctx); err != nil {
		return nil, err
	}
	result := &ResumeResult{WasHeld: s.Store.IsHeld()}
	if !result.WasHeld {
		return result, nil
	}
	var err error
	if s.Kafka == nil {
		result.Warnings = []string{"lost withdrawals, because --kafka-brokers is not set; only the amounts that a running node has reserved cannot be paid again under a new key"}
	} else if result.Reserved, err = s.reserveLostWithdrawals(ctx, service, metadata); err != nil {
		return nil, fmt.Errorf(`the ledger is still held (to resume without Kafka, pass --kafka-brokers ""): %w`, err)
	}
	status := summarizeHolds(s.Store)
	status.Warnings = result.Warnings
	details, err := json.Marshal(status)
	if err != nil {
		return nil, err
	}
	action := &commands.ControlAction{OperatorActed: domain.OperatorActed{Action: "recovery.resumed", Target: "ledger", Reason: reason, Details: string(details)}}
	err = service.RecordControlAction(ctx, metadata, func(eventstore.Configuration) (*commands.ControlAction, error) { return action, nil })
	if err != nil {
		return nil, err
	}
	return result, s.Store.ReleaseHolds(ctx)
}

func (s Sources) reserveLostWithdrawals(ctx context.Context, service *commands.Service, metadata commands.Metadata) (reserved []commands.LostWithdrawal, err error) {
	withdrawals, err := s.findLostWithdrawals(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot read the lost withdrawals from Kafka: %w", err)
	}
	for _, lost := range withdrawals {
		isReserved, err := service.ReserveLostWithdrawal(ctx, metadata, lost)
		if err != nil {
			return nil, fmt.Errorf("reserve the amount of the lost withdrawal %s: %w", lost.ID, err)
		}
		if isReserved {
			reserved = append(reserved, lost)
		}
	}
	return reserved, nil
}
