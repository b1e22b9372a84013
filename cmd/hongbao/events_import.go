package main

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

func newEventsImportCommand() *cobra.Command {
	var postgres postgresFlags
	var printer reportPrinter
	var serverOptions eventstore.ServerOptions
	cmd := &cobra.Command{
		Use: "import [FILE]", Short: "Restore a full export into an empty database, and verify it", Args: cobra.MaximumNArgs(1),
		Long: `Restore a full export, from FILE or standard input, into an empty database, and verify each event.
After a failed or killed import, the database cannot be served until an import has succeeded.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			input := os.Stdin
			if len(args) == 1 && args[0] != "-" {
				var err error
				if input, err = os.Open(args[0]); err != nil {
					return err
				}
				defer func() { _ = input.Close() }()
			}
			if info, err := input.Stat(); isTerminal(input) || err == nil && info.IsDir() {
				return newUsageErrorf("specify an export file, or pipe one to standard input")
			}
			ledger, err := postgres.openLedger(cmd.Context(), func(store *eventstore.Store, ctx context.Context) error {
				return store.CheckServers(ctx, serverOptions)
			})
			if err != nil {
				return err
			}
			defer ledger.Close()
			bar := newProgressBar("import", "events")
			report, err := ledger.Import(cmd.Context(), input, bar.addProgress)
			bar.clear()
			if err != nil {
				return err
			}
			return printer.printReport(report, func(w io.Writer) {
				printLine(w, "Verified and imported %d events of ledger %s.", report.EventCount, report.Ledger)
				for _, kind := range slices.Sorted(maps.Keys(report.OpenTaskCounts)) {
					printLine(w, "open %s tasks: %d", kind, report.OpenTaskCounts[kind])
				}
				printLine(w, `Outbound money is held until "hongbao recovery resume". See "hongbao recovery status".`)
			})
		},
	}
	printer.addFlag(cmd)
	postgres.addFlags(cmd.Flags())
	addServerOptionFlags(cmd.Flags(), &serverOptions)
	return cmd
}
