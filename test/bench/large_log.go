package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
)

// measureNodesOnLog starts nodes on an event log that has claimCount claims, and measures the main workloads on
// it.
func (l *ledger) measureNodesOnLog(ctx context.Context, claimCount int64) (measurements []measurement, err error) {
	// record returns a function that stores a rate, adds its claims to claimCount, and joins its error to err.
	record := func(label string) func(float64, int64, error) {
		return func(rate float64, acknowledgedCount int64, runErr error) {
			measurements = append(measurements, measurement{label, rate})
			claimCount += acknowledgedCount
			err = errors.Join(err, runErr)
		}
	}
	start := time.Now()
	node, err := l.startNode(ctx)
	if err != nil {
		return nil, err
	}
	l.printUpperBound("a node with all roles is ready on that log", time.Since(start).Seconds(), 5, "s")
	packets, err := createSoldOutPackets(ctx, node, readPacketCount, readAccountCount/readPacketCount)
	if err != nil {
		return nil, err
	}
	claimCount += readAccountCount
	measureWorkload := func(workload loadgen.Workload) (float64, int64, error) {
		rate, err := l.measureWorkloadRate(ctx, workload, node)
		return rate, 0, err
	}
	record("claims paid")(measurePaidRate(ctx, node, l.SustainedDuration/4))
	record("packet reads")(measureWorkload(newPacketReadWorkload(packets)))
	record("account reads")(measureWorkload(newAccountReadWorkload(packets)))
	record(`"sold out" responses`)(measureWorkload(newSoldOutClaimWorkload(packets)))
	if err = errors.Join(err, node.stop()); err != nil {
		return nil, err
	}
	l.printPeakMemory("a node with all roles on it", &node.peakMemory)

	if node, err = l.startNode(ctx, "--roles", "api"); err != nil {
		return nil, err
	}
	senders, err := fundSenders(node)
	record("claims, 1000 hot")(l.measureClaimRate(ctx, 1000, node.Target))
	record("claims, 1 hot")(l.measureClaimRate(ctx, 1, node.Target))
	record("packets sent")(measureWorkload(newSendWorkload(new(atomic.Int64), senders...)))
	record("claims in batches")(l.measureBatchRate(ctx, node))
	if err = errors.Join(err, node.stop()); err != nil {
		return nil, err
	}
	l.printPeakMemory("a node that takes claims on it", &node.peakMemory)
	return measurements, l.verifyLedger(ctx, claimCount)
}
