package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// Withdrawals and batches are read from the log, so their reads need no consistency token.

// A Withdrawal is a withdrawal with its total fee.
type Withdrawal struct {
	Number domain.WithdrawalID `json:"id"`
	queries.Withdrawal
	Fee int64 `json:"fee"`
}

func newWithdrawal(view queries.Withdrawal) Withdrawal {
	return Withdrawal{view.ID, view, view.PlatformFee + view.ChannelFee}
}

// getDisclosure returns the form in which the caller sees destinations. An auditor sees them masked.
func (c *Call) getDisclosure() queries.Disclosure {
	if c.caller.RequireRole(auth.App|auth.EndUser) == nil {
		return queries.ShowClear
	}
	return queries.ShowMasked
}

// A WithdrawRequest is the money to withdraw, and its destination.
type WithdrawRequest struct {
	Amount   int64           `json:"amount"`
	Currency domain.Currency `json:"currency"`
	domain.Destination
}

// Withdraw debits an account for a transfer to a destination.
func (s *Service) Withdraw(ctx context.Context, call *Call, target AccountCommand, r WithdrawRequest) (result Withdrawal, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpWithdraw, keysOnly); err != nil {
		return result, commit, err
	}
	withdrawal, commit, err := s.deps.Commands.Withdraw(ctx, call.metadata(), target.IdempotencyKey, commands.WithdrawalRequest{
		User: target.User, Currency: r.Currency, Amount: r.Amount, Destination: r.Destination,
	})
	if err != nil {
		return result, commit, err
	}
	view := queries.NewWithdrawal(domain.History{}.GetWithdrawal(withdrawal), queries.DestinationView(r.Destination))
	return newWithdrawal(view), commit, nil
}

// GetWithdrawal returns one of user's withdrawals.
func (s *Service) GetWithdrawal(ctx context.Context, call *Call, user domain.UserID, id domain.WithdrawalID) (Withdrawal, error) {
	if err := s.admitCall(ctx, call, OpGetWithdrawal, newUserObject(user)); err != nil {
		return Withdrawal{}, err
	}
	view, err := queries.GetWithdrawal(ctx, s.deps.Store, call.getDisclosure(), user, id)
	return newWithdrawal(view), err
}

// ListWithdrawals returns a page of user's withdrawals.
func (s *Service) ListWithdrawals(ctx context.Context, call *Call, user domain.UserID, r PageRequest) (page Page[Withdrawal], err error) {
	limit, err := s.admitPage(ctx, call, OpListWithdrawals, newUserObject(user), r)
	if err != nil {
		return page, err
	}
	return newWithdrawalPage(queries.ListWithdrawals(ctx, s.deps.Store, call.getDisclosure(), user, r.Cursor, limit))
}

// ListBatchWithdrawals returns a page of the withdrawals in a settlement batch.
func (s *Service) ListBatchWithdrawals(ctx context.Context, call *Call, batch domain.BatchID, r PageRequest) (page Page[Withdrawal], err error) {
	limit, err := s.admitPage(ctx, call, OpListBatchWithdrawals, keysOnly, r)
	if err != nil {
		return page, err
	}
	return newWithdrawalPage(queries.ListBatchWithdrawals(ctx, s.deps.Store, call.getDisclosure(), batch, r.Cursor, limit))
}

func newWithdrawalPage(views []queries.Withdrawal, nextCursor string, err error) (Page[Withdrawal], error) {
	withdrawals := make([]Withdrawal, len(views))
	for i, view := range views {
		withdrawals[i] = newWithdrawal(view)
	}
	return newPage(withdrawals, nextCursor, err)
}

// SaveDestination stores an account's destination.
func (s *Service) SaveDestination(ctx context.Context, call *Call, target AccountCommand, destination domain.Destination) (commands.CommitResult, error) {
	if err := s.admitCall(ctx, call, OpSaveDestination, keysOnly); err != nil {
		return commands.CommitResult{}, err
	}
	return s.deps.Commands.SaveDestination(ctx, call.metadata(), target.IdempotencyKey, target.User, destination)
}

// GetDestination returns user's stored destination.
func (s *Service) GetDestination(ctx context.Context, call *Call, user domain.UserID) (view queries.DestinationView, err error) {
	if err := s.admitCall(ctx, call, OpGetDestination, newUserObject(user)); err != nil {
		return view, err
	}
	return queries.GetDestination(ctx, s.deps.Store, call.getDisclosure(), user)
}

// RemoveDestination deletes an account's stored destination.
func (s *Service) RemoveDestination(ctx context.Context, call *Call, target AccountCommand) (commands.CommitResult, error) {
	if err := s.admitCall(ctx, call, OpRemoveDestination, keysOnly); err != nil {
		return commands.CommitResult{}, err
	}
	return s.deps.Commands.RemoveDestination(ctx, call.metadata(), target.IdempotencyKey, target.User)
}

// ListBatches returns a page of settlement batches.
func (s *Service) ListBatches(ctx context.Context, call *Call, r PageRequest) (page Page[queries.Batch], err error) {
	limit, err := s.admitPage(ctx, call, OpListBatches, keysOnly, r)
	if err != nil {
		return page, err
	}
	return newPage(queries.ListBatches(ctx, s.deps.Store, r.Cursor, limit))
}

// GetBatch returns a settlement batch.
func (s *Service) GetBatch(ctx context.Context, call *Call, id domain.BatchID) (batch queries.BatchDetail, err error) {
	if err := s.admitCall(ctx, call, OpGetBatch, keysOnly); err != nil {
		return batch, err
	}
	return queries.GetBatchDetail(ctx, s.deps.Store, id)
}
