package api

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/hongbao-ledger/hongbao/domain"
)

// statusesByCode maps a domain error code to its HTTP status.
var statusesByCode = map[string]int{
	domain.ErrInvalid.Code:           http.StatusBadRequest,
	domain.ErrKeyRequired.Code:       http.StatusBadRequest,
	domain.ErrUnauthenticated.Code:   http.StatusUnauthorized,
	domain.ErrForbidden.Code:         http.StatusForbidden,
	domain.ErrNotARecipient.Code:     http.StatusForbidden,
	domain.ErrWrongPassphrase.Code:   http.StatusForbidden,
	domain.ErrAccountFrozen.Code:     http.StatusForbidden,
	domain.ErrNotFound.Code:          http.StatusNotFound,
	domain.ErrSoldOut.Code:           http.StatusConflict,
	domain.ErrNotStarted.Code:        http.StatusConflict,
	domain.ErrAlreadyRedeemed.Code:   http.StatusConflict,
	domain.ErrExpired.Code:           http.StatusGone,
	domain.ErrCancelled.Code:         http.StatusGone,
	domain.ErrTooLarge.Code:          http.StatusRequestEntityTooLarge,
	domain.ErrInsufficientFunds.Code: http.StatusUnprocessableEntity,
	domain.ErrInvalidSplit.Code:      http.StatusUnprocessableEntity,
	domain.ErrLimitExceeded.Code:     http.StatusUnprocessableEntity,
	domain.ErrKeyReused.Code:         http.StatusUnprocessableEntity,
	domain.ErrRateLimited.Code:       http.StatusTooManyRequests,
	domain.ErrOverloaded.Code:        http.StatusServiceUnavailable,
	domain.ErrUnavailable.Code:       http.StatusServiceUnavailable,
	domain.ErrOutcomeUnknown.Code:    http.StatusServiceUnavailable,
}

// GetErrorStatus returns the HTTP status of an error code.
func GetErrorStatus(code string) int {
	return cmp.Or(statusesByCode[code], http.StatusInternalServerError)
}

// A problem is an RFC 9457 error body.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	// RetryAfter is a rate limit's wait in seconds. It duplicates the header, because batch items have none.
	RetryAfter int64 `json:"retry_after,omitzero"`

	isReplayed bool
}

func (s *Server) newProblem(x *exchange, err error) *problem {
	reported := s.reporter.Report(x.context(), &x.call, x.gin.FullPath(), err)
	status := GetErrorStatus(reported.Code)
	return &problem{http.StatusText(status), status, reported.Code, reported.Detail, reported.RetryAfterSeconds, reported.IsReplayed}
}

var problemContentType = []string{"application/problem+json"}

func (s *Server) writeProblem(x *exchange, err error) {
	body := s.newProblem(x, err)
	if x.gin.Writer.Written() {
		return
	}
	header := x.gin.Writer.Header()
	if body.isReplayed {
		header.Set(replayedHeader, "true")
	}
	switch body.Status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", strconv.FormatInt(max(body.RetryAfter, 1), 10))
	}
	_ = x.writeJSON(body.Status, problemContentType, body) // a problem always encodes
}
