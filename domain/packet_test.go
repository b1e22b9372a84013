package domain_test

import (
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

var newYear = time.Date(2027, 2, 5, 16, 0, 0, 0, time.UTC)

func newFundedAccount(t require.TestingT, amount int64) *domain.Account {
	alice := domain.NewAccount("alice", domain.AccountState{})
	deposited, err := alice.Deposit("CNY", amount, domain.DefaultRules())
	require.NoError(t, err)
	alice.Apply(deposited)
	return alice
}

func sendPacket(sender *domain.Account, kind domain.Kind, amount, count int64) (*domain.Packet, error) {
	spec := domain.PacketSpec{Sender: "alice", Kind: kind, Amount: amount, Count: count}.WithDefaults()
	debited, sent, err := sender.Send(domain.SendPacketParams{Spec: spec}, domain.DefaultRules(), newYear, 20270205)
	if err != nil {
		return nil, err
	}
	sender.Apply(debited)
	return domain.NewPacket(domain.PacketState{Sent: sent}, domain.Secret{}), nil
}

// In any order of claims, payouts, reversals, expiry and cancellation, the whole amount is paid or refunded, and
// the packet finishes exactly when no payout is in flight.
func TestPacket_ConservesAmount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.Int64Range(1, 6).Draw(t, "count")
		amount := count * rapid.Int64Range(1, 20_000).Draw(t, "mean")
		alice := newFundedAccount(t, amount)
		p, err := sendPacket(alice, rapid.SampledFrom([]domain.Kind{domain.Lucky, domain.Equal}).Draw(t, "kind"), amount, count)
		require.NoError(t, err)
		now, paid := newYear, int64(0)
		var pendingClaims []domain.History
		applyEvent := func(event domain.Event, err error) domain.Event {
			require.NoError(t, err)
			if event != nil {
				require.False(t, p.State().IsFinal(), "%T after the last event", event)
				p.Apply(event)
				if refund, ok := p.Refund(event); ok {
					alice.Apply(refund)
				}
				if finished, ok := p.Finish(now); ok {
					p.Apply(finished)
				}
			}
			return event
		}
		finishPayout := func(i int, reverse bool) {
			history := pendingClaims[i]
			pendingClaims = append(pendingClaims[:i], pendingClaims[i+1:]...)
			history = append(history, applyEvent(p.DeductShare(history)))
			failure, _ := history.GetOutcome(domain.StepDeduct)
			if failure == nil && !reverse {
				paid += applyEvent(domain.PayClaim(history)).(domain.ClaimPaid).Amount
				return
			}
			if failure == nil {
				history = append(history, applyEvent(domain.RestoreShare(history)))
			}
			applyEvent(p.ReverseClaim(history, domain.Failure{}))
		}
		for i := range rapid.IntRange(0, 30).Draw(t, "actionCount") {
			switch action := rapid.IntRange(0, 19).Draw(t, "action"); {
			case action < 10:
				claimed, err := p.Claim(domain.ClaimParams{User: domain.UserID(fmt.Sprint("user", i))}, now)
				require.Equal(t, p.State().GetStatus(now) == domain.Open, err == nil)
				if err == nil {
					require.True(t, claimed.Amount >= 1 && claimed.Amount <= 20_000)
					pendingClaims = append(pendingClaims, domain.History{applyEvent(claimed, nil)})
				}
			case action < 18 && len(pendingClaims) > 0:
				finishPayout(rapid.IntRange(0, len(pendingClaims)-1).Draw(t, "claimIndex"), action < 14)
			case action == 18:
				now = p.State().Sent.ExpiresAt
				applyEvent(p.Expire(now))
			case action == 19 && !p.State().IsFinal():
				applyEvent(p.Cancel("a test"))
			}
		}
		now = p.State().Sent.ExpiresAt
		applyEvent(p.Expire(now))
		for len(pendingClaims) > 0 {
			require.False(t, p.State().IsFinal())
			finishPayout(0, false)
		}
		require.True(t, p.State().IsFinal())
		require.Equal(t, paid, p.State().Counters.DeductedAmount)
		require.Equal(t, amount, paid+alice.State().GetWallet("CNY").Available)
	})
}

