package domain_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

const winnerDay domain.Day = 20270205

func newWinner(wallet domain.Wallet, limits domain.Limits) *domain.Winner {
	wallet.Currency = "CNY"
	rules := domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": limits}}
	return &domain.Winner{Account: &domain.AccountState{Wallets: []domain.Wallet{wallet}}, Limits: rules.GetLimits("CNY"), Today: winnerDay}
}

func newOpenPacket(spec domain.PacketSpec, maxShare int64, secret domain.Secret) *domain.Packet {
	sent := domain.PacketSent{PacketSpec: spec.WithDefaults(), MaxShare: maxShare, ExpiresAt: newYear.AddDate(0, 0, 1)}
	return domain.NewPacket(domain.PacketState{Sent: sent}, secret)
}

func TestClaim_ChecksWinner(t *testing.T) {
	frozen := newWinner(domain.Wallet{}, domain.Limits{})
	frozen.Account.Frozen = true
	quota, balanceCap := domain.Limits{DailyReceived: 100}, domain.Limits{MaxBalance: 100}
	for name, test := range map[string]struct {
		winner   *domain.Winner
		prize    domain.Prize
		expected error
	}{
		"account not read":        {nil, domain.Cash, nil},
		"frozen":                  {frozen, domain.Cash, domain.ErrAccountFrozen},
		"share fills the quota":   {newWinner(domain.Wallet{Day: winnerDay, DayReceived: 90}, quota), domain.Cash, nil},
		"share exceeds the quota": {newWinner(domain.Wallet{Day: winnerDay, DayReceived: 91}, quota), domain.Coupon, domain.ErrLimitExceeded},
		"quota of an earlier day": {newWinner(domain.Wallet{Day: winnerDay - 1, DayReceived: 100}, quota), domain.Cash, nil},
		"share fills the cap":     {newWinner(domain.Wallet{Available: 80, Pending: 10}, balanceCap), domain.Cash, nil},
		"share exceeds the cap":   {newWinner(domain.Wallet{Available: 80, Pending: 11}, balanceCap), domain.Cash, domain.ErrLimitExceeded},
		"coupons ignore the cap":  {newWinner(domain.Wallet{Available: 500}, balanceCap), domain.Coupon, nil},
	} {
		t.Run(name, func(t *testing.T) {
			packet := newOpenPacket(domain.PacketSpec{Kind: domain.Equal, Amount: 20, Count: 2, Prize: test.prize}, 100, domain.Secret{})
			_, err := packet.Claim(domain.ClaimParams{User: "bob", Winner: test.winner}, newYear)
			require.ErrorIs(t, err, test.expected)
		})
	}
}

// A claim is rejected under every seed or under none, and only if no seed's draw fits the quota.
func TestClaim_QuotaRejectionIsExactAndIndependentOfSeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const quota, seedCount = 100, 512
		count, maxShare := rapid.Int64Range(1, 4).Draw(t, "count"), rapid.Int64Range(1, 6).Draw(t, "maxShare")
		spec := domain.PacketSpec{Kind: domain.Lucky, Count: count, Amount: rapid.Int64Range(count, count*maxShare).Draw(t, "amount")}
		remainingQuota := rapid.Int64Range(0, maxShare).Draw(t, "remainingQuota")
		winner := newWinner(domain.Wallet{Day: winnerDay, DayReceived: quota - remainingQuota}, domain.Limits{DailyReceived: quota})
		minShare, rejectionCount := maxShare, 0
		for i := range seedCount {
			packet := newOpenPacket(spec, maxShare, domain.Secret{byte(i), byte(i >> 8)})
			claimed, err := packet.Claim(domain.ClaimParams{User: "bob"}, newYear)
			require.NoError(t, err)
			minShare = min(minShare, claimed.Amount)
			if _, err := packet.Claim(domain.ClaimParams{User: "bob", Winner: winner}, newYear); err != nil {
				rejectionCount++
			}
		}
		expectedCount := 0
		if minShare > remainingQuota {
			expectedCount = seedCount
		}
		require.Equal(t, expectedCount, rejectionCount)
	})
}
