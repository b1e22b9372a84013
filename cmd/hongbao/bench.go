package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

func newBenchCommand() *cobra.Command {
	var benchmark loadgen.Benchmark
	cmd := &cobra.Command{Use: "bench", Short: "Measure a running deployment, in a test currency", Args: cobra.NoArgs}
	cmd.Long = cmd.Short + `.

It measures claims, payouts, reads and sends in the test currency BENCH, which the deployment
must list in its currencies. The load is real, and its events stay in the log permanently.`
	flags := cmd.Flags()
	urls := flags.StringSlice("url", nil, "`URL` of the API; list several to spread the connections over nodes")
	key := flags.String("api-key", "", "an app or admin key; set it as an environment variable, because other users can read a command line")
	var printer reportPrinter
	printer.addFlag(cmd)
	flags.DurationVar(&benchmark.Plan.Duration, "duration", 5*time.Second, "duration of the measurement of each operation")
	flags.IntVar(&benchmark.Plan.Connections, "connections", 64, "maximum number of concurrent requests")
	flags.Float64Var(&benchmark.Plan.Rate, "rate", 0, "target requests per second; 0 sends each request as soon as a connection is free")
	flags.IntVar(&benchmark.Packets, "packets", 1, "number of packets, of a million shares each, over which the claims are distributed")
	flags.DurationVar(&benchmark.PayoutTimeout, "patience", 30*time.Second, "fail if no payout completes within this timeout")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch plan := benchmark.Plan; {
		case plan.Duration <= 0 || benchmark.PayoutTimeout <= 0:
			return newUsageErrorf("--duration and --patience must be more than 0")
		case min(plan.Connections, benchmark.Packets) < 1 || max(plan.Connections, benchmark.Packets) > 10_000:
			return newUsageErrorf("--connections and --packets must be from 1 to 10000")
		case plan.Rate != 0 && !(plan.Rate >= 1 && plan.Rate <= 1e7):
			return newUsageErrorf("--rate must be 0, or from 1 to 10000000")
		}
		if benchmark.Targets, err = parseBenchTargets(*urls, *key); err != nil {
			return err
		}
		benchmark.OnOperationStart = func(operation string) {
			if isTerminal(os.Stderr) {
				fmt.Fprintf(os.Stderr, "Measuring %s...\n", operation)
			}
		}
		rows, err := benchmark.Run(cmd.Context())
		if len(rows) == 0 {
			return err
		}
		report := map[string]any{"currency": domain.BenchCurrency, "operations": rows}
		return errors.Join(err, printer.printReport(report, func(w io.Writer) { printBenchRows(w, rows) }))
	}
	return cmd
}

func parseBenchTargets(urls []string, key string) (targets []loadgen.Target, err error) {
	if len(urls) == 0 || key == "" {
		return nil, newUsageErrorf("set --url and --api-key, or --data to attach to a dev stack")
	}
	for _, text := range urls {
		u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
			return nil, newUsageErrorf("--url must look like http://127.0.0.1:8080")
		}
		targets = append(targets, loadgen.Target{URL: u.String(), Key: key})
	}
	return targets, nil
}

func printBenchRows(w io.Writer, rows []loadgen.Row) {
	printCells(w, "OPERATION", "DONE", "PER SECOND", "P50 MS", "P90 MS", "P99 MS", "MAX MS", "FAILED")
	for _, row := range rows {
		latencyCells := [4]string{"-", "-", "-", "-"}
		if latency := row.Latency; latency != nil {
			for i, value := range []float64{latency.P50, latency.P90, latency.P99, latency.Max} {
				latencyCells[i] = fmt.Sprintf("%.1f", value)
			}
		}
		var failures []string
		for _, status := range slices.Sorted(maps.Keys(row.Failures)) {
			statusText := fmt.Sprint(status)
			if status == 0 {
				statusText = "no response"
			}
			failures = append(failures, fmt.Sprintf("%d with %s", row.Failures[status], statusText))
		}
		printCells(w, row.Operation, row.Successes, fmt.Sprintf("%.0f", row.Rate), latencyCells[0], latencyCells[1], latencyCells[2], latencyCells[3], cmp.Or(strings.Join(failures, ", "), "0"))
	}
}
