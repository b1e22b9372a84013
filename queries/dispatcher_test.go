package queries

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
)

const testShard = 5

// newTestDispatchers returns two dispatchers of one hub. testShard has moved from source to destination.
func newTestDispatchers(t *testing.T) (destination, source *dispatcher) {
	store, err := eventstore.Open(append(eventstore.NewSingleDatabaseMap("postgres://127.0.0.1/new"), eventstore.Placement{URL: "postgres://127.0.0.1/old"}))
	require.NoError(t, err) // it never connects
	t.Cleanup(store.Close)
	hub := NewSubscriptionHub(NewReader(projections.Redis{}, store, 0, nil, nil), 0, nil)
	newDispatcher := func(db *eventstore.Database) *dispatcher {
		return &dispatcher{SubscriptionHub: hub, db: db, scannedHeads: map[int]eventstore.Head{testShard: {}}, throttledUntil: map[*topic]time.Time{}}
	}
	return newDispatcher(store.Databases()[0]), newDispatcher(store.Databases()[1])
}

func addTestSubscription(t *testing.T, d *dispatcher, user string, from int64) *Subscription {
	s, err := d.addSubscription(t.Context(), testShard, eventstore.FormatAccountStream(domain.UserID(user)), from, "")
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestDeliverEvents_KeepsSubscriptionPendingAfterShardMove(t *testing.T) {
	t.Parallel()
	destination, source := newTestDispatchers(t)
	addTestSubscription(t, source, "ann", 0)
	staleGroups, _ := source.planReads()

	_, err := source.deliverEvents(staleGroups[0], nil, false)
	require.NoError(t, err)
	groups, _ := destination.planReads()
	require.Len(t, groups, 1)

	_, err = destination.deliverEvents(groups[0], nil, false)
	require.NoError(t, err)
	require.Empty(t, destination.pending)
}

func TestDeliverEvents_SendsOneChunkAtATime(t *testing.T) {
	t.Parallel()
	d, _ := newTestDispatchers(t)
	s := addTestSubscription(t, d, "ann", 0)
	groups, _ := d.planReads()
	event := &eventstore.Event{Stream: s.topic.stream, Version: 1, Schema: 1, Type: "account.frozen", Data: []byte("{}")}
	_, err := d.deliverEvents(groups[0], []*eventstore.Event{event}, true)
	require.NoError(t, err)
	require.EqualValues(t, len((<-s.Chunks).Text), d.heldBytes.Load())
	groups, _ = d.planReads()
	require.Empty(t, groups)

	s.Sent()
	require.Zero(t, d.heldBytes.Load())
	groups, _ = d.planReads()
	require.Equal(t, []readGroup{{topic: s.topic, after: 1, subscriptions: []*Subscription{s}}}, groups)
}

func TestPlanReads_BoundsEventsPerRound(t *testing.T) {
	t.Parallel()
	d, _ := newTestDispatchers(t)
	for i := range 5000 {
		addTestSubscription(t, d, strconv.Itoa(i), 0)
	}
	groups, limit := d.planReads()
	require.Equal(t, minChunkEvents, limit)
	require.Len(t, groups, maxRoundEvents/minChunkEvents)

	d.heldBytes.Store(maxHeldBytes + 1)
	_, limit = d.planReads()
	require.Equal(t, backpressureChunkEvents, limit)
}

func TestPlanReads_AlwaysServesMostAdvancedGroup(t *testing.T) {
	t.Parallel()
	d, _ := newTestDispatchers(t)
	for i := range int64(100) {
		addTestSubscription(t, d, "ann", i*1000)
	}
	groups, _ := d.planReads()
	require.Len(t, groups, maxReadsPerTopic)
	require.EqualValues(t, 99_000, groups[len(groups)-1].after)
}

func TestThrottleCostlyTopics_DelaysOnlyCostlyTopic(t *testing.T) {
	t.Parallel()
	d, _ := newTestDispatchers(t)
	cheap, costly := addTestSubscription(t, d, "ann", 0).topic, addTestSubscription(t, d, "bob", 0).topic
	require.Equal(t, 100, d.throttleCostlyTopics(map[*topic]int{cheap: 100, costly: 3600 * maxCostPerSecond}))
	groups, _ := d.planReads()
	require.Len(t, groups, 1)
	require.Same(t, cheap, groups[0].topic)

	d.throttledUntil[costly] = time.Now().Add(-time.Second)
	groups, _ = d.planReads()
	require.Len(t, groups, 2)
}
