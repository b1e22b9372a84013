package settings

import (
	"context"
	"errors"
	"maps"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ErrNotRecorded stops a command that must not guess the settings.
var ErrNotRecorded = errors.New(`the ledger has no settings yet: start a node, or run "hongbao settings apply"`)

// A Change is the settings before and after Apply.
type Change struct {
	Before, After domain.Settings
	// IsRecorded is false if the ledger had these settings already.
	IsRecorded bool
}

// Apply records the request's explicit values. The other settings keep their values, or take the defaults.
func Apply(ctx context.Context, store *eventstore.Store, service *commands.Service, metadata commands.Metadata, request Request, reason string) (Change, error) {
	for {
		configuration, err := store.LoadConfiguration(ctx, eventstore.Configuration{})
		if err != nil {
			return Change{}, err
		}
		change, err := recordChange(ctx, service, metadata, configuration, request, reason)
		if !errors.Is(err, commands.ErrVersionConflict) {
			return change, err
		}
	}
}

// Initialize records a first version of the settings, unless another process does so first.
func Initialize(ctx context.Context, service *commands.Service, metadata commands.Metadata, request Request) error {
	_, err := recordChange(ctx, service, metadata, eventstore.Configuration{}, request, "the first node started with these settings")
	if errors.Is(err, commands.ErrVersionConflict) {
		return nil
	}
	return err
}

func recordChange(ctx context.Context, service *commands.Service, metadata commands.Metadata, current eventstore.Configuration, request Request, reason string) (change Change, err error) {
	change.Before = current.Settings
	if current.SettingsVersion == 0 {
		change.Before = domain.DefaultSettings()
	}
	change.After, err = request.Merge(change.Before)
	if err != nil {
		return change, domain.ErrInvalid.WithDetailf("%v", err)
	}
	change.IsRecorded = current.SettingsVersion == 0 || !maps.Equal(Format(change.Before), Format(change.After))
	if !change.IsRecorded {
		return change, nil
	}
	return change, service.RecordSettings(ctx, metadata, current.SettingsVersion, domain.SettingsChanged{Settings: change.After, Reason: reason})
}

// Load returns the recorded settings, or an error if the request disagrees with them.
func Load(ctx context.Context, store *eventstore.Store, request Request) (domain.Settings, error) {
	configuration, err := store.LoadConfiguration(ctx, eventstore.Configuration{})
	switch {
	case err != nil:
		return domain.Settings{}, err
	case configuration.SettingsVersion == 0:
		return domain.Settings{}, ErrNotRecorded
	}
	return configuration.Settings, request.Check(configuration.Settings)
}

// LoadOrDefault is Load, but returns request merged over the defaults if no settings are recorded. That is safe only
// for a use case whose money movements do not depend on the settings.
func LoadOrDefault(ctx context.Context, store *eventstore.Store, request Request) (domain.Settings, error) {
	recorded, err := Load(ctx, store, request)
	if errors.Is(err, ErrNotRecorded) {
		return request.Merge(domain.DefaultSettings())
	}
	return recorded, err
}
