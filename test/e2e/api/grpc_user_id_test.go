package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestDotSegmentUserID_IsRejectedOverGRPC(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	cluster.Config.GRPCListen = "127.0.0.1:0"
	n := cluster.StartNode(testnode.WithRoles(server.API))
	client, ctx := pb.NewHongbaoClient(dialNode(t, n, insecure.NewCredentials())), withBearerToken(t, testnode.AdminKey)
	packet := n.SendPacket("alice", "equal", 2, 2)
	for _, user := range []string{".", ".."} {
		const expected = "InvalidArgument invalid_request"
		require.Equal(t, expected, describeOutcome(client.Deposit(ctx, &pb.DepositRequest{IdempotencyKey: "key", UserId: user, Amount: 1})))
		require.Equal(t, expected, describeOutcome(client.Claim(ctx, &pb.ClaimRequest{PacketId: packet, UserId: user})))
		responses, err := streamClaims(ctx, t, client, &pb.ClaimRequest{PacketId: packet, UserId: user})
		require.NoError(t, err)
		require.Equal(t, "invalid_request", responses[0].GetError().GetCode())
	}
}
