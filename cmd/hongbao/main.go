// Command hongbao is the red-packet service and its tools.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // Asia/Shanghai must load on a machine without a zone database

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
)

// Exit codes.
const (
	exitFailed = 1 // The command failed, or a check found a violation.
	exitUsage  = 2
)

// A usageError is an invalid command line or setting. It results in exitUsage.
type usageError struct{ error }

func newUsageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// markUsageError returns err as a usageError, or nil if err is nil.
func markUsageError(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func newRootCommand() *cobra.Command {
	root := newCommandGroup("hongbao", "Red packets that never lose a fen",
		newDevCommand(),
		newServeCommand(),
		newMigrateCommand(),
		newShardsCommand(),
		newAuditCommand(),
		newReplayCommand(),
		newEventsCommand(),
		newSagaCommand(),
		newKeysCommand(),
		newRulesCommand(),
		newSettingsCommand(),
		newRecoveryCommand(),
		newSettleCommand(),
		newBenchCommand(),
		newVersionCommand(),
	)
	root.Long = root.Short + `.

Every setting is a flag (--redis-url), an environment variable (HONGBAO_REDIS_URL) and a key
of the --config file (redis-url), in that order of precedence.`
	root.Version = getBuildInfo().Version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().String("config", "", "YAML `file` of settings")
	root.PersistentFlags().String("data", "", "`directory` of a \"hongbao dev\" stack, to run or to attach to")
	useDecimalIntegers(root)
	return root
}

// newCommandGroup returns a command that only has subcommands.
func newCommandGroup(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		_ = cmd.Help()
		return newUsageErrorf("specify a subcommand")
	}}
	cmd.AddCommand(subcommands...)
	return cmd
}

func main() {
	tuneGarbageCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal terminates the process immediately.

	root := newRootCommand()
	hasStarted := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := loadSettings(cmd)
		if err == nil {
			err = cmd.ValidateRequiredFlags()
		}
		hasStarted = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "hongbao:", formatError(err))
	if errors.As(err, new(usageError)) || errors.As(err, new(admin.PlacementError)) || !hasStarted {
		fmt.Fprintf(os.Stderr, "See %s --help.\n", cmd.CommandPath())
		os.Exit(exitUsage)
	}
	os.Exit(exitFailed)
}

// tuneGarbageCollector trades memory for throughput, up to a memory limit. The live heap is small and every queue
// is bounded, so the default GOGC would cause many collections per second at peak load.
func tuneGarbageCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(600)
		debug.SetMemoryLimit(400 << 20)
	}
}
