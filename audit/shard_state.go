package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A shardState is the state that is recomputed from one shard's events.
type shardState struct {
	*Verifier
	number int

	accounts       map[domain.UserID]*account
	packets        map[int64]*packet // unfinished packets, by serial
	lastSerial     int64
	versions       map[string]*int64     // of all other streams
	usedKeyHashes  map[[16]byte]struct{} // hashes of the idempotency keys used
	couponExpiries map[sagaID]int64      // when each unspent coupon expires, in Unix microseconds

	withdrawals     map[domain.WithdrawalID]*openWithdrawal
	withdrawalIDs   map[int64]struct{}                // the numbers of all withdrawals, open or ended
	lostWithdrawals map[string]*domain.WithdrawalLost // those that have not been repeated, by business key
	settlement      domain.Settlement

	// The events that must come next, because they commit in the same transaction as the previous event.
	pendingDebit  *domain.Debited
	pendingRefund *domain.Refunded
	pendingFinish *packet

	expectedState []byte // the state that the current event must store
}

func newShardState(v *Verifier, number int) *shardState {
	return &shardState{
		Verifier: v, number: number, accounts: map[domain.UserID]*account{}, packets: map[int64]*packet{},
		usedKeyHashes: map[[16]byte]struct{}{}, couponExpiries: map[sagaID]int64{},
		versions: map[string]*int64{}, withdrawals: map[domain.WithdrawalID]*openWithdrawal{}, withdrawalIDs: map[int64]struct{}{},
		lostWithdrawals: map[string]*domain.WithdrawalLost{},
	}
}

func (s *shardState) applyEvent(event *decodedEvent) *Violation {
	if event.decodeViolation != nil {
		return event.decodeViolation
	}
	if expectedType := s.getRequiredNextType(); expectedType != "" && expectedType != event.Type {
		return newViolationf(RuleTransaction, "expected %s, which commits together with the previous event", expectedType)
	}
	version, violation := s.resolveStream(event)
	if violation != nil {
		return violation
	}
	*version++
	if event.Version != *version {
		return newViolationf(RulePosition, "version is %d, expected %d", event.Version, *version)
	}
	if violation := cmp.Or(s.registerKey(event), event.rule.check(s, event)); violation != nil {
		return violation
	}
	switch event.rule.stream {
	case accountStream:
		violation = event.account.postAmount(event)
		s.expectedState = appendAccountState(s.expectedState[:0], &event.account.AccountState)
	case packetStream:
		if p := event.packet; p.Seed == "" && p.PaidAmount+p.RefundedAmount == p.amount {
			s.pendingFinish = p
		}
		s.expectedState = appendPacketCounters(s.expectedState[:0], &event.packet.PacketCounters)
	case operatorStream, batchStream, batchPartStream, settingsStream:
		s.expectedState = append(s.expectedState[:0], "{}"...)
	}
	if violation == nil && !bytes.Equal(s.expectedState, event.currentAfter) {
		violation = newViolationf(RuleState, "after is %.1000q, but the recomputed state is %.1000q", event.currentAfter, s.expectedState)
	}
	s.report.journal.postEvent(event)
	return violation
}

// resolveStream finds the account or packet that an event applies to, and returns its stream's version counter.
func (s *shardState) resolveStream(event *decodedEvent) (*int64, *Violation) {
	switch event.rule.stream {
	case accountStream:
		event.account = s.accounts[event.owner]
		if event.account == nil {
			event.account = new(account)
			s.accounts[event.owner] = event.account
			s.report.Accounts++
		}
		return &event.account.version, nil
	case packetStream:
		if event.rule.key == sendKey {
			event.packet = new(packet)
		} else {
			event.packet = s.packets[event.serial]
		}
		if event.packet == nil {
			return nil, newViolationf(RulePacket, "the packet was never sent, or has finished")
		}
		return &event.packet.version, nil
	}
	if s.versions[event.Stream] == nil {
		s.versions[event.Stream] = new(int64)
	}
	return s.versions[event.Stream], nil
}

func (s *shardState) registerKey(event *decodedEvent) *Violation {
	switch key := event.rule.key; {
	case key == claimKey, key == payoutKey:
		event.saga = s.sagas.getOrCreateSaga(event)
	case key.isSingleUse && event.Key != "":
		keyHash := hashKey(event.Key)
		if _, used := s.usedKeyHashes[keyHash]; used {
			return newViolationf(RuleAccount, "the idempotency key %q was already used", event.Key)
		}
		s.usedKeyHashes[keyHash] = struct{}{}
	}
	return nil
}

func hashKey(key string) [16]byte {
	sum := sha256.Sum256([]byte(key))
	return [16]byte(sum[:])
}

func (s *shardState) getRequiredNextType() string {
	switch {
	case s.pendingDebit != nil:
		return domain.PacketSent{}.Type()
	case s.pendingRefund != nil:
		return domain.Refunded{}.Type()
	case s.pendingFinish != nil:
		return domain.PacketFinished{}.Type()
	}
	return ""
}

// addFinalBalances adds the shard's final balances to the verifier's state totals.
func (s *shardState) addFinalBalances() {
	if expectedType := s.getRequiredNextType(); expectedType != "" {
		s.recordViolation(newViolationf(RuleTransaction, "the shard ends without the %s that commits together with this event", expectedType).
			withLocation(s.number, s.chains[s.number].Position))
	}
	for _, a := range s.accounts {
		for i := range a.Wallets {
			w := &a.Wallets[i]
			stateTotals := s.stateTotals.getOrCreate(w.Currency)
			stateTotals[Deposits].add(w.Deposited)
			stateTotals[Available].add(w.Available)
			stateTotals[Pending].add(w.Pending)
			stateTotals[Coupons].add(w.Coupons)
			stateTotals[Withdrawing].add(w.Withdrawing)
			stateTotals[Withdrawn].add(w.Withdrawn)
			stateTotals[PlatformFees].add(w.PlatformFees)
			stateTotals[ChannelFees].add(w.ChannelFees)
		}
	}
	for _, p := range s.packets {
		s.stateTotals.getOrCreate(p.currency)[Packets].add(p.amount - p.DeductedAmount - p.RefundedAmount)
		s.report.UnverifiedDraws += int64(len(p.unverifiedDraws))
	}
}
