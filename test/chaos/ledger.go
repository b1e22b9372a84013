package chaos

import (
	"context"
	"fmt"
	"maps"
	"sort"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// An eventLog is the checker's independent copy of the log.
type eventLog struct {
	heads            [domain.Shards]eventstore.Cursor
	shards           [domain.Shards][]*logEntry // in order of position
	streams          map[string][]*logEntry
	effectsBySubject map[string][]*logEntry // the effects of clients' commands, as request.subject names them
	openSagas        map[string]bool        // packets, payouts, coupons and withdrawals that have not ended

	unbatchedCount int
	isSettled      map[domain.WithdrawalID]bool

	// inheritedThrough is the last position of each shard that an earlier epoch wrote.
	inheritedThrough [domain.Shards]int64
	// lostEvents has the events that lossy faults have removed.
	lostEvents map[eventstore.Hash]*logEntry
}

type logEntry struct {
	*eventstore.Event
	payload domain.Event
}

func newEventLog() *eventLog {
	return &eventLog{
		streams: map[string][]*logEntry{}, effectsBySubject: map[string][]*logEntry{}, openSagas: map[string]bool{}, isSettled: map[domain.WithdrawalID]bool{},
		lostEvents: map[eventstore.Hash]*logEntry{},
	}
}

// catchUp reads the events appended since its last call.
func (l *eventLog) catchUp(ctx context.Context, store *eventstore.Store) error {
	ctx, cancel := context.WithTimeout(ctx, harnessTimeout)
	defer cancel()
	heads, err := store.ReadHeads(ctx)
	for shard := 0; shard < domain.Shards && err == nil; shard++ {
		err = store.Scan(ctx, shard, l.heads[shard].Position, heads[shard].Position, func(events []*eventstore.Event) error {
			for _, e := range events {
				if !e.IsSuccessorOf(l.heads[shard]) {
					return fmt.Errorf("the hash chain of shard %d is invalid at position %d", shard, e.Position)
				}
				payload, err := e.DecodePayload()
				if err != nil {
					return err
				}
				l.addEvent(&logEntry{e, payload})
			}
			return nil
		})
	}
	return err
}

// truncate returns the event log of the next epoch, which ends at heads. It fails unless each head is
// an event of l, by position and hash.
func (l *eventLog) truncate(heads map[int]eventstore.Cursor) (*eventLog, error) {
	next := newEventLog()
	maps.Copy(next.lostEvents, l.lostEvents)
	for shard, events := range l.shards {
		for _, e := range events {
			if e.Position <= heads[shard].Position {
				next.addEvent(e)
			} else {
				next.lostEvents[e.Hash] = e
			}
		}
		if next.heads[shard] != heads[shard] {
			return nil, fmt.Errorf("the new primary's head of shard %d, position %d with hash %s, is not in the old log", shard, heads[shard].Position, heads[shard].Hash)
		}
		next.inheritedThrough[shard] = heads[shard].Position
	}
	return next, nil
}

// isInherited reports whether e was written in an earlier epoch, against whose responses it was checked.
func (l *eventLog) isInherited(e *logEntry) bool { return e.Position <= l.inheritedThrough[e.Shard] }

// indexClaims returns the id of each claim's event by its key, the ids of lost claims, and the
// keys under which a surviving claim lost later events.
func (l *eventLog) indexClaims() (claimIDs map[string]uuid.UUID, lostClaimIDs []uuid.UUID, lostStepKeys map[string]bool) {
	claimIDs, lostStepKeys = map[string]uuid.UUID{}, map[string]bool{}
	for e := range l.all {
		if _, isClaim := e.payload.(domain.ShareClaimed); isClaim {
			claimIDs[e.Key] = e.ID
		}
	}
	for _, e := range l.lostEvents {
		lostStepKeys[e.Key] = true
	}
	for _, e := range l.lostEvents {
		if claim, isClaim := e.payload.(domain.ShareClaimed); isClaim {
			lostClaimIDs = append(lostClaimIDs, e.ID)
			delete(lostStepKeys, e.Key)
			delete(lostStepKeys, eventstore.FormatPayoutKey(claim.Packet, claim.User))
		}
	}
	return claimIDs, lostClaimIDs, lostStepKeys
}

// getAccountState returns the state of user's account at a position of its shard.
func (l *eventLog) getAccountState(user domain.UserID, position int64) accountState {
	events := l.listEventsSince(eventstore.FormatAccountStream(user), position)
	if len(events) == 0 || events[0].Position > position {
		return accountState{}
	}
	state, frozen := events[0].decodeVisibleState()
	return accountState{available: state.Available, reserved: state.Reserved, frozen: frozen}
}

func (l *eventLog) getLatestAccountState(user domain.UserID) accountState {
	return l.getAccountState(user, l.heads[user.Shard()].Position)
}

func (l *eventLog) addEvent(e *logEntry) {
	l.heads[e.Shard] = e.Cursor()
	l.shards[e.Shard] = append(l.shards[e.Shard], e)
	l.streams[e.Stream] = append(l.streams[e.Stream], e)
	recordEffect := func(subject string) { l.effectsBySubject[subject] = append(l.effectsBySubject[subject], e) }
	// The first and last events of a coupon can be on different shards, and may be read in either order.
	toggleOpen := func(sagaName string) {
		if l.openSagas[sagaName] = !l.openSagas[sagaName]; !l.openSagas[sagaName] {
			delete(l.openSagas, sagaName)
		}
	}
	switch event := e.payload.(type) {
	case domain.Deposited:
		recordEffect(opDeposit + " " + e.Trace)
	case domain.Frozen:
		recordEffect(opFreeze + " " + e.Trace)
	case domain.Unfrozen:
		recordEffect(opUnfreeze + " " + e.Trace)
	case domain.PacketSent:
		recordEffect(opSend + " " + e.Trace)
		toggleOpen(string(event.Packet))
	case domain.PacketClosed:
		if event.Cause == domain.Cancelled {
			recordEffect(opCancel + " " + string(event.Packet))
		}
	case domain.PacketFinished:
		toggleOpen(string(event.Packet))
	case domain.ShareClaimed:
		recordEffect(formatShareSubject(opClaim, event.Packet, event.User))
		toggleOpen(formatShareSubject("payout", event.Packet, event.User))
	case domain.ClaimPaid:
		toggleOpen(formatShareSubject("payout", event.Packet, event.User))
	case domain.ClaimReversed:
		toggleOpen(formatShareSubject("payout", event.Packet, event.User))
	case domain.WinnerNotified:
		if !event.CouponExpiresAt.IsZero() {
			toggleOpen(formatShareSubject("coupon", event.Packet, event.User))
		}
	case domain.CouponRedeemed:
		recordEffect(formatShareSubject(opRedeem, event.Packet, event.User))
		toggleOpen(formatShareSubject("coupon", event.Packet, event.User))
	case domain.WithdrawalRequested:
		recordEffect(opWithdraw + " " + e.Trace)
		toggleOpen(string(event.ID))
		l.unbatchedCount++
	case domain.WithdrawalBatched:
		l.unbatchedCount--
	case domain.WithdrawalPaid:
		toggleOpen(string(event.ID))
		l.isSettled[event.ID] = true
	case domain.WithdrawalFailed:
		toggleOpen(string(event.ID))
		l.isSettled[event.ID] = true
	case domain.CouponValueReturned:
		toggleOpen(formatShareSubject("coupon", event.Packet, event.User))
	}
}

// all visits every event, stream by stream.
func (l *eventLog) all(yield func(*logEntry) bool) {
	for _, stream := range l.streams {
		for _, e := range stream {
			if !yield(e) {
				return
			}
		}
	}
}

// listEventsSince returns a stream's events, starting with its last event at the given shard position.
func (l *eventLog) listEventsSince(stream string, position int64) []*logEntry {
	events := l.streams[stream]
	after := sort.Search(len(events), func(i int) bool { return events[i].Position > position })
	return events[max(0, after-1):]
}

// decodeVisibleState returns the state after e as the API shows it.
func (e *logEntry) decodeVisibleState() (s visibleState, frozen bool) {
	var state struct {
		domain.AccountState
		domain.PacketCounters
	}
	_ = e.DecodeState(&state) // a state that does not decode matches no response
	w := state.GetWallet(domain.DefaultCurrency)
	return visibleState{w.Available, w.Pending, w.Coupons, w.Reserved, state.ClaimedCount, state.ClaimedAmount, state.PaidCount, state.RefundedAmount}, state.Frozen
}

// visibleState holds the counters of an account or of a packet.
type visibleState struct{ Available, Pending, Coupons, Reserved, ClaimedCount, ClaimedAmount, PaidCount, RefundedAmount int64 }

func (v *responseBody) getVisibleState() visibleState {
	return visibleState{v.Available, v.Pending, v.Coupons, v.Reserved, v.ClaimedCount, v.ClaimedAmount, v.PaidCount, v.RefundedAmount}
}
