package chaos

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// clockTolerance covers skew between the database's clock and the clients'. They are on one machine, but a
// shard's time advances by a microsecond for each event of a batch.
const clockTolerance = 20 * time.Millisecond

// A history is the operations on one account or one packet. Their input is an *op, or an event that no
// client requested (a reversal, a refund, a payout), at its timestamp in the log.
type history struct {
	model porcupine.Model
	ops   []porcupine.Operation
}

func (h *history) addOperation(input any, from, to int64) {
	h.ops = append(h.ops, porcupine.Operation{Input: input, Call: from, Return: to})
}

func (h *history) addEvent(e *logEntry) {
	h.addOperation(e.payload, e.At.Add(-clockTolerance).UnixNano(), e.At.Add(clockTolerance).UnixNano())
}

func newModel[S comparable](initial S, step func(S, any) (S, bool)) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			next, isLegal := step(state.(S), input)
			return isLegal, next
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
	}
}

// checkLinearizable searches, for each account and packet, for a total order of operations that respects
// real time and in which a sequential model produces every response that the clients received.
func (r *run) checkLinearizable() {
	for name, h := range r.buildHistories() {
		result := porcupine.CheckOperationsTimeout(h.model, h.ops, r.StallTimeout)
		if result == porcupine.Ok {
			continue
		}
		visualizationHint := ""
		if result == porcupine.Illegal && r.report.Violations[checkLinearizable] == nil {
			_, info := porcupine.CheckOperationsVerbose(h.model, h.ops, r.StallTimeout)
			if porcupine.VisualizePath(h.model, info, filepath.Join(r.nodes[0].dir, "history.html")) == nil {
				visualizationHint = "; see history.html"
			}
		}
		r.report.recordViolation(checkLinearizable, "%s, %d operations: %s%s", name, len(h.ops), strings.ToLower(string(result)), visualizationHint)
	}
}

func (r *run) buildHistories() map[string]*history {
	histories := map[string]*history{}
	for _, user := range users {
		initial := r.log.getAccountState(user, r.log.inheritedThrough[user.Shard()])
		histories[eventstore.FormatAccountStream(user)] = &history{model: newModel(initial, applyAccountInput)}
	}
	for e := range r.log.all {
		if sent, ok := e.payload.(domain.PacketSent); ok {
			packet := packetModel{sent}
			histories[e.Stream] = &history{model: newModel(packet.foldInheritedEvents(r.log, e.Stream), packet.applyInput)}
		}
	}
	for e := range r.log.all {
		if r.log.isInherited(e) {
			continue
		}
		if _, isCredit := getCreditAmount(e.payload); isCredit {
			histories[e.Stream].addEvent(e)
		}
		switch e.payload.(type) {
		case domain.Frozen, domain.Unfrozen, domain.WithdrawalLost, domain.ClaimReversed:
			histories[e.Stream].addEvent(e)
		}
	}
	for subject, ops := range groupBySubject(r.recorder.ops) {
		var h *history
		switch o := ops[0]; o.kind {
		case opDeposit, opSend, opWithdraw:
			h = histories[eventstore.FormatAccountStream(o.user)]
		case opClaim, opCancel:
			h = histories[eventstore.FormatPacketStream(o.packet)]
		}
		if h != nil {
			h.addCommand(ops, slices.DeleteFunc(slices.Clone(r.log.effectsBySubject[subject]), r.log.isInherited))
		}
	}
	maps.DeleteFunc(histories, func(_ string, h *history) bool { return len(h.ops) == 0 })
	return histories
}

// addCommand adds the ops that share one effect. If no response shows a first execution, the effect came
// from an attempt of unknown outcome, between that attempt's start and the first observation of the effect.
func (h *history) addCommand(ops []*op, effects []*logEntry) {
	from, to, hasFirstExecution := int64(math.MaxInt64), int64(math.MaxInt64), false
	repeatsLost := slices.ContainsFunc(effects, func(e *logEntry) bool {
		withdrawal, _ := e.payload.(domain.WithdrawalRequested)
		return withdrawal.RepeatsLost
	})
	for _, o := range ops {
		o.repeatsLost = repeatsLost
		if o.outcomeUnknown || o.kind == opCancel { // a cancellation's response does not show whether it was the first
			from = min(from, o.calledAt.UnixNano())
		}
		if o.isSuccess() {
			to = min(to, o.returnedAt.UnixNano())
		}
		hasFirstExecution = hasFirstExecution || o.isFirstExecution()
		// A retry with the same key only replays the first response, which checkExactlyOnce has compared. A stored
		// rejection caused by an attempt of unknown outcome is observed only as a replay.
		isRetry := o.isReplayed && (o.isSuccess() || !o.outcomeUnknown || o != ops[0])
		if o.isDefinite() && !isRetry && o.code != domain.ErrRateLimited.Code {
			h.addOperation(o, o.calledAt.UnixNano(), o.returnedAt.UnixNano())
		}
	}
	if len(effects) > 0 && !hasFirstExecution && from < to {
		e := effects[0]
		h.addOperation(e.payload, max(from, min(to, e.At.Add(-clockTolerance).UnixNano())), min(to, max(from, e.At.Add(clockTolerance).UnixNano())))
	}
}

// getCreditAmount returns the amount that an event that no client requested adds to the available balance.
func getCreditAmount(payload domain.Event) (amount int64, isCredit bool) {
	switch event := payload.(type) {
	case domain.Refunded:
		return event.Amount, true
	case domain.CouponValueReturned:
		return event.Amount, true
	case domain.WithdrawalFailed:
		return event.Amount, true
	case domain.WinnerNotified:
		return event.Amount, event.CouponExpiresAt.IsZero()
	}
	return 0, false
}

