package commands

import (
	"cmp"
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Deposit adds money to user's available balance, once per key.
func (s *Service) Deposit(ctx context.Context, metadata Metadata, key string, user domain.UserID, currency domain.Currency, amount int64) (domain.Deposited, CommitResult, error) {
	currency = cmp.Or(currency, domain.DefaultCurrency)
	if err := cmp.Or(user.Check("user_id"), domain.CheckAmount("amount", amount), currency.Check()); err != nil {
		return domain.Deposited{}, CommitResult{}, err
	}
	const operation = "deposit"
	hash := eventstore.HashRequest(operation, user, currency, amount)
	return executeOnce(ctx, s, metadata, idempotentCommand[domain.Deposited]{
		operation: operation, user: user, key: key, keyPolicy: explicitKeyRequired, requestHash: hash,
		matches: func(recorded domain.Deposited, _ []byte) bool { return recorded.Request == hash.String() },
		decide: func(t *transaction) (domain.Deposited, error) {
			event, err := t.account().Deposit(currency, amount, t.rules)
			if err != nil {
				return event, err
			}
			event.Request = hash.String()
			t.record(event)
			return event, nil
		},
	})
}

// SetFrozen freezes or unfreezes an account. key is optional. With a key, the event is recorded
// even if the account is in that state already, so that a delayed retry cannot undo a later change.
func (s *Service) SetFrozen(ctx context.Context, metadata Metadata, key string, user domain.UserID, frozen bool, reason string) (CommitResult, error) {
	if err := cmp.Or(user.Check("user_id"), domain.CheckReason(reason)); err != nil {
		return CommitResult{}, err
	}
	operation := "unfreeze"
	if frozen {
		operation = "freeze"
		s.accounts.everFrozen.add(user)
	}
	event := domain.NewFreezeEvent(user, frozen, reason)
	_, result, err := executeOnce(ctx, s, metadata, idempotentCommand[domain.Event]{
		operation: operation, user: user, key: key, keyPolicy: keyOptional, requestHash: eventstore.HashRequest(operation, user, reason),
		matches: func(recorded domain.Event, _ []byte) bool { return recorded == event },
		decide: func(t *transaction) (domain.Event, error) {
			if t.command.hasExplicitKey() || t.account().State().Frozen != frozen {
				t.record(event)
			}
			return event, nil
		},
	})
	return result, err
}

// RecordOperatorAction records an operator's action that has no dedicated command, such as redriving a task.
func (s *Service) RecordOperatorAction(ctx context.Context, metadata Metadata, shard int, action domain.OperatorActed) (CommitResult, error) {
	return s.executeOne(ctx, &command{
		metadata: metadata, shard: shard, stream: eventstore.FormatOperatorStream(shard),
		err: cmp.Or(domain.CheckReason(action.Reason), domain.CheckText("target", action.Target, 1024)),
		decide: func(t *transaction) error {
			t.record(action)
			return nil
		},
	})
}
