package commands

import (
	"context"
	"errors"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// The commands in this file configure the whole ledger. They move no money, so they also run on a held shard. Each
// takes the stream version that the caller has read, and fails with ErrVersionConflict if it has changed.

func newControlCommand(metadata Metadata, stream string, expectedVersion int64, reason string, decide func(*transaction)) *command {
	return &command{
		metadata: metadata, shard: eventstore.ControlShard, stream: stream, isControl: true, err: domain.CheckReason(reason),
		decide: func(t *transaction) error {
			if err := t.checkVersion(expectedVersion); err != nil {
				return err
			}
			decide(t)
			return nil
		},
	}
}

// RecordSettings records a new version of the ledger settings.
func (s *Service) RecordSettings(ctx context.Context, metadata Metadata, expectedVersion int64, change domain.SettingsChanged) error {
	_, err := s.executeOne(ctx, newControlCommand(metadata, eventstore.SettingsStream, expectedVersion, change.Reason, func(t *transaction) {
		t.record(change)
	}))
	return err
}

// A ControlAction is an operator's action on the whole ledger.
type ControlAction struct {
	domain.OperatorActed
	// APIKey, if set, is stored in the same transaction.
	APIKey *eventstore.APIKey
}

// RecordControlAction reads the configuration, and records the action that decide returns for it, if
// any. decide runs again if another action was recorded meanwhile.
func (s *Service) RecordControlAction(ctx context.Context, metadata Metadata, decide func(eventstore.Configuration) (*ControlAction, error)) error {
	for {
		configuration, err := s.store.LoadConfiguration(ctx, eventstore.Configuration{})
		if err != nil {
			return err
		}
		action, err := decide(configuration)
		if err != nil || action == nil {
			return err
		}
		stream := eventstore.FormatOperatorStream(eventstore.ControlShard)
		_, err = s.executeOne(ctx, newControlCommand(metadata, stream, configuration.OperatorVersion, action.Reason, func(t *transaction) {
			t.record(action.OperatorActed)
			if action.APIKey != nil {
				t.committer.appender.SaveAPIKey(*action.APIKey)
			}
		}))
		if !errors.Is(err, ErrVersionConflict) {
			return err
		}
	}
}

type activeSettings struct {
	domain.Settings
	zone *time.Location
}

// SetSettings activates settings from the next batch on.
func (s *Service) SetSettings(settings domain.Settings) error {
	zone, err := time.LoadLocation(settings.TimeZone)
	if err == nil {
		s.settings.Store(&activeSettings{settings, zone})
	}
	return err
}

// Settings returns the active ledger settings. The caller must not modify them.
func (s *Service) Settings() *domain.Settings { return &s.settings.Load().Settings }

// Zone returns the time zone of the active settings.
func (s *Service) Zone() *time.Location { return s.settings.Load().zone }
