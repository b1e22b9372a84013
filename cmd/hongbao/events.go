package main

import (
	"context"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func newEventsCommand() *cobra.Command {
	return newCommandGroup("events", "Export, follow, import and republish the log",
		newEventsExportCommand(), newEventsTailCommand(), newEventsImportCommand(), newEventsRepublishCommand())
}

// selectionFlags select a part of the event log.
type selectionFlags struct {
	eventstore.Selection
	since, until string
	zone         zoneFlag
}

func (s *selectionFlags) addFilterFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.Stream, "stream", "", "only this `stream`, such as account/USER or packet/ID")
	flags.StringSliceVar(&s.Types, "type", nil, "only these `types` of event, such as claim.paid")
}

func (s *selectionFlags) addRangeFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.until, "until", "", "only events before this `time`: RFC 3339, or a date for the start of that day")
	flags.Int64Var(&s.From, "from-position", 0, "only events at or after this `position` of the one --shard")
	flags.Int64Var(&s.To, "to-position", 0, "only events at or before this `position` of the one --shard")
}

// runWithLedger adds the common selection flags to cmd, and makes it validate them and call run on an open ledger.
// --since and --until are then parsed again in the ledger's time zone.
func (s *selectionFlags) runWithLedger(cmd *cobra.Command, run ledgerFunc) *cobra.Command {
	cmd.Flags().IntSliceVar(&s.Shards, "shard", nil, "only these `shards`, from 0 to 63")
	cmd.Flags().StringVar(&s.since, "since", "", "only events at or after this `time`: RFC 3339, or a date for the start of that day")
	s.zone.addFlag(cmd.Flags())
	cmd.PreRunE = func(*cobra.Command, []string) error { return s.validate(cmd) }
	return runWithLedger(cmd, func(store *eventstore.Store, ctx context.Context) error {
		if err := store.Check(ctx); err != nil || s.since == "" && s.until == "" {
			return err
		}
		if err := s.zone.useLedgerZone(cmd, store); err != nil {
			return err
		}
		return s.parseTimes()
	}, run)
}

func (s *selectionFlags) validate(cmd *cobra.Command) error {
	if err := s.parseTimes(); err != nil {
		return err
	}
	if err := rejectEmptyFlags(cmd, "stream", "type", "since", "until"); err != nil { // An empty filter would select a full export, which contains secrets.
		return err
	}
	for _, shard := range s.Shards {
		if shard < 0 || shard >= domain.Shards {
			return newUsageErrorf("--shard: shard %d does not exist; shards are 0 to %d", shard, domain.Shards-1)
		}
	}
	var knownTypes []string
	for _, eventType := range domain.ListEventTypes() {
		knownTypes = append(knownTypes, eventType.Type())
	}
	for _, name := range s.Types {
		if !slices.Contains(knownTypes, name) {
			return newUsageErrorf("--type: %q is not one of %v", name, knownTypes)
		}
	}
	hasFrom, hasTo := cmd.Flags().Changed("from-position"), cmd.Flags().Changed("to-position")
	switch {
	case s.until != "" && !s.Since.Before(s.Until):
		return newUsageErrorf("--until must be after --since; a date means the start of that day")
	case (hasFrom || hasTo) && len(s.Shards) != 1:
		return newUsageErrorf("--from-position and --to-position require exactly one --shard, because each shard has its own positions")
	case hasFrom && s.From < 1, hasTo && s.To < max(1, s.From):
		return newUsageErrorf("positions start at 1, and --to-position must not be before --from-position")
	}
	return nil
}

func (s *selectionFlags) parseTimes() (err error) {
	if s.Since, err = s.parseTime("--since", s.since); err != nil {
		return err
	}
	s.Until, err = s.parseTime("--until", s.until)
	return err
}

func (s *selectionFlags) parseTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, s.zone.Location); err == nil && t.Year() > 1 {
			return t, nil
		}
	}
	return time.Time{}, newUsageErrorf("%s: %q is neither a time like 2025-01-28T20:00:00+08:00 nor a date like 2025-01-28", flag, text)
}

