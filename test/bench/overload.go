package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// runLatency offers claims at a fixed rate (open loop), regardless of the response time.
func runLatency(ctx context.Context, b *bench) error {
	return errors.Join(b.measureLatency(ctx, rowlockBaseline, 1, 20), b.measureLatency(ctx, rowlockBaseline, 2, 20))
}

func runHighRateLatency(ctx context.Context, b *bench) error {
	return b.measureLatency(ctx, luaBaseline, 0.3, 25)
}

// measureLatency offers rateMultiplier times the rate of reference. The p99 latency of the acknowledgments should be
// below limitMilliseconds.
func (b *bench) measureLatency(ctx context.Context, reference baseline, rateMultiplier, limitMilliseconds float64) error {
	l, node, err := b.measureBaselineAndStartNode(ctx, reference)
	if err != nil {
		return err
	}
	packets, err := node.SendPackets(currency, 1, domain.MaxCount)
	if err != nil {
		return err
	}
	// The first payout waits for the consumer groups to form.
	if _, err := measureTimeToPaid(ctx, node, packets.IDs[0], "first"); err != nil {
		return err
	}

	var (
		probes          errgroup.Group
		mu              sync.Mutex
		payoutLatencies []time.Duration
	)
	plan := loadgen.Plan{Duration: b.RunDuration * time.Duration(b.RunCount), Rate: rateMultiplier * b.baselineRates[reference]}
	cpu := readCPU()
	probes.Go(func() error {
		for i, start := 0, time.Now(); time.Since(start) < plan.Duration && loop.SleepContext(ctx, 20*time.Millisecond, nil); i++ {
			probes.Go(func() error {
				latency, err := measureTimeToPaid(ctx, node, packets.IDs[0], fmt.Sprint("probe-", i))
				mu.Lock()
				defer mu.Unlock()
				payoutLatencies = append(payoutLatencies, latency)
				return err
			})
		}
		return nil
	})
	result := loadgen.Run(ctx, plan, packets.NewClaimWorkload(), node.Target)
	if err := errors.Join(probes.Wait(), checkNoFailures(result)); err != nil {
		return err
	}
	slices.Sort(payoutLatencies)
	b.printUpperBound(fmt.Sprintf("p99 to acknowledge, at %.0f/s (%g x %s)", plan.Rate, rateMultiplier, reference), toMilliseconds(result.GetPercentile(99)), limitMilliseconds, "ms")
	fmt.Printf(rowFormat, "  the median", fmt.Sprintf("%.1f ms", toMilliseconds(result.GetPercentile(50))), "", "", "", "")
	b.printUpperBound(fmt.Sprintf("  p99 until a read shows paid, of %d", len(payoutLatencies)), toMilliseconds(loadgen.GetPercentile(payoutLatencies, 99)), 250, "ms")
	cpu.printPerSuccess(result.Successes + int64(len(payoutLatencies)))
	return errors.Join(node.stop(), l.verifyLedger(ctx, result.Successes+int64(len(payoutLatencies))+1))
}

// measureTimeToPaid claims a share as a client application would, and polls until the claim is paid.
func measureTimeToPaid(ctx context.Context, node *process, packet, user string) (time.Duration, error) {
	start := time.Now()
	path := "/v1/packets/" + packet + "/claims"
	if err := node.Call(path, map[string]any{"user_id": user}, nil); err != nil {
		return 0, err
	}
	err := waitUntil(ctx, "a payout", func() (bool, error) {
		var claim struct {
			Status domain.ClaimStatus `json:"status"`
		}
		err := node.Call(path+"/"+user, nil, &claim)
		return claim.Status == domain.Paid, err
	})
	return time.Since(start), err
}

// overloadConnections is enough to overflow the wait queue of the rate limiter at load shedding level 3.
const overloadConnections = 4096

// runOverload offers three times the sustainable payout rate.
func runOverload(ctx context.Context, b *bench) error {
	l, node, err := b.startLedgerAndNode(ctx)
	if err != nil {
		return err
	}
	sustainableRate, acknowledgedCount, err := measurePaidRate(ctx, node, min(b.SustainedDuration, 10*time.Second))
	if err != nil {
		return err
	}
	plan := loadgen.Plan{Connections: overloadConnections, Duration: b.SustainedDuration, Rate: 3 * max(sustainableRate, 1)}
	packets, err := node.SendPackets(currency, 1+int(plan.Rate*b.SustainedDuration.Seconds())/domain.MaxCount, domain.MaxCount)
	if err != nil {
		return err
	}
	loadCtx, stop := context.WithTimeout(ctx, b.SustainedDuration) // requests that are still due by then are never sent
	defer stop()
	cpu := readCPU()
	result := loadgen.Run(loadCtx, plan, loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *loadgen.Request) {
		packets.AppendClaim(r, packets.IDs[i/domain.MaxCount], i)
	}}, node.Target)
	_, paidCount, err := packets.ReadCounts()
	rejectedCount := result.Failures[http.StatusServiceUnavailable]
	seconds := result.Elapsed.Seconds()
	delete(result.Failures, http.StatusServiceUnavailable)
	if err := errors.Join(err, checkNoFailures(result)); err != nil {
		return err
	}
	b.printRatio(fmt.Sprintf("claims acknowledged at 3 x sustainable for %s", b.SustainedDuration), result.Rate(), "sustainable", sustainableRate, 0.85)
	fmt.Printf(rowFormat, "  claims paid meanwhile", fmt.Sprintf("%.0f/s", float64(paidCount)/seconds), "", fmt.Sprintf("%.2f", float64(paidCount)/seconds/sustainableRate), "", "")
	fmt.Printf(rowFormat, "  responses, with the 503s", fmt.Sprintf("%.0f/s", float64(result.Successes+rejectedCount)/seconds), fmt.Sprintf("offered %.0f/s", plan.Rate), "", "", "")
	cpu.printPerSuccess(result.Successes)
	drainStart := time.Now()
	if err := errors.Join(waitForPayouts(ctx, packets, result.Successes), node.stop()); err != nil {
		return err
	}
	b.printUpperBound("  time to pay the rest", time.Since(drainStart).Seconds(), 60, "s")
	b.printPeakMemory("the node", &node.peakMemory)
	return l.verifyLedger(ctx, acknowledgedCount+result.Successes)
}
