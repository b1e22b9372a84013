package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
)

// comparePaidRateWithLua runs s and prints its paid rate, which should be at least target times the lua rate.
func (b *bench) comparePaidRateWithLua(ctx context.Context, label string, target float64, s paidScenario) (claimCount int64, err error) {
	if _, err := b.measureBaseline(ctx, luaBaseline); err != nil {
		return 0, err
	}
	s.printRows = func(result *paidResult) {
		claimCount = result.claimCount
		b.printBaselineRatio(fmt.Sprintf("claims paid and visible, %s, %s", label, b.SustainedDuration), result.rate, luaBaseline, target)
	}
	err = b.runPaidScenario(ctx, s)
	return claimCount, err
}

func newPaidRateScenario(label string, workload paidWorkload, target float64) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		_, err := b.comparePaidRateWithLua(ctx, label, target, paidScenario{workload: workload})
		return err
	}
}

// runPaidChatClaims sends the packets before the timed run. A paid rate above the lua rate would sell them out and
// end the run early.
func runPaidChatClaims(ctx context.Context, b *bench) error {
	luaRate, err := b.measureBaseline(ctx, luaBaseline)
	if err != nil {
		return err
	}
	workload := newChatWorkload(int64(luaRate * b.SustainedDuration.Seconds()))
	_, err = b.comparePaidRateWithLua(ctx, "ten shares", 0.45, paidScenario{workload: workload})
	return err
}

func runPaidBatchClaims(ctx context.Context, b *bench) error {
	workload := hotWorkload
	workload.usesBatchEndpoint = true
	_, err := b.comparePaidRateWithLua(ctx, fmt.Sprint("batches of ", batchSize), 0.75, paidScenario{workload: workload})
	return err
}

func runPaidClaimsWithWebhook(ctx context.Context, b *bench) error {
	var callCount atomic.Int64
	flags := startWebhookReceiver(ctx, func(w http.ResponseWriter) {
		callCount.Add(1)
		w.WriteHeader(http.StatusNoContent)
	})
	claimCount, err := b.comparePaidRateWithLua(ctx, "local webhook", 0.3, paidScenario{workload: hotWorkload, nodeFlags: flags})
	if err == nil && callCount.Load() < claimCount {
		return fmt.Errorf("%d claims were paid, but the receiver got %d calls", claimCount, callCount.Load())
	}
	return err
}

// runTwoNodeCPU compares the Postgres CPU time per paid claim with two nodes and with one.
func runTwoNodeCPU(ctx context.Context, b *bench) error {
	const maxRatio = 1.25
	if len(readCPU()) == 0 {
		printValue("Postgres CPU per paid claim, two nodes", "needs /proc")
		return nil
	}
	var oneNodeRate, oneNodeMicroseconds float64
	err := b.runPaidScenario(ctx, paidScenario{workload: spreadWorkload, profileSuffix: "-baseline", printRows: func(result *paidResult) {
		oneNodeRate = result.rate
		oneNodeMicroseconds = result.cpuUsage.getMicrosecondsPerSuccess("postgres", result.claimCount)
		printValue("claims paid, 1,000 packets, one node", fmt.Sprintf("%.0f/s", result.rate))
	}})
	if err != nil {
		return err
	}
	return b.runPaidScenario(ctx, paidScenario{workload: spreadWorkload, nodeCount: 2, printRows: func(result *paidResult) {
		microseconds := result.cpuUsage.getMicrosecondsPerSuccess("postgres", result.claimCount)
		ratio := microseconds / oneNodeMicroseconds
		b.printRatio("claims paid, 1,000 packets, two nodes", result.rate, "one node", oneNodeRate, 0)
		fmt.Printf(rowFormat, "Postgres CPU per paid claim, two nodes", fmt.Sprintf("%.1f µs", microseconds), fmt.Sprintf("one node %.1f µs", oneNodeMicroseconds),
			fmt.Sprintf("%.2f", ratio), fmt.Sprintf("<=%g", maxRatio), formatOutcome(ratio <= maxRatio))
	}})
}

// growthClaimsPerSecond times -hold is the number of claims over which database growth is measured. The count is
// independent of the paid rate, so every share of the ten-share packets is claimed.
const growthClaimsPerSecond = 2500

func (b *bench) getGrowthClaimCount() int64 {
	return max(1, int64(growthClaimsPerSecond*b.SustainedDuration.Seconds()))
}

func runHotGrowth(ctx context.Context, b *bench) error {
	return b.measureGrowth(ctx, "1 hot", hotWorkload, loadgen.Plan{Requests: b.getGrowthClaimCount()}, 900)
}

func runChatGrowth(ctx context.Context, b *bench) error {
	claimCount := b.getGrowthClaimCount()
	return b.measureGrowth(ctx, "ten shares", newChatWorkload(claimCount), loadgen.Plan{Requests: claimCount}, 1200)
}

// runLowRateGrowth measures a rate at which a segment contains few events.
func runLowRateGrowth(ctx context.Context, b *bench) error {
	return b.measureGrowth(ctx, "1 hot at 30/s", hotWorkload, loadgen.Plan{Duration: b.SustainedDuration, Rate: 30}, 0)
}

// measureGrowth prints the increase of pg_database_size per paid claim. A maxBytes of 0 means no target.
func (b *bench) measureGrowth(ctx context.Context, label string, workload paidWorkload, plan loadgen.Plan, maxBytes float64) error {
	workload.hasLongUserIDs = true
	return b.runPaidScenario(ctx, paidScenario{workload: workload, plan: plan, printRows: func(result *paidResult) {
		rowLabel := "database growth per paid claim, " + label
		bytesPerClaim := result.databaseGrowthBytes / float64(result.claimCount)
		if maxBytes == 0 {
			printValue(rowLabel, fmt.Sprintf("%.1f B", bytesPerClaim))
			return
		}
		b.printUpperBound(rowLabel, bytesPerClaim, maxBytes, "B")
	}})
}

// runKafkaBytes measures the size of the produce requests per paid claim.
func runKafkaBytes(ctx context.Context, b *bench) error {
	var producedBytes atomic.Int64
	err := b.runPaidScenario(ctx, paidScenario{
		workload:        hotWorkload,
		configureLedger: func(ctx context.Context, l *ledger) error { return l.startMeteredBroker(ctx, &producedBytes) },
		printRows: func(result *paidResult) {
			b.printUpperBound("Kafka bytes produced per paid claim, on the wire", float64(producedBytes.Load())/float64(result.claimCount), 1000, "B")
		},
	})
	if err == nil && producedBytes.Load() == 0 {
		return errors.New("no produce request passed through the Kafka proxy")
	}
	return err
}
