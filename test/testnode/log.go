package testnode

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ListEvents returns the whole log ordered by time.
func (c *Cluster) ListEvents() (events []*eventstore.Event) {
	c.t.Helper()
	ctx := context.Background() // this also runs after the test's own context has ended
	heads, err := c.Store.ReadHeads(ctx)
	require.NoError(c.t, err)
	for shard, head := range heads {
		require.NoError(c.t, c.Store.Scan(ctx, shard, 0, head.Position, func(batch []*eventstore.Event) error {
			events = append(events, batch...)
			return nil
		}))
	}
	slices.SortFunc(events, func(a, b *eventstore.Event) int { return a.At.Compare(b.At) })
	return events
}

// ListSagaEventTypes returns the types of one claim's events, from the packet and account streams, ordered by time.
func (c *Cluster) ListSagaEventTypes(packet, user string) (types []string) {
	c.t.Helper()
	id := domain.PacketID(packet)
	winner := domain.UserID(user)
	for _, e := range c.ListEvents() {
		if e.Key == eventstore.FormatClaimKey(id, winner) || e.Key == eventstore.FormatPayoutKey(id, winner) {
			types = append(types, e.Type)
		}
	}
	return types
}

// VerifyAudit fails the test unless the log passes the audit.
func (c *Cluster) VerifyAudit() {
	c.t.Helper()
	report, err := audit.Verify(context.Background(), c.Store, audit.Options{})
	require.NoError(c.t, err)
	require.NoError(c.t, report.Err(), "the log does not pass the audit")
}
