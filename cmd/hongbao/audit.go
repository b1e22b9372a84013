package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func newAuditCommand() *cobra.Command {
	return newCommandGroup("audit", "Verify the event log, and report balances and timelines from it",
		newVerifyCommand(),
		newTrialBalanceCommand(),
		newTimelineCommand("packet", "Show a packet's state at a point in time, and its events up to then", domain.PacketID.Check, audit.ReadPacketTimeline),
		newTimelineCommand("account", "Show an account's state at a point in time, and its events up to then", domain.UserID.Check, audit.ReadAccountTimeline),
		newCheckpointCommand(),
		newKeygenCommand(),
	)
}

type formatFlags struct{ json, csv bool }

func (f *formatFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "write JSON")
	cmd.Flags().BoolVar(&f.csv, "csv", false, "write CSV that is safe to open in a spreadsheet")
}

func (f *formatFlags) getFormat() (audit.Format, error) {
	switch {
	case f.json && f.csv:
		return "", newUsageErrorf("choose --json or --csv")
	case f.json:
		return audit.JSON, nil
	case f.csv:
		return audit.CSV, nil
	}
	return audit.Text, nil
}

// verifyFlags select an event log and the checkpoints to verify it against.
type verifyFlags struct {
	postgres        postgresFlags
	file, publicKey string
	checkpoints     []string
}

func (v *verifyFlags) addFlags(cmd *cobra.Command) {
	v.postgres.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&v.file, "file", "", "read this full `export` instead of the database; - is standard input")
	cmd.Flags().StringArrayVar(&v.checkpoints, "checkpoint", nil, "a checkpoint `file`, or a directory of them, that the log must match; may be repeated")
	cmd.Flags().StringVar(&v.publicKey, "public-key", "", "the `file` of the key that must have signed each checkpoint; required with --checkpoint")
}

func (v *verifyFlags) readCheckpoints() (checkpoints []*audit.Checkpoint, err error) {
	var trustedKey ed25519.PublicKey
	if v.publicKey != "" {
		if trustedKey, err = audit.ReadPublicKey(v.publicKey); err != nil {
			return nil, newUsageErrorf("--public-key: %w", err)
		}
	} else if len(v.checkpoints) > 0 {
		return nil, newUsageErrorf("--checkpoint requires --public-key, because anyone can sign a checkpoint with a key of their own")
	}
	for _, path := range v.checkpoints {
		loaded, err := audit.ReadCheckpoints(path, trustedKey)
		if err != nil {
			return nil, err
		}
		checkpoints = append(checkpoints, loaded...)
	}
	return checkpoints, nil
}

// verifyLog verifies the export in --file, or else the database. If shouldSave is set, it also stores the report
// of a database for the console.
func (v *verifyFlags) verifyLog(cmd *cobra.Command, options audit.Options, shouldSave bool) (report *audit.Report, err error) {
	if err := rejectEmptyFlags(cmd, "file", "public-key"); err != nil { // An empty value would silently skip a check.
		return nil, err
	}
	if options.Checkpoints, err = v.readCheckpoints(); err != nil {
		return nil, err
	}
	ctx, bar := cmd.Context(), newProgressBar("verify", "events")
	defer bar.clear()
	options.Progress = bar.addProgress
	switch v.file {
	case "":
	case "-":
		return audit.VerifyExport(ctx, cmd.InOrStdin(), options)
	default:
		file, err := os.Open(v.file)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		return audit.VerifyExport(ctx, file, options)
	}
	ledger, err := v.postgres.openLedger(ctx, (*eventstore.Store).Check)
	if err != nil {
		return nil, err
	}
	defer ledger.Close()
	if ledger.Store.IsHeld() {
		cmd.PrintErrln(`hongbao: the ledger is held because it may have lost history, which an audit of the remaining log cannot see: run "hongbao recovery status"`)
	}
	if report, err = audit.Verify(ctx, ledger.Store, options); err == nil && shouldSave {
		if err := audit.SaveReport(ctx, ledger.Store, report); err != nil { // An auditor's database role may be read-only.
			cmd.PrintErrln("hongbao: cannot store the report for the console:", err)
		}
	}
	return report, err
}

