package domain_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The events of one payout. emptyShare is what a compensation records if its step has not run.
var (
	testShare   = domain.Share{Packet: "RP_64", User: "bob", Currency: "CNY", Amount: 10}
	emptyShare  = domain.Share{Packet: "RP_64", User: "bob", Currency: "CNY"}
	testFailure = domain.Failure{Step: domain.StepNotify, Reason: domain.ReasonAppRejected}

	cashClaim   = domain.ShareClaimed{Share: testShare, Draw: 3, Sender: "alice", ClaimedAt: newYear}
	couponClaim = domain.ShareClaimed{Share: testShare, Draw: 3, Sender: "alice", ClaimedAt: newYear, CouponTTLSeconds: 60}

	quotaReserved   = domain.QuotaReserved{Share: testShare, Day: winnerDay}
	quotaReleased   = domain.QuotaReleased{Share: testShare, Day: winnerDay}
	shareDeducted   = domain.ShareDeducted{Share: testShare}
	shareRestored   = domain.ShareRestored{Share: testShare}
	couponIssued    = domain.CouponIssued{Share: testShare}
	couponRevoked   = domain.CouponRevoked{Share: testShare}
	winnerNotified  = domain.WinnerNotified{Share: testShare, Sender: "alice"}
	failureNotified = domain.FailureNotified{Share: testShare, Failure: testFailure}
	claimPaid       = domain.ClaimPaid{Share: testShare, Draw: 3, ClaimedAt: newYear}
	claimReversed   = domain.ClaimReversed{Share: testShare, Failure: testFailure, Draw: 3, ClaimedAt: newYear}
)

// decisionCases maps a subtest name to a history and the expected result of a decision on it.
type decisionCases map[string]struct {
	history       domain.History
	expectedEvent domain.Event
	expectedErr   error
}

// runDecisionCases runs each case in both orders, because a History is unordered.
func runDecisionCases(t *testing.T, decide func(domain.History) (domain.Event, error), cases decisionCases) {
	t.Helper()
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			reversedHistory := slices.Clone(test.history)
			slices.Reverse(reversedHistory)
			for _, history := range []domain.History{test.history, reversedHistory} {
				event, err := decide(history)
				require.ErrorIs(t, err, test.expectedErr)
				require.Equal(t, test.expectedEvent, event)
			}
		})
	}
}

func newRejection(step domain.Step, reason string) domain.PayoutRefused {
	return domain.PayoutRefused{Share: testShare, Step: step, Reason: reason}
}

func newAccount(wallet domain.Wallet, isFrozen bool) *domain.Account {
	wallet.Currency = "CNY"
	return domain.NewAccount("bob", domain.AccountState{Frozen: isFrozen, Wallets: []domain.Wallet{wallet}})
}

// newClosedPacket returns an open packet if cause is empty.
func newClosedPacket(cause domain.Status) *domain.Packet {
	return domain.NewPacket(domain.PacketState{Counters: domain.PacketCounters{Closed: cause}}, domain.Secret{})
}

func TestReserveQuota(t *testing.T) {
	quotaExceeded := newRejection(domain.StepReserve, domain.ReasonQuota)
	for name, test := range map[string]struct {
		wallet   domain.Wallet
		isFrozen bool
		expected domain.Event
	}{
		"unused quota":               {domain.Wallet{}, false, quotaReserved},
		"share reaches the quota":    {domain.Wallet{Day: winnerDay, DayReceived: 90}, false, quotaReserved},
		"share exceeds the quota":    {domain.Wallet{Day: winnerDay, DayReceived: 91}, false, quotaExceeded},
		"earlier day is reset":       {domain.Wallet{Day: winnerDay - 1, DayReceived: 100}, false, quotaReserved},
		"later day is not reset":     {domain.Wallet{Day: winnerDay + 1, DayReceived: 100}, false, quotaExceeded},
		"freeze overrides the quota": {domain.Wallet{Day: winnerDay, DayReceived: 100}, true, newRejection(domain.StepReserve, domain.ReasonFrozen)},
	} {
		t.Run(name, func(t *testing.T) {
			account := newAccount(test.wallet, test.isFrozen)
			require.Equal(t, test.expected, account.ReserveQuota(cashClaim, domain.Limits{DailyReceived: 100}, winnerDay))
			require.Equal(t, newAccount(test.wallet, test.isFrozen), account, "a decision must not modify state")
		})
	}
}

func TestDeductShare(t *testing.T) {
	rejection := domain.ShareRefused(newRejection(domain.StepDeduct, domain.ReasonCancelled))
	for cause, expected := range map[domain.Status]domain.Event{"": shareDeducted, domain.Expired: shareDeducted, domain.Cancelled: rejection} {
		t.Run("closed="+string(cause), func(t *testing.T) {
			runDecisionCases(t, newClosedPacket(cause).DeductShare, decisionCases{
				"claimed":     {domain.History{cashClaim}, expected, nil},
				"not claimed": {nil, nil, domain.ErrOutOfOrder},
			})
		})
	}
}

