package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/server"
)

func newReplayCommand() *cobra.Command {
	var names []string
	for _, model := range projections.Models {
		names = append(names, model.Name)
	}
	cmd := &cobra.Command{
		Use: "replay [" + strings.Join(names, "|") + "]", Short: "Rebuild the read models from the log, while nodes serve traffic",
		Long: `Rebuild all read models, or one, into a new generation in Redis, switch to it and remove the old one.
It runs no saga, webhook or payout. If it is interrupted, the same command resumes the rebuild.`,
		Args: cobra.MaximumNArgs(1), ValidArgs: names,
	}
	checkOnly := cmd.Flags().Bool("check", false, "change nothing: list where the live read models differ from the log, and exit 1 if they do")
	reason, printer := addReasonFlag(cmd), newReportPrinter(cmd)
	var redis redisFlags
	redis.addFlags(cmd.Flags())
	var namespace string
	addNamespaceFlag(cmd.Flags(), &namespace)
	models := projections.Models
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 1 {
			i := slices.Index(names, args[0])
			if i < 0 {
				return newUsageErrorf("%q is not a read model: specify one of %s, or none for all", args[0], strings.Join(names, ", "))
			}
			models = models[i : i+1]
		}
		return cmp.Or(markUsageError(server.CheckNamespace(namespace)), redis.validate())
	}
	return runWithLedger(cmd, (*eventstore.Store).Check, func(ctx context.Context, ledger *admin.Ledger, _ []string) error {
		client, err := redis.openClient()
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		readModels, err := ledger.OpenReadModels(ctx, client, namespace)
		if err != nil {
			return err
		}
		if *checkOnly {
			return checkModels(ctx, cmd.OutOrStdout(), readModels, models, printer.isJSON)
		}
		bar := newProgressBar("replay", "events")
		report, err := ledger.Replay(ctx, readModels, models, *reason, bar.addProgress)
		bar.clear()
		if err != nil {
			return err
		}
		return printer.printReport(report, func(w io.Writer) {
			if report.Resumed > 0 {
				printLine(w, "Resumed after %d events of an earlier run.", report.Resumed)
			}
			printLine(w, "Replayed %d events and removed %d old keys.", report.Events, report.RemovedKeys)
			for _, model := range models {
				printLine(w, "%s: generation %d is live", model.Name, report.Generations[model.Name])
			}
		})
	})
}

// checkModels prints each difference when it is found, because there may be one for every Redis key.
func checkModels(ctx context.Context, w io.Writer, readModels projections.Redis, models []*projections.Model, asJSON bool) error {
	buffer := bufio.NewWriter(w) // Flush returns the first write error.
	bar := newProgressBar("check", "events")
	defer func() { _ = buffer.Flush() }()
	const jsonPrefix = `{"differences":[`
	separator := jsonPrefix
	report, err := readModels.Check(ctx, readModels.Store, models, bar.addProgress, func(difference projections.Difference) error {
		if asJSON {
			_, _ = buffer.WriteString(separator)
			separator = ",\n"
			return json.MarshalWrite(buffer, &difference, jsontext.AllowInvalidUTF8(true))
		}
		line := fmt.Sprintf("%s %q", difference.Kind, difference.Key)
		for _, part := range [][2]string{{" field %q", difference.Field}, {"\n  log:   %q", difference.Log}, {"\n  Redis: %q", difference.Redis}} {
			if part[1] != "" {
				line += fmt.Sprintf(part[0], part[1])
			}
		}
		_, err := fmt.Fprintln(buffer, line)
		return err
	})
	bar.clear()
	if err != nil {
		return err
	}
	if asJSON {
		if separator == jsonPrefix {
			_, _ = buffer.WriteString(jsonPrefix)
		}
		_, _ = fmt.Fprintf(buffer, `],"events":%d,"values":%d,"behind":%d}`+"\n", report.Events, report.Values, report.Behind)
	} else {
		_, _ = fmt.Fprintf(buffer, "Compared %d values with %d events. Differences: %d. Events not applied yet: %d.\n",
			report.Values, report.Events, report.Differences, report.Behind)
	}
	if err := buffer.Flush(); err != nil || report.Differences == 0 {
		return err
	}
	return errors.New("the read models differ from the log: hongbao replay rebuilds them")
}
