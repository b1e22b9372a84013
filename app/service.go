// Package app is the application layer: one Service method for each use case, shared by all transports.
//
// A transport handles a request in three steps:
//
//  1. Service.Begin authenticates the caller, checks the role and applies the rate limits.
//  2. The transport decodes the request. An unauthenticated caller therefore has no body read.
//  3. The use case authorizes the object, applies admission control, validates and executes.
//
// A use case rejects a Call that was not begun for its Operation, and rejects an end user unless
// it names an object that the user may access.
package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/app/loadshed"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/internal/trace"
	"github.com/hongbao-ledger/hongbao/queries"
)

// Dependencies are the components that the use cases call. All are required.
type Dependencies struct {
	Authenticator *auth.Authenticator
	Limiter       *ratelimit.Limiter
	LoadShedder   *loadshed.Controller
	Budget        *inflight.Budget

	Commands      *commands.Service
	Reader        *queries.Reader
	History       *queries.HistoryQueries
	Subscriptions *queries.SubscriptionHub
	Store         *eventstore.Store
}

// A Service executes use cases. It is safe for concurrent use.
type Service struct{ deps Dependencies }

// New returns a Service.
func New(deps Dependencies) *Service { return &Service{deps} }

// A Call is the state of one request. The transport sets the exported fields, and releases
// Reservation when the request ends. A Call is not safe for concurrent use.
type Call struct {
	// Authorization and Traceparent are the values of the headers with these names.
	Authorization, Traceparent string
	// BodyBytes is the encoded size of the request.
	BodyBytes int
	// Reservation is the request's part of the in-flight budget. Begin assigns it to the caller.
	Reservation inflight.Reservation

	operation *Operation // nil until Begin succeeds
	caller    *auth.Caller
	traceID   string
}

// TraceID returns the trace id of Traceparent, or generates one on first use.
func (c *Call) TraceID() string {
	if c.traceID == "" {
		c.traceID = trace.ParseOrNewID(c.Traceparent)
	}
	return c.traceID
}

func (c *Call) metadata() commands.Metadata {
	return commands.Metadata{Actor: c.caller.Actor, Trace: c.TraceID()}
}

// Budget returns the node's in-flight budget, which all transports share.
func (s *Service) Budget() *inflight.Budget { return s.deps.Budget }

// Authenticate returns the caller that an Authorization header identifies.
func (s *Service) Authenticate(authorization string) (*auth.Caller, error) {
	return s.deps.Authenticator.Authenticate(authorization)
}

// Begin runs the checks that do not depend on the request's content: authentication, the role and
// the rate limits, in this order.
func (s *Service) Begin(call *Call, operation *Operation) error {
	s.deps.LoadShedder.CountRequest()
	caller, err := s.Authenticate(call.Authorization)
	if err != nil {
		return err
	}
	call.Reservation = s.deps.Budget.NewReservation(caller.User)
	if err := caller.RequireRole(operation.roles); err != nil {
		return err
	}
	if err := checkRateLimit(s.deps.Limiter.Allow(operation.Name, caller.Key, string(caller.User))); err != nil {
		return err
	}
	call.operation, call.caller = operation, caller
	return nil
}

// admitCall is the first step of every use case. It authorizes the call for operation and target,
// and sheds an optional read while L1 is active.
func (s *Service) admitCall(ctx context.Context, call *Call, operation *Operation, target object) error {
	if call.operation != operation {
		return domain.ErrForbidden
	}
	if call.caller.Role == auth.EndUser {
		if err := s.authorizeEndUser(ctx, call.caller, target); err != nil {
			return err
		}
	}
	if operation.isOptional {
		return s.deps.LoadShedder.AdmitOptionalRead()
	}
	return nil
}