func TestLuckiest_EarlierDrawWinsTie(t *testing.T) {
	p, err := sendPacket(newFundedAccount(t, 3), domain.Lucky, 3, 3)
	require.NoError(t, err)
	var claims []domain.History
	for _, user := range []domain.UserID{"first", "second", "third"} {
		claimed, err := p.Claim(domain.ClaimParams{User: user}, newYear)
		require.NoError(t, err)
		p.Apply(claimed)
		claims = append(claims, domain.History{claimed, domain.ShareDeducted{Share: claimed.Share}})
	}
	for _, i := range []int{1, 0, 2} {
		require.Empty(t, p.State().Luckiest(), "nobody is luckiest until all are paid")
		paid, err := domain.PayClaim(claims[i])
		require.NoError(t, err)
		p.Apply(paid)
	}
	require.EqualValues(t, "first", p.State().Luckiest())
}

func TestPacket_ExpiresExactlyAtExpiresAt(t *testing.T) {
	p, err := sendPacket(newFundedAccount(t, 10), domain.Equal, 10, 2)
	require.NoError(t, err)
	expiresAt := newYear.Add(24 * time.Hour)

	_, err = p.Expire(expiresAt.Add(-time.Microsecond))
	require.ErrorIs(t, err, domain.ErrNotDue)
	_, err = p.Claim(domain.ClaimParams{User: "bob"}, expiresAt.Add(-time.Microsecond))
	require.NoError(t, err)
	_, err = p.Claim(domain.ClaimParams{User: "bob"}, expiresAt)
	require.ErrorIs(t, err, domain.ErrExpired)
}

func TestDeposit_ReservesCapacityForRefunds(t *testing.T) {
	alice := newFundedAccount(t, domain.MaxAmount)
	_, err := sendPacket(alice, domain.Equal, 100, 1)
	require.NoError(t, err)

	_, err = alice.Deposit("CNY", 1, domain.DefaultRules())

	require.ErrorIs(t, err, domain.ErrLimitExceeded)
}

func TestSend_RejectsSentAmountAboveMaxAmount(t *testing.T) {
	alice := newFundedAccount(t, domain.MaxAmount)
	rules := domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {MaxShare: domain.MaxAmount}}}
	params := domain.SendPacketParams{Spec: domain.PacketSpec{Kind: domain.Equal, Amount: domain.MaxAmount, Count: 1}.WithDefaults()}
	debited, _, err := alice.Send(params, rules, newYear, 20270205)
	require.NoError(t, err)
	alice.Apply(debited)
	alice.Apply(domain.Refunded{Share: debited.Share})

	_, _, err = alice.Send(params, rules, newYear, 20270206)

	require.ErrorIs(t, err, domain.ErrLimitExceeded)
}

// Nodes disagree about the day while a change of time zone is rolled out.
func TestQuotas_DoNotResetWhenDayDecreases(t *testing.T) {
	const today, yesterday = 20270206, 20270205
	alice := newFundedAccount(t, 1000)
	rules := domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {DailySent: 200, DailyReceived: 200}}}
	params := domain.SendPacketParams{Spec: domain.PacketSpec{Kind: domain.Equal, Amount: 100, Count: 1}.WithDefaults()}
	claim := domain.ShareClaimed{Share: domain.Share{Currency: "CNY", Amount: 100}}
	for _, day := range []domain.Day{today, yesterday} {
		debited, _, err := alice.Send(params, rules, newYear, day)
		require.NoError(t, err)
		require.EqualValues(t, today, debited.Day)
		alice.Apply(debited)
		reserved := alice.ReserveQuota(claim, rules.GetLimits("CNY"), day)
		require.Equal(t, domain.QuotaReserved{Share: claim.Share, Day: today}, reserved)
		alice.Apply(reserved)
	}

	_, _, err := alice.Send(params, rules, newYear, today)
	require.ErrorIs(t, err, domain.ErrLimitExceeded)
	require.IsType(t, domain.PayoutRefused{}, alice.ReserveQuota(claim, rules.GetLimits("CNY"), today))
}

