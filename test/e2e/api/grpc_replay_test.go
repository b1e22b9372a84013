package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestSend_MarksReplayedRejection(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.GRPCListen = "127.0.0.1:0" })
	client := pb.NewHongbaoClient(dialNode(t, n, insecure.NewCredentials()))

	for _, expected := range []string{"", "true"} {
		response, err := client.Send(withBearerToken(t, n.Key), &pb.SendRequest{IdempotencyKey: "p", SenderId: "bob", Kind: "equal", Amount: 1, Count: 1})
		require.Equal(t, "FailedPrecondition insufficient_funds", describeOutcome(response, err))
		require.Equal(t, expected, status.Convert(err).Details()[0].(*errdetails.ErrorInfo).Metadata["replayed"])
		n.DepositFunds("bob", 1)
	}
}
