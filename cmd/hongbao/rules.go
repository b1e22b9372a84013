package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/rules"
	"github.com/hongbao-ledger/hongbao/internal/reload"
	"github.com/hongbao-ledger/hongbao/server"
)

func addRulesFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.StringVar(&c.Rules, "rules", "", "`source` of risk rules and rate limits, reloaded as it changes: a file, redis:KEY or etcd://host:port/KEY")
	flags.StringSliceVar(&c.Currencies, "currencies", nil, "currencies with the default limits, as `CNY,COIN`; CNY if neither this nor the rules list any")
}

// addRulesToEnv adds a dev stack's rules to its env file. A file path is made absolute, so that a node that
// attaches from another directory applies the same rules.
func addRulesToEnv(env map[string]string, c *server.Config) {
	if c.Rules != "" {
		env["HONGBAO_RULES"] = c.Rules
		if _, err := os.Stat(c.Rules); err == nil {
			env["HONGBAO_RULES"], _ = filepath.Abs(c.Rules) // Stat succeeded, so the working directory is accessible.
		}
	}
	env["HONGBAO_CURRENCIES"] = strings.Join(c.Currencies, ",")
}

func newRulesCommand() *cobra.Command {
	var (
		config server.Config
		redis  redisFlags
	)
	checkCommand := &cobra.Command{
		Use: "check", Short: "Print the rules that a node would load from --rules, or why it would reject them", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			printRules := func(text []byte) error {
				document, err := config.RulesBase().Parse(text)
				if err == nil {
					_, err = fmt.Fprint(cmd.OutOrStdout(), document)
				}
				return err
			}
			if config.Rules == "" {
				return printRules(rules.Empty)
			}
			var options reload.Options
			if redis.url != "" {
				client, err := redis.openClient()
				if err != nil {
					return err
				}
				defer func() { _ = client.Close() }()
				options.Redis = client
			}
			watcher, err := reload.Watch(cmd.Context(), config.Rules, printRules, options)
			if err == nil {
				watcher.Close()
			}
			return err
		},
	}
	addRulesFlags(checkCommand.Flags(), &config)
	redis.addFlags(checkCommand.Flags())
	return newCommandGroup("rules", "Check risk rules and rate limits", checkCommand)
}
