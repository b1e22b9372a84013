package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A PacketState is a packet at an instant. Amount is Unclaimed + InFlight + Paid + Refunded.
type PacketState struct {
	ID           domain.PacketID `json:"id"`
	Sender       domain.UserID   `json:"sender_id"`
	Kind         domain.Kind     `json:"kind"`
	Prize        domain.Prize    `json:"prize"`
	Status       domain.Status   `json:"status"`
	Currency     domain.Currency `json:"currency"`
	Amount       int64           `json:"amount"`
	Unclaimed    int64           `json:"unclaimed_amount"`
	InFlight     int64           `json:"in_flight_amount"` // claimed, and neither paid nor reversed
	Paid         int64           `json:"paid_amount"`
	Refunded     int64           `json:"refunded_amount"`
	Count        int64           `json:"count"`
	ClaimedCount int64           `json:"claimed_count"`
	PaidCount    int64           `json:"paid_count"`
	MaxShare     int64           `json:"max_share"`
	ExpiresAt    time.Time       `json:"expires_at"`
	SeedHash     string          `json:"seed_hash"`
	Seed         string          `json:"seed,omitzero"` // only once the packet is final
}

// pagingEventTypes are the event types by which a packet's timeline is paginated. A page also includes the whole
// saga of each of its claims.
var pagingEventTypes = []string{domain.PacketSent{}.Type(), domain.ShareClaimed{}.Type(), domain.PacketClosed{}.Type(), domain.PacketFinished{}.Type()}

// ReadPacketTimeline returns a page of a packet's timeline: the next claims, each with both sides of its saga,
// in order of time. It costs index lookups in proportion to the packet, whatever the size of the log.
func ReadPacketTimeline(ctx context.Context, store *eventstore.Store, id domain.PacketID, q Query) (*Timeline[PacketState], error) {
	shard, stream := int(parseSerial("RP_", string(id))%domain.Shards), eventstore.FormatPacketStream(id)
	last, err := store.FindLastEventAt(ctx, shard, stream, q.At)
	if err != nil {
		return nil, err
	}
	first, err := store.ReadPage(ctx, eventstore.StreamPageQuery{Shard: shard, Stream: stream, Limit: 1})
	switch {
	case err != nil:
		return nil, err
	case len(first) == 0:
		return nil, domain.ErrNotFound
	case last == nil:
		return nil, domain.ErrNotFound.WithDetailf("the packet was not sent until %s", first[0].At.Format(time.RFC3339Nano))
	}
	t := &Timeline[PacketState]{At: q.resolveTime()}
	t.advanceTime(last)
	var events []*eventstore.Event
	users := []domain.UserID{q.User}
	q.Newest = false
	if q.User == "" {
		if events, t.Next, err = q.readPage(ctx, store, last, pagingEventTypes); err != nil {
			return nil, err
		}
		if events, users, err = splitClaims(events); err != nil {
			return nil, err
		}
	}
	steps, err := loadSagas(ctx, store, id, shard, users)
	if err != nil {
		return nil, err
	}
	// Drop the packet's events that were committed after its state was read.
	events = slices.DeleteFunc(append(events, steps...), func(e *eventstore.Event) bool { return e.Stream == stream && e.Version > last.Version })
	senderEvents, err := loadSenderEvents(ctx, store, shard, events)
	if err != nil {
		return nil, err
	}
	events = append(events, senderEvents...)
	slices.SortFunc(events, func(a, b *eventstore.Event) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Shard, b.Shard)) })
	if err := t.appendEntries(events, q); err != nil {
		return nil, err
	}
	t.State, err = buildPacketState(first[0], last, t.At)
	return t, err
}

func buildPacketState(first, last *eventstore.Event, at time.Time) (PacketState, error) {
	p, err := eventstore.DecodePacketState(first, last)
	sent, counters, status := &p.Sent, &p.Counters, domain.Open
	switch {
	case counters.Closed == domain.Cancelled:
		status = domain.Cancelled
	case counters.ClaimedCount == sent.Count:
		status = domain.SoldOut
	case counters.Closed == domain.Expired || !at.Before(sent.ExpiresAt):
		status = domain.Expired
	}
	return PacketState{
		ID: sent.Packet, Sender: sent.Sender, Kind: sent.Kind, Prize: sent.Prize, Status: status, Currency: sent.Currency, Amount: sent.Amount,
		Unclaimed: sent.Amount - counters.ClaimedAmount - counters.RefundedAmount, InFlight: counters.ClaimedAmount - counters.PaidAmount,
		Paid: counters.PaidAmount, Refunded: counters.RefundedAmount, Count: sent.Count, ClaimedCount: counters.ClaimedCount, PaidCount: counters.PaidCount,
		MaxShare: sent.MaxShare, ExpiresAt: sent.ExpiresAt, SeedHash: sent.SeedHash, Seed: counters.Seed,
	}, err
}

func splitClaims(events []*eventstore.Event) (others []*eventstore.Event, users []domain.UserID, err error) {
	for _, e := range events {
		if e.Type != (domain.ShareClaimed{}).Type() {
			others = append(others, e)
		} else if claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](e); err != nil {
			return nil, nil, err
		} else {
			users = append(users, claim.User)
		}
	}
	return others, users, nil
}

// loadSagas returns both sides of each user's claim, in one round trip for each database.
func loadSagas(ctx context.Context, store *eventstore.Store, id domain.PacketID, shard int, users []domain.UserID) (events []*eventstore.Event, err error) {
	for _, db := range store.Databases() {
		var load eventstore.Load
		shards := map[int]bool{}
		for _, user := range users {
			if store.GetShardDatabase(shard) == db {
				load.Keys, shards[shard] = append(load.Keys, eventstore.FormatClaimKey(id, user)), true
			}
			if winnerShard := computeUserShard(user); store.GetShardDatabase(winnerShard) == db {
				load.Keys, shards[winnerShard] = append(load.Keys, eventstore.FormatPayoutKey(id, user)), true
			}
		}
		if load.IsEmpty() {
			continue
		}
		if err := db.Load(ctx, slices.Collect(maps.Keys(shards)), &load); err != nil {
			return nil, err
		}
		for _, side := range load.EventsByKey {
			events = append(events, side...)
		}
	}
	return events, nil
}

// loadSenderEvents returns the sender's debit and refunds that committed together with events. They have no key,
// but their positions are adjacent to their cause.
func loadSenderEvents(ctx context.Context, store *eventstore.Store, shard int, events []*eventstore.Event) ([]*eventstore.Event, error) {
	expectedTypes := map[int64]string{}
	for _, e := range events {
		switch e.Type {
		case domain.PacketSent{}.Type():
			expectedTypes[e.Position-1] = domain.Debited{}.Type()
		case domain.PacketClosed{}.Type(), domain.ClaimReversed{}.Type():
			expectedTypes[e.Position+1] = domain.Refunded{}.Type()
		}
	}
	if len(expectedTypes) == 0 {
		return nil, nil
	}
	found, err := store.ReadAtPositions(ctx, shard, slices.Collect(maps.Keys(expectedTypes)))
	return slices.DeleteFunc(found, func(e *eventstore.Event) bool { return e.Type != expectedTypes[e.Position] }), err
}
