package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/recovery"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/server"
)

var causeDescriptions = map[string]string{
	eventstore.CauseImported:         "the ledger was imported from an export",
	eventstore.CauseRestored:         "the database was restored or copied",
	eventstore.CauseTimelineChanged:  "a standby was promoted, or the database was recovered to a point in time",
	eventstore.CausePositionsMissing: "the log lacks events that were acknowledged",
}

func newRecoveryCommand() *cobra.Command {
	return newCommandGroup("recovery", "Inspect and end the hold that follows a restore, an import or a lossy failover", newRecoveryStatusCommand(), newRecoveryResumeCommand())
}

func newRecoveryStatusCommand() *cobra.Command {
	var (
		postgres            postgresFlags
		redis               redisFlags
		kafka               kafkaFlags
		namespace, savePath string
		printer             reportPrinter
	)
	cmd := &cobra.Command{Use: "status", Short: "Report whether the ledger is held and what was lost; exit 1 while it is held", Args: cobra.NoArgs}
	printer.addFlag(cmd)
	postgres.addFlags(cmd.Flags())
	redis.addFlags(cmd.Flags())
	kafka.addFlags(cmd.Flags())
	addNamespaceFlag(cmd.Flags(), &namespace)
	cmd.Flags().StringVar(&savePath, "save", "", "write the lost events that Kafka still has to this new `file`, as JSON Lines")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		eventTopic, err := loadEventTopic(&kafka, namespace)
		if err := errors.Join(err, rejectEmptyFlags(cmd, "save")); err != nil {
			return usageError{err}
		}
		if savePath != "" && eventTopic == nil {
			return newUsageErrorf("--save reads the lost events from Kafka: set --kafka-brokers")
		}
		ledger, err := postgres.openLedger(cmd.Context(), (*eventstore.Store).Check)
		if err != nil {
			return err
		}
		defer ledger.Close()
		sources := recovery.Sources{Store: ledger.Store, Kafka: eventTopic}
		if redis.url != "" {
			client, err := redis.openClient()
			if err != nil {
				return err
			}
			defer func() { _ = client.Close() }()
			sources.Redis = &projections.Redis{Client: client, Namespace: namespace, Store: ledger.Store}
		}
		status, err := getRecoveryStatus(cmd.Context(), sources, savePath)
		if err != nil {
			return err
		}
		if err := printer.printReport(status, func(w io.Writer) { printRecoveryStatus(w, status) }); err != nil || !status.IsHeld {
			return err
		}
		return errors.New(`the ledger is held until "hongbao recovery resume --reason ..."`)
	}
	return cmd
}

// getRecoveryStatus never overwrites savePath, which may contain the only copy of lost events.
func getRecoveryStatus(ctx context.Context, sources recovery.Sources, savePath string) (*recovery.Status, error) {
	if savePath == "" {
		return sources.GetStatus(ctx, nil)
	}
	file, err := os.OpenFile(savePath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	writer := bufio.NewWriter(file)
	status, err := sources.GetStatus(ctx, writer)
	if err := errors.Join(err, writer.Flush(), file.Sync(), file.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(savePath))
	}
	return status, nil
}

func printRecoveryStatus(w io.Writer, status *recovery.Status) {
	if status.IsHeld {
		printLine(w, "HELD: no withdrawal is swept, exported or paid. Databases: %s.", strings.Join(status.Databases, ", "))
	} else {
		printLine(w, "The ledger is not held.")
	}
	for _, cause := range status.Causes {
		printLine(w, "Cause: %s.", causeDescriptions[cause])
	}
	if len(status.Shards) > 0 {
		printLine(w, "These shards reject writes:")
		printCells(w, "SHARD", "LOG ENDS AT", "LOST THROUGH", "SEEN BY")
	} else if status.IsHeld {
		printLine(w, "No lost position is known. That does not prove that nothing was lost.")
	}
	for _, lost := range status.Shards {
		printCells(w, lost.Shard, lost.HeadPosition, lost.LostThrough, strings.Join(lost.SeenBy, ", "))
	}
	if len(status.LostEventCounts) > 0 {
		printLine(w, "Lost events that Kafka still has (--save FILE writes them):")
	}
	for _, eventType := range slices.Sorted(maps.Keys(status.LostEventCounts)) {
		printCells(w, eventType, status.LostEventCounts[eventType])
	}
	if len(status.LostActions) > 0 {
		printLine(w, "Lost operator actions, which may have to be repeated:")
	}
	for _, action := range status.LostActions {
		printCells(w, action.At, action.Action, action.Target)
	}
	if status.LostWithdrawalCount > 0 {
		printLine(w, "Lost withdrawals that the channel may have paid: %d. The first %d:", status.LostWithdrawalCount, len(status.LostWithdrawals))
		printLostWithdrawals(w, status.LostWithdrawals)
	}
	printWarnings(w, status.Warnings)
}

func printLostWithdrawals(w io.Writer, withdrawals []commands.LostWithdrawal) {
	printCells(w, "WITHDRAWAL", "USER", "AMOUNT", "CURRENCY")
	for _, lost := range withdrawals {
		printCells(w, lost.ID, lost.User, lost.Amount, lost.Currency)
	}
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		printLine(w, "Not checked: %s.", warning)
	}
}

func newRecoveryResumeCommand() *cobra.Command {
	var (
		postgres          postgresFlags
		kafka             kafkaFlags
		namespace, reason string
		printer           reportPrinter
	)
	cmd := &cobra.Command{Use: "resume", Short: "Accept the loss, reserve the amounts of lost withdrawals, and let writes and payments continue", Args: cobra.NoArgs}
	printer.addFlag(cmd)
	postgres.addFlags(cmd.Flags())
	kafka.addFlags(cmd.Flags())
	addNamespaceFlag(cmd.Flags(), &namespace)
	addRequiredReasonFlag(cmd, &reason)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		eventTopic, err := loadEventTopic(&kafka, namespace)
		if err := errors.Join(err, domain.CheckReason(reason)); err != nil {
			return usageError{err}
		}
		ledger, err := postgres.openLedger(cmd.Context(), (*eventstore.Store).Check)
		if err != nil {
			return err
		}
		defer ledger.Close()
		result, err := recovery.Sources{Store: ledger.Store, Kafka: eventTopic}.Resume(cmd.Context(), ledger.Commands, ledger.Metadata, reason)
		if err != nil {
			return err
		}
		return printer.printReport(result, func(w io.Writer) { printResumeResult(w, result) })
	}
	return cmd
}

func printResumeResult(w io.Writer, result *recovery.ResumeResult) {
	if !result.WasHeld {
		printLine(w, "The ledger is not held.")
		return
	}
	if len(result.Reserved) > 0 {
		printLine(w, "The amounts of these lost withdrawals are reserved until each request is repeated with its original key:")
		printLostWithdrawals(w, result.Reserved)
	}
	printWarnings(w, result.Warnings)
	printLine(w, "The hold has ended. Writes and payments continue.")
}

// loadEventTopic returns the Kafka configuration of namespace's events, or nil if no broker is set.
func loadEventTopic(kafka *kafkaFlags, namespace string) (*bus.Kafka, error) {
	config, err := kafka.loadConfig()
	if err := errors.Join(err, server.CheckNamespace(namespace)); err != nil || len(config.Brokers) == 0 {
		return nil, err
	}
	config.Topic = server.FormatTopic(namespace)
	return &config, nil
}
