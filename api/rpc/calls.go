package rpc

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hongbao-ledger/hongbao/api"
	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
)

type service struct {
	pb.UnimplementedHongbaoServer
	app          *app.Service
	reporter     *app.ErrorReporter
	metrics      *api.Metrics
	routeMetrics map[*app.Operation]*api.RouteMetrics
	stopping     context.Context
}

func newService(config api.Config, stopping context.Context) *service {
	s := &service{
		app: config.App, reporter: app.NewErrorReporter(config.Log), metrics: config.Metrics,
		routeMetrics: map[*app.Operation]*api.RouteMetrics{}, stopping: stopping,
	}
	for _, operation := range []*app.Operation{
		app.OpDeposit, app.OpSendPacket, app.OpClaimShare, app.OpClaimBatch, app.OpGetAccount, app.OpGetPacket, app.OpGetClaim, app.OpListClaims,
	} {
		s.routeMetrics[operation] = config.Metrics.NewRouteMetrics(operation)
	}
	return s
}

// A useCase calls package app. On success, it returns the HTTP status that labels the call in the request metrics.
type useCase[Response any] func(*app.Call) (response Response, status int, err error)

// runCall begins a call, reserves requestBytes, runs execute and records the metrics. It returns
// every error and panic as a statusError.
func runCall[Response any](ctx context.Context, s *service, operation *app.Operation, requestBytes int, execute useCase[Response]) (response Response, err error) {
	start := time.Now()
	call := &app.Call{
		Authorization: getFirstValue(metadata.ValueFromIncomingContext(ctx, "authorization")),
		Traceparent:   getFirstValue(metadata.ValueFromIncomingContext(ctx, "traceparent")),
		BodyBytes:     requestBytes,
	}
	var status int
	defer func() {
		if value := recover(); value != nil {
			err = s.metrics.RecordPanic(value)
		}
		call.Reservation.Release()
		if err != nil {
			problem := s.reportError(ctx, call, operation, err)
			status, err = api.GetErrorStatus(problem.Code), problem
		}
		s.routeMetrics[operation].Observe(status, time.Since(start))
	}()
	if err := s.app.Begin(call, operation); err != nil {
		return response, err
	}
	if err := call.Reservation.Grow(requestBytes); err != nil {
		return response, err
	}
	response, status, err = execute(call)
	return response, err
}

// runUnary is runCall for one message. It first rejects a message that has decodeErr or an unknown field.
func runUnary[Response any](ctx context.Context, s *service, operation *app.Operation, request proto.Message, decodeErr error, execute useCase[*Response]) (*Response, error) {
	if err := cmp.Or(decodeErr, checkKnownFields(request)); err != nil {
		return nil, newStatusError(err)
	}
	return runCall(ctx, s, operation, proto.Size(request), execute)
}

func (s *service) reportError(ctx context.Context, call *app.Call, operation *app.Operation, err error) statusError {
	return statusError{s.reporter.Report(ctx, call, operation.Route, err)}.withRetryDelay()
}

