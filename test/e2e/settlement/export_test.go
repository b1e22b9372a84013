package settlement_test

import (
	"bytes"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestExport_OnlyOneOfConcurrentExportsSucceeds(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	nodes := []*testnode.Node{c.StartNode(testnode.WithRoles(server.API)), c.StartNode(testnode.WithRoles(server.API))}
	depositAndWithdraw(nodes[0].Client, "ann", 1000)
	batch, err := nodes[0].Settlement.GetExportableBatch(t.Context(), runSettlement(t, nodes[0], true)[0])
	require.NoError(t, err)

	const exportCount = 16
	var files [exportCount]bytes.Buffer
	var errs [exportCount]error
	var exports sync.WaitGroup
	for i := range exportCount {
		exports.Go(func() {
			errs[i] = nodes[i%2].Settlement.Export(t.Context(), financeMetadata, batch, &files[i], settlement.ExportOptions{})
		})
	}
	exports.Wait()
	successCount := 0
	for i, err := range errs {
		if err == nil {
			successCount++
			continue
		}
		require.ErrorIs(t, err, settlement.ErrAlreadyExported)
		require.Zero(t, files[i].Len())
	}
	require.Equal(t, []int{1, 1}, []int{successCount, countEvents(c, domain.BatchExported{})})

	// The goroutines may not have overlapped. This call simulates an export whose check preceded the first commit.
	err = nodes[1].Commands.RecordExport(t.Context(), financeMetadata, 0, domain.BatchExported{Batch: batch.ID, Rows: 1})
	require.ErrorIs(t, err, commands.ErrVersionConflict)
}

func TestExportCommand_SecondExportNeedsAgainAndReason(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode(testnode.WithRoles(server.API))
	id := depositAndWithdraw(n.Client, "ann", 1000)
	batch := runSettlement(t, n, true)[0]
	// The released version recorded an export like this, and a reconciliation can follow it.
	require.NoError(t, n.Commands.AppendBatchEvent(t.Context(), financeMetadata, batch, domain.BatchExported{Batch: batch, Rows: 1}))
	require.NoError(t, n.Commands.AppendBatchEvent(t.Context(), financeMetadata, batch, domain.BatchReconciled{Batch: batch}))

	path := filepath.Join(t.TempDir(), "batch.csv")
	second := c.RunCommand("settle", "export", string(batch), "--output", path)
	second.RequireExitCode(1)
	require.Contains(t, second.Stderr.String(), "--again --reason")
	require.NoFileExists(t, path)
	for _, flags := range [][]string{{"--again"}, {"--again", "--reason", " "}, {"--reason", "lost"}} {
		require.Empty(t, c.RunCommand(append([]string{"settle", "export", string(batch)}, flags...)...).RequireExitCode(2))
	}

	require.Contains(t, c.RunCommand("settle", "export", string(batch), "--again", "--reason", "the file was lost").RequireExitCode(0), id)
	events := c.ListEvents()
	recorded, err := eventstore.DecodePayloadAs[domain.BatchExported](events[len(events)-1])
	require.NoError(t, err)
	require.Equal(t, domain.BatchExported{Batch: batch, Rows: 1, Reason: "the file was lost"}, recorded)
}

func TestHeldLedger_NeitherExportsNorPays(t *testing.T) {
	t.Parallel()
	original := configureLedger(testnode.New(t))
	n := original.StartNode(testnode.WithRoles(server.API))
	transfer := settlement.Transfer{ID: domain.WithdrawalID(depositAndWithdraw(n.Client, "ann", 1000)), User: "ann"}
	batch, err := n.Settlement.GetExportableBatch(t.Context(), runSettlement(t, n, true)[0])
	require.NoError(t, err)

	restored := importLog(t, exportLog(t, original))
	r := restored.StartNode(testnode.WithRoles(server.API))
	var file bytes.Buffer
	require.Equal(t, eventstore.ErrHeld, r.Settlement.Export(t.Context(), financeMetadata, batch, &file, settlement.ExportOptions{}))
	require.Equal(t, []int{0, 0}, []int{file.Len(), countEvents(restored, domain.BatchExported{})})
	require.Equal(t, eventstore.ErrHeld, settlement.PayWithdrawal(t.Context(), r.Store, r.Commands, r.Commands.Settings(), nil, financeMetadata, transfer))
}
