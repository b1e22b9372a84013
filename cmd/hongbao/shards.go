package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func newShardsCommand() *cobra.Command {
	return newCommandGroup("shards", "List the database of each shard, and move a shard", newShardsListCommand(), newShardsMoveCommand())
}

func newShardsListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the shards of each database, and unfinished moves", Args: cobra.NoArgs}
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		databases, err := ledger.ListDatabases(ctx)
		if err != nil {
			return err
		}
		return printer.printReport(map[string]any{"items": databases}, func(w io.Writer) {
			printCells(w, "NUMBER", "DATABASE", "SHARDS", "EVENTS", "ARRIVING")
			for _, d := range databases {
				printCells(w, d.Number, d.Name, eventstore.FormatShards(d.Shards), d.Events, eventstore.FormatShards(d.Arriving))
			}
		})
	})
}

func newShardsMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "move SHARD", Short: "Move a shard to another database while it is in use", Args: cobra.ExactArgs(1),
		Long: `Move a shard to another database while it is in use.

Every node must have both databases in its shard map. If the command is interrupted, run it again.`,
	}
	databaseNumber := cmd.Flags().Int("to", 0, "the database's `number` in hongbao shards list")
	reason := cmd.Flags().String("reason", "", "the reason to record in the event log")
	printer := newReportPrinter(cmd)
	var shard int
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		shard, err = strconv.Atoi(args[0])
		if err != nil || shard < 0 || shard >= domain.Shards {
			return newUsageErrorf("SHARD must be from 0 to %d", domain.Shards-1)
		}
		if err := domain.CheckReason(*reason); err != nil {
			return newUsageErrorf("--reason: %w", err)
		}
		return nil
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		if *databaseNumber < 1 || *databaseNumber > len(ledger.Store.Databases()) {
			return newUsageErrorf("--to must be from 1 to %d, a number in hongbao shards list", len(ledger.Store.Databases()))
		}
		showProgress, clearProgress := newMoveProgress()
		move := &eventstore.ShardMove{Shard: shard, To: ledger.Store.Databases()[*databaseNumber-1], Progress: showProgress}
		err := ledger.MoveShard(ctx, move, *reason)
		clearProgress()
		if err != nil {
			return err
		}
		report := map[string]any{"shard": shard, "database": move.To.Name, "moved": move.From != nil, "events": move.Head.Position}
		if move.From == nil {
			return printer.printReportf(report, "Shard %d is in %s already.", shard, move.To.Name)
		}
		return printer.printReportf(report, "Moved shard %d from %s to %s: %d events, chain verified.", shard, move.From.Name, move.To.Name, move.Head.Position)
	})
}

func newMoveProgress() (showProgress func(step string, done, total int64), clearProgress func()) {
	if !isTerminal(os.Stderr) {
		return func(string, int64, int64) {}, func() {}
	}
	clearProgress = func() { fmt.Fprint(os.Stderr, "\r\x1b[K") }
	return func(step string, done, total int64) {
		clearProgress()
		fmt.Fprint(os.Stderr, step)
		if total > 0 {
			fmt.Fprintf(os.Stderr, " %d of %d", done, total)
		}
	}, clearProgress
}
