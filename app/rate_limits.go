package app

import (
	"time"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
)

// A rateLimitError is a rejection with the time until the bucket has a token again.
type rateLimitError struct {
	error
	retryAfterSeconds int64
}

func (e rateLimitError) Unwrap() error { return e.error }

var rateLimitErrors = map[ratelimit.Scope]error{
	ratelimit.ScopeRoute:     domain.ErrRateLimited.WithDetailf("too many requests on this route"),
	ratelimit.ScopeKey:       domain.ErrRateLimited.WithDetailf("too many requests with this key"),
	ratelimit.ScopeUser:      domain.ErrRateLimited.WithDetailf("too many requests for this user"),
	ratelimit.ScopeGuess:     domain.ErrRateLimited.WithDetailf("too many wrong passphrases from this user for this packet"),
	ratelimit.ScopeUserBytes: domain.ErrRateLimited.WithDetailf("this user has sent too many bytes of packets"),
}

func checkRateLimit(decision ratelimit.Decision) error {
	if decision.Allowed() {
		return nil
	}
	return rateLimitError{rateLimitErrors[decision.Scope], int64((decision.RetryAfter + time.Second - 1) / time.Second)}
}

// checkUserRateLimit limits the user for whom an API key claims or grabs.
func (s *Service) checkUserRateLimit(call *Call, user domain.UserID) error {
	if call.caller.Role == auth.EndUser { // Begin has counted the request against this user
		return nil
	}
	return checkRateLimit(s.deps.Limiter.Allow("", "", string(user)))
}
