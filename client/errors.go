package client

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"strconv"
	"time"
)

// An Error describes a failed call. Compare it to the Err values of this package with errors.Is.
type Error struct {
	// Code is stable. Detail names the field and the cause in human-readable form.
	Code, Detail string
	// Status is the HTTP status, or 0 if there was none.
	Status int
	// RetryAfter is the delay that the server requested before a retry.
	RetryAfter time.Duration
	// IdempotencyKey is the key that the call was made with. After ErrOutcomeUnknown, repeat the call with it.
	IdempotencyKey string
	// Replayed reports that the rejection was stored with IdempotencyKey by an earlier attempt or call.
	// A new attempt needs a new key.
	Replayed bool

	cause            error
	isOutcomeUnknown bool // the attempt may have been executed
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return "hongbao: " + e.Code
	}
	return "hongbao: " + e.Code + ": " + e.Detail
}

// Is matches errors by code.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// Unwrap returns the network's or the context's error, if there was one.
func (e *Error) Unwrap() error { return e.cause }

var errorCodes []string

func registerErrorCode(name string) error {
	errorCodes = append(errorCodes, name)
	return &Error{Code: name}
}

// The server's error codes. An unreachable node results in ErrUnavailable.
var (
	ErrInvalidRequest         = registerErrorCode("invalid_request")
	ErrIdempotencyKeyRequired = registerErrorCode("idempotency_key_required")
	ErrUnauthenticated        = registerErrorCode("unauthenticated")
	ErrForbidden              = registerErrorCode("forbidden")
	ErrNotARecipient          = registerErrorCode("not_a_recipient")
	ErrWrongPassphrase        = registerErrorCode("wrong_passphrase")
	ErrAccountFrozen          = registerErrorCode("account_frozen")
	ErrNotFound               = registerErrorCode("not_found")
	ErrSoldOut                = registerErrorCode("sold_out")
	ErrNotStarted             = registerErrorCode("not_started")
	ErrAlreadyRedeemed        = registerErrorCode("already_redeemed")
	ErrExpired                = registerErrorCode("expired")
	ErrCancelled              = registerErrorCode("cancelled")
	ErrTooLarge               = registerErrorCode("too_large")
	ErrInsufficientFunds      = registerErrorCode("insufficient_funds")
	ErrInvalidSplit           = registerErrorCode("invalid_split")
	ErrLimitExceeded          = registerErrorCode("limit_exceeded")
	ErrIdempotencyKeyReused   = registerErrorCode("idempotency_key_reused")
	ErrRateLimited            = registerErrorCode(codeRateLimited)
	ErrInternal               = registerErrorCode(codeInternal)
	ErrOverloaded             = registerErrorCode(codeOverloaded)
	ErrUnavailable            = registerErrorCode(codeUnavailable)
	ErrOutcomeUnknown         = registerErrorCode(codeOutcomeUnknown)
)

const (
	codeRateLimited    = "rate_limited"
	codeInternal       = "internal"
	codeOverloaded     = "overloaded"
	codeUnavailable    = "unavailable"
	codeOutcomeUnknown = "outcome_unknown"
)

// isTransient reports whether a retry may succeed.
func (e *Error) isTransient() bool {
	return e.Code == codeRateLimited || e.Code == codeOverloaded || e.Code == codeUnavailable || e.Code == codeOutcomeUnknown
}

// isDefinitive reports whether the ledger itself rejected the request, which it would not have done if an earlier
// attempt had succeeded. A 400 or a 404 may not have reached the ledger: the body may have been truncated, or the
// node may not serve the API.
func (e *Error) isDefinitive() bool {
	switch e.Status {
	case http.StatusForbidden, http.StatusConflict, http.StatusGone, http.StatusUnprocessableEntity:
		return e.Code != codeInternal
	}
	return false
}

func newInvalidRequestError(cause error) *Error {
	return &Error{Code: "invalid_request", Detail: cause.Error(), cause: cause}
}

type problem struct {
	Status     int    `json:"status"`
	Code       string `json:"code"`
	Detail     string `json:"detail"`
	RetryAfter int32  `json:"retry_after"`
}

func (p *problem) toError() *Error {
	return &Error{
		Code: p.Code, Detail: p.Detail, Status: p.Status, RetryAfter: time.Duration(p.RetryAfter) * time.Second,
		isOutcomeUnknown: p.Code == codeOutcomeUnknown || p.Code == codeInternal,
	}
}

func parseErrorResponse(response *http.Response) *Error {
	var p problem
	isProblem := response.Header.Get("Content-Type") == "application/problem+json" &&
		json.UnmarshalRead(io.LimitReader(response.Body, 64<<10), &p) == nil && p.Code != ""
	e := p.toError()
	if !isProblem { // A proxy's response does not show whether the node executed the request.
		e = &Error{Code: codeInternal, Detail: "something other than hongbao responded with " + response.Status, isOutcomeUnknown: response.StatusCode >= 500}
		if response.StatusCode == http.StatusTooManyRequests {
			e.Code = codeRateLimited
		} else if e.isOutcomeUnknown {
			e.Code = codeUnavailable
		}
	}
	e.Status = response.StatusCode
	e.Replayed = response.Header.Get("Idempotent-Replayed") == "true"
	retryAfter := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(retryAfter, 10, 31); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(retryAfter); err == nil {
		e.RetryAfter = max(0, time.Until(at))
	}
	return e
}