type accountState struct {
	available, reserved int64
	frozen              bool
}

func (s accountState) spendAmount(amount int64, repeatsLost bool) (accountState, bool) {
	s.available -= amount
	if repeatsLost {
		s.reserved -= amount
		return s, s.available >= 0 && s.reserved >= 0 && !s.frozen
	}
	return s, s.available >= s.reserved && !s.frozen
}

func applyAccountInput(s accountState, input any) (accountState, bool) {
	switch in := input.(type) {
	case domain.Frozen:
		s.frozen = true
		return s, true
	case domain.Unfrozen:
		s.frozen = false
		return s, true
	case domain.WithdrawalLost:
		s.reserved += in.Amount
		return s, true
	case domain.Deposited:
		s.available += in.Amount
		return s, s.available == in.Available
	case domain.PacketSent:
		return s.spendAmount(in.Amount, false)
	case domain.WithdrawalRequested:
		return s.spendAmount(in.Amount, in.RepeatsLost)
	case domain.Event:
		amount, isCredit := getCreditAmount(in)
		s.available += amount
		return s, isCredit
	}
	switch o := input.(*op); {
	case o.kind == opDeposit:
		s.available += o.amount
		return s, o.isSuccess() && s.available == o.result.Available
	case o.isSuccess():
		return s.spendAmount(o.amount, o.repeatsLost)
	case s.frozen:
		return s, o.code == domain.ErrAccountFrozen.Code
	default:
		return s, o.code == domain.ErrInsufficientFunds.Code && o.amount > s.available-s.reserved
	}
}

type packetModel struct{ domain.PacketSent }

type packetState struct {
	claimers                                   uint64 // a bit for each of users
	draws, activeClaimCount, activeClaimAmount int64  // active claims exclude reversed ones
	cancelled, expired                         bool
}

func getUserBit(user domain.UserID) uint64 { return 1 << slices.Index(users, user) }

func (m packetModel) applyClaim(s packetState, user domain.UserID, draw, amount int64) (packetState, bool) {
	isLegal := s.claimers&getUserBit(user) == 0 && !s.cancelled && !s.expired && draw == s.draws+1 && amount >= 1
	s.claimers, s.draws, s.activeClaimCount, s.activeClaimAmount = s.claimers|getUserBit(user), draw, s.activeClaimCount+1, s.activeClaimAmount+amount
	remainingAmount, remainingShares := m.Amount-s.activeClaimAmount, m.Count-s.activeClaimCount
	return s, isLegal && remainingShares >= 0 && remainingAmount >= remainingShares && (remainingShares > 0 || remainingAmount == 0) && (m.Kind == domain.Lucky || amount*m.Count == m.Amount)
}

// foldInheritedEvents returns the packet's state at the start of the epoch.
func (m packetModel) foldInheritedEvents(log *eventLog, stream string) (s packetState) {
	for _, e := range log.streams[stream] {
		if !log.isInherited(e) {
			break
		}
		switch payload := e.payload.(type) {
		case domain.ShareClaimed, domain.ClaimReversed:
			s, _ = m.applyInput(s, payload)
		case domain.PacketClosed:
			s.cancelled = payload.Cause == domain.Cancelled
		}
	}
	return s
}

func (m packetModel) applyInput(s packetState, input any) (packetState, bool) {
	switch in := input.(type) {
	case domain.ShareClaimed:
		return m.applyClaim(s, in.User, in.Draw, in.Amount)
	case domain.ClaimReversed:
		s.activeClaimCount, s.activeClaimAmount = s.activeClaimCount-1, s.activeClaimAmount-in.Amount
		return s, s.claimers&getUserBit(in.User) != 0
	case domain.PacketClosed:
		s.cancelled = true
		return s, true
	}
	o := input.(*op)
	// The response was decided between these two times.
	earliest, latest := o.calledAt.Add(-clockTolerance), o.returnedAt.Add(clockTolerance)
	switch {
	case o.kind == opCancel && o.isSuccess():
		return s, s.cancelled
	case o.kind == opCancel:
		return s, !s.cancelled && (o.code == domain.ErrSoldOut.Code && s.activeClaimCount == m.Count || o.code == domain.ErrExpired.Code && latest.After(m.ExpiresAt))
	case o.isFirstExecution():
		next, isLegal := m.applyClaim(s, o.user, o.result.Draw, o.result.Amount)
		return next, isLegal && o.expectedRejection == nil && earliest.Before(m.ExpiresAt) && latest.After(m.StartsAt)
	case o.isSuccess() || s.claimers&getUserBit(o.user) != 0:
		return s, o.isSuccess() && s.claimers&getUserBit(o.user) != 0
	}
	switch o.code {
	case domain.ErrCancelled.Code:
		return s, s.cancelled
	case domain.ErrExpired.Code:
		s.expired = true
		return s, !s.cancelled && latest.After(m.ExpiresAt)
	case domain.ErrNotStarted.Code:
		return s, s.draws == 0 && earliest.Before(m.StartsAt)
	case domain.ErrSoldOut.Code:
		return s, s.activeClaimCount == m.Count
	case domain.ErrAccountFrozen.Code: // checkFrozenClaims checks the account's side
		return s, !s.cancelled && !s.expired && s.activeClaimCount < m.Count
	}
	return s, o.expectedRejection != nil && o.code == o.expectedRejection.Code
}
