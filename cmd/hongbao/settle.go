package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
)

func newSettleCommand() *cobra.Command {
	return newCommandGroup("settle", "Pay withdrawals in daily batches, and reconcile them",
		newSettleRunCommand(), newSettleListCommand(), newSettleShowCommand(),
		newSettleExportCommand(), newSettleImportCommand(), newSettleReconcileCommand(),
		newSandboxCommand(),
	)
}

func newSettleRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run", Short: "Group a day's withdrawals, and those of missed days, into batches", Args: cobra.NoArgs,
		Long: `Group a day's withdrawals, and those of missed days, into batches. It is safe to run again.
Nodes with the sagas role pay a batch of the http channel; "settle export" writes one of the file channel.`,
	}
	flags, printer := cmd.Flags(), newReportPrinter(cmd)
	date := flags.String("date", "", "the `day` to settle, as 2027-01-31 (default the last whose cut-off has passed)")
	includeOpenDay := flags.Bool("early", false, "also settle the day that is still open; its later withdrawals make another batch")
	waitTimeout := flags.Duration("wait", 0, "timeout for waiting for the http channel's results; fail if some are still unknown")
	var (
		values ledgerFlags
		config server.Config
		day    domain.Day
	)
	values.addFlags(flags, &config)
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if err := values.applyToConfig(); err != nil || *date == "" {
			return err
		}
		if day, err = settlement.ParseDay(*date); err != nil {
			return newUsageErrorf("--date: %w", err)
		}
		return nil
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		bar := newProgressBar("batching", "rows")
		batchIDs, err := ledger.RunSettlement(ctx, config.SettingsRequest(), day, *includeOpenDay, bar.addProgress)
		bar.clear()
		if errors.As(err, new(settlement.OpenDayError)) {
			return fmt.Errorf("%w; add --early to settle its withdrawals so far", err)
		} else if err != nil {
			return err
		}
		batches, err := ledger.WaitForBatches(ctx, batchIDs, *waitTimeout)
		return errors.Join(printer.printReport(map[string]any{"batches": batches}, func(w io.Writer) {
			if len(batchIDs) == 0 {
				printLine(w, `No withdrawal is due. "settle list" shows earlier batches; --early settles the day that is still open.`)
			}
			printBatches(w, batches)
		}), err)
	})
}

func newSettleListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List batches, newest first", Args: cobra.NoArgs}
	limit := cmd.Flags().Int("limit", 30, "maximum number of batches to list")
	cursor := cmd.Flags().String("cursor", "", "the cursor that the previous page returned")
	printer := newReportPrinter(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkLimit(*limit) }
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		batches, nextCursor, err := queries.ListBatches(ctx, ledger.Store, *cursor, *limit)
		if err != nil {
			return err
		}
		return printer.printReport(newPage(batches, nextCursor), func(w io.Writer) {
			printBatches(w, batches)
			if len(batches) == 0 {
				printLine(w, "There are no batches.")
			} else if nextCursor != "" {
				printLine(w, "Next page: add --cursor %s", nextCursor)
			}
		})
	})
}

func newSettleShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show BATCH", Short: "Show a batch's totals and reconciliation reports", Args: cobra.ExactArgs(1)}
	includeWithdrawals := cmd.Flags().Bool("withdrawals", false, "also list each withdrawal")
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) error {
		report, err := ledger.GetBatchReport(ctx, domain.BatchID(args[0]), *includeWithdrawals)
		if err != nil {
			return err
		}
		return printer.printReport(&report, func(w io.Writer) {
			printBatch(w, &report.BatchDetail)
			printWithdrawals(w, report.Withdrawals)
		})
	})
}
