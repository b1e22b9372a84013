package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/app/loadshed"
	"github.com/hongbao-ledger/hongbao/commands"
)

// GetStatus returns this node's load and counters.
func (s *Service) GetStatus(ctx context.Context, call *Call) (*loadshed.Status, error) {
	if err := s.admitCall(ctx, call, OpGetStatus, keysOnly); err != nil {
		return nil, err
	}
	return s.deps.LoadShedder.Status(), nil
}

// GetDegradation returns the state of this node's degradation levels.
func (s *Service) GetDegradation(ctx context.Context, call *Call) (state loadshed.Degradation, err error) {
	if err := s.admitCall(ctx, call, OpGetDegradation, keysOnly); err != nil {
		return state, err
	}
	return s.deps.LoadShedder.Degradation(), nil
}

// A DegradationRequest overrides the mode of a degradation level.
type DegradationRequest struct {
	Level  loadshed.Level `json:"level"`
	Mode   loadshed.Mode  `json:"mode"`
	Reason string         `json:"reason"`
}

// SetDegradation records an override. This node applies it immediately, and the others at their next poll.
func (s *Service) SetDegradation(ctx context.Context, call *Call, r DegradationRequest) (state loadshed.Degradation, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpSetDegradation, keysOnly); err != nil {
		return state, commit, err
	}
	event, err := loadshed.NewOverrideEvent(r.Level, r.Mode, r.Reason)
	if err != nil {
		return state, commit, err
	}
	commit, err = s.deps.Commands.RecordOperatorAction(ctx, call.metadata(), loadshed.OverrideShard, event)
	if err != nil {
		return state, commit, err
	}
	_ = s.deps.LoadShedder.LoadOverrides(ctx) // the override is committed, so the next poll applies it
	return s.deps.LoadShedder.Degradation(), commit, nil
}
