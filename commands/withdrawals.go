package commands

import (
	"cmp"
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A WithdrawalRequest holds the inputs of Withdraw.
type WithdrawalRequest struct {
	User        domain.UserID
	Currency    domain.Currency
	Amount      int64
	Destination domain.Destination
}

// Withdraw takes money out of the available balance, once per key. A retry is compared with the
// recorded destination, or only with its masked form if the clear values were erased.
func (s *Service) Withdraw(ctx context.Context, metadata Metadata, key string, request WithdrawalRequest) (domain.Withdrawal, CommitResult, error) {
	request.Currency = cmp.Or(request.Currency, domain.DefaultCurrency)
	if err := cmp.Or(request.User.Check("user_id"), domain.CheckAmount("amount", request.Amount), request.Currency.Check(), request.Destination.Check()); err != nil {
		return domain.Withdrawal{}, CommitResult{}, err
	}
	salted := saltDestination(request.Destination)
	masked := salted.MaskWithRef()
	event, result, err := executeOnce(ctx, s, metadata, idempotentCommand[domain.WithdrawalRequested]{
		operation: eventstore.WithdrawOperation, user: request.User, key: key, needsWithdrawalID: true,
		requestHash: eventstore.HashRequest(eventstore.WithdrawOperation, request.User, request.Currency, request.Amount, request.Destination),
		matches: func(recorded domain.WithdrawalRequested, _ []byte) bool {
			return recorded.Currency == request.Currency && recorded.Amount == request.Amount && recorded.IsMaskOf(request.Destination)
		},
		decide: func(t *transaction) (domain.WithdrawalRequested, error) {
			event, err := t.account().Withdraw(t.history(), t.command.withdrawalID, request.Currency, request.Amount, masked, t.committer.Settings().WithdrawalPolicy(), t.now)
			if err != nil {
				return event, err
			}
			t.destination = salted
			t.record(event)
			return event, nil
		},
	})
	if err != nil || !result.Replayed {
		return event.Withdrawal, result, err
	}
	destinations, err := s.store.ReadWithdrawalDestinations(ctx, event.Withdrawal)
	if err != nil {
		return domain.Withdrawal{}, CommitResult{}, domain.ErrUnavailable.WithCause(err)
	}
	if recorded, ok := destinations[event.ID]; ok && recorded != request.Destination {
		return domain.Withdrawal{}, CommitResult{}, errKeyReused
	}
	return event.Withdrawal, result, nil
}

// A LostWithdrawal is a withdrawal that is no longer in the log, with the business key of its request.
type LostWithdrawal struct {
	domain.WithdrawalLost
	Key string `json:"-"`
}

// ReserveLostWithdrawal reserves the amount of lost, unless it is already reserved or its request has been repeated.
// It also runs on a held shard and on a frozen account. isReserved reports whether the reservation exists afterwards.
func (s *Service) ReserveLostWithdrawal(ctx context.Context, metadata Metadata, lost LostWithdrawal) (isReserved bool, err error) {
	c := command{metadata: metadata, shard: lost.User.Shard(), user: lost.User, key: lost.Key, isBackground: true, isControl: true}
	isReserved, _, err = executeDecision(ctx, s, c, func(t *transaction) (bool, error) {
		if len(t.history()) == 0 {
			t.record(lost.WithdrawalLost)
		}
		return t.history().AwaitsRepeat(), nil
	})
	return isReserved, err
}

// newTransferCommand returns a command that loads the account and the history of a committed withdrawal.
func newTransferCommand(metadata Metadata, id domain.WithdrawalID, user domain.UserID) command {
	return command{metadata: metadata, shard: id.Shard(), user: user, key: eventstore.FormatTransferKey(id), isBackground: true}
}

// SubmitWithdrawal records that the HTTP channel of settings is about to be called for user's withdrawal id, and
// returns the withdrawal's state. isFirst is true only for the call that recorded the event. It fails if the
// withdrawal is open and bound to another provider.
func (s *Service) SubmitWithdrawal(ctx context.Context, metadata Metadata, id domain.WithdrawalID, user domain.UserID, settings *domain.Settings) (state domain.WithdrawalState, isFirst bool, err error) {
	state, result, err := executeDecision(ctx, s, newTransferCommand(metadata, id, user), func(t *transaction) (domain.WithdrawalState, error) {
		event, err := domain.SubmitWithdrawal(t.history())
		batched, _ := domain.FindEvent[domain.WithdrawalBatched](t.history())
		current := t.history().GetWithdrawal(batched.Withdrawal)
		if err := cmp.Or(err, current.CheckProvider(settings)); err != nil {
			return current, err
		}
		t.record(event)
		return current, nil
	})
	return state, !result.Replayed, err
}

// A WithdrawalResult is a channel's final result for one user's withdrawal.
type WithdrawalResult struct {
	ID   domain.WithdrawalID
	User domain.UserID
	domain.TransferResult
}

// RecordWithdrawalResults records results. It returns how many open withdrawals it marked as paid and as failed;
// results that were already recorded are not counted.
func (s *Service) RecordWithdrawalResults(ctx context.Context, metadata Metadata, results ...WithdrawalResult) (paid, failed int, err error) {
	jobs := make([]job[domain.TransferResult], len(results))
	for i, r := range results {
		jobs[i] = job[domain.TransferResult]{newTransferCommand(metadata, r.ID, r.User), r.TransferResult}
	}
	recorded := executeJobs(ctx, s, jobs, func(t *transaction, result *domain.TransferResult) (domain.Event, error) {
		event, err := domain.SettleWithdrawal(t.history(), *result)
		if err == nil {
			t.record(event)
		}
		return event, err
	})
	for _, r := range recorded {
		switch r.Value.(type) {
		case domain.WithdrawalPaid:
			paid++
		case domain.WithdrawalFailed:
			failed++
		}
	}
	return paid, failed, findFirstError(recorded)
}