func newVerifyCommand() *cobra.Command {
	var (
		source  verifyFlags
		formats formatFlags
	)
	cmd := &cobra.Command{
		Use: "verify", Short: "Verify every event, and report the first violation", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := source.verifyLog(cmd, audit.Options{}, true)
			if err != nil {
				return err
			}
			format, _ := formats.getFormat() // This cannot fail, because verify has no --csv flag.
			return errors.Join(report.Write(cmd.OutOrStdout(), format), report.Err())
		},
	}
	source.addFlags(cmd)
	cmd.Flags().BoolVar(&formats.json, "json", false, "write JSON")
	return cmd
}

// maxBalanceDays is the longest date range of one trial balance.
const maxBalanceDays = 3660

func newTrialBalanceCommand() *cobra.Command {
	var (
		source            verifyFlags
		formats           formatFlags
		zone              zoneFlag
		date, throughDate string
	)
	parseDay := func(flag, text string, defaultDay time.Time) (time.Time, error) {
		if text == "" {
			return defaultDay, nil
		}
		t, err := audit.ParseInstant(text, zone.Location)
		if err != nil {
			return t, newUsageErrorf("%s %w", flag, err)
		}
		return t.In(zone.Location), nil
	}
	cmd := &cobra.Command{
		Use: "trial-balance", Aliases: []string{"balance"}, Args: cobra.NoArgs,
		Short: "Verify the log, and show a day's opening balance, inflow, outflow and closing balance by ledger account",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if source.file == "" {
				ledger, err := source.postgres.openLedger(cmd.Context(), (*eventstore.Store).Check)
				if err != nil {
					return err
				}
				defer ledger.Close()
				if err := zone.useLedgerZone(cmd, ledger.Store); err != nil {
					return err
				}
			}
			first, firstErr := parseDay("--date", date, time.Now().In(zone.Location))
			last, lastErr := parseDay("--through", throughDate, first)
			format, err := formats.getFormat()
			if err := errors.Join(firstErr, lastErr, err); err != nil {
				return err
			}
			if last.Format(time.DateOnly) < first.Format(time.DateOnly) || last.After(first.AddDate(0, 0, maxBalanceDays)) {
				return newUsageErrorf("--through must be from --date to %d days after it", maxBalanceDays)
			}
			report, err := source.verifyLog(cmd, audit.Options{Zone: zone.Location}, false)
			if err != nil {
				return err
			}
			if err := report.Err(); err != nil {
				return fmt.Errorf("the log does not verify: %w", err)
			}
			return audit.WriteTrialBalance(cmd.OutOrStdout(), format, zone.Location, report.ComputeTrialBalance(first, last))
		},
	}
	source.addFlags(cmd)
	formats.addFlags(cmd)
	zone.addFlag(cmd.Flags())
	cmd.Flags().StringVar(&date, "date", "", "the `day`, such as 2027-02-06; default today")
	cmd.Flags().StringVar(&throughDate, "through", "", "also report each day up to this `day`")
	return cmd
}

func newTimelineCommand[ID ~string, S audit.State](
	name, short string, checkID func(ID, string) error,
	readTimeline func(context.Context, *eventstore.Store, ID, audit.Query) (*audit.Timeline[S], error),
) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID", Short: short, Args: cobra.ExactArgs(1)}
	at := cmd.Flags().String("at", "", "a `time` in RFC 3339, or a date for the end of that day; default now")
	var formats formatFlags
	formats.addFlags(cmd)
	var zone zoneFlag
	zone.addFlag(cmd.Flags())
	var format audit.Format
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		format, err = formats.getFormat()
		return markUsageError(errors.Join(err, checkID(ID(args[0]), "ID")))
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, args []string) (err error) {
		if err := zone.useLedgerZone(cmd, ledger.Store); err != nil {
			return err
		}
		id, query := ID(args[0]), audit.Query{Limit: 1000}
		if cmd.Flags().Changed("at") {
			if query.At, err = audit.ParseInstant(*at, zone.Location); err != nil {
				return newUsageErrorf("--at %w", err)
			}
		}
		first, err := readTimeline(ctx, ledger.Store, id, query)
		if err != nil {
			return err
		}
		query.At = first.At // Later pages use the same point in time as the first.
		return audit.WriteTimeline(cmd.OutOrStdout(), format, zone.Location, first, func(after int64) (*audit.Timeline[S], error) {
			query.After = after
			return readTimeline(ctx, ledger.Store, id, query)
		})
	})
}