func TestIssueCoupon(t *testing.T) {
	capExceeded := newRejection(domain.StepCoupon, domain.ReasonBalanceCap)
	for name, test := range map[string]struct {
		claim           domain.ShareClaimed
		wallet          domain.Wallet
		rejectionReason string
		expected        domain.Event
	}{
		"cash reaches MaxBalance":    {cashClaim, domain.Wallet{Available: 80, Pending: 10}, "", couponIssued},
		"cash exceeds MaxBalance":    {cashClaim, domain.Wallet{Available: 80, Pending: 11}, "", capExceeded},
		"coupon ignores MaxBalance":  {couponClaim, domain.Wallet{Available: 500}, "", couponIssued},
		"coupon reaches MaxAmount":   {couponClaim, domain.Wallet{Deposited: domain.MaxAmount - 12, ReceivedAmount: 1, Pending: 1}, "", couponIssued},
		"coupon exceeds MaxAmount":   {couponClaim, domain.Wallet{Deposited: domain.MaxAmount - 11, ReceivedAmount: 1, Pending: 1}, "", capExceeded},
		"issuer's reason is primary": {cashClaim, domain.Wallet{Available: 500}, domain.ReasonIssuerRefused, newRejection(domain.StepCoupon, domain.ReasonIssuerRefused)},
	} {
		t.Run(name, func(t *testing.T) {
			issue := func(history domain.History) (domain.Event, error) {
				return newAccount(test.wallet, false).IssueCoupon(test.claim, history, domain.Limits{MaxBalance: 100}, test.rejectionReason)
			}
			runDecisionCases(t, issue, decisionCases{
				"reserved":     {domain.History{quotaReserved}, test.expected, nil},
				"not reserved": {nil, nil, domain.ErrOutOfOrder},
			})
		})
	}
}

func TestNotifyWinner(t *testing.T) {
	now := newYear.Add(time.Hour)
	for name, test := range map[string]struct {
		claim           domain.ShareClaimed
		rejectionReason string
		expected        domain.Event
	}{
		"cash has no expiry":                {cashClaim, "", winnerNotified},
		"coupon TTL starts at notification": {couponClaim, "", domain.WinnerNotified{Share: testShare, Sender: "alice", CouponExpiresAt: now.Add(time.Minute)}},
		"app rejects":                       {cashClaim, domain.ReasonAppRejected, newRejection(domain.StepNotify, domain.ReasonAppRejected)},
	} {
		t.Run(name, func(t *testing.T) {
			notify := func(history domain.History) (domain.Event, error) {
				return domain.NotifyWinner(test.claim, history, test.rejectionReason, now)
			}
			runDecisionCases(t, notify, decisionCases{
				"issued":     {domain.History{quotaReserved, couponIssued}, test.expected, nil},
				"not issued": {domain.History{quotaReserved}, nil, domain.ErrOutOfOrder},
			})
		})
	}
}

func TestReleaseQuota(t *testing.T) {
	release := func(history domain.History) (domain.Event, error) { return domain.ReleaseQuota(cashClaim, history) }
	runDecisionCases(t, release, decisionCases{
		"reserved":           {domain.History{quotaReserved}, quotaReleased, nil},
		"not reserved":       {nil, domain.QuotaReleased{Share: emptyShare}, nil},
		"already released":   {domain.History{quotaReserved, quotaReleased}, nil, nil},
		"coupon not revoked": {domain.History{quotaReserved, couponIssued}, nil, domain.ErrOutOfOrder},
		"coupon revoked":     {domain.History{quotaReserved, couponIssued, couponRevoked}, quotaReleased, nil},
	})
}

func TestRestoreShare(t *testing.T) {
	runDecisionCases(t, domain.RestoreShare, decisionCases{
		"deducted":         {domain.History{cashClaim, shareDeducted}, shareRestored, nil},
		"not deducted":     {domain.History{cashClaim}, domain.ShareRestored{Share: emptyShare}, nil},
		"already restored": {domain.History{cashClaim, shareDeducted, shareRestored}, nil, nil},
		"already reversed": {domain.History{cashClaim, claimReversed}, nil, nil},
		"not claimed":      {nil, nil, domain.ErrOutOfOrder},
		"paid":             {domain.History{cashClaim, shareDeducted, claimPaid}, nil, domain.ErrOutOfOrder},
	})
}

func TestRevokeCoupon(t *testing.T) {
	revoke := func(history domain.History) (domain.Event, error) { return domain.RevokeCoupon(cashClaim, history) }
	runDecisionCases(t, revoke, decisionCases{
		"issued":          {domain.History{quotaReserved, couponIssued}, couponRevoked, nil},
		"not issued":      {domain.History{quotaReserved}, domain.CouponRevoked{Share: emptyShare}, nil},
		"already revoked": {domain.History{quotaReserved, couponIssued, couponRevoked}, nil, nil},
		"winner notified": {domain.History{quotaReserved, couponIssued, winnerNotified}, nil, domain.ErrOutOfOrder},
	})
}

