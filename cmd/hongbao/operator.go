package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/internal/trace"
)

// newOperatorMetadata returns event metadata that identifies the operating system user, with a new trace id.
func newOperatorMetadata() commands.Metadata {
	name := fmt.Sprint("uid", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = cmp.Or(current.Username, name)
	}
	return commands.Metadata{Actor: "cli:" + name, Trace: trace.NewID()}
}

// addReasonFlag adds an optional --reason flag.
func addReasonFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("reason", "no reason given", "the reason to record in the event log")
}

func addRequiredReasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "the reason to record in the event log (required)")
	_ = cmd.MarkFlagRequired("reason") // This fails only for an unknown flag.
}
