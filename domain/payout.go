package domain

import "time"

// This file contains the decisions of the payout saga. Each takes the history of its own side of the claim: the
// packet's or the winner's. A step is called only while History.GetOutcome reports it as undecided. A compensation or
// a terminal action returns a nil event if it is already recorded.

// ReserveQuota counts the share against the winner's daily quota.
func (a *Account) ReserveQuota(claim ShareClaimed, limits Limits, today Day) Event {
	wallet := a.state.GetWallet(claim.Currency).withQuotaDay(today)
	switch {
	case a.state.Frozen:
		return PayoutRefused{claim.Share, Failure{StepReserve, ReasonFrozen}}
	case wallet.exceedsDailyQuota(claim.Amount, limits):
		return PayoutRefused{claim.Share, Failure{StepReserve, ReasonQuota}}
	}
	return QuotaReserved{claim.Share, wallet.Day}
}

func (wallet Wallet) exceedsDailyQuota(amount int64, limits Limits) bool {
	return amount > limits.DailyReceived-wallet.DayReceived
}

func (wallet Wallet) exceedsBalanceCap(amount int64, isCash bool, limits Limits) bool {
	return amount > wallet.remainingCapacity() || isCash && amount > limits.MaxBalance-wallet.Available-wallet.Pending
}

// DeductShare subtracts the share from the packet's escrow.
func (p *Packet) DeductShare(history History) (Event, error) {
	claim, claimed := FindEvent[ShareClaimed](history)
	switch {
	case !claimed:
		return nil, ErrOutOfOrder
	case p.state.Counters.Closed == Cancelled:
		return ShareRefused{claim.Share, Failure{StepDeduct, ReasonCancelled}}, nil
	}
	return ShareDeducted{claim.Share}, nil
}

// IssueCoupon credits the share as pending. rejectionReason is set if the external issuer rejected the step.
func (a *Account) IssueCoupon(claim ShareClaimed, history History, limits Limits, rejectionReason string) (Event, error) {
	wallet := a.state.GetWallet(claim.Currency)
	switch {
	case !hasEvent[QuotaReserved](history):
		return nil, ErrOutOfOrder
	case rejectionReason != "":
		return PayoutRefused{claim.Share, Failure{StepCoupon, rejectionReason}}, nil
	case wallet.exceedsBalanceCap(claim.Amount, claim.CouponTTLSeconds == 0, limits):
		return PayoutRefused{claim.Share, Failure{StepCoupon, ReasonBalanceCap}}, nil
	}
	return CouponIssued{claim.Share}, nil
}

// NotifyWinner notifies the winner and converts the pending credit to cash or a coupon. rejectionReason is set if
// the app's webhook rejected the step.
func NotifyWinner(claim ShareClaimed, history History, rejectionReason string, now time.Time) (Event, error) {
	switch {
	case !hasEvent[CouponIssued](history):
		return nil, ErrOutOfOrder
	case rejectionReason != "":
		return PayoutRefused{claim.Share, Failure{StepNotify, rejectionReason}}, nil
	}
	notified := WinnerNotified{Share: claim.Share, Sender: claim.Sender}
	if claim.CouponTTLSeconds > 0 {
		notified.CouponExpiresAt = now.Add(time.Duration(claim.CouponTTLSeconds) * time.Second)
	}
	return notified, nil
}

// ReleaseQuota compensates ReserveQuota.
func ReleaseQuota(claim ShareClaimed, history History) (Event, error) {
	reserved, hasSucceeded := FindEvent[QuotaReserved](history)
	switch {
	case hasEvent[QuotaReleased](history):
		return nil, nil
	case hasEvent[CouponIssued](history) && !hasEvent[CouponRevoked](history):
		return nil, ErrOutOfOrder
	}
	return QuotaReleased{claim.getCompensatedShare(hasSucceeded), reserved.Day}, nil
}

// RestoreShare compensates DeductShare.
func RestoreShare(history History) (Event, error) {
	claim, claimed := FindEvent[ShareClaimed](history)
	switch {
	case hasEvent[ShareRestored](history), hasEvent[ClaimReversed](history):
		return nil, nil
	case !claimed, hasEvent[ClaimPaid](history):
		return nil, ErrOutOfOrder
	}
	return ShareRestored{claim.getCompensatedShare(hasEvent[ShareDeducted](history))}, nil
}

// RevokeCoupon compensates IssueCoupon.
func RevokeCoupon(claim ShareClaimed, history History) (Event, error) {
	switch {
	case hasEvent[CouponRevoked](history):
		return nil, nil
	case hasEvent[WinnerNotified](history):
		return nil, ErrOutOfOrder
	}
	return CouponRevoked{claim.getCompensatedShare(hasEvent[CouponIssued](history))}, nil
}

// getCompensatedShare returns the share that a compensation records. Its amount is 0 if the step has not run.
func (claim ShareClaimed) getCompensatedShare(hasSucceeded bool) Share {
	if !hasSucceeded {
		claim.Amount = 0
	}
	return claim.Share
}

// NotifyFailure notifies the winner that the payout was compensated.
func NotifyFailure(claim ShareClaimed, history History, failure Failure) (Event, error) {
	switch {
	case hasEvent[FailureNotified](history):
		return nil, nil
	case hasEvent[WinnerNotified](history):
		return nil, ErrOutOfOrder
	}
	return FailureNotified{claim.Share, failure}, nil
}

// PayClaim marks a claim as paid after all its steps have succeeded.
func PayClaim(history History) (Event, error) {
	claim, _ := FindEvent[ShareClaimed](history)
	switch {
	case hasEvent[ClaimPaid](history):
		return nil, nil
	case !hasEvent[ShareDeducted](history), hasEvent[ShareRestored](history):
		return nil, ErrOutOfOrder
	}
	return ClaimPaid{claim.Share, claim.Draw, claim.ClaimedAt}, nil
}

// ReverseClaim marks a claim as reversed after its steps have been compensated.
func (p *Packet) ReverseClaim(history History, failure Failure) (Event, error) {
	claim, claimed := FindEvent[ShareClaimed](history)
	switch {
	case hasEvent[ClaimReversed](history):
		return nil, nil
	case !claimed, hasEvent[ShareDeducted](history) && !hasEvent[ShareRestored](history):
		return nil, ErrOutOfOrder
	}
	return ClaimReversed{claim.Share, failure, claim.Draw, claim.ClaimedAt, p.state.Counters.Closed != ""}, nil
}
