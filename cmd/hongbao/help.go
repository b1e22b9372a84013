package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A flagGroup is one section of a command's help. Its flags are printed in the order of flagNames.
type flagGroup struct {
	heading   string
	flagNames []string
}

// ungroupedHeading is the section of the flags that no group lists, so that help never omits a flag.
const ungroupedHeading = "Other flags"

// nodeFlagGroups are the help sections of serve and dev. Each command prints only the flags that it has.
var nodeFlagGroups = []flagGroup{
	{"Required flags", []string{"postgres-url", "redis-url", "kafka-brokers"}},
	{"Node flags", []string{"roles", "namespace", "log-level", "config", "data", "validate-only", "help"}},
	{"Listener flags", []string{
		"listen", "admin-listen", "grpc-listen", "tls-cert", "tls-key", "read-timeout", "write-timeout", "max-streams", "stream-heartbeat",
	}},
	{"Authentication flags", []string{"api-key", "jwt-secret", "jwt-public-key", "jwt-audience", "jwt-issuer", "jwt-max-life"}},
	{"Postgres flags", []string{"shard-map", "postgres-durable-storage"}},
	{"Kafka flags", []string{"kafka-user", "kafka-password", "kafka-mechanism", "kafka-tls", "kafka-tls-ca", "kafka-tls-cert", "kafka-tls-key"}},
	{"Ledger flags", []string{"time-zone", "currencies", "rules", "ticket-life"}},
	{"Payout and webhook flags", []string{
		"webhook-url", "webhook-secret", "webhook-timeout", "webhook-deadline", "issuer-url", "issuer-secret", "task-lease",
	}},
	{"Withdrawal flags", []string{"withdrawal-currency", "fee-basis-points", "fee-min", "fee-max", "fee-channel-share", "sweep"}},
	{"Settlement flags", []string{
		"cut-off", "non-business-days", "settle-every", "channel", "channel-url", "channel-secret", "channel-rate", "channel-timeout",
	}},
	{"Load shedding flags", []string{
		"degrade-rate", "degrade-equal-only", "degrade-redis-cpu", "degrade-redis-manual", "degrade-lag", "degrade-min-rate", "degrade-hold",
	}},
	{"Checkpoint and purge flags", []string{"checkpoint-key", "checkpoint-dir", "checkpoint-every", "purge-at", "purge-after", "purge-limit"}},
}

// setGroupedUsage makes the help of cmd list its flags, including the inherited ones, by group.
func setGroupedUsage(cmd *cobra.Command, groups []flagGroup) {
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		_, err := fmt.Fprint(cmd.OutOrStderr(), formatGroupedUsage(cmd, groups))
		return err
	})
}

func formatGroupedUsage(cmd *cobra.Command, groups []flagGroup) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n", cmd.UseLine())
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.AddFlagSet(cmd.LocalFlags())
	flags.AddFlagSet(cmd.InheritedFlags())
	for _, group := range slices.Concat(groups, []flagGroup{{ungroupedHeading, listUngroupedFlags(flags, groups)}}) {
		section := pflag.NewFlagSet(group.heading, pflag.ContinueOnError)
		section.SortFlags = false
		for _, name := range group.flagNames {
			if flag := flags.Lookup(name); flag != nil {
				section.AddFlag(flag)
			}
		}
		if section.HasAvailableFlags() {
			fmt.Fprintf(&text, "\n%s:\n%s", group.heading, section.FlagUsages())
		}
	}
	return text.String()
}

func listUngroupedFlags(flags *pflag.FlagSet, groups []flagGroup) (names []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if !slices.ContainsFunc(groups, func(group flagGroup) bool { return slices.Contains(group.flagNames, flag.Name) }) {
			names = append(names, flag.Name)
		}
	})
	return names
}

// appendUsageNote adds note, in parentheses, to the description of the named flag, which must exist.
func appendUsageNote(flags *pflag.FlagSet, name, note string) {
	flags.Lookup(name).Usage += " (" + note + ")"
}
