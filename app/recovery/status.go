package recovery

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxListLength bounds Status.LostActions and Status.LostWithdrawals.
const maxListLength = 100

// A Status reports whether the ledger is held, and what is known of the loss.
type Status struct {
	IsHeld    bool                   `json:"held"`
	Since     time.Time              `json:"since,omitzero"`
	Causes    []string               `json:"causes"`
	Databases []string               `json:"databases"`
	Shards    []eventstore.LostRange `json:"shards"`
	// LostEventCounts counts the lost events that Kafka still has, by type.
	LostEventCounts map[string]int64 `json:"lost_events,omitzero"`
	// LostActions are the first operator actions among them, such as the revocation of a key.
	LostActions []LostAction `json:"lost_actions,omitzero"`
	// LostWithdrawalCount is the number of lost withdrawals that the channel may have paid, and LostWithdrawals are the first of them.
	LostWithdrawalCount int                       `json:"lost_withdrawal_count,omitzero"`
	LostWithdrawals     []commands.LostWithdrawal `json:"lost_withdrawals,omitzero"`
	// Warnings name the sources that could not be checked.
	Warnings []string `json:"warnings,omitzero"`
}

// A LostAction is an operator's action that may have to be repeated.
type LostAction struct {
	At     time.Time `json:"at"`
	Action string    `json:"action"`
	Target string    `json:"target"`
}

// GetStatus looks for lost history, records what it finds, and reports it. If lostEvents is not nil,
// it receives the lost events that Kafka still has, as JSON Lines.
func (s Sources) GetStatus(ctx context.Context, lostEvents io.Writer) (*Status, error) {
	if err := s.Store.DetectLostHistory(ctx); err != nil {
		return nil, err
	}
	evidenceErr := s.checkEvidence(ctx, allRecords)
	status := summarizeHolds(s.Store)
	if s.Kafka != nil && (status.IsHeld || lostEvents != nil) {
		withdrawals, err := s.findLostWithdrawals(ctx, func(e *eventstore.Event) error { return status.addLostEvent(e, lostEvents) })
		if err != nil && lostEvents != nil {
			return nil, err
		}
		evidenceErr = cmp.Or(evidenceErr, err)
		status.LostWithdrawalCount = len(withdrawals)
		status.LostWithdrawals = withdrawals[:min(len(withdrawals), maxListLength)]
	}
	if evidenceErr != nil {
		status.Warnings = append(status.Warnings, evidenceErr.Error())
	}
	if s.Redis == nil || s.Kafka == nil {
		status.Warnings = append(status.Warnings, "set both --redis-url and --kafka-brokers to compare them with the log")
	}
	return status, nil
}

func summarizeHolds(store *eventstore.Store) *Status {
	status := &Status{IsHeld: store.IsHeld()}
	for db, hold := range store.GetHolds() {
		if status.Since.IsZero() || hold.Since.Before(status.Since) {
			status.Since = hold.Since
		}
		status.Databases = append(status.Databases, db.Name)
		status.Causes = append(status.Causes, hold.Causes...)
		status.Shards = append(status.Shards, hold.Shards...)
	}
	slices.Sort(status.Databases)
	slices.Sort(status.Causes)
	status.Causes = slices.Compact(status.Causes)
	slices.SortFunc(status.Shards, func(a, b eventstore.LostRange) int { return a.Shard - b.Shard })
	return status
}

func (s *Status) addLostEvent(e *eventstore.Event, lines io.Writer) error {
	if s.LostEventCounts == nil {
		s.LostEventCounts = map[string]int64{}
	}
	s.LostEventCounts[e.Type]++
	if e.Type == (domain.OperatorActed{}).Type() && len(s.LostActions) < maxListLength {
		action, err := eventstore.DecodePayloadAs[domain.OperatorActed](e)
		if err != nil {
			return err
		}
		s.LostActions = append(s.LostActions, LostAction{e.At, action.Action, action.Target})
	}
	if lines == nil {
		return nil
	}
	_, err := lines.Write(e.AppendLine(nil))
	return err
}
