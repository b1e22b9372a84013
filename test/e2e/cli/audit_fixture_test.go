package cli_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// A fixture is a ledger with every event type. No saga worker runs, so each payout stays at the step where
// newFixture leaves it.
type fixture struct {
	*testnode.Cluster
	node *testnode.Node
	t    *testing.T

	lucky, cancelled, coupons, live string // packets
}

// User ids that require escaping.
const (
	sender      = "小明🧧"
	formulaUser = `=HYPERLINK("x") a/b`
)

var operator = commands.Metadata{Actor: "operator", Trace: "0af7651916cd43dd8448eb211c80319c"}

func newFixture(t *testing.T) *fixture {
	s := &fixture{Cluster: testnode.New(t), t: t}
	s.node = s.StartNode(testnode.WithRoles(server.API))
	n, ctx := s.node, t.Context()
	payoutActions := []*commands.PayoutAction{commands.Reserve, commands.Deduct, commands.Issue, commands.Notify, commands.Pay}

	s.lucky = n.SendPacket(sender, "lucky", 10_000, 3, testnode.M{"message": "恭喜发财\n🧧"})
	s.executeActions(s.claimShare(s.lucky, "ann"), commands.PayoutStep{}, payoutActions...)
	s.executeActions(s.claimShare(s.lucky, "rejected"), commands.PayoutStep{}, payoutActions[:3]...)
	s.executeActions(s.claimShare(s.lucky, "rejected"), commands.PayoutStep{RejectionReason: domain.ReasonAppRejected, Failure: &domain.Failure{Step: domain.StepNotify, Reason: domain.ReasonAppRejected}},
		commands.Notify, commands.Revoke, commands.Restore, commands.Release, commands.NotifyFailure, commands.Reverse)
	claimBeforeFreeze := s.claimShare(s.lucky, "icy")
	n.PostAdminAction("/v1/accounts/icy/freeze")
	s.executeActions(claimBeforeFreeze, commands.PayoutStep{Failure: &domain.Failure{Step: domain.StepReserve, Reason: domain.ReasonFrozen}},
		commands.Reserve, commands.NotifyFailure, commands.Reverse)
	n.PostAdminAction("/v1/accounts/icy/unfreeze")
	s.executeActions(s.claimShare(s.lucky, "early"), commands.PayoutStep{Failure: &domain.Failure{Step: domain.StepReserve, Reason: domain.ReasonUndoneFirst}},
		commands.Release, commands.Reserve, commands.NotifyFailure, commands.Reverse)
	s.executeActions(s.claimShare(s.lucky, formulaUser), commands.PayoutStep{}, payoutActions...)
	s.executeActions(s.claimShare(s.lucky, "bob"), commands.PayoutStep{}, payoutActions...)

	s.cancelled = n.SendPacket("carl", "equal", 300, 3, testnode.M{"recipients": []string{"dora", "x", "y"}})
	claimBeforeCancel := s.claimShare(s.cancelled, "dora")
	n.PostAdminAction("/v1/packets/" + s.cancelled + "/cancel")
	s.executeActions(claimBeforeCancel, commands.PayoutStep{Failure: &domain.Failure{Step: domain.StepDeduct, Reason: domain.ReasonCancelled}},
		commands.Reserve, commands.Deduct, commands.Release, commands.NotifyFailure, commands.Reverse)

	s.coupons = n.SendPacket("shop", "equal", 1500, 3, testnode.M{"prize": "coupon", "coupon_ttl_seconds": 3600, "ttl_seconds": 3600})
	s.executeActions(s.claimShare(s.coupons, "spender"), commands.PayoutStep{}, payoutActions...)
	s.executeActions(s.claimShare(s.coupons, "sleeper"), commands.PayoutStep{}, payoutActions...)
	require.NoError(t, testenv.RetryTransient(func() error {
		_, _, err := n.Commands.RedeemCoupon(ctx, operator, "spender", domain.PacketID(s.coupons), "order 1")
		return err
	}))

	s.AdvanceClock(24 * time.Hour)
	require.NoError(t, testenv.RetryTransient(func() error {
		return n.Commands.ExpireCoupon(ctx, operator, "sleeper", domain.PacketID(s.coupons))
	}))
	require.NoError(t, testenv.RetryTransient(func() error {
		return n.Commands.ExpirePacket(ctx, operator, domain.PacketID(s.coupons))
	}))
	s.live = n.SendPacket("lily", "lucky", 5000, 5)
	for stepCount, user := range []string{"claimer", "reserver", "deducter", "holder"} {
		s.executeActions(s.claimShare(s.live, user), commands.PayoutStep{}, payoutActions[:stepCount]...)
	}
	_, err := n.Commands.RecordOperatorAction(ctx, operator, 7, domain.OperatorActed{Action: "look", Target: "around", Reason: "a test"})
	require.NoError(t, err)
	s.runSettlement()
	return s
}

