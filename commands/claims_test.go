package commands

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func freezeAccount(t *testing.T, s *Service, user domain.UserID) error {
	return testenv.RetryTransient(func() error {
		_, err := s.SetFrozen(t.Context(), testMetadata, "", user, true, "fraud")
		return err
	})
}

func newClaimRequest(packet domain.PacketID, user domain.UserID) ClaimRequest {
	return ClaimRequest{Packet: packet, ClaimParams: domain.ClaimParams{User: user}}
}

func claimShare(ctx context.Context, s *Service, packet domain.PacketID, user domain.UserID) ClaimResult {
	return s.ClaimShares(ctx, testMetadata, newClaimRequest(packet, user))[0]
}

func TestClaim_ReadsNoAccountUnderDefaultRules(t *testing.T) {
	t.Parallel()
	service := newService(t, newStore(t), Config{})
	packet := sendFundedPacket(t, service, 2)
	require.NoError(t, freezeAccount(t, service, "mallory"))
	require.ErrorIs(t, claimShare(t.Context(), service, packet, "mallory").Err, domain.ErrAccountFrozen)
	require.NoError(t, claimShare(t.Context(), service, packet, "bob").Err)
	jobs := service.newClaimJobs(t.Context(), testMetadata, []ClaimRequest{newClaimRequest(packet, "bob"), newClaimRequest(packet, "mallory")})
	require.Nil(t, jobs[0].input.Winner)
	require.NotNil(t, jobs[1].input.Winner)
}

func TestClaim_ProceedsWhenWinnerDatabaseIsUnavailable(t *testing.T) {
	t.Parallel()
	proxy, proxiedURL, err := faultproxy.StartURL(testenv.CreateDatabase(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	placements := []eventstore.Placement{{URL: testenv.CreateDatabase(t)}, {URL: proxiedURL, Shards: []int{domain.UserID("mallory").Shard()}}}
	for shard := range domain.Shards {
		if shard != placements[1].Shards[0] {
			placements[0].Shards = append(placements[0].Shards, shard)
		}
	}
	store, err := eventstore.Open(placements)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Migrate(t.Context()))
	service := newService(t, store, Config{})
	packet := sendFundedPacket(t, service, 2)
	require.NoError(t, freezeAccount(t, service, "mallory"))
	require.NoError(t, freezeAccount(t, service, "eve"))
	require.True(t, service.IsFrozen(t.Context(), "mallory"))

	proxy.RefuseConnections()
	proxy.CloseConnections()
	claims := service.ClaimShares(t.Context(), testMetadata, newClaimRequest(packet, "mallory"), newClaimRequest(packet, "eve"))
	require.NoError(t, claims[0].Err)
	require.ErrorIs(t, claims[1].Err, domain.ErrAccountFrozen, "the available database is still read")
	require.False(t, service.IsFrozen(t.Context(), "mallory"))
}
