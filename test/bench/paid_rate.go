package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// targetPayoutLag is the number of claims by which the load leads the visible payouts. It keeps the backlog
// constant.
const targetPayoutLag = 4000

// paceClaims issues permits at the payout rate so far, corrected until the lag equals targetPayoutLag. Admitting
// all callers simultaneously would measure a burst instead.
func paceClaims(ctx context.Context, paidCount *atomic.Int64, permits chan<- struct{}) {
	defer close(permits)
	const tickInterval = 5 * time.Millisecond
	for issuedCount, start := 0.0, time.Now(); loop.SleepContext(ctx, tickInterval, nil); {
		completedCount := float64(paidCount.Load())
		rate := completedCount/time.Since(start).Seconds() + 2*(targetPayoutLag-(issuedCount-completedCount))
		for range min(int(rate*tickInterval.Seconds()), cap(permits)-len(permits)) {
			permits <- struct{}{}
			issuedCount++
		}
	}
}

// A progressSample is one poll of the payouts.
type progressSample struct {
	elapsed              time.Duration
	sentCount, paidCount int64
}

// A paidResult is the result of a paced run.
type paidResult struct {
	rate       float64 // claims per second that reads showed as paid during the load
	claimCount int64
	samples    []progressSample

	// Only runPaidScenario sets these.
	cpuUsage            cpuSeconds
	databaseGrowthBytes float64 // includes the packets and their senders
}

// getRateBetween returns the paid rate between two fractions of the run, each from 0 to 1.
func (r *paidResult) getRateBetween(startFraction, endFraction float64) float64 {
	findSample := func(fraction float64) progressSample {
		elapsed := time.Duration(fraction * float64(r.samples[len(r.samples)-1].elapsed))
		return r.samples[slices.IndexFunc(r.samples, func(s progressSample) bool { return s.elapsed >= elapsed })]
	}
	start, end := findSample(startFraction), findSample(endFraction)
	return float64(end.paidCount-start.paidCount) / (end.elapsed - start.elapsed).Seconds()
}

// getMeanBacklog returns the mean number of claims that were sent but not visible as paid.
func (r *paidResult) getMeanBacklog() float64 {
	var sum int64
	for _, sample := range r.samples {
		sum += sample.sentCount - sample.paidCount
	}
	return float64(sum) / float64(len(r.samples))
}

// runPacedClaims runs plan with a constant payout backlog, and returns when readPaidCount includes every claim.
func (g *claimGenerator) runPacedClaims(ctx context.Context, plan loadgen.Plan, nodes ...*process) (*paidResult, error) {
	var (
		result    paidResult
		paidCount atomic.Int64
		poller    sync.WaitGroup
		pollErr   error
	)
	pollCtx, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	start := time.Now()
	poller.Go(func() {
		defer stopPolling()
		pollErr = waitUntil(pollCtx, "the end of the run", func() (bool, error) {
			currentCount, err := g.readPaidCount()
			paidCount.Store(currentCount)
			result.samples = append(result.samples, progressSample{time.Since(start), g.sentCount.Load(), currentCount})
			time.Sleep(40 * time.Millisecond) // limits the CPU that polling takes from the node
			return false, err
		})
	})
	permits := make(chan struct{}, targetPayoutLag)
	go paceClaims(pollCtx, &paidCount, permits)
	load := g.runClaims(pollCtx, plan, permits, nodes)
	result.rate = float64(paidCount.Load()) / load.Elapsed.Seconds()
	result.claimCount = load.Successes
	stopPolling()
	poller.Wait()
	if errors.Is(pollErr, context.Canceled) {
		pollErr = ctx.Err()
	}
	if err := errors.Join(pollErr, checkNoFailures(load)); err != nil {
		return nil, err
	}
	if sentCount := g.sentCount.Load(); load.Successes != sentCount {
		return nil, fmt.Errorf("%d of %d claims were acknowledged", load.Successes, sentCount)
	}
	return &result, waitUntil(ctx, "the payouts", func() (bool, error) {
		currentCount, err := g.readPaidCount()
		return currentCount == load.Successes, err
	})
}

// measurePaidRate runs hotWorkload on node for duration, and returns the rate at which reads show claims as paid.
func measurePaidRate(ctx context.Context, node *process, duration time.Duration) (rate float64, acknowledgedCount int64, err error) {
	generator, err := newClaimGenerator(ctx, node, hotWorkload)
	if err != nil {
		return 0, 0, err
	}
	result, err := generator.runPacedClaims(ctx, loadgen.Plan{Duration: duration}, node)
	if err != nil {
		return 0, 0, err
	}
	return result.rate, result.claimCount, nil
}

