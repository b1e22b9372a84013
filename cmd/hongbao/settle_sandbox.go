package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/server"
)

const sandboxVariable = "HONGBAO_SANDBOX_URL"

// startSandbox starts a simulated payment channel for a dev stack, unless --channel-url names another.
func startSandbox(ctx context.Context, dir string, config *server.Config, env map[string]string) error {
	settings := &config.Settlement
	// A shell that has sourced the stack's env file still has the URL of the previous sandbox.
	if url := settings.Endpoint.URL; url == "" || url == os.Getenv(sandboxVariable) {
		channel, err := sandbox.Start(ctx, filepath.Join(dir, "sandbox.jsonl"), sandbox.NewSecret())
		if err != nil {
			return err
		}
		rollback.Push(ctx, "sandbox", channel.Close)
		settings.Endpoint = server.Endpoint{URL: channel.URL, Secret: channel.Secret}
		env[sandboxVariable] = channel.URL
		// The provider is fixed, because the sandbox's port changes on each start while its transfers persist.
		config.Settings.Provider = "sandbox"
	}
	env[formatVariableName("channel-rate")] = fmt.Sprint(settings.Rate)
	env[formatVariableName("settle-every")] = settings.Interval.String()
	// A node that attaches to the stack needs the services that the ledger's settings require.
	for name, endpoint := range map[string]server.Endpoint{"channel": settings.Endpoint, "webhook": config.Webhook, "issuer": config.Issuer} {
		if endpoint.URL != "" {
			env[formatVariableName(name+"-url")], env[formatVariableName(name+"-secret")] = endpoint.URL, endpoint.Secret
		}
	}
	return nil
}

// findSandbox reads only the stack's env file, so that no setting can direct these commands to a real channel.
func findSandbox(cmd *cobra.Command) (sandbox.Remote, error) {
	dir, _ := cmd.Flags().GetString("data")
	if env, _ := devstack.ReadEnv(dir); dir != "" && env[sandboxVariable] != "" {
		return sandbox.Remote{URL: env[sandboxVariable], Secret: env[formatVariableName("channel-secret")]}, nil
	}
	return sandbox.Remote{}, newUsageErrorf("set --data to a dev stack that was started without --channel-url: only that has a sandbox")
}

func newSandboxCommand() *cobra.Command {
	var destination string
	mode := &cobra.Command{
		Use: "mode pay|fail|stall|pay-then-timeout|down", Short: "Set how the sandbox handles transfers that have no outcome yet", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			remote, err := findSandbox(cmd)
			if err != nil {
				return err
			}
			if !slices.Contains(sandbox.Modes, sandbox.Mode(args[0])) {
				return newUsageErrorf("the mode must be one of %v", sandbox.Modes)
			}
			if err := remote.SetMode(cmd.Context(), destination, sandbox.Mode(args[0])); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The mode is %s.\n", args[0])
			return err
		},
	}
	mode.Flags().StringVar(&destination, "destination", "", "only for transfers to this `account`")
	return newCommandGroup("sandbox", "Control the payment channel of a dev stack", mode, &cobra.Command{
		Use: "statement", Short: "Print every transfer as CSV", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			remote, err := findSandbox(cmd)
			if err != nil {
				return err
			}
			return remote.WriteStatement(cmd.Context(), cmd.OutOrStdout())
		},
	})
}
