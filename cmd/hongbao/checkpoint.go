package main

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
)

func addCheckpointFlags(flags *pflag.FlagSet, c *server.Checkpoints) {
	flags.StringVar(&c.KeyFile, "checkpoint-key", "", "the `file` of the key that signs checkpoints, from \"hongbao audit keygen\"")
	flags.StringVar(&c.Dir, "checkpoint-dir", "", "the `directory` to write checkpoints to")
}

func addCheckpointScheduleFlags(flags *pflag.FlagSet, c *server.Checkpoints) {
	addCheckpointFlags(flags, c)
	flags.DurationVar(&c.Interval, "checkpoint-every", time.Hour, "interval between checkpoints; one node of the cluster writes each")
}

func newCheckpointCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "checkpoint", Short: "Sign the head of each shard, and write the checkpoint to standard output or --checkpoint-dir", Args: cobra.NoArgs}
	var settings server.Checkpoints
	addCheckpointFlags(cmd.Flags(), &settings)
	var key ed25519.PrivateKey
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if settings.KeyFile == "" {
			return newUsageErrorf("set --checkpoint-key; \"hongbao audit keygen FILE\" generates a key")
		}
		if key, err = audit.ReadPrivateKey(settings.KeyFile); err != nil {
			return newUsageErrorf("--checkpoint-key: %w", err)
		}
		return nil
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		checkpoint, err := audit.SignCheckpoint(ctx, ledger.Store, key)
		if err != nil {
			return err
		}
		text := checkpoint.Text()
		if settings.Dir != "" {
			path, err := checkpoint.Save(settings.Dir)
			if err != nil {
				return err
			}
			text = []byte(path + "\n")
		}
		_, err = cmd.OutOrStdout().Write(text)
		return err
	})
}

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "keygen FILE", Short: "Generate a private key that signs checkpoints, and its public key FILE.pub", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := audit.GenerateKey(args[0]); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Keep %s secret, and give %[1]s.pub to the auditors.\n", args[0])
			return err
		},
	}
}
