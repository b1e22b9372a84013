package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// An AccountRequest selects a user's wallet in one currency.
type AccountRequest struct {
	User             domain.UserID
	Currency         domain.Currency
	ConsistencyToken string
}

// An Account is a user's balances in one currency.
type Account struct {
	User      domain.UserID   `json:"user_id"`
	Currency  domain.Currency `json:"currency"`
	Available int64           `json:"available"`
	Pending   int64           `json:"pending"`
	Coupons   int64           `json:"coupons"`
	Reserved  int64           `json:"reserved,omitzero"`
	Frozen    bool            `json:"frozen"`
}

// GetAccount returns a user's balances.
func (s *Service) GetAccount(ctx context.Context, call *Call, r AccountRequest) (*Account, error) {
	if err := s.admitCall(ctx, call, OpGetAccount, newUserObject(r.User)); err != nil {
		return nil, err
	}
	account, err := s.readAccount(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := s.deps.Commands.Rules().CheckReadable(r.Currency, account); err != nil {
		return nil, err
	}
	wallet := account.GetWallet(r.Currency)
	return &Account{r.User, wallet.Currency, wallet.Available, wallet.Pending, wallet.Coupons, wallet.Reserved, account.Frozen}, nil
}

func (s *Service) readAccount(ctx context.Context, r AccountRequest) (*domain.AccountState, error) {
	token, err := queries.ParseConsistencyToken(r.ConsistencyToken)
	if err != nil {
		return nil, err
	}
	return s.deps.Reader.GetAccount(ctx, r.User, token)
}

// checkCurrency applies domain.Rules.CheckReadable. It reads the account only if the rules do not list the currency.
func (s *Service) checkCurrency(ctx context.Context, r AccountRequest) error {
	rules := s.deps.Commands.Rules()
	if rules.Check(r.Currency) == nil {
		return nil
	}
	account, err := s.readAccount(ctx, r)
	if err != nil {
		return err
	}
	return rules.CheckReadable(r.Currency, account)
}

// An AccountCommand identifies an idempotent command on a user's account.
type AccountCommand struct {
	User           domain.UserID
	IdempotencyKey string
}

// A DepositRequest is the money to deposit. An empty Currency means domain.DefaultCurrency.
type DepositRequest struct {
	Amount   int64           `json:"amount"`
	Currency domain.Currency `json:"currency"`
}

// A DepositResult is a deposit and the balance after it.
type DepositResult struct {
	User      domain.UserID   `json:"user_id"`
	Currency  domain.Currency `json:"currency"`
	Amount    int64           `json:"amount"`
	Available int64           `json:"available"`
}

// Deposit credits an account.
func (s *Service) Deposit(ctx context.Context, call *Call, target AccountCommand, r DepositRequest) (result DepositResult, commit commands.CommitResult, err error) {
	if err := s.admitCall(ctx, call, OpDeposit, keysOnly); err != nil {
		return result, commit, err
	}
	event, commit, err := s.deps.Commands.Deposit(ctx, call.metadata(), target.IdempotencyKey, target.User, r.Currency, r.Amount)
	return DepositResult{event.User, event.Currency, event.Amount, event.Available}, commit, err
}

// FreezeAccount freezes an account.
func (s *Service) FreezeAccount(ctx context.Context, call *Call, target AccountCommand, reason string) (commands.CommitResult, error) {
	if err := s.admitCall(ctx, call, OpFreezeAccount, keysOnly); err != nil {
		return commands.CommitResult{}, err
	}
	return s.deps.Commands.SetFrozen(ctx, call.metadata(), target.IdempotencyKey, target.User, true, reason)
}

// UnfreezeAccount reverts FreezeAccount.
func (s *Service) UnfreezeAccount(ctx context.Context, call *Call, target AccountCommand, reason string) (commands.CommitResult, error) {
	if err := s.admitCall(ctx, call, OpUnfreezeAccount, keysOnly); err != nil {
		return commands.CommitResult{}, err
	}
	return s.deps.Commands.SetFrozen(ctx, call.metadata(), target.IdempotencyKey, target.User, false, reason)
}
