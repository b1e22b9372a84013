package domain_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

func newSeed(n uint64) domain.Seed {
	var secret domain.Secret
	binary.BigEndian.PutUint64(secret[:], n)
	return secret.Seed()
}

func drawAllShares(seed domain.Seed, amount, count, maxShare int64) []int64 {
	shares := make([]int64, count)
	for i := range count {
		shares[i] = seed.Draw(i+1, amount, count-i, maxShare)
		amount -= shares[i]
	}
	return shares
}

func TestDraw_SharesSumToAmountWithinBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.Int64Range(1, 300).Draw(t, "count")
		maxShare := rapid.OneOf(rapid.Int64Range(1, 4), rapid.Just[int64](20_000), rapid.Int64Range(1, domain.MaxAmount)).Draw(t, "maxShare")
		maxAmount := int64(domain.MaxAmount)
		if maxShare <= maxAmount/count {
			maxAmount = maxShare * count
		}
		amount := rapid.OneOf(rapid.Int64Range(count, maxAmount), rapid.Just(maxAmount), rapid.Just(count)).Draw(t, "amount")
		seed := newSeed(rapid.Uint64().Draw(t, "seed"))

		shares, remainingAmount := drawAllShares(seed, amount, count, maxShare), amount
		for i, share := range shares {
			require.GreaterOrEqual(t, share, int64(1))
			require.LessOrEqual(t, share, maxShare)
			require.LessOrEqual(t, share, 2*(remainingAmount/(count-int64(i)))+1, "at most about twice the mean")
			remainingAmount -= share
		}
		require.Zero(t, remainingAmount)
		require.Equal(t, shares, drawAllShares(seed, amount, count, maxShare))
	})
}

func TestDraw_DoesNotOverflowAtMaxCountAndMaxAmount(t *testing.T) {
	for n := range uint64(100) {
		share := newSeed(n).Draw(1, domain.MaxAmount, domain.MaxCount, domain.MaxAmount)
		require.Positive(t, share)
		require.LessOrEqual(t, share, int64(2*domain.MaxAmount/domain.MaxCount+1))
	}
}

func TestDraw_HasEqualMeanAtEveryPosition(t *testing.T) {
	const packetCount = 60_000
	for _, test := range []struct{ amount, count, maxShare int64 }{
		{10_000, 10, 20_000},
		{15, 10, 20_000}, // integer division would give the last positions more
		{7, 3, 20_000},
		{95_000, 5, 20_000}, // the mean is close to maxShare
	} {
		totals := make([]float64, test.count)
		for n := range uint64(packetCount) {
			for position, share := range drawAllShares(newSeed(n), test.amount, test.count, test.maxShare) {
				totals[position] += float64(share)
			}
		}
		for position, total := range totals {
			require.InEpsilon(t, float64(test.amount)/float64(test.count), total/packetCount, 0.01, "%+v, position %d", test, position)
		}
	}
}

func TestDraw_RangesFromOneToTwiceMean(t *testing.T) {
	seen := map[int64]bool{}
	for n := range uint64(2000) {
		seen[newSeed(n).Draw(1, 100, 10, 20_000)] = true
	}
	require.Len(t, seen, 19)
	require.True(t, seen[1] && seen[19])
}
