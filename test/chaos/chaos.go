// Package chaos implements "make chaos": a seeded workload on real hongbao processes while their servers and
// networks fail. After recovery it verifies the final state against the responses that the clients recorded.
// The seed determines the faults and the clients' choices, but not their interleaving.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// Options describe a run.
type Options struct {
	Binary string `json:"-"` // the hongbao program
	Seed   uint64 `json:"seed"`
	Faults int    `json:"faults"`
	// Only is a regular expression that the faults' names must match. Default: all.
	Only         string `json:"only,omitzero"`
	Nodes        int    `json:"nodes"`
	Databases    int    `json:"databases"`
	RedisCluster bool   `json:"redis_cluster"`
	// NoWebhooks omits the app and the issuer, so that payouts run in the consumer.
	NoWebhooks bool `json:"no_webhooks"`
	// StallTimeout bounds each wait for a required condition. The default is 90 seconds.
	StallTimeout time.Duration `json:"-"`
	// Progress, if set, gets a line for each round of faults.
	Progress io.Writer `json:"-"`

	// stopOnCheck names a check whose failure skips the remaining rounds of faults.
	stopOnCheck string
}

// A run is one deployment, its clients and its report.
type run struct {
	Options
	*fixture
	recorder *recorder
	log      *eventLog
	report   *Report

	workload   *workload
	epochCount uint64 // 1 plus the number of lossy faults so far
}

// Run returns an error only if the run could not be executed. Violations are in the report. After an error
// or a violation, the directory with the servers' logs is kept.
func Run(ctx context.Context, o Options) (report *Report, err error) {
	if o.Nodes < 2 || o.Nodes > 8 || o.Databases < 1 || o.Databases > 4 || o.Faults < 0 {
		return nil, errors.New("nodes must be 2 to 8, databases 1 to 4, and faults at least 0")
	}
	o.StallTimeout, o.Progress = cmp.Or(o.StallTimeout, 90*time.Second), cmp.Or(o.Progress, io.Discard)
	rounds, err := planRounds(o)
	if err != nil {
		return nil, err
	}
	directory, err := os.MkdirTemp("", "hongbao-chaos-")
	if err != nil {
		return nil, err
	}
	r := &run{Options: o, log: newEventLog(), report: newReport(o)}
	ctx, cleanup := rollback.Begin(ctx)
	defer func() {
		switch err = errors.Join(err, cleanup.Unwind()); {
		case err != nil:
			err = fmt.Errorf("%w (logs are in %s)", err, directory)
		case r.report.Passed():
			err = os.RemoveAll(directory)
		default:
			r.report.LogDirectory = directory
		}
	}()
	if r.fixture, err = newFixture(ctx, o, directory, r.report); err != nil {
		return nil, err
	}
	r.recorder = newRecorder(r.nodes, r.report)
	if err := r.runFaultRounds(ctx, rounds); err != nil {
		return nil, err
	}
	return r.report, r.runChecks(ctx)
}

// runFaultRounds runs the workload through every round of faults, until each client has its last response.
func (r *run) runFaultRounds(ctx context.Context, rounds []round) error {
	ctx, cancel := context.WithCancel(ctx)
	r.startClients(ctx)
	var backgroundWorkers sync.WaitGroup
	backgroundWorkers.Go(func() { r.watchCursors(ctx) })
	backgroundWorkers.Go(func() { r.runSettlementLoop(ctx) })
	defer func() {
		cancel()
		<-r.workload.done
		backgroundWorkers.Wait()
	}()
	start := time.Now()
	if !r.waitForNewClaims(ctx, "before any fault") {
		return ctx.Err()
	}
	for i, round := range rounds {
		if r.report.hasFailed(r.stopOnCheck) {
			break
		}
		_, _ = fmt.Fprintf(r.Progress, "%4.0fs  round %d of %d: %s\n", time.Since(start).Seconds(), i+1, len(rounds), round)
		if err := r.injectRound(ctx, round); err != nil {
			return err
		}
		if !r.waitForNewClaims(ctx, "after "+round.String()) {
			return ctx.Err()
		}
	}
	r.workload.isStopping.Store(true)
	r.waitUntil(ctx, checkAvailability, func() error {
		select {
		case <-r.workload.done:
			return nil
		default:
			return errors.New("a repeated request has no definite response after every fault has ended")
		}
	})
	return ctx.Err()
}

// waitUntil waits for ready to return nil. If StallTimeout expires first, its last error fails the check.
func (r *run) waitUntil(ctx context.Context, check string, checkCondition func() error) bool {
	err := retryWithTimeout(ctx, r.StallTimeout, checkCondition)
	if err != nil && ctx.Err() == nil {
		r.report.recordViolation(check, "after %s: %v", r.StallTimeout, err)
	}
	return err == nil
}

// waitForNewClaims waits until some claims that start after this call have succeeded.
func (r *run) waitForNewClaims(ctx context.Context, phase string) bool {
	since := time.Now()
	return r.waitUntil(ctx, checkAvailability, func() error {
		if r.recorder.countNewClaimsSince(since) < 3 {
			return fmt.Errorf("claims do not succeed %s", phase)
		}
		return nil
	})
}

// retryWithTimeout retries until success or timeout. Each delay equals the last attempt's duration, and is
// at least 25 ms.
func retryWithTimeout(ctx context.Context, timeout time.Duration, attempt func() error) error {
	for deadline := time.Now().Add(timeout); ; {
		start := time.Now()
		err := attempt()
		if err == nil || time.Now().After(deadline) || !sleepContext(ctx, min(max(time.Since(start), 25*time.Millisecond), 500*time.Millisecond)) {
			return err
		}
	}
}
