package rpc

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/domain"
)

// A method reserves a message only while it handles it. This file covers the time before and after,
// when the message is in the gRPC transport.

const (
	maxMessageBytes = 1 << 20
	// receiveGracePeriod is how long a message may take to arrive without a reservation. The library
	// does not expose the size of a partial message, so a slower one reserves maxMessageBytes.
	receiveGracePeriod = 250 * time.Millisecond
	// anonymousUser makes all callers without a key share one end user's limit. It is not a valid user id.
	anonymousUser domain.UserID = "\x00"
)

// callState is what the tap handler stores in the context of a call.
type callState struct {
	budget *inflight.Budget
	user   domain.UserID // empty for an API key
	cancel context.CancelFunc
}

type callStateKey struct{}

func getCallState(ctx context.Context) *callState { return ctx.Value(callStateKey{}).(*callState) }

// receiveMessage runs receive, and cancels the call if message is slow and the budget is exhausted.
func (c *callState) receiveMessage(receive func(any) error, message any) error {
	var slow struct {
		reservation inflight.Reservation
		reserved    sync.WaitGroup
	}
	slow.reservation = c.budget.NewReservation(c.user)
	slow.reserved.Add(1)
	timer := time.AfterFunc(receiveGracePeriod, func() {
		defer slow.reserved.Done()
		if slow.reservation.Grow(maxMessageBytes) != nil {
			c.cancel()
		}
	})
	err := receiveChecked(receive, message)
	if !timer.Stop() {
		slow.reserved.Wait()
		slow.reservation.Release()
	}
	return err
}

// reserveResponse wraps a large response with a reservation that lasts until it is sent.
func (c *callState) reserveResponse(response any) (any, error) {
	reservation := c.budget.NewReservation(c.user)
	switch message := response.(type) {
	case *pb.SendResponse:
		reservation.ForceGrow(proto.Size(message))
	case *pb.Packet, *pb.ListClaimsResponse:
		err := reservation.Grow(proto.Size(message.(proto.Message)))
		if err != nil {
			return nil, newStatusError(err).withRetryDelay()
		}
	}
	if reservation.IsEmpty() {
		return response, nil
	}
	held := reservation // only this copy is moved to the heap
	return &reservedResponse{response.(proto.Message), sync.OnceFunc(held.Release)}, nil
}

type reservedResponse struct {
	message proto.Message
	release func()
}

// A releasingPool is a mem.BufferPool for one buffer. The transport calls Put once it has sent it.
type releasingPool struct {
	mem.NopBufferPool
	release func()
}

func (p releasingPool) Put(*[]byte) { p.release() }

// budgetCodec is the protobuf codec, extended to reservedResponse and checkedSendRequest.
type budgetCodec struct{ encoding.CodecV2 }

func (c budgetCodec) Marshal(value any) (mem.BufferSlice, error) {
	response, ok := value.(*reservedResponse)
	if !ok {
		return c.CodecV2.Marshal(value)
	}
	data, err := proto.Marshal(response.message)
	if err != nil {
		response.release()
		return nil, err
	}
	// The transport can drop the buffers of a closed connection without calling Put.
	runtime.AddCleanup(&data[0], func(release func()) { release() }, response.release)
	return mem.BufferSlice{mem.NewBuffer(&data, releasingPool{release: response.release})}, nil
}

// A budgetRegistrar registers services so that their messages count against the budget.
type budgetRegistrar struct{ *grpc.Server }

func (r budgetRegistrar) RegisterService(original *grpc.ServiceDesc, implementation any) {
	service := *original
	service.Methods, service.Streams = slices.Clone(service.Methods), slices.Clone(service.Streams)
	for i, method := range service.Methods {
		service.Methods[i].Handler = wrapMethod(method.Handler)
	}
	// StreamClaims is idle between messages by design, and only API keys can open it.
	if service.ServiceName != pb.Hongbao_ServiceDesc.ServiceName {
		for i, stream := range service.Streams {
			service.Streams[i].Handler = func(server any, inner grpc.ServerStream) error {
				return stream.Handler(server, budgetStream{inner})
			}
		}
	}
	r.Server.RegisterService(&service, implementation)
}

func wrapMethod(handler grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, receive func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		call := getCallState(ctx)
		response, err := handler(server, ctx, func(message any) error { return call.receiveMessage(receive, message) }, interceptor)
		if err != nil {
			return nil, err
		}
		return call.reserveResponse(response)
	}
}

type budgetStream struct{ grpc.ServerStream }

func (s budgetStream) RecvMsg(message any) error {
	return getCallState(s.Context()).receiveMessage(s.ServerStream.RecvMsg, message)
}
