package domain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

var (
	couponExpiry       = newYear.Add(time.Minute)
	beforeCouponExpiry = couponExpiry.Add(-time.Microsecond)

	couponWon      = domain.WinnerNotified{Share: testShare, Sender: "alice", CouponExpiresAt: couponExpiry}
	couponRedeemed = domain.CouponRedeemed{Share: testShare, Reference: "order-1"}
	couponExpired  = domain.CouponExpired{Share: testShare, Sender: "alice"}
)

func TestHistoryCoupon_DerivesStatus(t *testing.T) {
	for name, test := range map[string]struct {
		history           domain.History
		now               time.Time
		expectedStatus    domain.CouponStatus
		expectedReference string
	}{
		"before expiry":                  {domain.History{couponWon}, beforeCouponExpiry, domain.CouponIsActive, ""},
		"at expiry, not yet recorded":    {domain.History{couponWon}, couponExpiry, domain.CouponIsExpired, ""},
		"expiry recorded, clock earlier": {domain.History{couponWon, couponExpired}, beforeCouponExpiry, domain.CouponIsExpired, ""},
		"redeemed, then expiry time":     {domain.History{couponWon, couponRedeemed}, couponExpiry, domain.CouponIsRedeemed, "order-1"},
	} {
		t.Run(name, func(t *testing.T) {
			coupon, found := test.history.GetCoupon(test.now)
			require.True(t, found)
			require.Equal(t, domain.WonCoupon{
				Share: testShare, Sender: "alice", Status: test.expectedStatus, ExpiresAt: couponExpiry, Reference: test.expectedReference,
			}, coupon)
		})
	}
}

func TestRedeem(t *testing.T) {
	for name, test := range map[string]struct {
		isFrozen      bool
		now           time.Time
		expectedEvent domain.Event // for an unredeemed coupon
		expectedErr   error
	}{
		"before expiry":    {false, beforeCouponExpiry, couponRedeemed, nil},
		"at expiry":        {false, couponExpiry, nil, domain.ErrExpired},
		"frozen":           {true, beforeCouponExpiry, nil, domain.ErrAccountFrozen},
		"frozen at expiry": {true, couponExpiry, nil, domain.ErrExpired},
	} {
		t.Run(name, func(t *testing.T) {
			redeem := func(history domain.History) (domain.Event, error) {
				return newAccount(domain.Wallet{}, test.isFrozen).Redeem(history, "order-1", test.now)
			}
			runDecisionCases(t, redeem, decisionCases{
				"unredeemed":          {domain.History{couponWon}, test.expectedEvent, test.expectedErr},
				"same reference":      {domain.History{couponWon, couponRedeemed}, nil, nil},
				"different reference": {domain.History{couponWon, domain.CouponRedeemed{Share: testShare, Reference: "order-2"}}, nil, domain.ErrAlreadyRedeemed},
				"expiry recorded":     {domain.History{couponWon, couponExpired}, nil, domain.ErrExpired},
				"payout in flight":    {domain.History{quotaReserved, couponIssued}, nil, domain.ErrNotFound},
				"cash prize":          {domain.History{winnerNotified}, nil, domain.ErrNotFound},
			})
		})
	}
}

func TestExpireCoupon(t *testing.T) {
	for name, test := range map[string]struct {
		now           time.Time
		expectedEvent domain.Event // for an unredeemed coupon
		expectedErr   error
	}{
		"before expiry": {beforeCouponExpiry, nil, domain.ErrNotDue},
		"at expiry":     {couponExpiry, couponExpired, nil},
	} {
		t.Run(name, func(t *testing.T) {
			expire := func(history domain.History) (domain.Event, error) { return domain.ExpireCoupon(history, test.now) }
			runDecisionCases(t, expire, decisionCases{
				"unredeemed":      {domain.History{couponWon}, test.expectedEvent, test.expectedErr},
				"redeemed":        {domain.History{couponWon, couponRedeemed}, nil, nil},
				"already expired": {domain.History{couponWon, couponExpired}, nil, nil},
				"empty history":   {nil, nil, domain.ErrOutOfOrder},
				"cash prize":      {domain.History{winnerNotified}, nil, domain.ErrOutOfOrder},
			})
		})
	}
}

func TestReturnCouponValue_IsIdempotent(t *testing.T) {
	history := domain.History{couponClaim, shareDeducted}
	returned := domain.ReturnCouponValue(couponExpired, history)
	require.Equal(t, domain.CouponValueReturned{Share: testShare, Sender: "alice"}, returned)
	require.Nil(t, domain.ReturnCouponValue(couponExpired, append(history, returned)))
}
