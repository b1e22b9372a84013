package audit

import (
	"cmp"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

func init() {
	registerRule((*shardState).checkShareDeducted, eventRule{stream: packetStream, key: claimKey, step: domain.StepDeduct, from: Packets, to: InFlight}, nil)
	registerRule((*shardState).checkShareRestored, eventRule{stream: packetStream, key: claimKey, step: domain.StepDeduct, isCompensation: true, from: InFlight, to: Packets}, nil)
	registerRule((*shardState).checkShareRefused, eventRule{stream: packetStream, key: claimKey},
		func(event *decodedEvent, e *domain.ShareRefused) { event.rejectedStep, event.reason = e.Step, e.Reason })
	registerRule((*shardState).checkClaimPaid, eventRule{stream: packetStream, key: claimKey}, nil)
	registerRule((*shardState).checkClaimReversed, eventRule{stream: packetStream, key: claimKey},
		func(event *decodedEvent, e *domain.ClaimReversed) { event.reason = e.Reason })
	registerRule((*shardState).checkQuotaReserved, eventRule{key: payoutKey, step: domain.StepReserve}, nil)
	registerRule((*shardState).checkQuotaReleased, eventRule{key: payoutKey, step: domain.StepReserve, isCompensation: true}, nil)
	registerRule((*shardState).checkCouponIssued, eventRule{key: payoutKey, step: domain.StepCoupon, from: InFlight, to: Pending}, nil)
	registerRule((*shardState).checkCouponRevoked, eventRule{key: payoutKey, step: domain.StepCoupon, isCompensation: true, from: Pending, to: InFlight}, nil)
	registerRule((*shardState).checkWinnerNotified, eventRule{key: payoutKey, step: domain.StepNotify, from: Pending, to: Available},
		func(event *decodedEvent, e *domain.WinnerNotified) {
			if !e.CouponExpiresAt.IsZero() {
				event.to = Coupons
			}
		})
	registerRule((*shardState).checkFailureNotified, eventRule{key: payoutKey, step: domain.StepNotify, isCompensation: true},
		func(event *decodedEvent, e *domain.FailureNotified) { event.reason = e.Reason })
	registerRule((*shardState).checkPayoutRefused, eventRule{key: payoutKey},
		func(event *decodedEvent, e *domain.PayoutRefused) {
			event.rejectedStep, event.reason = e.Step, e.Reason
		})
	registerRule((*shardState).checkCouponRedeemed, eventRule{key: payoutKey, from: Coupons, to: Redeemed}, nil)
	registerRule((*shardState).checkCouponExpired, eventRule{key: payoutKey, from: Coupons, to: InFlight}, nil)
	registerRule((*shardState).checkCouponValueReturned, eventRule{key: claimKey, from: InFlight, to: Available},
		func(event *decodedEvent, e *domain.CouponValueReturned) { event.owner = e.Sender })
}

// recordStep adds an event to its saga. On its own side, it must follow all of required and none of forbidden.
func (s *shardState) recordStep(event *decodedEvent, flag, required, forbidden sagaFlags) *Violation {
	payout := event.saga
	if missing := required &^ payout.flags; missing != 0 {
		return newViolationf(RuleSaga, "the event requires a preceding %s", missing)
	}
	if conflicting := (forbidden | flag) & payout.flags; conflicting != 0 {
		return newViolationf(RuleSaga, "the event must not follow %s", conflicting)
	}
	for i, dependency := range crossShardDependencies {
		if dependency.group&flag != 0 && !payout.hasAny(dependency.group) {
			payout.positions[i] = uint32(event.Position)
		}
	}
	payout.flags |= flag
	amount, currency := event.share.Amount, s.sagas.currencies[payout.currency]
	payout.amount = cmp.Or(payout.amount, amount)
	switch {
	case event.share.Currency == currency && (amount == payout.amount || amount == 0 && flag&(flagReleased|flagRestored|flagRevoked) != 0):
		return nil
	case flag == flagClaimed: // the claim was checked against its packet, so the winner's side is invalid
		return payout.attachLocation(winnerStartDependency, newViolationf(RuleSaga, "the amount is %d %q, but the claim on %s has %d %q", payout.amount, currency, event.share.Packet, amount, event.share.Currency))
	}
	return newViolationf(RuleSaga, "the amount is %d %q, but the claim's other events have %d %q", amount, event.share.Currency, payout.amount, currency)
}

// recordCompensation is recordStep for a compensation, whose amount must be 0 if it precedes the step that it
// compensates.
func (s *shardState) recordCompensation(event *decodedEvent, flag, compensatedStep, required, forbidden sagaFlags) *Violation {
	if event.saga.hasAny(compensatedStep) != (event.share.Amount > 0) {
		return newViolationf(RuleSaga, "the amount is %d, but must be the share's amount after %s, and 0 before it", event.share.Amount, compensatedStep)
	}
	return s.recordStep(event, flag, required, forbidden)
}

func (s *shardState) checkSameDraw(event *decodedEvent, draw int64, claimedAt time.Time) *Violation {
	if !recordOrMatch(s.sagas, &event.saga.drawHash, [2]int64{draw, claimedAt.UnixNano()}) {
		return newViolationf(RuleSaga, "draw or claimed_at differs from share.claimed")
	}
	return nil
}

func (s *shardState) checkSamePrize(event *decodedEvent, sender domain.UserID, couponTTL time.Duration) *Violation {
	if recordOrMatch(s.sagas, &event.saga.senderHash, sender) && recordOrMatch(s.sagas, &event.saga.prizeHash, couponTTL) {
		return nil
	}
	return event.saga.attachLocation(winnerEndDependency, newViolationf(RuleSaga, "the sender or prize differs from the claim on %s", event.share.Packet))
}

func (s *shardState) checkSameSender(event *decodedEvent, sender domain.UserID) *Violation {
	if !recordOrMatch(s.sagas, &event.saga.senderHash, sender) {
		return newViolationf(RuleSaga, "%q did not send the packet", sender)
	}
	return nil
}

func (s *shardState) checkSameFailure(event *decodedEvent, failure domain.Failure) *Violation {
	if !recordOrMatch(s.sagas, &event.saga.failureHash, failure) {
		return newViolationf(RuleSaga, "step or reason differs from the payout's recorded failure")
	}
	return nil
}

// The packet's side.

func (s *shardState) checkShareDeducted(event *decodedEvent, e *domain.ShareDeducted) *Violation {
	if event.packet.Closed == domain.Cancelled {
		return newViolationf(RulePacket, "the packet was cancelled")
	}
	event.packet.DeductedAmount += e.Amount
	return s.recordStep(event, flagDeducted, flagClaimed, flagShareRejected|flagRestored|flagReversed)
}

func (s *shardState) checkShareRefused(event *decodedEvent, e *domain.ShareRefused) *Violation {
	if event.packet.Closed != domain.Cancelled || e.Step != domain.StepDeduct {
		return newViolationf(RuleSaga, "share.refused requires a cancelled packet and the step deduct")
	}
	return cmp.Or(s.recordStep(event, flagShareRejected, flagClaimed, flagDeducted|flagRestored|flagReversed), s.checkSameFailure(event, e.Failure))
}

func (s *shardState) checkShareRestored(event *decodedEvent, e *domain.ShareRestored) *Violation {
	event.packet.DeductedAmount -= e.Amount
	return s.recordCompensation(event, flagRestored, flagDeducted, flagClaimed, flagPaid|flagReversed)
}

func (s *shardState) checkClaimPaid(event *decodedEvent, e *domain.ClaimPaid) *Violation {
	p := event.packet
	p.PaidCount++
	p.PaidAmount += e.Amount
	if cmp.Or(cmp.Compare(e.Amount, p.LargestShare.Amount), cmp.Compare(p.LargestShare.Draw, e.Draw)) > 0 {
		p.LargestShare = domain.LargestShare{User: e.User, Amount: e.Amount, Draw: e.Draw}
	}
	return cmp.Or(s.recordStep(event, flagPaid, flagDeducted, flagRestored|flagReversed), s.checkSameDraw(event, e.Draw, e.ClaimedAt))
}

func (s *shardState) checkClaimReversed(event *decodedEvent, e *domain.ClaimReversed) *Violation {
	p := event.packet
	if e.ToSender != (p.Closed != "") {
		return newViolationf(RulePacket, "a reversed share goes to the sender if, and only if, the packet is closed")
	}
	p.ClaimedCount--
	p.ClaimedAmount -= e.Amount
	p.EmptiedAt = time.Time{}
	if e.ToSender {
		s.expectRefund(event, e.Amount)
	}
	return cmp.Or(s.recordStep(event, flagReversed, flagClaimed|event.saga.requireIf(flagDeducted, flagRestored), flagPaid), s.checkSameDraw(event, e.Draw, e.ClaimedAt), s.checkSameFailure(event, e.Failure))
}

// checkCouponValueReturned requires the deduction but not claim.paid, because a coupon with a short TTL can expire
// first.
func (s *shardState) checkCouponValueReturned(event *decodedEvent, e *domain.CouponValueReturned) *Violation {
	return cmp.Or(s.recordStep(event, flagValueReturned, flagDeducted, flagRestored), s.checkSameSender(event, e.Sender))
}

// The winner's side.

func (s *shardState) checkQuotaReserved(event *decodedEvent, e *domain.QuotaReserved) *Violation {
	event.getWalletForDay(e.Day).DayReceived += e.Amount
	event.saga.day = e.Day
	return cmp.Or(s.recordStep(event, flagReserved, 0, flagReserveRejected|flagReleased|flagFailureNotified), event.account.checkNotFrozen())
}

func (s *shardState) checkQuotaReleased(event *decodedEvent, e *domain.QuotaReleased) *Violation {
	if e.Day != event.saga.day {
		return newViolationf(RuleSaga, "the event releases the quota of day %d, but the reservation was for day %d", e.Day, event.saga.day)
	}
	if w := event.getWallet(); w.Day == e.Day {
		w.DayReceived -= e.Amount
	}
	return s.recordCompensation(event, flagReleased, flagReserved, event.saga.requireIf(flagIssued, flagRevoked), flagNotified)
}

func (s *shardState) checkCouponIssued(event *decodedEvent, _ *domain.CouponIssued) *Violation {
	return s.recordStep(event, flagIssued, flagReserved, flagCouponRejected|flagReleased|flagRevoked|flagFailureNotified)
}

func (s *shardState) checkCouponRevoked(event *decodedEvent, _ *domain.CouponRevoked) *Violation {
	return s.recordCompensation(event, flagRevoked, flagIssued, 0, flagNotified)
}

func (s *shardState) checkWinnerNotified(event *decodedEvent, e *domain.WinnerNotified) *Violation {
	w := event.getWallet()
	w.ReceivedCount++
	w.ReceivedAmount += e.Amount
	var couponTTL time.Duration
	if event.to == Coupons {
		couponTTL = max(e.CouponExpiresAt.Sub(event.At), 1)
		s.couponExpiries[event.saga.id] = e.CouponExpiresAt.UnixMicro()
	}
	return cmp.Or(s.recordStep(event, flagNotified, flagIssued, flagNotifyRejected|flagReleased|flagRevoked|flagFailureNotified), s.checkSamePrize(event, e.Sender, couponTTL))
}

func (s *shardState) checkPayoutRefused(event *decodedEvent, e *domain.PayoutRefused) *Violation {
	const terminalFlags = payoutRejectedMask | flagReleased | flagFailureNotified
	violation := newViolationf(RuleSaga, "%q is not a step on the winner's side", e.Step)
	switch e.Step {
	case domain.StepReserve:
		violation = s.recordStep(event, flagReserveRejected, 0, terminalFlags|flagReserved)
	case domain.StepCoupon:
		violation = s.recordStep(event, flagCouponRejected, flagReserved, terminalFlags|flagIssued|flagRevoked)
	case domain.StepNotify:
		violation = s.recordStep(event, flagNotifyRejected, flagIssued, terminalFlags|flagNotified|flagRevoked)
	}
	return cmp.Or(violation, s.checkSameFailure(event, e.Failure))
}

func (s *shardState) checkFailureNotified(event *decodedEvent, e *domain.FailureNotified) *Violation {
	payout, causeFlag := event.saga, sagaFlags(0)
	switch {
	case payout.hasAny(payoutRejectedMask):
	case e.Reason == domain.ReasonUndoneFirst && (e.Step == domain.StepDeduct || payout.hasAny(flagReleased|flagRevoked)):
	case e.Step == domain.StepDeduct:
		causeFlag = flagFailedOnPacket
	default:
		return newViolationf(RuleSaga, "no step was rejected")
	}
	violation := s.recordStep(event, flagFailureNotified, payout.requireIf(flagReserved, flagReleased)|payout.requireIf(flagIssued, flagRevoked), flagNotified)
	payout.flags |= causeFlag // after recordStep, which stores the position only if the side has no flag yet
	return cmp.Or(violation, s.checkSameFailure(event, e.Failure))
}

func (s *shardState) checkCouponRedeemed(event *decodedEvent, _ *domain.CouponRedeemed) *Violation {
	return cmp.Or(s.recordStep(event, flagRedeemed, flagNotified, flagExpired), s.endCoupon(event, false), event.account.checkNotFrozen())
}

func (s *shardState) checkCouponExpired(event *decodedEvent, e *domain.CouponExpired) *Violation {
	return cmp.Or(s.recordStep(event, flagExpired, flagNotified, flagRedeemed), s.endCoupon(event, true), s.checkSameSender(event, e.Sender))
}

func (s *shardState) endCoupon(event *decodedEvent, expectExpired bool) *Violation {
	expiresAt, isCoupon := s.couponExpiries[event.saga.id]
	delete(s.couponExpiries, event.saga.id)
	switch {
	case !isCoupon:
		return newViolationf(RuleSaga, "the prize was cash")
	case expectExpired != (event.At.UnixMicro() >= expiresAt):
		return newViolationf(RuleSaga, "the coupon expires at %s", time.UnixMicro(expiresAt).UTC().Format(time.RFC3339Nano))
	}
	return nil
}