// newEventPrinter returns a visitor that writes events to w as JSON Lines, without secrets.
func newEventPrinter(w io.Writer) func([]*eventstore.Event) error {
	var lines []byte
	return func(events []*eventstore.Event) error {
		lines = lines[:0]
		for _, e := range events {
			lines = e.AppendLine(lines)
		}
		_, err := w.Write(lines)
		return err
	}
}

func newEventsExportCommand() *cobra.Command {
	var selection selectionFlags
	cmd := &cobra.Command{
		Use: "export", Short: "Write the log, or a part of it, to standard output as JSON Lines", Args: cobra.NoArgs,
		Long: `Write the log as it was at one point in time to standard output, as JSON Lines.

Without a filter the export is full: "events import" and "audit verify --file" read it. It contains the
packets' secrets, which determine the draws of live packets, so protect it like a backup.
A filtered export contains no secrets, and cannot be imported.`,
	}
	selection.addFilterFlags(cmd.Flags())
	selection.addRangeFlags(cmd.Flags())
	return selection.runWithLedger(cmd, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		stdout, bar := cmd.OutOrStdout(), newProgressBar("export", "events")
		defer bar.clear()
		if isTerminal(os.Stdout) {
			bar.clear() // A progress bar would be interleaved with the events.
		}
		if selection.IsUnfiltered() {
			if isTerminal(os.Stderr) {
				cmd.PrintErrln("A full export contains the secrets of live packets: protect it like a backup.")
			}
			return ledger.Store.Export(ctx, stdout, bar.addProgress)
		}
		heads, err := ledger.Store.SnapshotHeads(ctx)
		if err != nil {
			return err
		}
		return ledger.Store.Select(ctx, selection.Selection, heads, bar.addProgress, newEventPrinter(stdout))
	})
}

func newEventsTailCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "tail", Short: "Write new events to standard output as JSON Lines, until interrupted", Args: cobra.NoArgs}
	var selection selectionFlags
	selection.addFilterFlags(cmd.Flags())
	return selection.runWithLedger(cmd, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		err := ledger.Store.TailEvents(ctx, selection.Selection, func() { cmd.PrintErrln("Following the log.") }, newEventPrinter(cmd.OutOrStdout()))
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

var topicPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,248}$`)

func newEventsRepublishCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "republish --topic TOPIC", Short: "Publish a range of the log to a Kafka topic, for a new consumer", Args: cobra.NoArgs}
	topic := cmd.Flags().String("topic", "", "the `topic`; it is created unless it exists")
	reason, printer := addReasonFlag(cmd), newReportPrinter(cmd)
	var selection selectionFlags
	selection.addRangeFlags(cmd.Flags())
	var kafka kafkaFlags
	kafka.addFlags(cmd.Flags())
	var kafkaConfig bus.Kafka
	selection.runWithLedger(cmd, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		bar := newProgressBar("republish", "events")
		eventCount, err := ledger.Republish(ctx, admin.RepublishRequest{
			Kafka: kafkaConfig, Selection: selection.Selection, Target: describeSelection(cmd.Flags(), *topic), Reason: *reason,
		}, bar.addProgress)
		bar.clear()
		if err != nil {
			return err
		}
		return printer.printReportf(map[string]any{"topic": *topic, "events": eventCount}, "Published %d events to %s.", eventCount, *topic)
	})
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if kafkaConfig, err = kafka.loadConfig(); err != nil {
			return err
		}
		kafkaConfig.Topic = *topic
		if !topicPattern.MatchString(*topic) {
			return newUsageErrorf("--topic must be 1 to 249 letters, digits, dots, hyphens or underscores")
		}
		if err := kafkaConfig.Validate(); err != nil {
			return newUsageErrorf("--kafka-brokers: %w", err)
		}
		return selection.validate(cmd)
	}
	return cmd
}

// describeSelection returns topic with the selection flags that are set.
func describeSelection(flags *pflag.FlagSet, topic string) string {
	for _, name := range []string{"shard", "since", "until", "from-position", "to-position"} {
		if f := flags.Lookup(name); f.Changed {
			topic += " " + name + "=" + f.Value.String()
		}
	}
	return topic
}
