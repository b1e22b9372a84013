package domain

import "errors"

// A Step is one of the four steps of a payout.
type Step string

// The steps, in order.
const (
	StepReserve Step = "reserve"
	StepDeduct  Step = "deduct"
	StepCoupon  Step = "coupon"
	StepNotify  Step = "notify"
)

// The reasons for reversing a payout.
const (
	ReasonFrozen        = "account_frozen"
	ReasonQuota         = "daily_quota_exceeded"
	ReasonCancelled     = "packet_cancelled"
	ReasonBalanceCap    = "balance_cap_exceeded"
	ReasonIssuerRefused = "issuer_refused"
	ReasonAppRejected   = "app_rejected"
	ReasonUndoneFirst   = "undone_before_step"
)

// ErrNotDue means that a timer fired before its due time according to the shard's clock.
var ErrNotDue = errors.New("the due time has not been reached")

// ErrOutOfOrder means that the history does not allow a step or compensation. A correct saga never causes it.
var ErrOutOfOrder = errors.New("the payout's history does not allow this step")

// A History is the events of one business key, such as one side of a claim, in any order. It contains each event
// type at most once, which makes every step idempotent.
type History []Event

// FindEvent returns the event of type E.
func FindEvent[E Event](history History) (event E, ok bool) {
	for _, e := range history {
		if event, ok = e.(E); ok {
			break
		}
	}
	return event, ok
}

func hasEvent[E Event](history History) bool {
	_, ok := FindEvent[E](history)
	return ok
}

// GetOutcome reports whether step has been decided, and returns the failure if it was rejected. A successful step is
// still reported as successful after its compensation, so that a retried saga takes the same path as the first
// attempt.
func (history History) GetOutcome(step Step) (failure *Failure, decided bool) {
	var hasSucceeded, isCompensated bool
	switch step {
	case StepReserve:
		hasSucceeded, isCompensated = hasEvent[QuotaReserved](history), hasEvent[QuotaReleased](history)
	case StepDeduct:
		hasSucceeded, isCompensated = hasEvent[ShareDeducted](history), hasEvent[ShareRestored](history) || hasEvent[ClaimReversed](history)
	case StepCoupon:
		hasSucceeded, isCompensated = hasEvent[CouponIssued](history), hasEvent[CouponRevoked](history) || hasEvent[QuotaReleased](history)
	case StepNotify:
		hasSucceeded, isCompensated = hasEvent[WinnerNotified](history), hasEvent[CouponRevoked](history) || hasEvent[QuotaReleased](history) || hasEvent[FailureNotified](history)
	}
	if hasSucceeded {
		return nil, true
	}
	if rejection, ok := FindEvent[PayoutRefused](history); ok && rejection.Step == step {
		return &Failure{step, rejection.Reason}, true
	}
	if rejection, ok := FindEvent[ShareRefused](history); ok && rejection.Step == step {
		return &Failure{step, rejection.Reason}, true
	}
	if isCompensated {
		return &Failure{step, ReasonUndoneFirst}, true
	}
	return nil, false
}
