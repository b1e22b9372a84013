package audit

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

func init() {
	registerRule((*shardState).checkPacketSent, eventRule{stream: packetStream, key: sendKey},
		func(event *decodedEvent, e *domain.PacketSent) {
			event.setSubject(domain.Share{Packet: e.Packet, User: e.Sender, Currency: e.Currency, Amount: e.Amount})
		})
	registerRule((*shardState).checkPacketClosed, eventRule{stream: packetStream},
		func(event *decodedEvent, e *domain.PacketClosed) {
			event.setSubject(domain.Share{Packet: e.Packet, Amount: e.Refund})
			event.reason = cmp.Or(e.Reason, string(e.Cause))
		})
	registerRule((*shardState).checkPacketFinished, eventRule{stream: packetStream},
		func(event *decodedEvent, e *domain.PacketFinished) {
			event.setSubject(domain.Share{Packet: e.Packet, User: e.Sender, Currency: e.Currency})
		})
	registerRule((*shardState).checkShareClaimed, eventRule{stream: packetStream, key: claimKey}, nil)
}

// A packet keeps only the fields of its spec that the checks need, since a shard may have millions of open
// packets.
type packet struct {
	domain.PacketCounters
	version int64

	sender                             domain.UserID
	currency                           domain.Currency
	amount, count, maxShare, couponTTL int64
	startsAt, expiresAt                int64 // in Unix microseconds
	recipients                         map[uint64]struct{}
	isLucky                            bool

	seedHash        string
	seed            *[32]byte    // nil if the source contains no secret
	unverifiedDraws []drawRecord // draws to verify once the seed is revealed
}

// A drawRecord is a draw and the remainder before it. Its draw number is its index in unverifiedDraws plus 1.
type drawRecord struct{ position, amount, remainingAmount, remainingShareCount int64 }

func (p *packet) unclaimedAmount() int64 { return p.amount - p.ClaimedAmount - p.RefundedAmount }

// ceilUnixMicro rounds t up to Unix microseconds, the resolution of event times. A sender's times may have
// nanoseconds.
func ceilUnixMicro(t time.Time) int64 { return t.Add(time.Microsecond - 1).UnixMicro() }

func (s *shardState) checkPacketSent(event *decodedEvent, e *domain.PacketSent) *Violation {
	debit := s.pendingDebit
	s.pendingDebit = nil
	opensAt := e.CreatedAt
	if e.StartsAt.After(opensAt) {
		opensAt = e.StartsAt
	}
	switch {
	case debit == nil || debit.Share != event.share:
		return newViolationf(RuleTransaction, "the previous event did not debit this packet's amount from its sender")
	case event.serial <= s.lastSerial:
		return newViolationf(RulePacket, "packet_id is not greater than the id of the shard's previous packet")
	case e.Kind != domain.Lucky && e.Kind != domain.Equal, e.Kind == domain.Equal && e.Count > 0 && e.Amount%e.Count != 0,
		e.Count < 1 || e.Count > e.Amount, e.MaxShare > domain.MaxAmount || (e.Amount+e.Count-1)/e.Count > e.MaxShare:
		return newViolationf(RulePacket, "%d cannot be split into %d %q shares of at most %d", e.Amount, e.Count, e.Kind, e.MaxShare)
	case e.CreatedAt.After(event.At), !e.ExpiresAt.Equal(opensAt.Add(time.Duration(e.TTLSeconds) * time.Second)):
		return newViolationf(RulePacket, "created_at or expires_at is inconsistent with the event's time, starts_at and ttl_seconds")
	case e.Prize != domain.Coupon && e.Prize != domain.Cash, (e.Prize == domain.Coupon) != (e.CouponTTLSeconds > 0):
		return newViolationf(RulePacket, "prize must be cash without coupon_ttl_seconds, or coupon with it")
	}
	p := event.packet
	*p = packet{
		version: p.version, sender: e.Sender, currency: e.Currency, amount: e.Amount, count: e.Count, maxShare: e.MaxShare,
		couponTTL: e.CouponTTLSeconds, startsAt: ceilUnixMicro(opensAt), expiresAt: ceilUnixMicro(e.ExpiresAt), isLucky: e.Kind == domain.Lucky, seedHash: e.SeedHash,
	}
	if e.Recipients != nil {
		p.recipients = make(map[uint64]struct{}, len(e.Recipients))
		for _, user := range e.Recipients {
			p.recipients[s.sagas.hashUser(user)] = struct{}{}
		}
	}
	s.packets[event.serial] = p
	s.lastSerial = event.serial
	s.report.Packets++
	switch {
	case len(event.Secret) > 0:
		return p.verifySeed(sha256.Sum256(event.Secret))
	case s.options.NeedSecrets:
		return newViolationf(RuleDraw, "the packet's secret is missing")
	}
	return nil
}

func (p *packet) verifySeed(seed [32]byte) *Violation {
	if hash := sha256.Sum256(seed[:]); hex.EncodeToString(hash[:]) != p.seedHash {
		return newViolationf(RuleDraw, "the packet's seed does not match its seed_hash")
	}
	p.seed = &seed
	return nil
}