// runSettlement creates one paid, one failed and one pending withdrawal. The last two repeat lost withdrawals,
// and a third lost withdrawal is never repeated.
func (s *fixture) runSettlement() {
	t, c, ctx := s.t, s.node.Commands, s.t.Context()
	s.ApplySettings(func(settings *domain.Settings) {
		settings.FeeRate = domain.FeeRate{BasisPoints: 65, Min: 10, Max: 100, ChannelShare: 3000}
	}, s.node)
	destination := domain.Destination{Account: "6222 0001"}
	withdraw := func(user domain.UserID, amount int64) domain.Withdrawal {
		s.node.DepositFunds(string(user), amount+1)
		w, _, err := c.Withdraw(ctx, operator, "key", commands.WithdrawalRequest{User: user, Amount: amount, Destination: destination})
		require.NoError(t, err)
		return w
	}
	reserveLost := func(user domain.UserID, key string, amount int64) {
		id := domain.DeriveWithdrawalID(s.Store.LedgerID(), key, 0, user.Shard())
		_, err := c.ReserveLostWithdrawal(ctx, operator, commands.LostWithdrawal{Key: key, WithdrawalLost: domain.WithdrawalLost{ID: id, User: user, Currency: "CNY", Amount: amount}})
		require.NoError(t, err)
	}
	reserveLost("payee", eventstore.FormatRequestKey(eventstore.WithdrawOperation, "payee", "another key"), 1)
	reserveLost("bounced", eventstore.FormatRequestKey(eventstore.WithdrawOperation, "bounced", "key"), 20_000)
	reserveLost("swept", eventstore.FormatSweepKey("swept", 20270101), 600)
	var settlement domain.Settlement
	var version int64
	advanceSettlement := func(event domain.Event) {
		require.NoError(t, c.AdvanceSettlement(ctx, operator, version, settlement, event))
		settlement.Apply(event)
		version++
	}
	paid, failed := withdraw("payee", 10_000), withdraw("bounced", 20_000)
	watermarks, err := c.ReadWatermarks(ctx)
	require.NoError(t, err)
	until := time.Now().Add(48 * time.Hour).UTC().Truncate(time.Second)
	batch := settlement.NextBatch(20270101, domain.ChannelHTTP, until, watermarks)
	advanceSettlement(batch)
	var totals domain.Totals
	for _, w := range []domain.Withdrawal{paid, failed} {
		require.NoError(t, testenv.RetryTransient(func() error {
			_, err := c.FillBatch(ctx, operator, &batch, w.ID.Shard(), []domain.Withdrawal{w})
			return err
		}))
		totals.Add(w)
	}
	advanceSettlement(domain.BatchSealed{Batch: batch.Batch, Totals: totals})
	for _, w := range []domain.Withdrawal{paid, failed} {
		require.NoError(t, testenv.RetryTransient(func() error {
			_, _, err := c.SubmitWithdrawal(ctx, operator, w.ID, w.User, c.Settings())
			return err
		}))
		require.NoError(t, testenv.RetryTransient(func() error {
			_, _, err := c.RecordWithdrawalResults(ctx, operator, commands.WithdrawalResult{ID: w.ID, User: w.User, TransferResult: domain.TransferResult{Channel: domain.ChannelHTTP, Paid: w == paid, Detail: "so"}})
			return err
		}))
	}
	require.NoError(t, c.AppendBatchEvent(ctx, operator, batch.Batch, domain.BatchExported{Batch: batch.Batch, Rows: 2}))
	require.NoError(t, c.AppendBatchEvent(ctx, operator, batch.Batch, domain.BatchReconciled{Batch: batch.Batch}))

	s.node.DepositFunds("swept", 700)
	require.NoError(t, testenv.RetryTransient(func() error {
		_, err := c.SaveDestination(ctx, operator, "key", "swept", destination)
		return err
	}))
	advanceSettlement(domain.SweepStarted{Day: 20270101, From: until.Add(-time.Hour), Until: until})
	require.NoError(t, c.SweepWinnings(ctx, operator, 20270101, []commands.Winnings{{User: "swept", Amount: 600, Destination: destination, Version: 1}}))
	advanceSettlement(domain.SweepFinished{Day: 20270101})
	_, err = c.RemoveDestination(ctx, operator, "", "swept")
	require.NoError(t, err)
}

// claimShare creates a claim, or returns the existing one.
func (s *fixture) claimShare(packet, user string) domain.ShareClaimed {
	require.Less(s.t, s.node.ClaimShare(packet, user).Status, 300)
	id := domain.PacketID(packet)
	load := eventstore.Load{Keys: []string{eventstore.FormatClaimKey(id, domain.UserID(user))}}
	require.NoError(s.t, s.Store.GetShardDatabase(id.Shard()).Load(s.t.Context(), []int{id.Shard()}, &load))
	history, err := eventstore.DecodeHistory(load.EventsByKey[load.Keys[0]])
	require.NoError(s.t, err)
	claim, _ := domain.FindEvent[domain.ShareClaimed](history)
	return claim
}

func (s *fixture) executeActions(claim domain.ShareClaimed, step commands.PayoutStep, actions ...*commands.PayoutAction) {
	step.Claim, step.Trace = claim, operator.Trace
	for i := range actions {
		step.Actions = actions[i : i+1]
		require.NoError(s.t, testenv.RetryTransient(func() error {
			_, err := s.node.Commands.ExecutePayoutStep(s.t.Context(), &step)
			return err
		}))
	}
}

// listEventsByShard returns the events in the order of an export.
func (s *fixture) listEventsByShard() []*eventstore.Event {
	events := s.ListEvents()
	slices.SortStableFunc(events, func(a, b *eventstore.Event) int { return cmp.Compare(a.Shard, b.Shard) })
	return events
}
