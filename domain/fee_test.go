package domain_test

import (
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

func TestFeeRate_RoundsHalfUp(t *testing.T) {
	rate := domain.FeeRate{BasisPoints: 60, Min: 10, Max: 2500, ChannelShare: 5000}
	for amount, expected := range map[int64][2]int64{
		100: {5, 5}, 1749: {5, 5}, 1750: {5, 6}, 1990: {6, 6}, 10_000: {30, 30}, domain.MaxWithdrawal: {1250, 1250},
	} {
		platform, channel := rate.Split(amount)
		require.Equal(t, expected, [2]int64{platform, channel}, amount)
	}
	for _, invalidRate := range []domain.FeeRate{{BasisPoints: -1}, {BasisPoints: 10_000}, {ChannelShare: 10_001}, {Min: -1}, {Min: 5, Max: 4}} {
		require.Error(t, invalidRate.Validate(), invalidRate)
	}
}

func TestWithdrawal_ConservesMoney(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amount := rapid.Int64Range(1, domain.MaxWithdrawal).Draw(t, "amount")
		rate := domain.FeeRate{BasisPoints: rapid.Int64Range(0, 9999).Draw(t, "points"), ChannelShare: rapid.Int64Range(0, 10_000).Draw(t, "share")}
		now := time.UnixMicro(rapid.Int64Range(1.7e15, 4e15).Draw(t, "now")).UTC()
		account := domain.NewAccount("u", domain.AccountState{Wallets: []domain.Wallet{{Currency: "CNY", Available: amount}}})
		w, err := account.Withdraw(nil, "WD_1", "CNY", amount, domain.Destination{Account: "x"}.Mask(), domain.WithdrawalPolicy{Currency: "CNY", FeeRate: rate}, now)

		// FloatString rounds half away from zero.
		fee, _ := new(big.Int).SetString(big.NewRat(amount*rate.BasisPoints, 10_000).FloatString(0), 10)
		if fee.Int64() == amount {
			require.ErrorIs(t, err, domain.ErrLimitExceeded)
			return
		}
		require.NoError(t, err)
		require.Equal(t, []int64{amount - fee.Int64(), fee.Int64()}, []int64{w.Net, w.PlatformFee + w.ChannelFee})
		require.GreaterOrEqual(t, min(w.PlatformFee, w.ChannelFee), int64(0))
		require.Equal(t, now, w.RequestedAt)

		result := domain.TransferResult{Channel: domain.ChannelFile, Paid: rapid.Bool().Draw(t, "paid")}
		history := domain.History{domain.WithdrawalBatched{Withdrawal: w.Withdrawal, Channel: domain.ChannelFile}}
		settled, err := domain.SettleWithdrawal(history, result)
		require.NoError(t, err)
		account.Apply(w)
		account.Apply(settled)
		expected := domain.Wallet{Currency: "CNY", Available: amount}
		if result.Paid {
			expected = domain.Wallet{Currency: "CNY", Withdrawn: w.Net, PlatformFees: w.PlatformFee, ChannelFees: w.ChannelFee}
		}
		require.Equal(t, expected, account.State().GetWallet("CNY"))

		history = append(history, settled)
		duplicate, err := domain.SettleWithdrawal(history, result)
		require.NoError(t, err)
		require.Nil(t, duplicate)
		_, err = domain.SettleWithdrawal(history, domain.TransferResult{Channel: domain.ChannelFile, Paid: !result.Paid})
		require.ErrorIs(t, err, domain.ErrConflictingOutcome)
		_, err = domain.SettleWithdrawal(history[:1], domain.TransferResult{Channel: domain.ChannelHTTP})
		require.ErrorIs(t, err, domain.ErrWrongChannel)
	})
}
