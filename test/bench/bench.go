// Package bench measures the real binary and three baselines on the same Postgres and Redis. Timings vary between
// machines and runs, so every target is a ratio to a baseline that is measured in the same run. Only successful
// requests count, and each scenario ends by verifying the ledger.
package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// A scenario prints one or more rows. It has its own ledgers, which are removed when it ends.
type scenario struct {
	name string
	run  func(context.Context, *bench) error
}

var scenarios = []scenario{
	{"hot", newClaimScenario(1, 1.2)},
	{"spread", newClaimScenario(1000, 1.0)},
	{"burst", runBurst},

	// Sustained payouts
	{"paid", newPaidRateScenario("1 hot", hotWorkload, 0.5)},
	{"paid-spread", newPaidRateScenario("1,000 packets", spreadWorkload, 0.45)},
	{"paid-chat", runPaidChatClaims},
	{"paid-batch", runPaidBatchClaims},

	// Bytes per paid claim
	{"growth-hot", runHotGrowth},
	{"growth-chat", runChatGrowth},
	{"growth-low-rate", runLowRateGrowth},
	{"kafka-bytes", runKafkaBytes},

	// Faults and several nodes
	{"webhook", runPaidClaimsWithWebhook},
	{"two-nodes", runTwoNodes},
	{"two-nodes-cpu", runTwoNodeCPU},
	{"standby", runSynchronousStandby},
	{"snapshot", runOldSnapshot},
	{"reversed", runReversals},

	// Reads, grabs and overload
	{"sold-out", runSoldOut},
	{"packet-reads", newReadScenario("packet reads, over 1,000", newPacketReadWorkload)},
	{"account-reads", newReadScenario("account reads, over 10,000", newAccountReadWorkload)},
	{"grabs", runGrabs},
	{"latency", runLatency},
	{"latency-high-rate", runHighRateLatency},
	{"overload", runOverload},

	// Batches, sends, lists and streams
	{"batch", runBatchClaims},
	{"sends", runSends},
	{"lists", runLists},
	{"streams-hot", newStreamScenario(1, idleAccountTarget, claimedPacketTarget)},
	{"streams-spread", newStreamScenario(1000, claimedPacketTarget)},

	// gRPC
	{"grpc", runStreamedClaims},

	// Audit and replay
	{"log", runLogTools},

	// Settlement
	{"settle", runSettlementBatch},
	{"reconcile", runReconciliation},

	// Workloads without a target
	{"small-packets", runSmallPackets},
	{"endpoints", runEndpoints},
}

// Options are the flags of "make bench".
type Options struct {
	Binary, ScenarioPattern, ProfileDirectory, PlotFile string
	RunDuration, SustainedDuration                      time.Duration
	RunCount                                            int
	IncludesLargeLog                                    bool
}

type bench struct {
	Options
	stack         *devstack.Stack
	dir           string
	scenarioName  string
	ledgerCount   int
	baselineRates map[baseline]float64 // baseline rates measured in the current scenario
	bars          []chartBar
}

// preallocateWALSQL creates 2 GiB of recyclable WAL segments, as a long-running server has. A new server blocks
// all commits while it creates each segment.
const preallocateWALSQL = `SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal() FROM generate_series(1, 128); CHECKPOINT`

// Run runs the scenarios and prints their rows.
func Run(ctx context.Context, o Options) (err error) {
	scenarioPattern, err := regexp.Compile(o.ScenarioPattern)
	if err != nil {
		return err
	}
	if o.Binary == "" {
		return errors.New("HONGBAO_TEST_BINARY must name the hongbao binary: use make bench")
	}
	b := &bench{Options: o}
	if b.dir, err = os.MkdirTemp("", "hongbao-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.stack, err = devstack.Start(ctx, b.dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.stack.Close()) }()

	if err := executeSQL(ctx, b.stack.PostgresURL, preallocateWALSQL); err != nil {
		return err
	}
	fmt.Printf(rowFormat, "work", "measured", "baseline", "ratio", "target", "")
	for _, s := range scenarios {
		if scenarioPattern.MatchString(s.name) {
			b.scenarioName = s.name
			b.baselineRates = map[baseline]float64{}
			syscall.Sync() // the previous scenario's writes must not stall this one's commits
			ctx, cleanup := rollback.Begin(ctx)
			if err := errors.Join(s.run(ctx, b), cleanup.Unwind()); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	if o.PlotFile != "" {
		return writePlot(o.PlotFile, b.bars)
	}
	return nil
}

const rowFormat = "%-52s %12s %24s %7s %9s %s\n"

func formatOutcome(isMet bool) string {
	if isMet {
		return "met"
	}
	return "MISSED"
}

// printRatio prints rate, which should be at least target times baselineRate. A target of 0 means no target.
func (b *bench) printRatio(label string, rate float64, baselineName string, baselineRate, target float64) {
	var targetText, outcome string
	if target > 0 {
		targetText = fmt.Sprintf("%g", target)
		outcome = formatOutcome(rate >= target*baselineRate)
		b.bars = append(b.bars, chartBar{label, rate / baselineRate, target})
	}
	fmt.Printf(rowFormat, label, fmt.Sprintf("%.0f/s", rate), fmt.Sprintf("%s %.0f/s", baselineName, baselineRate), fmt.Sprintf("%.2f", rate/baselineRate), targetText, outcome)
}

// printValue prints a row that has no baseline and no target.
func printValue(label, value string) { fmt.Printf(rowFormat, label, value, "", "", "", "") }

// printUpperBound prints value, which should be below limit.
func (b *bench) printUpperBound(label string, value, limit float64, unit string) {
	fmt.Printf(rowFormat, label, fmt.Sprintf("%.1f %s", value, unit), "", "", fmt.Sprintf("<%g %s", limit, unit), formatOutcome(value < limit))
}

// measureMedianRate returns the median rate of b.RunCount runs. Any failed request is an error.
func (b *bench) measureMedianRate(run func(loadgen.Plan) (loadgen.Result, error)) (float64, error) {
	var rates []float64
	for range b.RunCount {
		result, err := run(loadgen.Plan{Duration: b.RunDuration})
		if err = errors.Join(err, checkNoFailures(result)); err != nil {
			return 0, err
		}
		rates = append(rates, result.Rate())
	}
	slices.Sort(rates)
	return rates[len(rates)/2], nil
}

func checkNoFailures(r loadgen.Result) error {
	if len(r.Failures) > 0 {
		return fmt.Errorf("failures by status: %v", r.Failures)
	}
	return nil
}

// waitUntil polls condition until it returns true or an error, with a timeout of ten minutes.
func waitUntil(ctx context.Context, description string, condition func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for {
		if ok, err := condition(); ok || err != nil {
			return err
		}
		if !loop.SleepContext(ctx, 10*time.Millisecond, nil) {
			return fmt.Errorf("waiting for %s: %w", description, ctx.Err())
		}
	}
}
