package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/queries"
)

func newSagaCommand() *cobra.Command {
	return newCommandGroup("saga", "Inspect and redrive stuck sagas, parked webhooks and parked Kafka records", newSagaListCommand(), newSagaShowCommand(), newSagaRetryCommand())
}

func newSagaListCommand() *cobra.Command {
	var filter queries.TaskFilter
	cmd := &cobra.Command{Use: "list", Short: "List stuck and parked (dead-lettered) tasks, with their causes", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&filter.State, "state", "", "only tasks in this state: stuck or parked")
	cmd.Flags().StringVar(&filter.Kind, "kind", "", "only this kind, such as payout_issuer, webhook or record")
	cmd.Flags().StringVar(&filter.Cursor, "cursor", "", "the cursor that the previous page returned")
	cmd.Flags().IntVar(&filter.Limit, "limit", 100, "page size, up to 1000")
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		if err := checkLimit(filter.Limit); err != nil {
			return err
		}
		page, nextCursor, err := queries.ListTasks(ctx, ledger.Store, filter)
		if err != nil {
			return err
		}
		return printer.printReport(newPage(page, nextCursor), func(w io.Writer) {
			if len(page) == 0 {
				printCells(w, "Nothing is stuck or parked.")
			} else {
				printCells(w, "ID", "KIND", "STATE", "ATTEMPTS", "AGE", "CAUSE")
			}
			for _, task := range page {
				printCells(w, task.ID, task.Kind, task.State, task.Attempts, time.Since(task.CreatedAt).Round(time.Second), task.Cause)
			}
			if nextCursor != "" {
				printLine(w, "Next page: add --cursor %s", nextCursor)
			}
		})
	})
}

func newSagaShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show one task, or any claim as payout/PACKET/USER, with its events", Args: cobra.ExactArgs(1)}
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) error {
		task, err := queries.GetTask(ctx, ledger.Store, args[0])
		if err != nil {
			return err
		}
		return printer.printReport(task, func(w io.Writer) {
			for _, field := range [][]any{
				{"id", task.ID}, {"kind", task.Kind}, {"state", task.State}, {"attempts", task.Attempts}, {"cause", task.Cause},
				{"created", task.CreatedAt}, {"next attempt", task.NextAttempt}, {"trace", task.Trace}, {"payload", string(task.Payload)},
			} {
				if field[1] != "" && field[1] != (time.Time{}) {
					printCells(w, field...)
				}
			}
			for i, e := range task.Events {
				if i == 0 {
					printCells(w)
				}
				printCells(w, e.At, e.Type, string(e.Data))
			}
		})
	})
}

func newSagaRetryCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "retry (ID | --parked) --reason TEXT", Short: "Redrive one task, or all parked tasks", Args: cobra.MaximumNArgs(1)}
	parked := cmd.Flags().Bool("parked", false, "redrive all parked tasks")
	var reason string
	addRequiredReasonFlag(cmd, &reason)
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) (err error) {
		var result admin.RetryResult
		switch {
		case *parked == (len(args) == 1):
			return newUsageErrorf("specify either an id or --parked")
		case *parked:
			result, err = ledger.RetryAllParked(ctx, reason)
		default:
			result, err = ledger.RetryTask(ctx, args[0], reason)
		}
		if err != nil {
			return err
		}
		return printer.printReportf(result, "Redriven: %d.", result.Retried)
	})
}
