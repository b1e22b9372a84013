package chaos

import (
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func TestCheckPayments_ComparesTransfersWithResponses(t *testing.T) {
	withdrawal := buildKeyedRequest(rand.New(rand.NewPCG(1, 1)), opWithdraw, users[0], 100, "", nil)
	accepted := &op{request: withdrawal, response: response{status: http.StatusCreated, result: responseBody{ID: "WD_1"}}}
	rejected := &op{request: withdrawal, response: response{status: http.StatusUnprocessableEntity, code: domain.ErrInsufficientFunds.Code}}
	timedOut := &op{request: withdrawal, outcomeUnknown: true}
	paid := sandbox.Transfer{Number: "WD_1", Status: "paid"}
	for name, c := range map[string]struct {
		ops          []*op
		transfers    []sandbox.Transfer
		expectedPass bool
	}{
		"accepted and paid":             {[]*op{accepted, accepted}, []sandbox.Transfer{paid}, true},
		"accepted and failed":           {[]*op{accepted}, []sandbox.Transfer{{Number: "WD_1", Status: "failed"}}, true},
		"rejected and not paid":         {[]*op{rejected}, nil, true},
		"unknown outcome and paid":      {[]*op{timedOut}, []sandbox.Transfer{paid}, true},
		"accepted and not sent":         {[]*op{accepted}, nil, false},
		"accepted and still processing": {[]*op{accepted}, []sandbox.Transfer{{Number: "WD_1", Status: "processing"}}, false},
		"paid under another number":     {[]*op{accepted}, []sandbox.Transfer{{Number: "WD_2", Status: "paid"}}, false},
		"paid twice":                    {[]*op{accepted}, []sandbox.Transfer{paid, {Number: "WD_2", Status: "paid"}}, false},
		"rejected and paid":             {[]*op{rejected, accepted}, []sandbox.Transfer{paid}, false},
		"paid without a request":        {nil, []sandbox.Transfer{paid}, false},
	} {
		report, transfers := newReport(Options{}), map[string][]sandbox.Transfer{}
		if c.transfers != nil {
			transfers[formatDestination(&withdrawal)] = c.transfers
		}
		checkPayments(report, c.ops, transfers)
		require.Equal(t, c.expectedPass, report.Passed(), name)
	}
}

func TestCheckNewSpending_KeepsAmountsOfLostWithdrawals(t *testing.T) {
	newEntry := func(payload domain.Event, availableAfter int64) *logEntry {
		e := &logEntry{new(eventstore.Event), payload}
		require.NoError(t, e.Encode(payload, domain.AccountState{Wallets: []domain.Wallet{{Currency: domain.DefaultCurrency, Available: availableAfter}}}))
		return e
	}
	newWithdrawal := func(id domain.WithdrawalID, availableAfter int64) *logEntry {
		return newEntry(domain.WithdrawalRequested{Withdrawal: domain.Withdrawal{ID: id}}, availableAfter)
	}
	for name, c := range map[string]struct {
		events       []*logEntry
		expectedPass bool
	}{
		"new key leaves the lost amounts": {[]*logEntry{newWithdrawal("WD_3", 70)}, true},
		"new key spends a lost amount":    {[]*logEntry{newWithdrawal("WD_3", 69)}, false},
		"send spends a lost amount":       {[]*logEntry{newEntry(domain.Debited{}, 69)}, false},
		"deposit below the lost amounts":  {[]*logEntry{newEntry(domain.Deposited{}, 1)}, true},
		"new key after one repeat":        {[]*logEntry{newWithdrawal("WD_1", 0), newWithdrawal("WD_3", 20)}, true},
		"new key spends the other amount": {[]*logEntry{newWithdrawal("WD_1", 0), newWithdrawal("WD_3", 19)}, false},
	} {
		report := newReport(Options{})
		checkNewSpending(report, lostAmounts{"WD_1": 50, "WD_2": 20}, c.events)
		require.Equal(t, c.expectedPass, report.Passed(), name)
	}
}

func TestEventLogTruncate_MatchesHeadsByPositionAndHash(t *testing.T) {
	log := newEventLog()
	for position := range int64(3) {
		log.addEvent(&logEntry{Event: &eventstore.Event{Position: position + 1, Hash: eventstore.Hash{byte(position + 1)}}})
	}
	events := log.shards[0]

	next, err := log.truncate(map[int]eventstore.Cursor{0: events[1].Cursor()})
	require.NoError(t, err)
	require.Equal(t, events[:2], next.shards[0])
	require.Equal(t, map[eventstore.Hash]*logEntry{events[2].Hash: events[2]}, next.lostEvents)
	require.True(t, next.isInherited(events[1]))
	require.False(t, next.isInherited(events[2]))

	_, err = log.truncate(map[int]eventstore.Cursor{0: {Position: 2, Hash: eventstore.Hash{9}}})
	require.ErrorContains(t, err, "is not in the old log")
}

func TestMutantResult_RequiresTheExpectedCheck(t *testing.T) {
	violations := map[string]*Violations{checkAvailability: {Count: 1}}
	require.True(t, MutantResult{ExpectedCheck: checkAvailability, Violations: violations}.Passed())
	require.False(t, MutantResult{ExpectedCheck: checkExactlyOnce, Violations: violations}.Passed())
	require.True(t, MutantResult{}.Passed())
	require.False(t, MutantResult{Violations: violations}.Passed())
}

func TestSelectMutants_AddsOneControlPerSetOfFaults(t *testing.T) {
	selected, err := selectMutants("^key-check")
	require.NoError(t, err)
	require.Len(t, selected, 3)
	require.Empty(t, selected[0].edits)
	require.Empty(t, selected[0].expectedCheck)
	require.Equal(t, selected[1].faults, selected[0].faults)
}
