// Package rpc is the gRPC transport. A method converts its request, calls one use case of package
// app, and converts the result. Roles, rate limits, admission and error codes therefore match HTTP.
package rpc

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// A Server serves gRPC with the certificate and the timeouts of an HTTP server.
type Server struct {
	grpc *grpc.Server
	stop context.CancelFunc
}

// New returns a Server that shares config with the HTTP transport, and copies the limits of httpServer.
func New(config api.Config, httpServer *http.Server) *Server {
	stopping, stop := context.WithCancel(context.Background())
	calls := newService(config, stopping)
	options := []grpc.ServerOption{
		grpc.InTapHandle(calls.newTapHandler(httpServer.WriteTimeout)),
		grpc.ConnectionTimeout(httpServer.ReadTimeout),
		grpc.MaxRecvMsgSize(maxMessageBytes), grpc.MaxHeaderListSize(uint32(httpServer.MaxHeaderBytes)), grpc.MaxConcurrentStreams(1024),
		// By default the window of every stream, and so its buffer of unread bytes, can grow to 16 MiB.
		grpc.StaticStreamWindowSize(64 << 10), grpc.StaticConnWindowSize(4 << 20),
		grpc.ForceServerCodecV2(budgetCodec{encoding.GetCodecV2(proto.Name)}),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: httpServer.IdleTimeout, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
	if httpServer.TLSConfig != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(httpServer.TLSConfig)))
	}
	s := &Server{grpc: grpc.NewServer(options...), stop: stop}
	registrar := budgetRegistrar{s.grpc}
	hongbaov1.RegisterHongbaoServer(registrar, calls)
	grpc_health_v1.RegisterHealthServer(registrar, healthService{checkReady: config.CheckReady, stopping: stopping})
	reflection.Register(registrar)
	return s
}

// newTapHandler returns the hook that runs before a call's first message is read. It keeps an
// unauthenticated client from holding a call open or having a message buffered, and applies timeout
// to every call except StreamClaims and Watch. Health and reflection need no key, like /readyz and /openapi.yaml.
func (s *service) newTapHandler(timeout time.Duration) tap.ServerInHandle {
	servicePrefix := "/" + hongbaov1.Hongbao_ServiceDesc.ServiceName + "/"
	return func(ctx context.Context, call *tap.Info) (context.Context, error) {
		state := &callState{budget: s.app.Budget(), user: anonymousUser}
		// The library also accepts a method without its leading slash.
		method := "/" + strings.TrimPrefix(call.FullMethodName, "/")
		if strings.HasPrefix(method, servicePrefix) {
			caller, err := s.app.Authenticate(getFirstValue(call.Header["authorization"]))
			if err != nil {
				return ctx, newStatusError(err)
			}
			if method == hongbaov1.Hongbao_StreamClaims_FullMethodName {
				if err := caller.RequireRole(auth.App); err != nil {
					return ctx, newStatusError(err)
				}
				return ctx, nil
			}
			state.user = caller.User
		}
		var callContext context.Context
		if method == grpc_health_v1.Health_Watch_FullMethodName {
			callContext, state.cancel = context.WithCancel(ctx)
		} else {
			callContext, state.cancel = context.WithTimeout(ctx, timeout)
		}
		context.AfterFunc(ctx, state.cancel)
		return context.WithValue(callContext, callStateKey{}, state), nil
	}
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error { return s.grpc.Serve(listener) }

// Shutdown completes the calls in progress, ends each stream after its current batch, and cancels
// the remaining calls when ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.stop()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
}

// healthService reports the same state as /readyz.
type healthService struct {
	grpc_health_v1.UnimplementedHealthServer
	checkReady func(context.Context) error
	stopping   context.Context
}

func (h healthService) getStatus(ctx context.Context, name string) grpc_health_v1.HealthCheckResponse_ServingStatus {
	if name != "" && name != hongbaov1.Hongbao_ServiceDesc.ServiceName {
		return grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN
	}
	if h.checkReady(ctx) != nil || h.stopping.Err() != nil {
		return grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	return grpc_health_v1.HealthCheckResponse_SERVING
}

func (h healthService) Check(ctx context.Context, r *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	state := h.getStatus(ctx, r.Service)
	if state == grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Error(codes.NotFound, "unknown service")
	}
	return &grpc_health_v1.HealthCheckResponse{Status: state}, nil
}

func (h healthService) Watch(r *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, last := stream.Context(), grpc_health_v1.HealthCheckResponse_UNKNOWN
	for {
		isStopping := h.stopping.Err() != nil
		if state := h.getStatus(ctx, r.Service); state != last {
			if err := stream.Send(&grpc_health_v1.HealthCheckResponse{Status: state}); err != nil {
				return err
			}
			last = state
		}
		if isStopping || !loop.SleepContext(ctx, time.Second, h.stopping.Done()) {
			return errStopping
		}
	}
}
