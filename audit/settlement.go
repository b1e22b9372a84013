package audit

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hongbao-ledger/hongbao/domain"
)

func init() {
	registerRule((*shardState).checkWithdrawalRequested, eventRule{key: withdrawKey, from: Available, to: Withdrawing}, nil)
	registerRule((*shardState).checkWithdrawalBatched, eventRule{stream: batchPartStream, key: transferKey},
		func(event *decodedEvent, e *domain.WithdrawalBatched) {
			event.batchName = string(e.Batch) + "/" + strconv.Itoa(computeUserShard(e.User))
		})
	registerRule((*shardState).checkWithdrawalSubmitted, eventRule{key: transferKey}, nil)
	registerRule((*shardState).checkWithdrawalPaid, eventRule{key: transferKey, from: Withdrawing, to: Withdrawn},
		func(event *decodedEvent, e *domain.WithdrawalPaid) {
			event.platformFee, event.channelFee = e.PlatformFee, e.ChannelFee
		})
	registerRule((*shardState).checkWithdrawalFailed, eventRule{key: transferKey, from: Withdrawing, to: Available},
		func(event *decodedEvent, e *domain.WithdrawalFailed) { event.reason = e.Reason })
	registerRule((*shardState).checkWithdrawalLost, eventRule{key: lostWithdrawalKey},
		func(event *decodedEvent, e *domain.WithdrawalLost) {
			event.setSubject(domain.Share{User: e.User, Currency: e.Currency, Amount: e.Amount})
			event.withdrawalID = e.ID
		})
	registerRule((*shardState).checkDestinationSaved, eventRule{stream: destinationStream, key: saveDestinationKey}, nil)
	registerRule((*shardState).checkDestinationRemoved, eventRule{stream: destinationStream, key: newOptionalKey("remove-destination")}, nil)
	registerRule((*shardState).checkBatchOpened, eventRule{stream: settlementStream, key: batchKey},
		func(event *decodedEvent, e *domain.BatchOpened) { event.batchName = string(e.Batch) })
	registerRule((*shardState).checkBatchSealed, eventRule{stream: settlementStream, key: batchKey},
		func(event *decodedEvent, e *domain.BatchSealed) { event.batchName = string(e.Batch) })
	registerRule((*shardState).checkSweepStarted, eventRule{stream: settlementStream}, nil)
	registerRule((*shardState).checkSweepFinished, eventRule{stream: settlementStream}, nil)
	registerRule(checkNothing[domain.BatchExported], eventRule{stream: batchStream},
		func(event *decodedEvent, e *domain.BatchExported) { event.batchName = string(e.Batch) })
	registerRule(checkNothing[domain.BatchReconciled], eventRule{stream: batchStream},
		func(event *decodedEvent, e *domain.BatchReconciled) { event.batchName = string(e.Batch) })
}

// An openWithdrawal is a withdrawal that has no outcome yet.
type openWithdrawal struct {
	domain.Withdrawal
	v1Destination domain.Destination // set if it was requested under schema 1
	batch         *settlementBatch
	isSubmitted   bool
}

// A settlementBatch is opened and sealed on shard 0, and filled on every shard.
type settlementBatch struct {
	id           domain.BatchID
	channel      domain.Channel // empty if batch.opened was committed after the heads were read
	provider     string
	sealed       *domain.BatchSealed
	sealPosition int64 // the position of batch.sealed
	actualTotals map[domain.Currency]domain.Total
}

func (s *shardState) checkWithdrawalRequested(event *decodedEvent, e *domain.WithdrawalRequested) *Violation {
	const roundingOffset, basisPointScale = 5_000, 10_000
	rate, serial := e.Rate, parseSerial("WD_", string(e.ID))
	_, isUsed := s.withdrawalIDs[serial]
	switch {
	case isUsed || serial == 0 || serial%domain.Shards != int64(s.number):
		return newViolationf(RuleWithdrawal, "%q is not a new withdrawal id of this shard", e.ID)
	case event.Schema > 1 && !e.RequestedAt.Equal(event.At):
		return newViolationf(RuleWithdrawal, "requested_at is not the time of the event")
	case e.Amount > domain.MaxWithdrawal || min(rate.BasisPoints, rate.ChannelShare, rate.Min, rate.Max) < 0 ||
		max(rate.BasisPoints, rate.ChannelShare) > basisPointScale || rate.Min > domain.MaxWithdrawal:
		return newViolationf(RuleWithdrawal, "the amount or the fee rate is out of range")
	}
	fee := max(rate.Min, (e.Amount*rate.BasisPoints+roundingOffset)/basisPointScale)
	fee = min(fee, cmp.Or(rate.Max, fee))
	channel := (fee*rate.ChannelShare + roundingOffset) / basisPointScale
	if e.ChannelFee != channel || e.PlatformFee != fee-channel || e.Net != e.Amount-fee || e.Net < 1 {
		return newViolationf(RuleWithdrawal, "at the event's fee_rate, %d is %d net, %d for the platform and %d for the channel", e.Amount, e.Amount-fee, fee-channel, channel)
	}
	s.withdrawals[e.ID] = &openWithdrawal{Withdrawal: e.Withdrawal, v1Destination: event.v1Destination}
	s.withdrawalIDs[serial] = struct{}{}
	return cmp.Or(event.account.checkNotFrozen(), s.releaseReservation(event, e))
}

