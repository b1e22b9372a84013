package sagas_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestApply_RejectsBatchAfterLostCommit(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	db := c.Store.Databases()[0]
	shard := domain.UserID("alice").Shard()
	n.SendPacket("alice", "equal", 1, 1)
	n.DepositFunds("alice", 1)
	events := c.ListEvents()
	last := len(events) - 1
	apply := func(from eventstore.Cursor, events []*eventstore.Event) error {
		batch := &bus.EventBatch{Shard: shard, From: from, Events: events}
		n.Sagas.Apply(t.Context(), []*bus.EventBatch{batch})
		return batch.Err
	}
	require.NoError(t, apply(eventstore.Cursor{}, events[:last]))
	executeSQL(t, db, `DELETE FROM cursors; DELETE FROM tasks`) // simulates a crash that loses the commit

	require.ErrorIs(t, apply(events[last-1].Cursor(), events[last:]), bus.ErrCursorMoved)
	require.Zero(t, countRows(t, db, `cursors WHERE position > 0`))
	require.NoError(t, apply(eventstore.Cursor{}, events))
	require.NoError(t, apply(events[last-1].Cursor(), events[last:]), "a second owner of the shard may be behind")
	require.Equal(t, 1, countRows(t, db, `tasks WHERE kind = 'packet_expiry'`))
}

func TestApply_RecoversFromStalledTransaction(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	proxy, url, err := faultproxy.StartURL(c.Config.Postgres[0].URL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	n := c.StartNode(func(config *server.Config) { config.Postgres = eventstore.NewSingleDatabaseMap(url) })
	defer proxy.ClearFaults()

	// The cursor is written, and so locked, ahead of the packet's timer.
	stalled := proxy.StallConnection([]byte("packet_expiry/"))
	packet := n.SendPacket("alice", "equal", 7, 1, M{"ttl_seconds": 1})
	testenv.WaitForClose(t, "the write of the timer", stalled)
	require.EqualValues(t, 7, n.WaitForFinalPacket(packet).GetInt("refunded_amount"))
}
