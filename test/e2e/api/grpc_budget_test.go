package api_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestBudget_CoversTransportBuffers(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.AcceptTokens()
	cluster.Config.GRPCListen, cluster.Config.WriteTimeout = "127.0.0.1:0", time.Hour
	n := cluster.StartNode(testnode.WithRoles(server.API))
	// A static window keeps the client from buffering a response that the test does not read.
	conn, err := grpc.NewClient("passthrough:///"+n.GRPCAddress,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithUnaryInterceptor(retryTransientCall))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	client, alice := pb.NewHongbaoClient(conn), withBearerToken(t, testnode.NewToken("alice"))
	waitForInflightBytes := func(isExpected func(float64) bool) {
		testenv.WaitUntil(t, "the bytes in flight", func() bool { return isExpected(n.SumMetric("hongbao_inflight_bytes")) })
	}
	isZero := func(byteCount float64) bool { return byteCount == 0 }
	openCall := func(ctx context.Context, method string) grpc.ClientStream {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, method)
		require.NoError(t, err)
		return stream
	}

	t.Run("stalled requests are limited and starve no claim", func(t *testing.T) {
		n.DepositFunds("bob", 10)
		sent, err := client.Send(withBearerToken(t, n.Key), &pb.SendRequest{IdempotencyKey: "p", SenderId: "bob", Kind: "equal", Amount: 1, Count: 1, Public: true})
		require.NoError(t, err)
		require.True(t, sent.Packet.Public)

		ctx, cancel := context.WithCancel(alice)
		defer cancel()
		for range 4 {
			openCall(ctx, pb.Hongbao_Send_FullMethodName)
		}
		waitForInflightBytes(func(byteCount float64) bool { return byteCount == inflight.MaxUserBytes })
		require.Equal(t, codes.Canceled, status.Code(openCall(ctx, pb.Hongbao_Send_FullMethodName).RecvMsg(new(pb.SendResponse))))
		_, err = client.Claim(withBearerToken(t, testnode.NewToken("carol")), &pb.ClaimRequest{PacketId: sent.Packet.Id, UserId: "carol"})
		require.NoError(t, err)
		require.Equal(t, "PermissionDenied forbidden", describeOutcome(0, openCall(alice, pb.Hongbao_StreamClaims_FullMethodName).RecvMsg(new(pb.ClaimResponse))))
	})
	waitForInflightBytes(isZero)

	t.Run("a send with too many entries is rejected before it is decoded", func(t *testing.T) {
		metadata := map[string]string{}
		for i := range 5000 {
			metadata[fmt.Sprint(i)] = ""
		}
		// Without sender_id, a decoded request would be rejected for that field instead.
		for detail, request := range map[string]*pb.SendRequest{
			"recipients must name":   {Recipients: &pb.Recipients{UserIds: make([]string, 10_000)}},
			"metadata has more than": {Metadata: metadata},
		} {
			response, err := client.Send(withBearerToken(t, n.Key), request)
			require.Equal(t, "InvalidArgument invalid_request", describeOutcome(response, err))
			require.ErrorContains(t, err, detail)
		}
	})

	t.Run("an unread response stays reserved until it is read or cancelled", func(t *testing.T) {
		recipients := make([]string, 1000)
		for i := range recipients {
			recipients[i] = fmt.Sprintf("%0128d", i)
		}
		n.DepositFunds("alice", 1)
		sent, err := client.Send(alice, &pb.SendRequest{
			IdempotencyKey: "p", SenderId: "alice", Kind: "equal", Amount: 1, Count: 1, Recipients: &pb.Recipients{UserIds: recipients},
		})
		require.NoError(t, err)
		request := &pb.GetPacketRequest{PacketId: sent.Packet.Id}
		ctx, cancel := context.WithCancel(alice)
		defer cancel()
		var streams []grpc.ClientStream
		for range 2 {
			stream := openCall(ctx, pb.Hongbao_GetPacket_FullMethodName)
			require.NoError(t, stream.SendMsg(request))
			require.NoError(t, stream.CloseSend())
			_, err := stream.Header() // arrives with the first part of the response
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		require.Greater(t, n.SumMetric("hongbao_inflight_bytes"), 2*128_000.0)

		packet := new(pb.Packet)
		require.NoError(t, streams[0].RecvMsg(packet))
		require.Equal(t, recipients, packet.Recipients.UserIds)
		cancel()
		waitForInflightBytes(isZero)
	})
}
