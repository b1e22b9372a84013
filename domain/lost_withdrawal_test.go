package domain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

var (
	lostWithdrawal = domain.WithdrawalLost{ID: "WD_1", User: "ann", Currency: "CNY", Amount: 600}
	lostKeyHistory = domain.History{lostWithdrawal}
	feelessPolicy  = domain.WithdrawalPolicy{Currency: "CNY"}
)

// newReservedAccount returns an account with 700 reserved: 600 for lostWithdrawal, and 100 for another.
func newReservedAccount(available int64) *domain.Account {
	account := domain.NewAccount("ann", domain.AccountState{Wallets: []domain.Wallet{{Currency: "CNY", Available: available}}})
	account.Apply(lostWithdrawal)
	account.Apply(domain.WithdrawalLost{ID: "WD_2", User: "ann", Currency: "CNY", Amount: 100})
	return account
}

func TestWithdraw_SpendsReservedMoneyOnlyInRepeat(t *testing.T) {
	for name, test := range map[string]struct {
		history           domain.History
		id                domain.WithdrawalID
		available, amount int64
		expectedErr       error
		expectedReserved  int64
	}{
		"new key, unreserved amount":        {nil, "WD_3", 1000, 300, nil, 700},
		"new key, reserved amount":          {nil, "WD_3", 1000, 301, domain.ErrInsufficientFunds, 700},
		"new key, deposit lost":             {nil, "WD_3", 50, 1, domain.ErrInsufficientFunds, 700},
		"repeat":                            {lostKeyHistory, "WD_1", 1000, 600, nil, 100},
		"repeat, other withdrawal unfunded": {lostKeyHistory, "WD_1", 600, 600, nil, 100},
		"repeat, deposit lost":              {lostKeyHistory, "WD_1", 599, 600, domain.ErrInsufficientFunds, 700},
		"repeat, smaller amount":            {lostKeyHistory, "WD_1", 1000, 1, domain.ErrKeyReused, 700},
		"repeat, larger amount":             {lostKeyHistory, "WD_1", 1000, 601, domain.ErrKeyReused, 700},
		"repeat, other transfer number":     {lostKeyHistory, "WD_3", 1000, 600, domain.ErrKeyReused, 700},
	} {
		t.Run(name, func(t *testing.T) {
			account := newReservedAccount(test.available)
			event, err := account.Withdraw(test.history, test.id, "CNY", test.amount, domain.MaskedDestination{}, feelessPolicy, time.Now())
			require.ErrorIs(t, err, test.expectedErr)
			expected := domain.Wallet{Currency: "CNY", Available: test.available, Reserved: test.expectedReserved}
			if err == nil {
				account.Apply(event)
				expected.Available, expected.Withdrawing = test.available-test.amount, test.amount
			}
			require.Equal(t, expected, account.State().GetWallet("CNY"))
		})
	}
}

func TestSweep_SpendsReservedMoneyOnlyInRepeat(t *testing.T) {
	for name, test := range map[string]struct {
		history             domain.History
		available, winnings int64
		expectedAmount      int64 // 0 if nothing is swept
	}{
		"another day":                 {nil, 1000, 900, 300},
		"another day, all reserved":   {nil, 650, 900, 0},
		"same day, larger winnings":   {lostKeyHistory, 1000, 900, 600},
		"same day, smaller winnings":  {lostKeyHistory, 1000, 10, 600},
		"same day, balance too small": {lostKeyHistory, 599, 599, 0},
	} {
		t.Run(name, func(t *testing.T) {
			event, ok := newReservedAccount(test.available).Sweep(test.history, "WD_1", 20270101, test.winnings, domain.MaskedDestination{}, feelessPolicy, time.Now())
			require.Equal(t, test.expectedAmount > 0, ok)
			require.Equal(t, test.expectedAmount, event.Amount)
		})
	}
}

func TestSend_RejectsReservedMoney(t *testing.T) {
	sendAmount := func(amount int64) error {
		spec := domain.PacketSpec{Sender: "ann", Kind: domain.Lucky, Currency: "CNY", Amount: amount, Count: 1, TTLSeconds: 60}
		_, _, err := newReservedAccount(1000).Send(domain.SendPacketParams{Spec: spec}, domain.DefaultRules(), time.Now(), 20270101)
		return err
	}
	require.NoError(t, sendAmount(300))
	require.ErrorIs(t, sendAmount(301), domain.ErrInsufficientFunds)
	require.ErrorContains(t, sendAmount(301), "the available 1000 minus the 700 reserved for withdrawals that were lost")
}
