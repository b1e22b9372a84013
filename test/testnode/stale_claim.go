package testnode

import (
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// ClaimOnStaleNode makes a claim as a node would that has not yet seen any freeze or rule change.
// The claim is accepted whatever the state of user's account, so the payout saga must reverse it.
func (c *Cluster) ClaimOnStaleNode(packet, user string) {
	c.t.Helper()
	service := commands.New(c.Store, commands.Config{CommitterCount: 1, ClockShift: c.Config.ClockShift, Log: c.Config.Log})
	defer service.Close()
	claim := commands.ClaimRequest{Packet: domain.PacketID(packet), ClaimParams: domain.ClaimParams{User: domain.UserID(user)}}
	require.NoError(c.t, testenv.RetryTransient(func() error {
		return service.ClaimShares(c.t.Context(), commands.Metadata{Actor: "test"}, claim)[0].Err
	}))
}