func getFirstValue(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

func (s *service) Deposit(ctx context.Context, r *pb.DepositRequest) (*pb.DepositResponse, error) {
	return runUnary(ctx, s, app.OpDeposit, r, requireField("user_id", r.UserId), func(call *app.Call) (*pb.DepositResponse, int, error) {
		target := app.AccountCommand{User: domain.UserID(r.UserId), IdempotencyKey: r.IdempotencyKey}
		deposit, commit, err := s.app.Deposit(ctx, call, target, app.DepositRequest{Amount: r.Amount, Currency: domain.Currency(r.Currency)})
		if err != nil {
			return nil, 0, err
		}
		return &pb.DepositResponse{
			UserId: string(deposit.User), Currency: string(deposit.Currency), Amount: deposit.Amount, Available: deposit.Available,
			Replayed: commit.Replayed, ConsistencyToken: formatToken(commit),
		}, http.StatusCreated, nil
	})
}

func (s *service) Send(ctx context.Context, r *pb.SendRequest) (*pb.SendResponse, error) {
	request, decodeErr := decodeSendRequest(r)
	return runUnary(ctx, s, app.OpSendPacket, r, decodeErr, func(call *app.Call) (*pb.SendResponse, int, error) {
		packet, commit, err := s.app.SendPacket(ctx, call, r.IdempotencyKey, request)
		if err != nil {
			return nil, 0, err
		}
		return &pb.SendResponse{Packet: encodePacket(packet), Replayed: commit.Replayed, ConsistencyToken: formatToken(commit)}, http.StatusCreated, nil
	})
}

func (s *service) Claim(ctx context.Context, r *pb.ClaimRequest) (*pb.ClaimResponse, error) {
	return runUnary(ctx, s, app.OpClaimShare, r, requireField("packet_id", r.PacketId), func(call *app.Call) (*pb.ClaimResponse, int, error) {
		claim, commit, err := s.app.ClaimShare(ctx, call, domain.PacketID(r.PacketId), decodeClaimRequest(r))
		if err != nil {
			return nil, 0, err
		}
		return &pb.ClaimResponse{Claim: encodeClaim(claim), Replayed: commit.Replayed, ConsistencyToken: formatToken(commit)}, api.GetClaimStatus(commit.Replayed), nil
	})
}

func (s *service) GetAccount(ctx context.Context, r *pb.GetAccountRequest) (*pb.Account, error) {
	return runUnary(ctx, s, app.OpGetAccount, r, requireField("user_id", r.UserId), func(call *app.Call) (*pb.Account, int, error) {
		account, err := s.app.GetAccount(ctx, call, app.AccountRequest{
			User: domain.UserID(r.UserId), Currency: cmp.Or(domain.Currency(r.Currency), domain.DefaultCurrency), ConsistencyToken: r.ConsistencyToken,
		})
		if err != nil {
			return nil, 0, err
		}
		return &pb.Account{
			UserId: string(account.User), Currency: string(account.Currency),
			Available: account.Available, Pending: account.Pending, Coupons: account.Coupons, Reserved: account.Reserved, Frozen: account.Frozen,
		}, http.StatusOK, nil
	})
}

func (s *service) GetPacket(ctx context.Context, r *pb.GetPacketRequest) (*pb.Packet, error) {
	return runUnary(ctx, s, app.OpGetPacket, r, requireField("packet_id", r.PacketId), func(call *app.Call) (*pb.Packet, int, error) {
		packet, err := s.app.GetPacket(ctx, call, app.PacketRequest{Packet: domain.PacketID(r.PacketId), ConsistencyToken: r.ConsistencyToken})
		if err != nil {
			return nil, 0, err
		}
		return encodePacket(packet), http.StatusOK, nil
	})
}

func (s *service) GetClaim(ctx context.Context, r *pb.GetClaimRequest) (*pb.Claim, error) {
	decodeErr := cmp.Or(requireField("packet_id", r.PacketId), requireField("user_id", r.UserId))
	return runUnary(ctx, s, app.OpGetClaim, r, decodeErr, func(call *app.Call) (*pb.Claim, int, error) {
		packet := app.PacketRequest{Packet: domain.PacketID(r.PacketId), ConsistencyToken: r.ConsistencyToken}
		claim, err := s.app.GetClaim(ctx, call, packet, domain.UserID(r.UserId))
		if err != nil {
			return nil, 0, err
		}
		return encodeClaim(&claim), http.StatusOK, nil
	})
}

func (s *service) ListClaims(ctx context.Context, r *pb.ListClaimsRequest) (*pb.ListClaimsResponse, error) {
	return runUnary(ctx, s, app.OpListClaims, r, requireField("packet_id", r.PacketId), func(call *app.Call) (*pb.ListClaimsResponse, int, error) {
		packet := app.PacketRequest{Packet: domain.PacketID(r.PacketId), ConsistencyToken: r.ConsistencyToken}
		page, err := s.app.ListClaims(ctx, call, packet, app.PageRequest{Cursor: r.Cursor, Limit: int(r.Limit)})
		if err != nil {
			return nil, 0, err
		}
		response := &pb.ListClaimsResponse{Items: make([]*pb.Claim, len(page.Items)), NextCursor: dereferenceString(page.NextCursor)}
		for i := range page.Items {
			response.Items[i] = encodeClaim(&page.Items[i])
		}
		return response, http.StatusOK, nil
	})
}