func TestPacketID_IncreasesAndEncodesShard(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shard := rapid.IntRange(0, domain.Shards-1).Draw(t, "shard")
		at := newYear.Add(time.Duration(rapid.Int64Range(0, 3e15).Draw(t, "micros")) * time.Microsecond)
		id := domain.NewPacketID(shard, at)

		require.NoError(t, id.Check("id"))
		require.Equal(t, shard, id.Shard())
		require.Greater(t, domain.NewSerial(0, at.Add(time.Microsecond)), domain.NewSerial(shard, at))
	})
}

// An account's shard is part of the stored format.
func TestUserShard_MatchesTestVectors(t *testing.T) {
	require.Equal(t, 0x2b%64, domain.UserID("alice").Shard()) // printf alice | sha256sum
	require.Equal(t, 0x81%64, domain.UserID("bob").Shard())
}

// An id has one canonical form, and encodes the shard and the time from which it was created.
func FuzzIDs(f *testing.F) {
	for i, digits := range []string{"1", "01", "-1", "+1", "9223372036854775807", "9223372036854775808", "1_0", "１", ""} {
		f.Add(digits, uint8(9*i), uint64(999*i))
	}
	f.Fuzz(func(t *testing.T, digits string, shard uint8, micros uint64) {
		n, _ := new(big.Int).SetString(digits, 10)
		valid := n != nil && n.Sign() > 0 && n.IsInt64() && n.String() == digits
		packet, withdrawal := domain.PacketID("RP_"+digits), domain.WithdrawalID("WD_"+digits)
		serial, ok := withdrawal.Serial()
		require.Equal(t, valid, ok)
		require.Equal(t, valid, packet.Check("id") == nil)
		require.True(t, !valid || serial == n.Int64())
		require.True(t, packet.Shard() >= 0 && packet.Shard() < domain.Shards && packet.Shard() == withdrawal.Shard())
		require.ErrorIs(t, domain.PacketID(withdrawal).Check("id"), domain.ErrInvalid)

		shardIndex := int(shard % domain.Shards)
		at := newYear.Add(time.Duration(micros%(1<<52)) * time.Microsecond) // 142 years
		require.Equal(t, shardIndex, domain.NewPacketID(shardIndex, at).Shard())
		require.Equal(t, at, domain.GetSerialTime(domain.NewSerial(shardIndex, at)))
	})
}

func TestWithTTLs_DefaultsOnlyAbsentValues(t *testing.T) {
	base := domain.PacketSpec{Sender: "alice", Kind: domain.Lucky, Amount: 1, Count: 1, Prize: domain.Coupon}
	spec := base.WithTTLs(nil, new(int64(7))).WithDefaults()
	require.NoError(t, spec.Check())
	require.Equal(t, []int64{domain.DefaultTTLSeconds, 7}, []int64{spec.TTLSeconds, spec.CouponTTLSeconds})
	require.ErrorContains(t, base.WithTTLs(new(int64), nil).WithDefaults().Check(), ": ttl_seconds must be from 1")
	require.ErrorContains(t, base.WithTTLs(nil, new(int64)).WithDefaults().Check(), ": coupon_ttl_seconds must be from 1")
}

func TestCheckReadable_AcceptsListedOrHeldCurrency(t *testing.T) {
	rules, account := domain.DefaultRules(), &domain.AccountState{Wallets: []domain.Wallet{{Currency: "GEM", Deposited: 1}}}
	require.NoError(t, rules.CheckReadable("CNY", account))
	require.NoError(t, rules.CheckReadable("GEM", account))
	require.ErrorIs(t, rules.CheckReadable("CYN", account), domain.ErrInvalid)
}
