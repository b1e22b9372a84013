package commands

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func saltDestination(to domain.Destination) *domain.SaltedDestination {
	salted := &domain.SaltedDestination{Destination: to, Salt: make([]byte, domain.DestinationSaltSize)}
	_, _ = rand.Read(salted.Salt) // documented never to fail
	return salted
}

// SaveDestination sets the destination of user's sweeps. key is optional.
func (s *Service) SaveDestination(ctx context.Context, metadata Metadata, key string, user domain.UserID, to domain.Destination) (CommitResult, error) {
	if err := cmp.Or(user.Check("user_id"), to.Check()); err != nil {
		return CommitResult{}, err
	}
	const operation = "save-destination"
	salted := saltDestination(to)
	masked := salted.MaskWithRef()
	event, result, err := executeOnce(ctx, s, metadata, idempotentCommand[domain.DestinationSaved]{
		operation: operation, user: user, key: key, keyPolicy: keyOptional, requestHash: eventstore.HashRequest(operation, user, to),
		stream:  eventstore.FormatDestinationStream(user),
		matches: func(recorded domain.DestinationSaved, _ []byte) bool { return recorded.IsMaskOf(to) },
		decide: func(t *transaction) (domain.DestinationSaved, error) {
			saved, err := t.account().SaveDestination(masked)
			if err != nil {
				return saved, err
			}
			t.destination = salted
			t.recordWithState(saved, masked)
			return saved, nil
		},
	})
	if err != nil || !result.Replayed {
		return result, err
	}
	recorded, ok, err := s.store.ReadDestination(ctx, user.Shard(), event.DestinationRef)
	if err != nil {
		return CommitResult{}, domain.ErrUnavailable.WithCause(err)
	}
	if ok && recorded != to {
		return CommitResult{}, errKeyReused
	}
	return result, nil
}

// RemoveDestination stops the sweeps of user's winnings. key is optional. With a key, the event is recorded even
// if no destination was ever saved, so that a delayed retry cannot remove a later one.
func (s *Service) RemoveDestination(ctx context.Context, metadata Metadata, key string, user domain.UserID) (CommitResult, error) {
	if err := user.Check("user_id"); err != nil {
		return CommitResult{}, err
	}
	const operation = "remove-destination"
	_, result, err := executeOnce(ctx, s, metadata, idempotentCommand[domain.DestinationRemoved]{
		operation: operation, user: user, key: key, keyPolicy: keyOptional, requestHash: eventstore.HashRequest(operation, user),
		stream:  eventstore.FormatDestinationStream(user),
		matches: func(domain.DestinationRemoved, []byte) bool { return true },
		decide: func(t *transaction) (domain.DestinationRemoved, error) {
			event := domain.DestinationRemoved{User: user}
			if t.command.hasExplicitKey() || t.command.entries.stream.version > 0 {
				t.recordWithState(event, domain.MaskedDestination{})
			}
			return event, nil
		},
	})
	return result, err
}
