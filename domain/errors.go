package domain

import "fmt"

// An Error is a rejection with a stable code and a detail that is safe to show to the caller.
type Error struct {
	Code   string
	Detail string
}

func (e *Error) Error() string { return e.Code + ": " + e.Detail }

// Is compares errors by Code and ignores Detail.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// WithDetailf returns an error with the same Code and a formatted Detail.
func (e *Error) WithDetailf(format string, args ...any) *Error {
	return &Error{Code: e.Code, Detail: fmt.Sprintf(format, args...)}
}

// WithCause wraps the error together with cause, which is for the operator and is never shown to the caller.
func (e *Error) WithCause(cause error) error { return fmt.Errorf("%w: %w", e, cause) }

// Errors of the business rules.
var (
	ErrInvalid           = &Error{"invalid_request", "the request is not valid"}
	ErrNotFound          = &Error{"not_found", "no such packet"}
	ErrNotARecipient     = &Error{"not_a_recipient", "the user is not a recipient of the packet"}
	ErrWrongPassphrase   = &Error{"wrong_passphrase", "passphrase does not match"}
	ErrAccountFrozen     = &Error{"account_frozen", "the account is frozen"}
	ErrSoldOut           = &Error{"sold_out", "every share has been claimed"}
	ErrNotStarted        = &Error{"not_started", "the packet has not started yet"}
	ErrExpired           = &Error{"expired", "the packet has expired"}
	ErrCancelled         = &Error{"cancelled", "the packet was cancelled"}
	ErrAlreadyRedeemed   = &Error{"already_redeemed", "the coupon was redeemed under another reference"}
	ErrInsufficientFunds = &Error{"insufficient_funds", "amount is more than the available balance"}
	ErrInvalidSplit      = &Error{"invalid_split", "amount cannot be split into count shares"}
	ErrLimitExceeded     = &Error{"limit_exceeded", "a limit was exceeded"}
)

// Errors of authentication, idempotency, admission and storage.
var (
	ErrUnauthenticated = &Error{"unauthenticated", "the caller has no valid credential"}
	ErrForbidden       = &Error{"forbidden", "the caller is not authorized for this operation"}
	ErrKeyRequired     = &Error{"idempotency_key_required", "the request has no idempotency key"}
	ErrKeyReused       = &Error{"idempotency_key_reused", "the idempotency key was used with a different request"}
	ErrTooLarge        = &Error{"too_large", "the request is too large"}
	ErrRateLimited     = &Error{"rate_limited", "too many requests"}
	ErrOverloaded      = &Error{"overloaded", "the queue is full; nothing was changed"}
	ErrUnavailable     = &Error{"unavailable", "the database cannot be reached; nothing was changed"}
	ErrOutcomeUnknown  = &Error{"outcome_unknown", "the commit was not confirmed; retry the same request to get its result"}
)
