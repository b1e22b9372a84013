package audit

import (
	"hash/maphash"
	"math/bits"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A payout has two sides, the packet's and the winner's, on shards with independent clocks. Order is therefore
// checked within each side as its events are read. Dependencies between the sides are checked without regard to
// time, once both shards have been read.

// sagaFlags is the set of events that a payout has recorded.
type sagaFlags uint32

const (
	flagClaimed sagaFlags = 1 << iota
	flagDeducted
	flagShareRejected
	flagRestored
	flagPaid
	flagReversed
	flagValueReturned

	flagReserved
	flagReleased
	flagIssued
	flagRevoked
	flagNotified
	flagFailureNotified
	flagReserveRejected
	flagCouponRejected
	flagNotifyRejected
	flagRedeemed
	flagExpired
	flagFailedOnPacket // payout.failure_noticed attributes the failure to a rejection by the packet

	packetSideMask     = flagReserved - 1
	winnerSideMask     = ^packetSideMask
	payoutRejectedMask = flagReserveRejected | flagCouponRejected | flagNotifyRejected
)

var sagaFlagNames = []string{
	"share.claimed", "share.deducted", "share.refused", "share.restored", "claim.paid", "claim.reversed", "coupon.value_returned",
	"quota.reserved", "quota.released", "coupon.issued", "coupon.revoked", "payout.notified", "payout.failure_noticed",
	"payout.refused at reserve", "payout.refused at coupon", "payout.refused at notify", "coupon.redeemed", "coupon.expired",
}

func (m sagaFlags) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		names = append(names, sagaFlagNames[bits.TrailingZeros32(uint32(m))])
	}
	return strings.Join(names, " or ")
}

// crossShardDependencies are the steps whose cause is on the other side. A violation is attributed to the first
// event of the group.
var crossShardDependencies = [dependencyCount]struct {
	group sagaFlags
	needs func(*saga) sagaFlags
}{
	{winnerSideMask, func(*saga) sagaFlags { return flagClaimed }},
	{flagDeducted | flagShareRejected, func(*saga) sagaFlags { return flagReserved }},
	{flagIssued | flagCouponRejected, func(*saga) sagaFlags { return flagDeducted }},
	{flagRestored, func(s *saga) sagaFlags { return s.requireIf(flagIssued, flagRevoked) }},
	{flagNotified | flagFailureNotified, func(s *saga) sagaFlags {
		if !s.hasAny(flagFailureNotified) {
			return 0
		}
		return s.requireIf(flagDeducted, flagRestored) | s.requireIf(flagFailedOnPacket, flagShareRejected)
	}},
	{flagPaid | flagReversed, func(s *saga) sagaFlags {
		return s.requireIf(flagPaid, flagNotified) | s.requireIf(flagReversed, flagFailureNotified)
	}},
	{flagValueReturned, func(*saga) sagaFlags { return flagExpired }},
}

// Indexes into crossShardDependencies.
const (
	winnerStartDependency = 0
	winnerEndDependency   = 4
	dependencyCount       = 7
)

type sagaID struct {
	packet int64
	user   uint64
}

// A saga is both sides of one claim. Millions may be waiting for their other side, so the values that must match
// across events are stored as hashes, under a random seed that an attacker cannot predict.
type saga struct {
	id                                           sagaID
	amount                                       int64
	drawHash, senderHash, prizeHash, failureHash uint32
	day                                          domain.Day
	flags                                        sagaFlags
	positions                                    [dependencyCount]uint32 // memory is exhausted long before a shard has 2^32 events
	currency                                     uint16
	winnerShard                                  uint8
}

func (s *saga) packetShard() int { return int(s.id.packet % domain.Shards) }

func (s *saga) hasAny(oneOf sagaFlags) bool { return s.flags&oneOf != 0 }

func (s *saga) requireIf(condition, required sagaFlags) sagaFlags {
	if s.hasAny(condition) {
		return required
	}
	return 0
}

// attachLocation sets the violation's location to the first event of a dependency's group.
func (s *saga) attachLocation(dependencyIndex int, violation *Violation) *Violation {
	shard := int(s.winnerShard)
	if crossShardDependencies[dependencyIndex].group&packetSideMask != 0 {
		shard = s.packetShard()
	}
	return violation.withLocation(shard, int64(s.positions[dependencyIndex]))
}

// recordOrMatch stores the hash of value in storedHash if that is unset, and reports whether the two hashes match.
func recordOrMatch[T comparable](table *sagaTable, storedHash *uint32, value T) bool {
	hash := uint32(maphash.Comparable(table.seed, value)) | 1
	if *storedHash == 0 {
		*storedHash = hash
	}
	return *storedHash == hash
}

// joinSaga checks the dependencies of a saga whose two sides are complete, and adds its money that is in neither a
// packet nor an account to the state totals.
func (v *Verifier) joinSaga(s *saga) {
	for i, dependency := range crossShardDependencies {
		missing := dependency.needs(s) &^ s.flags
		if missing == 0 || !s.hasAny(dependency.group) {
			continue
		}
		violation := s.attachLocation(i, newViolationf(RuleSaga, "the other side of this claim on RP_%d has no %s", s.id.packet, missing))
		switch first := &v.missingCauses[violation.Shard]; {
		case v.isAfterEarlierHeads(violation.Shard, violation.Position):
			v.report.DeferredSteps++
		case *first == nil || violation.Position < (*first).Position:
			*first = violation
		}
	}
	if s.hasAny(flagClaimed) && !s.hasAny(flagPaid|flagReversed) {
		v.report.InFlight++
	}
	s.addBalances(v.stateTotals.getOrCreate(v.sagas.currencies[s.currency]))
}

// checkSagas joins the sagas that wait for a shard without events, and reports the violations of all joins.
func (v *Verifier) checkSagas() {
	for shard := range domain.Shards {
		v.sagas.beginShard(shard)
		v.sagas.finishShard(shard, v.joinSaga)
	}
	for _, violation := range v.missingCauses {
		if violation != nil {
			v.recordViolation(violation)
		}
	}
}

func (s *saga) addBalances(stateTotals *ledgerSums) {
	if s.hasAny(flagDeducted) && !s.hasAny(flagRestored) {
		stateTotals[InFlight].add(s.amount)
	}
	if s.hasAny(flagIssued) && !s.hasAny(flagRevoked|flagExpired) {
		stateTotals[InFlight].add(-s.amount)
	}
	if s.hasAny(flagValueReturned) {
		stateTotals[InFlight].add(-s.amount)
	}
	if s.hasAny(flagRedeemed) {
		stateTotals[Redeemed].add(s.amount)
	}
}
