package rpc

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
)

// grpcCodes maps a domain error code to its gRPC code. Any other code is codes.Internal.
var grpcCodes = map[string]codes.Code{
	domain.ErrInvalid.Code:           codes.InvalidArgument,
	domain.ErrKeyRequired.Code:       codes.InvalidArgument,
	domain.ErrTooLarge.Code:          codes.InvalidArgument,
	domain.ErrUnauthenticated.Code:   codes.Unauthenticated,
	domain.ErrForbidden.Code:         codes.PermissionDenied,
	domain.ErrNotARecipient.Code:     codes.PermissionDenied,
	domain.ErrWrongPassphrase.Code:   codes.PermissionDenied,
	domain.ErrAccountFrozen.Code:     codes.PermissionDenied,
	domain.ErrNotFound.Code:          codes.NotFound,
	domain.ErrSoldOut.Code:           codes.FailedPrecondition,
	domain.ErrNotStarted.Code:        codes.FailedPrecondition,
	domain.ErrAlreadyRedeemed.Code:   codes.FailedPrecondition,
	domain.ErrExpired.Code:           codes.FailedPrecondition,
	domain.ErrCancelled.Code:         codes.FailedPrecondition,
	domain.ErrInsufficientFunds.Code: codes.FailedPrecondition,
	domain.ErrInvalidSplit.Code:      codes.FailedPrecondition,
	domain.ErrLimitExceeded.Code:     codes.FailedPrecondition,
	domain.ErrKeyReused.Code:         codes.FailedPrecondition,
	domain.ErrRateLimited.Code:       codes.ResourceExhausted,
	domain.ErrOverloaded.Code:        codes.Unavailable,
	domain.ErrUnavailable.Code:       codes.Unavailable,
	domain.ErrOutcomeUnknown.Code:    codes.Unavailable,
}

var errStopping = newStatusError(domain.ErrUnavailable.WithDetailf("this node is stopping; requests without a response were not executed"))

// A statusError is an app.Problem that the gRPC library sends as a status.
type statusError struct{ app.Problem }

// newStatusError converts a domain error that the transport raises outside a use case.
func newStatusError(err error) statusError {
	rejection, ok := errors.AsType[*domain.Error](err)
	if !ok {
		rejection = domain.ErrInvalid.WithDetailf("%v", err)
	}
	return statusError{app.Problem{Code: rejection.Code, Detail: rejection.Detail}}
}

// withRetryDelay gives a transient error a retry delay of at least one second.
func (e statusError) withRetryDelay() statusError {
	if code := grpcCodes[e.Code]; code == codes.ResourceExhausted || code == codes.Unavailable {
		e.RetryAfterSeconds = max(e.RetryAfterSeconds, 1)
	}
	return e
}

func (e statusError) Error() string { return e.Code + ": " + e.Detail }

// GRPCStatus returns the status that the library sends for e.
func (e statusError) GRPCStatus() *status.Status {
	info := &errdetails.ErrorInfo{Domain: "hongbao", Reason: e.Code}
	if e.IsReplayed {
		info.Metadata = map[string]string{"replayed": "true"}
	}
	details := []protoadapt.MessageV1{info}
	if e.RetryAfterSeconds > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(e.RetryAfterSeconds) * time.Second)})
	}
	detailed, _ := status.New(cmp.Or(grpcCodes[e.Code], codes.Internal), sanitizeText(e.Error())).WithDetails(details...) // fails only for OK
	return detailed
}

func (e statusError) toMessage() *pb.Problem {
	return &pb.Problem{Code: e.Code, Detail: sanitizeText(e.Detail), RetryAfter: e.RetryAfterSeconds}
}

// sanitizeText replaces invalid UTF-8, which protobuf cannot encode in a string.
func sanitizeText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
