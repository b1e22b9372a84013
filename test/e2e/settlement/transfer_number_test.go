package settlement_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func importLog(t *testing.T, export string) *testnode.Cluster {
	t.Helper()
	c := testnode.New(t)
	_, err := c.Store.Import(t.Context(), strings.NewReader(export), eventstore.ImportOptions{
		Visit:    func(*eventstore.Event, int64) error { return nil },
		OnLoaded: func(context.Context) error { return nil },
	})
	require.NoError(t, err)
	return c
}

func TestTransferNumber_IsTheSameAfterAnImport(t *testing.T) {
	t.Parallel()
	original := testnode.New(t)
	n := original.StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 2000)
	n.RequireStatus(http.StatusOK, n.Do(http.MethodPut, annPath+"/destination", destinationBody))
	backup := exportLog(t, original)

	requestAndSweep := func(n *testnode.Node, key string) []string {
		n.RequireStatus(http.StatusCreated, n.Post(annPath+"/withdrawals", withdrawalBody, "Idempotency-Key", key))
		winnings := []commands.Winnings{{User: "ann", Amount: 500, Destination: clearDestination, Version: 1}}
		require.NoError(t, testenv.RetryTransient(func() error {
			return n.Commands.SweepWinnings(t.Context(), financeMetadata, 20270101, winnings)
		}))
		return collectField(listAllItems(n.Client, annPath+"/withdrawals", "10"), "id")
	}
	expected := requestAndSweep(n, "w1")
	require.Len(t, expected, 2)

	r := importLog(t, backup).StartNode(testnode.WithRoles(server.API))
	requireClearValues(t, r.Get(annPath+"/destination").Body)
	require.Equal(t, expected, requestAndSweep(r, `"w1"`))

	other := testnode.New(t).StartNode(testnode.WithRoles(server.API))
	other.DepositFunds("ann", 2000)
	require.NotContains(t, expected, other.Post(annPath+"/withdrawals", withdrawalBody, "Idempotency-Key", "w1").GetString("id"))
}

func TestTransferNumber_CollisionTakesTheNextAttempt(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 3000)
	getCandidate := func(attempt uint32) domain.WithdrawalID {
		return domain.DeriveWithdrawalID(c.Store.LedgerID(), eventstore.FormatRequestKey("withdraw", "ann", "key"), attempt, domain.UserID("ann").Shard())
	}
	for attempt, key := range []string{"first", "second"} {
		getID := func(*eventstore.Event) domain.WithdrawalID { return getCandidate(uint32(attempt)) }
		appendWithdrawal(t, c, key, getID, func(*eventstore.Event, domain.WithdrawalRequested) {})
	}
	for range 2 {
		response := n.RequireStatus(http.StatusCreated, n.Post(annPath+"/withdrawals", withdrawalBody, "Idempotency-Key", "key"))
		require.EqualValues(t, getCandidate(2), response.GetString("id"))
	}

	// The copy of the last withdrawal has a new version and no key, so only its id is a duplicate.
	err := testenv.RetryTransient(func() error {
		return c.TryAppendEvent(domain.UserID("ann").Shard(), eventstore.FormatAccountStream("ann"), func(e, last *eventstore.Event) {
			require.Equal(t, "withdrawal.requested", last.Type)
			e.Type, e.Schema, e.Data, e.StateAfter = last.Type, last.Schema, last.Data, last.StateAfter
		})
	})
	require.ErrorContains(t, err, "event_pointers_pkey")
}
