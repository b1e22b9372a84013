package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

func newSettleExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export BATCH", Short: "Write a batch's open withdrawals as CSV for a bank's portal", Args: cobra.ExactArgs(1)}
	path := cmd.Flags().StringP("output", "o", "", "the new `file` to write (default standard output)")
	isReexport := cmd.Flags().Bool("again", false, "export a batch that was exported before; needs --reason")
	var options settlement.ExportOptions
	cmd.Flags().StringVar(&options.AgainReason, "reason", "", "the reason for --again, to record in the event log")
	cmd.Flags().BoolVar(&options.BareAccounts, "bare-accounts", false, "omit the apostrophe before all-digit accounts; then never save the file from a spreadsheet")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !*isReexport && cmd.Flags().Changed("reason") {
			return newUsageErrorf("--reason is only for --again")
		}
		if err := domain.CheckReason(options.AgainReason); *isReexport && err != nil {
			return newUsageErrorf("--again needs a --reason: %w", err)
		}
		return nil
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) error {
		bar := newProgressBar("exporting", "rows")
		service, err := ledger.OpenSettlement(ctx, settings.Request{}, bar.addProgress)
		if err != nil {
			return err
		}
		batch, err := service.GetExportableBatch(ctx, domain.BatchID(args[0]))
		if err != nil {
			return err
		}
		export := func(w io.Writer) error {
			defer bar.clear()
			err := service.Export(ctx, ledger.Metadata, batch, w, options)
			if errors.Is(err, settlement.ErrAlreadyExported) {
				return fmt.Errorf("%w: if the bank will not pay the earlier file, add --again --reason REASON", err)
			}
			return err
		}
		if *path == "" {
			return export(cmd.OutOrStdout())
		}
		if err := writeNewFile(*path, export); err != nil {
			return err
		}
		cmd.PrintErrf("Wrote %d withdrawals to %s.\n", batch.OpenCount, *path)
		return nil
	})
}

// writeNewFile creates a file that only its owner can read, and removes it if write fails.
func writeNewFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// printSkippedRows lets the operator confirm that no skipped row was a transfer.
func printSkippedRows(cmd *cobra.Command, s bankfile.Summary) {
	for _, note := range s.Notes {
		cmd.PrintErrf("skipped %s: %q\n", settlement.FormatRowLocation(note.Sheet, note.Number), note.Text)
	}
	if unlistedCount := s.Skipped - len(s.Notes); unlistedCount > 0 {
		cmd.PrintErrf("skipped %d more rows that are not transfers\n", unlistedCount)
	}
}

func newSettleImportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import FILE", Short: "Record the outcomes in a bank's result file, as CSV or .xlsx", Args: cobra.ExactArgs(1)}
	request, printer := addBankFileFlags(cmd), newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		bar := newProgressBar("importing", "rows")
		result, err := ledger.ImportBankFile(ctx, *request, bar.addProgress)
		bar.clear()
		if err != nil {
			return err
		}
		printSkippedRows(cmd, result.Summary)
		return printer.printReportf(&result, "%d rows: %d paid, %d failed, %d still unknown, %d already recorded.",
			result.RowCount, result.PaidCount, result.FailedCount, result.UnknownCount, result.UnchangedCount)
	})
}

func newSettleReconcileCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "reconcile FILE", Short: "Compare a channel's statement with the log; exit 1 on any difference", Args: cobra.ExactArgs(1)}
	request, printer := addBankFileFlags(cmd), newReportPrinter(cmd)
	batchIDs := cmd.Flags().StringSlice("batch", nil, "the `batches` that the statement must cover (default those that its rows belong to)")
	cmd.Flags().StringVar((*string)(&request.Options.DefaultStatus), "default-status", "", "`status` of every row of a statement without a status column, such as paid")
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		var batches []domain.BatchID
		for _, id := range *batchIDs {
			batches = append(batches, domain.BatchID(id))
		}
		bar := newProgressBar("comparing", "rows")
		result, err := ledger.ReconcileBankFile(ctx, *request, batches, bar.addProgress)
		bar.clear()
		if errors.Is(err, settlement.ErrEmptyStatement) {
			return fmt.Errorf("%w: specify the batch that it should cover with --batch", err)
		} else if err != nil {
			return err
		}
		printSkippedRows(cmd, result.Summary)
		if err := printer.printReport(&result, func(w io.Writer) {
			printLine(w, "Batches covered: %v", result.Batches)
			printReconciliation(w, &result.Reconciliation)
		}); err != nil || len(result.Counts) == 0 {
			return err
		}
		return errors.New("the statement and the log differ")
	})
}
