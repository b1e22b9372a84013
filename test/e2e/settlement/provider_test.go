package settlement_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestPayWithdrawal_CallsOnlyBatchProvider(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	original := startSandbox(t, c)
	n := c.StartNode(testnode.WithRoles(server.API))
	transfer := settlement.Transfer{ID: domain.WithdrawalID(depositAndWithdraw(n.Client, "ann", 1000)), User: "ann"}
	runSettlement(t, n, true)
	originalSettings := n.Commands.Settings()

	replacement := startSandbox(t, c)
	c.ApplySettings(func(*domain.Settings) {}, n)
	payByReplacement := func() error {
		return settlement.PayWithdrawal(t.Context(), n.Store, n.Commands, n.Commands.Settings(), newHTTPChannel(t, c, replacement), financeMetadata, transfer)
	}
	err := payByReplacement()
	require.ErrorContains(t, err, originalSettings.Provider)
	require.ErrorContains(t, err, n.Commands.Settings().Provider)
	require.Zero(t, countEvents(c, domain.WithdrawalSubmitted{}))

	require.NoError(t, testenv.RetryTransient(func() error {
		return settlement.PayWithdrawal(t.Context(), n.Store, n.Commands, originalSettings, newHTTPChannel(t, c, original), financeMetadata, transfer)
	}))
	require.NoError(t, payByReplacement(), "the withdrawal already has an outcome")
	require.Len(t, original.ListTransfers(), 1)
	require.Empty(t, replacement.ListTransfers())

	// A batch that is opened now belongs to the new provider, not to the first one.
	transfer.ID = domain.WithdrawalID(depositAndWithdraw(n.Client, "ann", 1000))
	runSettlement(t, n, true)
	require.NoError(t, payByReplacement())
	require.Len(t, replacement.ListTransfers(), 1)
}