func (s *shardState) checkShareClaimed(event *decodedEvent, e *domain.ShareClaimed) *Violation {
	p, now := event.packet, event.At.UnixMicro()
	_, isRecipient := p.recipients[event.saga.id.user]
	switch {
	case event.saga.hasAny(flagClaimed):
		return newViolationf(RuleSaga, "%q has a claim on this packet already", e.User)
	case p.Closed != "" || now >= p.expiresAt || now < p.startsAt:
		return newViolationf(RulePacket, "the packet was not open at that time")
	case p.ClaimedCount == p.count:
		return newViolationf(RulePacket, "no share was left")
	case p.recipients != nil && !isRecipient:
		return newViolationf(RulePacket, "%q is not a recipient", e.User)
	case e.Sender != p.sender || e.Currency != p.currency || e.CouponTTLSeconds != p.couponTTL || !e.ClaimedAt.Equal(event.At):
		return newViolationf(RulePacket, "sender_id, currency or coupon_ttl_seconds differs from the packet, or claimed_at from the event's time")
	case e.Draw != p.Draws+1:
		return newViolationf(RuleDraw, "draw is %d, expected %d", e.Draw, p.Draws+1)
	}
	if violation := s.checkShare(p, e.Draw, drawRecord{event.Position, e.Amount, p.unclaimedAmount(), p.count - p.ClaimedCount}); violation != nil {
		return violation
	}
	p.Draws++
	p.ClaimedAmount += e.Amount
	p.ClaimedCount++
	if p.ClaimedCount == p.count {
		p.EmptiedAt = e.ClaimedAt
	}
	s.report.Claims++
	return cmp.Or(s.recordStep(event, flagClaimed, 0, 0), s.checkSameDraw(event, e.Draw, e.ClaimedAt), s.checkSamePrize(event, e.Sender, time.Duration(e.CouponTTLSeconds)*time.Second))
}

func (s *shardState) checkShare(p *packet, number int64, draw drawRecord) *Violation {
	expected := p.amount / p.count
	switch {
	case !p.isLucky:
	case p.seed != nil:
		expected = RecomputeDraw(*p.seed, number, draw.remainingAmount, draw.remainingShareCount, p.maxShare)
		s.report.Draws++
	default:
		if minAmount, maxAmount := computeShareBounds(draw.remainingAmount, draw.remainingShareCount, p.maxShare); draw.amount < minAmount || draw.amount > maxAmount {
			return newViolationf(RuleDraw, "the share is %d, and no seed gives one outside %d to %d", draw.amount, minAmount, maxAmount)
		}
		p.unverifiedDraws = append(p.unverifiedDraws, draw)
		return nil
	}
	if draw.amount != expected {
		return newViolationf(RuleDraw, "the share is %d, and draw %d of this packet is %d", draw.amount, number, expected)
	}
	return nil
}

func (s *shardState) checkPacketClosed(event *decodedEvent, e *domain.PacketClosed) *Violation {
	p := event.packet
	switch {
	case e.Cause != domain.Cancelled && e.Cause != domain.Expired, p.Closed == domain.Cancelled, p.Closed == e.Cause:
		return newViolationf(RulePacket, "a packet that is %q cannot become %q", cmp.Or(p.Closed, domain.Open), e.Cause)
	case e.Cause == domain.Expired && event.At.UnixMicro() < p.expiresAt:
		return newViolationf(RulePacket, "the packet was expired before its expires_at")
	case e.Refund != p.unclaimedAmount():
		return newViolationf(RulePacket, "refund is %d, but the unclaimed amount is %d", e.Refund, p.unclaimedAmount())
	}
	p.Closed = e.Cause
	s.expectRefund(event, e.Refund)
	return nil
}

func (s *shardState) expectRefund(event *decodedEvent, amount int64) {
	if p := event.packet; amount > 0 {
		p.RefundedAmount += amount
		s.pendingRefund = &domain.Refunded{
			Share: domain.Share{Packet: event.share.Packet, User: p.sender, Currency: p.currency, Amount: amount}, Cause: p.Closed,
		}
	}
}

func (s *shardState) checkPacketFinished(event *decodedEvent, e *domain.PacketFinished) *Violation {
	p := event.packet
	if s.pendingFinish != p {
		return newViolationf(RulePacket, "only %d of %d is paid or refunded", p.PaidAmount+p.RefundedAmount, p.amount)
	}
	expected := domain.PacketFinished{
		Packet: e.Packet, Sender: p.sender, Currency: p.currency, Status: p.Closed, Paid: p.PaidAmount, Refunded: p.RefundedAmount, Seed: e.Seed,
	}
	if p.PaidCount == p.count && p.Closed != domain.Cancelled {
		expected.Status = domain.SoldOut
	}
	if p.PaidCount == p.count && p.isLucky {
		expected.Luckiest = p.LargestShare.User
	}
	if *e != expected {
		return newViolationf(RulePacket, "expected the status %s with %d paid, %d refunded to %q and luckiest_user_id %q",
			expected.Status, expected.Paid, expected.Refunded, expected.Sender, expected.Luckiest)
	}
	seed, err := hex.DecodeString(e.Seed)
	if err != nil || len(seed) != len(p.seed) {
		return newViolationf(RuleDraw, "the seed is not 64 hex digits")
	}
	if violation := p.verifySeed([32]byte(seed)); violation != nil {
		return violation
	}
	for i, draw := range p.unverifiedDraws {
		if violation := s.checkShare(p, int64(i+1), draw); violation != nil {
			violation.Type, violation.Stream = domain.ShareClaimed{}.Type(), event.Stream
			return violation.withLocation(s.number, draw.position)
		}
	}
	p.Seed = e.Seed
	s.pendingFinish = nil
	delete(s.packets, event.serial)
	return nil
}
