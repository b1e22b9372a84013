package bench

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

// measureWorkloadRate measures a workload that needs no new packets between runs.
func (b *bench) measureWorkloadRate(ctx context.Context, workload loadgen.Workload, node *process) (float64, error) {
	var completedCount int64 // later runs continue with new users
	return b.measureMedianRate(func(plan loadgen.Plan) (loadgen.Result, error) {
		result := loadgen.Run(ctx, plan, loadgen.Workload{CountSuccesses: workload.CountSuccesses, BuildRequest: func(i int64, r *loadgen.Request) { workload.BuildRequest(completedCount+i, r) }}, node.Target)
		completedCount += result.Successes
		return result, nil
	})
}

// createSoldOutPackets sends packetCount packets of shareCount shares each, and returns when users 0, 1, ... have
// been paid for all shares.
func createSoldOutPackets(ctx context.Context, node *process, packetCount int, shareCount int64) (*loadgen.Packets, error) {
	packets, err := node.SendPackets(currency, packetCount, shareCount)
	if err != nil {
		return nil, err
	}
	result := loadgen.Run(ctx, loadgen.Plan{Requests: int64(packetCount) * shareCount}, packets.NewClaimWorkload(), node.Target)
	return packets, errors.Join(checkNoFailures(result), waitForPayouts(ctx, packets, result.Successes))
}

func runSoldOut(ctx context.Context, b *bench) error {
	l, node, err := b.measureBaselineAndStartNode(ctx, ceilingBaseline)
	if err != nil {
		return err
	}
	const shareCount = 100
	packets, err := createSoldOutPackets(ctx, node, 1, shareCount)
	if err != nil {
		return err
	}
	rate, err := b.measureWorkloadRate(ctx, newSoldOutClaimWorkload(packets), node)
	if err != nil {
		return err
	}
	b.printBaselineRatio(`"sold out" responses`, rate, ceilingBaseline, 0.7)
	return l.verifyLedger(ctx, shareCount)
}

// newReadScenario returns a scenario that measures reads in rotation over 1,000 packets or 10,000 accounts.
func newReadScenario(label string, newWorkload func(*loadgen.Packets) loadgen.Workload) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline)
		if err != nil {
			return err
		}
		packets, err := createSoldOutPackets(ctx, node, readPacketCount, readAccountCount/readPacketCount)
		if err != nil {
			return err
		}
		rate, err := b.measureWorkloadRate(ctx, newWorkload(packets), node)
		if err != nil {
			return err
		}
		b.printBaselineRatio(label, rate, luaBaseline, 0.9)
		return l.verifyLedger(ctx, readAccountCount)
	}
}

const readPacketCount, readAccountCount = 1000, 10_000

func newPacketReadWorkload(p *loadgen.Packets) loadgen.Workload {
	return loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusOK), BuildRequest: func(i int64, r *loadgen.Request) {
		r.Path = append(append(r.Path, "/v1/packets/"...), p.IDs[i%readPacketCount]...)
	}}
}

func newAccountReadWorkload(p *loadgen.Packets) loadgen.Workload {
	return loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusOK), BuildRequest: func(i int64, r *loadgen.Request) {
		r.Path = p.AppendUser(append(r.Path, "/v1/accounts/"...), i%readAccountCount)
	}}
}

// newSoldOutClaimWorkload returns claims by users whom createSoldOutPackets has not paid.
func newSoldOutClaimWorkload(p *loadgen.Packets) loadgen.Workload {
	return loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusConflict), BuildRequest: func(i int64, r *loadgen.Request) {
		p.AppendClaim(r, p.IDs[0], readAccountCount+i)
	}}
}

// runGrabs issues a ticket to every user, which is the most expensive path of the grab script.
func runGrabs(ctx context.Context, b *bench) error {
	l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline)
	if err != nil {
		return err
	}
	packets, err := node.SendPackets(currency, 1, domain.MaxCount)
	if err != nil {
		return err
	}
	workload := loadgen.Workload{
		BuildRequest: func(i int64, r *loadgen.Request) {
			packets.AppendClaim(r, packets.IDs[0], i)
			r.Path = append(bytes.TrimSuffix(r.Path, []byte("claims")), "grabs"...)
		},
		CountSuccesses: loadgen.NewStatusCounter(http.StatusOK),
	}
	if err := waitUntil(ctx, "the packet to be in Redis", func() (bool, error) {
		if _, _, err := packets.ReadCounts(); err != nil {
			return false, err
		}
		redisReadCount, err := node.sumMetric(`hongbao_reads_total{source="redis"`)
		return redisReadCount > 0, err
	}); err != nil {
		return err
	}
	rate, err := b.measureWorkloadRate(ctx, workload, node)
	if err != nil {
		return err
	}
	b.printBaselineRatio("grabs, one hot packet", rate, luaBaseline, 0.9)
	return l.verifyLedger(ctx, 0)
}
