package inflight

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

func tryReserve(b *Budget, user domain.UserID, byteCount int) error {
	reservation := b.NewReservation(user)
	return reservation.Grow(byteCount)
}

func TestBudget_KeepsHeadroomForKeysAndSmallerRequests(t *testing.T) {
	t.Parallel()
	var b Budget
	require.NoError(t, tryReserve(&b, "greedy", MaxUserBytes))
	require.ErrorIs(t, tryReserve(&b, "greedy", ExemptBytes+1), domain.ErrRateLimited)

	for i := 0; tryReserve(&b, domain.UserID(fmt.Sprint("user", i)), 1<<20) == nil; i++ {
	}
	require.Equal(t, 24<<20, b.UsedBytes())
	require.NoError(t, tryReserve(&b, "reader", 32<<10))
	for tryReserve(&b, "", 1<<20) == nil {
	}
	require.Equal(t, 35<<20+32<<10, b.UsedBytes())
	for tryReserve(&b, "", 32<<10) == nil {
	}
	require.Equal(t, MaxBytes, b.UsedBytes())
	require.ErrorIs(t, tryReserve(&b, "", ExemptBytes+1), domain.ErrOverloaded)
	require.NoError(t, tryReserve(&b, "greedy", ExemptBytes))
}

func TestBudget_StaysWithinLimitsAndReleasesEverything(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var b Budget
		reservations := make([]Reservation, 30)
		for i := range reservations {
			reservations[i] = b.NewReservation([]domain.UserID{"", "", "ann", "bob"}[i%4])
		}
		for range 100 {
			r := &reservations[rapid.IntRange(0, len(reservations)-1).Draw(t, "index")]
			before := b.UsedBytes()
			if rapid.IntRange(0, 4).Draw(t, "action") == 0 {
				r.Release()
			} else if r.Grow(rapid.IntRange(0, 80).Draw(t, "size")*100_000) != nil {
				require.Equal(t, before, b.UsedBytes())
			}
			require.LessOrEqual(t, b.UsedBytes(), MaxBytes)
			require.LessOrEqual(t, b.bytesByUser["ann"], MaxUserBytes)
		}
		reservations[2].ForceGrow(2 * MaxBytes)
		require.GreaterOrEqual(t, b.UsedBytes(), 2*MaxBytes)
		for i := range reservations {
			reservations[i].Release()
		}
		require.Zero(t, b.UsedBytes())
		require.Empty(t, b.bytesByUser)
	})
}
