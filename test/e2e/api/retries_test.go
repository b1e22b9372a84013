package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// Every end-to-end test depends on this behaviour when a commit times out on a loaded machine.
func TestTestClient_RetriesAfterUnknownOutcome(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	n, proxy := startNodeBehindProxy(t, cluster, server.API)
	id := n.SendPacket("alice", "equal", 10, 10)
	loseNextCommitReply := func() { proxy.DropReply([]byte(faultproxy.SegmentPattern)) }

	loseNextCommitReply()
	deposit := n.DepositFunds("bob", 7)
	require.Equal(t, []any{true, false, int64(7)}, []any{deposit.HadUnknownOutcome, isReplayed(deposit), deposit.GetInt("available")})

	loseNextCommitReply()
	require.True(t, n.RequireStatus(201, n.ClaimShare(id, "bob")).HadUnknownOutcome)

	loseNextCommitReply()
	batch := n.Post("/v1/claims/batch", M{"claims": []M{{"packet_id": id}, {"packet_id": id, "user_id": "carol"}}})
	require.Contains(t, batch.Body, "outcome_unknown")
	results := batch.GetList("results")
	require.Equal(t, []int64{400, 201}, []int64{results[0].GetInt("status"), results[1].GetInt("status")})
	require.EqualValues(t, 2, n.RequireStatus(200, n.Get("/v1/packets/"+id, batch.GetConsistencyHeader()...)).GetInt("claimed_count"))
}