// A paidScenario is a paced run on a new ledger whose nodes have all roles.
type paidScenario struct {
	workload  paidWorkload
	plan      loadgen.Plan // the zero value runs for -hold
	nodeCount int          // default 1
	nodeFlags []string
	// profileSuffix distinguishes the profiles of several runs in one scenario.
	profileSuffix string
	// configureLedger, if set, runs before the nodes start.
	configureLedger func(context.Context, *ledger) error
	// runDuringLoad, if set, runs concurrently with the claims and must return after loadDone is closed.
	runDuringLoad func(ctx context.Context, l *ledger, loadDone <-chan struct{}) error
	// printRows prints the rows that precede the resource usage.
	printRows func(*paidResult)
}

// runPaidScenario runs s, prints its rows and its resource usage, and audits the ledger.
func (b *bench) runPaidScenario(ctx context.Context, s paidScenario) (err error) {
	ctx, cleanup := rollback.Begin(ctx)
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	l, err := b.newLedger(ctx)
	if err != nil {
		return err
	}
	if s.configureLedger != nil {
		if err := s.configureLedger(ctx, l); err != nil {
			return err
		}
	}
	nodes := make([]*process, max(1, s.nodeCount))
	for i := range nodes {
		if nodes[i], err = l.startUnprofiledNode(ctx, s.nodeFlags...); err != nil {
			return err
		}
	}
	claimCount, err := l.measurePaidScenario(ctx, s, nodes)
	if err != nil {
		return err
	}
	var backfilledCount float64
	for _, node := range nodes {
		node.printGroupCommitStats()
		count, err := node.sumMetric("hongbao_bus_refilled_events_total")
		if err != nil {
			return err
		}
		backfilledCount += count
	}
	b.printUpperBound("  events that came from Postgres, not Kafka", backfilledCount, 1, "")
	for _, node := range nodes {
		if err := node.stop(); err != nil {
			return err
		}
		b.printPeakMemory("the node", &node.peakMemory)
	}
	return l.verifyLedger(ctx, claimCount)
}

func (l *ledger) measurePaidScenario(ctx context.Context, s paidScenario, nodes []*process) (claimCount int64, err error) {
	if s.plan == (loadgen.Plan{}) {
		s.plan.Duration = l.SustainedDuration
	}
	beforePackets, err := l.readTraffic(ctx, nodes)
	if err != nil {
		return 0, err
	}
	generator, err := newClaimGenerator(ctx, nodes[0], s.workload)
	if err != nil {
		return 0, err
	}
	beforeClaims, err := l.readTraffic(ctx, nodes)
	if err != nil {
		return 0, err
	}

	var background errgroup.Group
	loadDone := make(chan struct{})
	if s.runDuringLoad != nil {
		background.Go(func() error { return s.runDuringLoad(ctx, l, loadDone) })
	}
	if l.ProfileDirectory != "" && s.plan.Duration > 0 {
		for i, node := range nodes {
			background.Go(func() error { return l.profileSteadyState(ctx, node, i, s) })
		}
	}
	cpu := readCPU()
	result, err := generator.runPacedClaims(ctx, s.plan, nodes...)
	cpuUsage := readCPU().subtract(cpu)
	close(loadDone)
	if err = errors.Join(err, background.Wait()); err != nil {
		return 0, err
	}
	afterClaims, err := l.readTraffic(ctx, nodes)
	if err != nil {
		return 0, err
	}
	// This check is excluded from the resource usage, because it can read 100,000 packets.
	if err := generator.waitForAllPayouts(ctx); err != nil {
		return 0, err
	}

	result.cpuUsage = cpuUsage
	result.databaseGrowthBytes = afterClaims.databaseBytes - beforePackets.databaseBytes
	s.printRows(result)
	cpuUsage.printUsagePerSuccess(result.claimCount)
	printTraffic(beforeClaims, afterClaims, result.claimCount)
	fmt.Printf("  mean backlog: %.0f claims\n", result.getMeanBacklog())
	return result.claimCount, nil
}

// profileSteadyState writes the CPU profile of node for the middle half of the run.
func (l *ledger) profileSteadyState(ctx context.Context, node *process, nodeIndex int, s paidScenario) error {
	name := l.scenarioName + s.profileSuffix
	if nodeIndex > 0 {
		name += fmt.Sprint("-node", nodeIndex+1)
	}
	if !loop.SleepContext(ctx, s.plan.Duration/4, nil) {
		return ctx.Err()
	}
	return l.writeProfile(node, name, s.plan.Duration/2)
}