// releaseReservation releases the reservation of the lost withdrawal that e repeats. Any other withdrawal must
// not spend reserved money.
func (s *shardState) releaseReservation(event *decodedEvent, e *domain.WithdrawalRequested) *Violation {
	lost := s.lostWithdrawals[event.Key]
	switch {
	case e.RepeatsLost != (lost != nil):
		return newViolationf(RuleWithdrawal, "repeats_lost must be set if and only if the key has a withdrawal.lost")
	case lost == nil:
		return event.checkNotReserved()
	case *lost != domain.WithdrawalLost{ID: e.ID, User: e.User, Currency: e.Currency, Amount: e.Amount}:
		return newViolationf(RuleWithdrawal, "the id, user, currency or amount differs from withdrawal.lost")
	}
	delete(s.lostWithdrawals, event.Key)
	event.getWallet().Reserved -= e.Amount
	return nil
}

func (s *shardState) checkWithdrawalLost(event *decodedEvent, e *domain.WithdrawalLost) *Violation {
	serial := parseSerial("WD_", string(e.ID))
	_, isKeyUsed := s.usedKeyHashes[hashKey(event.Key)]
	switch {
	case serial == 0 || serial%domain.Shards != int64(s.number):
		return newViolationf(RuleWithdrawal, "%q is not a withdrawal id of this shard", e.ID)
	case isKeyUsed || s.lostWithdrawals[event.Key] != nil:
		return newViolationf(RuleWithdrawal, "the key %q already has a withdrawal.requested or a withdrawal.lost", event.Key)
	case e.Amount < 1 || e.Amount > domain.MaxWithdrawal:
		return newViolationf(RuleWithdrawal, "the amount %d is out of range", e.Amount)
	}
	s.lostWithdrawals[event.Key] = e
	event.getWallet().Reserved += e.Amount
	return nil
}

// findWithdrawal returns the open withdrawal whose fields an event repeats. batch is empty if it must not be in a
// batch yet.
func (s *shardState) findWithdrawal(event *decodedEvent, repeated *domain.Withdrawal, batch domain.BatchID) (*openWithdrawal, *Violation) {
	w := s.withdrawals[repeated.ID]
	switch {
	case w == nil:
		return nil, newViolationf(RuleWithdrawal, "%q was never requested on this shard, or has ended", repeated.ID)
	case w.Withdrawal != *repeated, event.Schema == 1 && event.v1Destination != w.v1Destination:
		return nil, newViolationf(RuleWithdrawal, "the user, amounts or destination differ from withdrawal.requested")
	case w.batch == nil && batch != "":
		return nil, newViolationf(RuleWithdrawal, "the withdrawal is in no batch")
	case w.batch != nil && w.batch.id != batch:
		return nil, newViolationf(RuleWithdrawal, "the withdrawal is in the batch %q", w.batch.id)
	}
	return w, nil
}

func (s *shardState) checkWithdrawalBatched(event *decodedEvent, e *domain.WithdrawalBatched) *Violation {
	w, violation := s.findWithdrawal(event, &e.Withdrawal, "")
	if violation != nil {
		return violation
	}
	if s.batches[e.Batch] == nil {
		s.batches[e.Batch] = &settlementBatch{id: e.Batch, actualTotals: map[domain.Currency]domain.Total{}}
	}
	w.batch = s.batches[e.Batch]
	// batch.opened may have been committed after the heads were read, or may follow a violation on an earlier
	// shard.
	isOpeningUnread := w.batch.channel == "" && (s.isAfterEarlierHeads(s.number, event.Position) || s.report.Err() != nil)
	if w.batch.channel != e.Channel && !isOpeningUnread {
		return newViolationf(RuleWithdrawal, "no batch %q was opened for the channel %q", e.Batch, e.Channel)
	}
	if w.batch.provider != e.Provider && !isOpeningUnread {
		return newViolationf(RuleWithdrawal, "the batch %q was opened for the provider %q, not %q", e.Batch, w.batch.provider, e.Provider)
	}
	t := w.batch.actualTotals[e.Currency]
	w.batch.actualTotals[e.Currency] = domain.Total{
		Currency: e.Currency, Count: t.Count + 1, Amount: t.Amount + e.Amount, Net: t.Net + e.Net,
		PlatformFee: t.PlatformFee + e.PlatformFee, ChannelFee: t.ChannelFee + e.ChannelFee,
	}
	return nil
}

func (s *shardState) checkWithdrawalSubmitted(event *decodedEvent, e *domain.WithdrawalSubmitted) *Violation {
	w, violation := s.findWithdrawal(event, &e.Withdrawal, cmp.Or(e.Batch, "none"))
	if violation != nil {
		return violation
	}
	if w.isSubmitted || w.batch.channel == domain.ChannelFile {
		return newViolationf(RuleWithdrawal, "a withdrawal is submitted once, and only to the HTTP channel")
	}
	w.isSubmitted = true
	return nil
}

