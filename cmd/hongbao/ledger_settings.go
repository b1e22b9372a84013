package main

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/server"
)

// ledgerFlags are the flags of the ledger settings. They write into a node's config.
type ledgerFlags struct {
	config          *server.Config
	flags           *pflag.FlagSet
	zone            zoneFlag
	webhookDeadline time.Duration
}

func (l *ledgerFlags) addFlags(parentFlags *pflag.FlagSet, config *server.Config) {
	l.config, l.flags = config, pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Settings.Values = domain.DefaultSettings()
	flags, values := l.flags, &config.Settings.Values
	l.zone.addFlag(flags)
	addWithdrawalCurrencyFlag(flags, &values.WithdrawalCurrency)
	flags.Int64Var(&values.FeeRate.BasisPoints, "fee-basis-points", 0, "a withdrawal's fee, in hundredths of a percent of its amount")
	flags.Int64Var(&values.FeeRate.Min, "fee-min", 0, "the minimum fee, in minor units")
	flags.Int64Var(&values.FeeRate.Max, "fee-max", 0, "the maximum fee, in minor units; 0 means no maximum")
	flags.Int64Var(&values.FeeRate.ChannelShare, "fee-channel-share", 0, "basis points of each fee that go to the channel; the platform receives the rest")
	flags.StringVar(&values.CutOff, "cut-off", values.CutOff, "the `time` in --time-zone at which a day's withdrawals are closed")
	flags.StringSliceVar(&values.NonBusinessDays, "non-business-days", nil, "dates and weekdays whose withdrawals join the next business day, as `2027-10-01,sunday`")
	flags.BoolVar(&values.Sweep, "sweep", false, "withdraw each day's winnings to the users' saved destinations")
	flags.StringVar((*string)(&values.Channel), settings.ChannelFlag, string(values.Channel), "the channel that pays new batches: http or file; --channel-url implies http")
	flags.StringVar(&config.Settlement.Endpoint.URL, settings.ChannelURLFlag, "", "`URL` of the HTTP payment channel")
	flags.StringVar(&config.Webhook.URL, settings.WebhookURLFlag, "", "the app's `URL` for the notify step and event webhooks")
	flags.StringVar(&config.Issuer.URL, settings.IssuerURLFlag, "", "`URL` of an external coupon issuer")
	flags.DurationVar(&l.webhookDeadline, "webhook-deadline", 0, "pay a winner without approval if the app has not responded within this timeout; 0 waits indefinitely")
	parentFlags.AddFlagSet(flags)
}

// applyToConfig copies the flags into the config's settings, and validates them.
func (l *ledgerFlags) applyToConfig() error {
	request := &l.config.Settings
	request.Values.TimeZone = l.zone.String()
	request.Values.WebhookDeadlineMillis = l.webhookDeadline.Milliseconds()
	request.Explicit = slices.DeleteFunc(settings.ListFlags(), func(name string) bool { return !l.flags.Changed(name) })
	return markUsageError(settings.Validate(request.Values))
}

func newSettingsCommand() *cobra.Command {
	return newCommandGroup("settings", "Show or change the settings that govern every node and command", newSettingsShowCommand(), newSettingsApplyCommand())
}

func newSettingsShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show", Short: "Print the ledger settings", Args: cobra.NoArgs}
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		recorded, err := settings.Load(ctx, ledger.Store, settings.Request{})
		if err != nil {
			return err
		}
		return printer.printReport(&recorded, func(w io.Writer) {
			values := settings.Format(recorded)
			for _, flag := range settings.ListFlags() {
				printCells(w, flag, values[flag])
			}
		})
	})
}

func newSettingsApplyCommand() *cobra.Command {
	var (
		values ledgerFlags
		config server.Config
		reason string
	)
	cmd := &cobra.Command{
		Use: "apply", Short: "Change the ledger settings that are given, on all nodes", Args: cobra.NoArgs,
		Long: `Change the ledger settings that are given as flags, variables or keys of --config. The others keep their values.
Running nodes apply the change within a second. An empty URL, as in --webhook-url=, stops the calls to that service.`,
		Example: `  hongbao settings apply --fee-basis-points 60 --reason "new price list"`,
	}
	printer := newReportPrinter(cmd)
	values.addFlags(cmd.Flags(), &config)
	addRequiredReasonFlag(cmd, &reason)
	cmd.Flags().BoolVar(&config.Settings.IsSameProvider, "same-provider", false, "declare that --channel-url is a new address of the same provider, which may then pay the open batches")
	cmd.PreRunE = func(*cobra.Command, []string) error { return values.applyToConfig() }
	// Settings may be applied before the first node starts.
	return runWithLedger(cmd, migrateWithProgress, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		change, err := settings.Apply(ctx, ledger.Store, ledger.Commands, ledger.Metadata, config.SettingsRequest(), reason)
		if err != nil {
			return err
		}
		if change.IsRecorded {
			loop.SleepContext(ctx, settings.PropagationDelay, nil)
		}
		return printer.printReport(&change.After, func(w io.Writer) { printSettingsChange(w, change) })
	})
}

func printSettingsChange(w io.Writer, change settings.Change) {
	if !change.IsRecorded {
		printLine(w, "The ledger has these settings already.")
		return
	}
	printLine(w, "The settings are recorded.")
	before, after := settings.Format(change.Before), settings.Format(change.After)
	for _, flag := range settings.ListFlags() {
		if before[flag] != after[flag] {
			printCells(w, flag, before[flag], "->", after[flag])
		}
	}
	if previous := change.Before.Provider; previous != "" && previous != change.After.Provider {
		printLine(w, "This is a new provider. Open batches of the previous one wait until --channel-url is %s again.", previous)
	}
}