func TestNotifyFailure(t *testing.T) {
	notify := func(history domain.History) (domain.Event, error) {
		return domain.NotifyFailure(cashClaim, history, testFailure)
	}
	runDecisionCases(t, notify, decisionCases{
		"compensated":      {domain.History{quotaReserved, quotaReleased}, failureNotified, nil},
		"already notified": {domain.History{failureNotified}, nil, nil},
		"winner notified":  {domain.History{quotaReserved, couponIssued, winnerNotified}, nil, domain.ErrOutOfOrder},
	})
}

func TestPayClaim(t *testing.T) {
	runDecisionCases(t, domain.PayClaim, decisionCases{
		"deducted":     {domain.History{cashClaim, shareDeducted}, claimPaid, nil},
		"already paid": {domain.History{cashClaim, shareDeducted, claimPaid}, nil, nil},
		"not claimed":  {nil, nil, domain.ErrOutOfOrder},
		"not deducted": {domain.History{cashClaim}, nil, domain.ErrOutOfOrder},
		"restored":     {domain.History{cashClaim, shareDeducted, shareRestored}, nil, domain.ErrOutOfOrder},
	})
}

func TestReverseClaim(t *testing.T) {
	for cause, isRefunded := range map[domain.Status]bool{"": false, domain.Expired: true, domain.Cancelled: true} {
		t.Run("closed="+string(cause), func(t *testing.T) {
			expected := claimReversed
			expected.ToSender = isRefunded
			reverse := func(history domain.History) (domain.Event, error) {
				return newClosedPacket(cause).ReverseClaim(history, testFailure)
			}
			runDecisionCases(t, reverse, decisionCases{
				"not deducted":     {domain.History{cashClaim}, expected, nil},
				"restored":         {domain.History{cashClaim, shareDeducted, shareRestored}, expected, nil},
				"already reversed": {domain.History{cashClaim, claimReversed}, nil, nil},
				"not claimed":      {nil, nil, domain.ErrOutOfOrder},
				"not restored":     {domain.History{cashClaim, shareDeducted}, nil, domain.ErrOutOfOrder},
				"paid":             {domain.History{cashClaim, shareDeducted, claimPaid}, nil, domain.ErrOutOfOrder},
			})
		})
	}
}

func TestHistoryOutcome(t *testing.T) {
	couponRejected := newRejection(domain.StepCoupon, domain.ReasonBalanceCap)
	deductRejected := domain.ShareRefused(newRejection(domain.StepDeduct, domain.ReasonCancelled))
	for name, test := range map[string]struct {
		step           domain.Step
		history        domain.History
		isDecided      bool
		expectedReason string // empty if no failure is expected
	}{
		"empty history":               {domain.StepReserve, nil, false, ""},
		"succeeded":                   {domain.StepReserve, domain.History{quotaReserved}, true, ""},
		"succeeded, then compensated": {domain.StepDeduct, domain.History{shareDeducted, shareRestored}, true, ""},
		"rejected on the account":     {domain.StepCoupon, domain.History{couponRejected, quotaReleased}, true, domain.ReasonBalanceCap},
		"rejected on the packet":      {domain.StepDeduct, domain.History{deductRejected}, true, domain.ReasonCancelled},
		"another step was rejected":   {domain.StepNotify, domain.History{couponRejected}, false, ""},
		"reserve after release":       {domain.StepReserve, domain.History{quotaReleased}, true, domain.ReasonUndoneFirst},
		"deduct after restore":        {domain.StepDeduct, domain.History{shareRestored}, true, domain.ReasonUndoneFirst},
		"deduct after reversal":       {domain.StepDeduct, domain.History{claimReversed}, true, domain.ReasonUndoneFirst},
		"issue after revoke":          {domain.StepCoupon, domain.History{couponRevoked}, true, domain.ReasonUndoneFirst},
		"issue after release":         {domain.StepCoupon, domain.History{quotaReleased}, true, domain.ReasonUndoneFirst},
		"notify after revoke":         {domain.StepNotify, domain.History{couponRevoked}, true, domain.ReasonUndoneFirst},
		"notify after release":        {domain.StepNotify, domain.History{quotaReleased}, true, domain.ReasonUndoneFirst},
		"notify after failure":        {domain.StepNotify, domain.History{failureNotified}, true, domain.ReasonUndoneFirst},
	} {
		t.Run(name, func(t *testing.T) {
			var expected *domain.Failure
			if test.expectedReason != "" {
				expected = &domain.Failure{Step: test.step, Reason: test.expectedReason}
			}
			failure, isDecided := test.history.GetOutcome(test.step)
			require.Equal(t, test.isDecided, isDecided)
			require.Equal(t, expected, failure)
		})
	}
}
