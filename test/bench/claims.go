package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

const currency = string(domain.DefaultCurrency)

// measureClaimRate measures claims by distinct users on new packets, and also returns how many were acknowledged.
func (b *bench) measureClaimRate(ctx context.Context, packets int, targets ...loadgen.Target) (rate float64, acknowledgedCount int64, err error) {
	rate, err = b.measureMedianRate(func(plan loadgen.Plan) (loadgen.Result, error) {
		sent, err := targets[0].SendPackets(currency, packets, domain.MaxCount)
		if err != nil {
			return loadgen.Result{}, err
		}
		result := loadgen.Run(ctx, plan, sent.NewClaimWorkload(), targets...)
		acknowledgedCount += result.Successes
		return result, nil
	})
	return rate, acknowledgedCount, err
}

func newClaimScenario(packets int, target float64) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline, "--roles", "api")
		if err != nil {
			return err
		}
		cpu := readCPU()
		rate, acknowledgedCount, err := b.measureClaimRate(ctx, packets, node.Target)
		if err != nil {
			return err
		}
		b.printBaselineRatio(fmt.Sprintf("claims acknowledged, %d hot, --roles api", packets), rate, luaBaseline, target)
		cpu.printPerSuccess(acknowledgedCount)
		node.printGroupCommitStats()
		return l.verifyLedger(ctx, acknowledgedCount)
	}
}

func waitForPayouts(ctx context.Context, packets *loadgen.Packets, claimCount int64) error {
	return waitUntil(ctx, "the payouts", func() (bool, error) {
		_, paidCount, err := packets.ReadCounts()
		return paidCount == claimCount, err
	})
}

func runBurst(ctx context.Context, b *bench) error {
	l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline)
	if err != nil {
		return err
	}
	packets, err := node.SendPackets(currency, 1, domain.MaxCount)
	if err != nil {
		return err
	}
	result := loadgen.Run(ctx, loadgen.Plan{Duration: 5 * time.Second}, packets.NewClaimWorkload(), node.Target)
	b.printBaselineRatio("claims acknowledged in a 5 s burst, all roles", result.Rate(), luaBaseline, 0.7)
	if err := errors.Join(checkNoFailures(result), waitForPayouts(ctx, packets, result.Successes), node.stop()); err != nil {
		return err
	}
	b.printPeakMemory("the node", &node.peakMemory)
	return l.verifyLedger(ctx, result.Successes)
}