func (s *shardState) checkWithdrawalPaid(event *decodedEvent, e *domain.WithdrawalPaid) *Violation {
	return s.endWithdrawal(event, &e.Withdrawal, e.Batch)
}

func (s *shardState) checkWithdrawalFailed(event *decodedEvent, e *domain.WithdrawalFailed) *Violation {
	return s.endWithdrawal(event, &e.Withdrawal, e.Batch)
}

func (s *shardState) endWithdrawal(event *decodedEvent, w *domain.Withdrawal, batch domain.BatchID) *Violation {
	_, violation := s.findWithdrawal(event, w, cmp.Or(batch, "none"))
	delete(s.withdrawals, w.ID)
	return violation
}

func (s *shardState) checkDestinationSaved(_ *decodedEvent, e *domain.DestinationSaved) *Violation {
	return s.setExpectedState(e.MaskedDestination)
}

func (s *shardState) checkDestinationRemoved(*decodedEvent, *domain.DestinationRemoved) *Violation {
	return s.setExpectedState(domain.MaskedDestination{})
}

// setExpectedState sets the state that the current event must store. It uses reflection, so it is only for rare
// events.
func (s *shardState) setExpectedState(state any) *Violation {
	var err error
	s.expectedState, err = json.Marshal(state, json.Deterministic(true))
	if err != nil {
		return newViolationf(RuleFormat, "%v", err)
	}
	return nil
}

func (s *shardState) checkBatchOpened(_ *decodedEvent, e *domain.BatchOpened) *Violation {
	settlement := &s.settlement
	if e.Day != settlement.Day {
		settlement.Number = 0
	}
	settlement.Number++
	switch id := fmt.Sprintf("BT_%d_%d", e.Day, settlement.Number); {
	case settlement.Open != nil:
		return newViolationf(RuleWithdrawal, "the batch %q is not sealed yet", settlement.Open.Batch)
	case e.Day < settlement.Day || string(e.Batch) != id || e.Channel == "":
		return newViolationf(RuleWithdrawal, "the next batch is %s or one of a later day, with a channel", id)
	}
	settlement.Day, settlement.Open = e.Day, e
	s.batches[e.Batch] = &settlementBatch{id: e.Batch, channel: e.Channel, provider: e.Provider, actualTotals: map[domain.Currency]domain.Total{}}
	return s.setExpectedState(settlement)
}

func (s *shardState) checkBatchSealed(event *decodedEvent, e *domain.BatchSealed) *Violation {
	settlement := &s.settlement
	if settlement.Open == nil || settlement.Open.Batch != e.Batch {
		return newViolationf(RuleWithdrawal, "the batch %q is not open", e.Batch)
	}
	for shard, head := range settlement.Open.Heads {
		settlement.BatchedThrough[shard] = max(settlement.BatchedThrough[shard], min(head, settlement.Open.Until.UnixMicro()-1))
	}
	settlement.Open = nil
	s.batches[e.Batch].sealed, s.batches[e.Batch].sealPosition = e, event.Position
	return s.setExpectedState(settlement)
}

func (s *shardState) checkSweepStarted(_ *decodedEvent, e *domain.SweepStarted) *Violation {
	settlement := &s.settlement
	if e.Day <= settlement.Sweep.Day || e.From.Before(settlement.Sweep.Until) {
		return newViolationf(RuleWithdrawal, "the sweep overlaps the sweep of day %d", settlement.Sweep.Day)
	}
	settlement.Sweep, settlement.Sweeping = *e, true
	return s.setExpectedState(settlement)
}

func (s *shardState) checkSweepFinished(_ *decodedEvent, e *domain.SweepFinished) *Violation {
	settlement := &s.settlement
	if !settlement.Sweeping || e.Day != settlement.Sweep.Day {
		return newViolationf(RuleWithdrawal, "no sweep of day %d is running", e.Day)
	}
	settlement.Sweeping = false
	return s.setExpectedState(settlement)
}

// checkBatches compares the totals of each sealed batch with the withdrawals that all shards added to it.
func (v *Verifier) checkBatches() {
	byPosition := func(a, b *settlementBatch) int { return cmp.Compare(a.sealPosition, b.sealPosition) }
	for _, b := range slices.SortedFunc(maps.Values(v.batches), byPosition) {
		if b.sealed == nil || v.isAfterEarlierHeads(settlementShard, b.sealPosition) {
			continue
		}
		sealed := map[domain.Currency]domain.Total{}
		for _, t := range b.sealed.Totals {
			sealed[t.Currency] = t
		}
		if len(sealed) != len(b.sealed.Totals) || !maps.Equal(sealed, b.actualTotals) {
			v.recordViolation(newViolationf(RuleWithdrawal, "the totals of %q differ from the sums of its withdrawals", b.id).withLocation(settlementShard, b.sealPosition))
		}
	}
}

const settlementShard = 0
