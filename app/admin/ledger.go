// Package admin has the operator's use cases. They need no running node, and each one that changes the
// ledger records an operator action in the log.
package admin

import (
	"context"
	"fmt"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A Ledger is an event store with a command service, used by one operator.
type Ledger struct {
	Store    *eventstore.Store
	Commands *commands.Service
	// Metadata identifies the operator in every event.
	Metadata commands.Metadata
}

// A PlacementError is an invalid shard map, as opposed to a failure to connect.
type PlacementError struct{ error }

// A PrepareFunc validates a store that has just been opened. It is usually Store.Check, or
// Store.Migrate for a use case that may initialize a ledger.
type PrepareFunc func(*eventstore.Store, context.Context) error

// A ProgressFunc receives the increments of the completed and of the total item count.
type ProgressFunc = func(completedCount, discoveredCount int64)

// Open connects to Postgres and runs prepare. The caller must call Close unless it returns an error.
func Open(ctx context.Context, placements []eventstore.Placement, prepare PrepareFunc, metadata commands.Metadata) (*Ledger, error) {
	store, err := eventstore.Open(placements)
	if err != nil {
		return nil, PlacementError{err}
	}
	if err := prepare(store, ctx); err != nil {
		store.Close()
		return nil, err
	}
	return &Ledger{Store: store, Commands: commands.New(store, commands.Config{}), Metadata: metadata}, nil
}

// Close stops the command service before the store, because the service commits its accepted commands first.
func (l *Ledger) Close() {
	l.Commands.Close()
	l.Store.Close()
}

// recordAction appends an operator action to the log. Call it before the action starts, so that an interrupted
// action is recorded too.
func (l *Ledger) recordAction(ctx context.Context, action, target, reason string) error {
	_, err := l.Commands.RecordOperatorAction(ctx, l.Metadata, 0, domain.OperatorActed{Action: action, Target: target, Reason: reason})
	if err != nil {
		return fmt.Errorf("record the %s in the log: %w", action, err)
	}
	return nil
}
