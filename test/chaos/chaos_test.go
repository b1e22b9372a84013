package chaos

import (
	"net/http"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRun_InvariantsHoldUnderFaults(t *testing.T) {
	report, err := Run(t.Context(), Options{
		Binary: testenv.GetBinaryPath(t), Seed: 1, Nodes: 2, Databases: 1, Progress: t.Output(),
		Faults: 9, Only: "node-(kill|terminate|pause-)|postgres-(crash$|lose)|redis-(flush|roll)|kafka-(wipe|repeat)",
	})
	require.NoError(t, err)
	require.True(t, report.Passed(), "%s", report)
	require.Len(t, report.Faults, 9)
	require.Positive(t, report.Paid["lucky"])
	require.Positive(t, report.Paid["coupon"])
	require.Positive(t, report.Events[domain.WithdrawalRequested{}.Type()])
	require.Positive(t, report.Events[domain.ClaimReversed{}.Type()])
}

func TestRun_PaysExactlyOnceAcrossFailoversAndRestore(t *testing.T) {
	const faultCount = 6
	report, err := Run(t.Context(), Options{
		Binary: testenv.GetBinaryPath(t), Seed: 1, Nodes: 2, Databases: 1, Progress: t.Output(),
		Faults: faultCount, Only: "node-(stale|mismatched)|postgres-(standby|failover|restore)",
	})
	require.NoError(t, err)
	require.True(t, report.Passed(), "%s", report)
	require.Len(t, report.Faults, faultCount)
	require.Positive(t, report.LostEvents)
	require.Positive(t, report.RepeatedRequests)
	require.Positive(t, report.Events[domain.WithdrawalLost{}.Type()])
	require.Positive(t, report.Transfers[string(domain.WithdrawalIsPaid)])
}

func TestPlanRounds_IsDeterministicAndCoversEveryFault(t *testing.T) {
	plannedFaults := map[*fault]bool{}
	for _, databaseCount := range []int{1, 2} {
		o := Options{Seed: 7, Faults: len(faults), Databases: databaseCount}
		rounds, err := planRounds(o)
		require.NoError(t, err)
		repeatedRounds, _ := planRounds(o)
		require.Equal(t, rounds, repeatedRounds)
		for _, round := range rounds {
			for _, f := range round {
				plannedFaults[f.fault] = true
				require.True(t, f.component != allComponents || len(round) == 1, "a lossy fault shares the round %s", round)
			}
		}
	}
	require.Len(t, plannedFaults, len(faults))
}

func TestMutants_MatchSourceText(t *testing.T) {
	for _, m := range mutants {
		_, err := m.applyEdits("../..")
		require.NoError(t, err)
	}
}

func TestModels_RejectNonLinearizableHistories(t *testing.T) {
	start := time.Now()
	sent := domain.PacketSent{PacketSpec: domain.PacketSpec{Kind: domain.Lucky, Amount: 10, Count: 2}, ExpiresAt: start.Add(time.Hour)}
	packet, account := newModel(packetState{}, packetModel{sent}.applyInput), newModel(accountState{}, applyAccountInput)
	reservedAccount := newModel(accountState{available: 5, reserved: 3}, applyAccountInput)
	newClaim := func(user int, draw, amount int64) op {
		return op{request: request{kind: opClaim, user: users[user]}, response: response{status: http.StatusCreated, result: responseBody{Draw: draw, Amount: amount}}}
	}
	newRejection := func(kind string, amount int64, rejection *domain.Error) op {
		return op{request: request{kind: kind, user: users[9], amount: amount}, response: response{status: http.StatusConflict, code: rejection.Code}}
	}
	newSuccess := func(kind string, amount, available int64) op {
		return op{request: request{kind: kind, amount: amount}, response: response{status: http.StatusCreated, result: responseBody{Available: available}}}
	}
	for name, c := range map[string]struct {
		model porcupine.Model
		ops   []op // sequential; only the last is illegal
	}{
		"oversold":              {packet, []op{newClaim(0, 1, 4), newClaim(1, 2, 6), newRejection(opClaim, 0, domain.ErrSoldOut), newClaim(2, 3, 1)}},
		"overpaid":              {packet, []op{newClaim(0, 1, 4), newClaim(1, 2, 7)}},
		"two shares for a user": {packet, []op{newClaim(0, 1, 4), newClaim(0, 2, 6)}},
		"a duplicate draw":      {packet, []op{newClaim(0, 1, 4), newClaim(1, 1, 6)}},
		"premature sold_out":    {packet, []op{newClaim(0, 1, 4), newRejection(opClaim, 0, domain.ErrSoldOut)}},
		"premature expired":     {packet, []op{newRejection(opClaim, 0, domain.ErrExpired)}},
		"overdrawn":             {account, []op{newSuccess(opDeposit, 5, 5), newSuccess(opSend, 3, 0), newSuccess(opSend, 3, 0)}},
		"reserved money spent":  {reservedAccount, []op{newRejection(opSend, 3, domain.ErrInsufficientFunds), newSuccess(opSend, 2, 0), newSuccess(opSend, 1, 0)}},
		"a lost deposit":        {account, []op{newSuccess(opDeposit, 5, 5), newSuccess(opDeposit, 5, 5)}},
		"a stale rejection":     {account, []op{newRejection(opSend, 5, domain.ErrInsufficientFunds), newSuccess(opDeposit, 5, 5), newRejection(opSend, 5, domain.ErrInsufficientFunds)}},
	} {
		var h history
		for i, o := range c.ops {
			o.calledAt, o.returnedAt = start, start
			h.addOperation(&o, int64(2*i), int64(2*i+1))
			require.Equal(t, i < len(c.ops)-1, porcupine.CheckOperations(c.model, h.ops), "%s, after %d operations", name, i+1)
		}
	}
}
