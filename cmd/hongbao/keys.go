package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

func newKeysCommand() *cobra.Command {
	return newCommandGroup("keys", "Create, list and revoke API keys", newKeysCreateCommand(), newKeysListCommand(), newKeysRevokeCommand())
}

// validateKeyChange returns a usage error for an invalid name or reason.
func validateKeyChange(name, reason string) error {
	return markUsageError(cmp.Or(auth.CheckName(name), domain.CheckReason(reason)))
}

func newKeysCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create NAME", Short: "Create a key and print it; it cannot be shown again", Args: cobra.ExactArgs(1)}
	role := cmd.Flags().String("role", "app", "app, admin or auditor")
	reason := addReasonFlag(cmd)
	printer := newReportPrinter(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		return cmp.Or(markUsageError(auth.CheckRole(*role)), validateKeyChange(args[0], *reason))
	}
	// The schema is migrated here, because the first key is created before the first node starts.
	return runWithLedger(cmd, migrateWithProgress, func(ctx context.Context, ledger *admin.Ledger, args []string) error {
		key, err := ledger.CreateKey(ctx, args[0], *role, *reason)
		if err != nil {
			return err
		}
		if !printer.isJSON {
			cmd.PrintErrf("Created the %s key %s. Save it now: only its hash is stored.\n", *role, args[0])
		}
		defer loop.SleepContext(ctx, auth.PropagationDelay, nil)
		return printer.printReportf(map[string]string{"name": args[0], "role": *role, "key": key}, "%s", key)
	})
}

func newKeysRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "revoke NAME", Short: "Revoke a key on every node", Args: cobra.ExactArgs(1)}
	reason := addReasonFlag(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return validateKeyChange(args[0], *reason) }
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) error {
		if err := ledger.RevokeKey(ctx, args[0], *reason); err != nil {
			return err
		}
		loop.SleepContext(ctx, auth.PropagationDelay, nil)
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "The key %s is revoked.\n", args[0])
		return err
	})
}

func newKeysListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show every key's name, role and dates", Args: cobra.NoArgs}
	printer := newReportPrinter(cmd)
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		keys, err := ledger.Store.ListAPIKeys(ctx)
		if err != nil {
			return err
		}
		return printer.printReport(map[string]any{"keys": keys}, func(w io.Writer) {
			printCells(w, "NAME", "ROLE", "CREATED", "REVOKED")
			for _, key := range keys {
				revoked := "-"
				if key.RevokedAt != nil {
					revoked = key.RevokedAt.Format(time.RFC3339)
				}
				printCells(w, key.Name, key.Role, key.CreatedAt.Format(time.RFC3339), revoked)
			}
		})
	})
}
