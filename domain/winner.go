package domain

// A Winner is the account of a user who attempts a claim, with the limits that its payout will apply.
// The account is on another shard than the packet, so it can change before the payout runs.
type Winner struct {
	Account *AccountState
	Limits  Limits
	Today   Day
}

// checkWinner rejects a winner whose payout would be reversed whatever the next draw is. Such a
// claim would reveal an amount and then return it to the packet. The result must not depend on
// the seed, or the rejection itself would reveal something about the next draw.
func (s *PacketState) checkWinner(winner *Winner) error {
	if winner == nil {
		return nil
	}
	wallet := winner.Account.GetWallet(s.Sent.Currency).withQuotaDay(winner.Today)
	minShare := s.computeMinShare()
	switch {
	case winner.Account.Frozen:
		return ErrAccountFrozen
	case wallet.exceedsDailyQuota(minShare, winner.Limits):
		return ErrLimitExceeded.WithDetailf("any share would exceed daily_received: the account has received %d of %d today",
			wallet.DayReceived, winner.Limits.DailyReceived)
	case wallet.exceedsBalanceCap(minShare, s.Sent.Prize == Cash, winner.Limits):
		return ErrLimitExceeded.WithDetailf("any share would exceed max_balance: the account holds %d of %d",
			wallet.Available+wallet.Pending, winner.Limits.MaxBalance)
	}
	return nil
}

// computeMinShare returns the smallest amount that the next draw can have under any seed.
func (s *PacketState) computeMinShare() int64 {
	if s.Sent.Kind == Equal {
		return s.Sent.Amount / s.Sent.Count
	}
	return computeMinDraw(s.unclaimedAmount(), s.RemainingShareCount(), s.Sent.MaxShare)
}

// HasWinnerLimits reports whether any currency sets daily_received or max_balance.
func (r Rules) HasWinnerLimits() bool {
	for _, limits := range r.Currencies {
		if limits.DailyReceived != 0 || limits.MaxBalance != 0 {
			return true
		}
	}
	return false
}
