package queries

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	// DefaultMaxStreams is the default limit of open subscriptions per node.
	DefaultMaxStreams = 10_000
	// maxStreamsPerOwner keeps one end user from exhausting that limit.
	maxStreamsPerOwner = 32
)

var (
	errEventID  = domain.ErrInvalid.WithDetailf("Last-Event-ID must be the id of an event of the same stream")
	errStopping = domain.ErrUnavailable.WithDetailf("this node is stopping")
)

// SubscriptionHub publishes the log as server-sent events. It depends only on Postgres and is not on the
// command path. An event's id is its stream version, so a subscriber can resume on any node.
type SubscriptionHub struct {
	reader     *Reader
	maxStreams int
	eventsRead prometheus.Counter
	heldBytes  atomic.Int64 // the total size of the chunks that subscriptions hold

	mu           sync.Mutex
	topics       [domain.Shards]map[string]*topic
	pending      map[*Subscription]struct{} // the subscriptions that may have undelivered events
	openCount    int
	countByOwner map[string]int
	isStopped    bool
}

// A topic is a stream that has subscriptions.
type topic struct {
	shard         int
	stream        string
	subscriptions map[*Subscription]struct{}
}

// NewSubscriptionHub returns a hub for up to maxStreams subscriptions. Delivery starts when Run is called.
func NewSubscriptionHub(reader *Reader, maxStreams int, registry prometheus.Registerer) *SubscriptionHub {
	h := &SubscriptionHub{reader: reader, maxStreams: cmp.Or(maxStreams, DefaultMaxStreams), pending: map[*Subscription]struct{}{}, countByOwner: map[string]int{}}
	for shard := range h.topics {
		h.topics[shard] = map[string]*topic{}
	}
	h.eventsRead = promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "hongbao_stream_events_read_total", Help: "Events read from the log for event streams, regardless of how many subscribers received each.",
	})
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "hongbao_streams_open", Help: "Open event streams."}, func() float64 {
		h.mu.Lock()
		defer h.mu.Unlock()
		return float64(h.openCount)
	})
	return h
}

// A Chunk holds complete messages in the text/event-stream format. Subscriptions share its bytes.
type Chunk struct {
	Text []byte
	Last bool // the chunk ends with the packet's final event
}

// A Subscription follows one stream. It is given one Chunk at a time, and the next only after Sent.
type Subscription struct {
	From   int64           // the id of the event after which it starts
	Chunks chan Chunk      // what to send; only the hub writes to it
	Ended  context.Context // done when the subscriber must disconnect: the node is stopping or the request has ended

	hub       *SubscriptionHub
	topic     *topic
	owner     string
	cancel    context.CancelFunc
	heldBytes atomic.Int64 // the size of the Chunk that it holds, or 0 if it can receive one
	version   int64        // the last version delivered; guarded by hub.mu
}

// SubscriptionOptions holds a subscription's start position and owner.
type SubscriptionOptions struct {
	// LastEventID is the last event that the subscriber received. "0" starts at the beginning, and "" at the
	// current version.
	LastEventID string
	// Owner, if set, is the end user whose maxStreamsPerOwner limit this subscription counts against.
	Owner string
}

func parseEventID(text string, lastVersion int64) (int64, error) {
	if text == "" {
		return lastVersion, nil
	}
	id, err := strconv.ParseUint(text, 10, 62)
	if err != nil || int64(id) > lastVersion {
		return 0, errEventID
	}
	return int64(id), nil
}

// SubscribeToAccount subscribes to user's account. The caller must Close the subscription.
func (h *SubscriptionHub) SubscribeToAccount(ctx context.Context, user domain.UserID, options SubscriptionOptions) (*Subscription, error) {
	if err := user.Check("user_id"); err != nil {
		return nil, err
	}
	stream := eventstore.FormatAccountStream(user)
	last, err := h.loadLastEvent(ctx, user.Shard(), stream)
	if err != nil {
		return nil, err
	}
	from, err := parseEventID(options.LastEventID, last.Version)
	if err != nil {
		return nil, err
	}
	return h.addSubscription(ctx, user.Shard(), stream, from, options.Owner)
}

// SubscribeToPacket subscribes to a packet. It returns nil if LastEventID is the packet's final event.
func (h *SubscriptionHub) SubscribeToPacket(ctx context.Context, id domain.PacketID, options SubscriptionOptions) (*Subscription, error) {
	if err := id.Check("packet id"); err != nil {
		return nil, err
	}
	stream := eventstore.FormatPacketStream(id)
	last, err := h.loadLastEvent(ctx, id.Shard(), stream)
	if err != nil {
		return nil, err
	}
	if last.Version == 0 {
		return nil, domain.ErrNotFound
	}
	from, err := parseEventID(options.LastEventID, last.Version)
	if err != nil {
		return nil, err
	}
	if last.Type == (domain.PacketFinished{}).Type() && from == last.Version {
		if options.LastEventID != "" {
			return nil, nil
		}
		from-- // a new subscriber to a finished packet receives the final event
	}
	return h.addSubscription(ctx, id.Shard(), stream, max(from, 1), options.Owner) // the first event is the packet itself
}

// loadLastEvent returns the zero Event if the stream is empty.
func (h *SubscriptionHub) loadLastEvent(ctx context.Context, shard int, stream string) (*eventstore.Event, error) {
	found, err := h.reader.load(ctx, &logRead{shard: shard, last: []string{stream}})
	if err != nil {
		return nil, err
	}
	return cmp.Or(found.LastByStream[stream], &eventstore.Event{}), nil
}

func (h *SubscriptionHub) addSubscription(ctx context.Context, shard int, stream string, from int64, owner string) (*Subscription, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.isStopped:
		return nil, errStopping
	case h.openCount >= h.maxStreams:
		return nil, domain.ErrOverloaded.WithDetailf("this node has its limit of %d event streams open", h.maxStreams)
	case owner != "" && h.countByOwner[owner] >= maxStreamsPerOwner:
		return nil, domain.ErrRateLimited.WithDetailf("a user may have %d event streams open", maxStreamsPerOwner)
	}
	t := h.topics[shard][stream]
	if t == nil {
		t = &topic{shard: shard, stream: stream, subscriptions: map[*Subscription]struct{}{}}
		h.topics[shard][stream] = t
	}
	s := &Subscription{From: from, hub: h, topic: t, owner: owner, Chunks: make(chan Chunk, 1), version: from}
	s.Ended, s.cancel = context.WithCancel(ctx)
	t.subscriptions[s], h.pending[s] = struct{}{}, struct{}{}
	h.openCount++
	h.countByOwner[owner]++
	return s, nil
}

// Sent releases the last Chunk.
func (s *Subscription) Sent() { s.hub.heldBytes.Add(-s.heldBytes.Swap(0)) }

// Close unregisters the subscription.
func (s *Subscription) Close() {
	h, t := s.hub, s.topic
	h.mu.Lock()
	defer h.mu.Unlock()
	s.cancel()
	s.Sent()
	delete(h.pending, s)
	delete(t.subscriptions, s)
	if len(t.subscriptions) == 0 {
		delete(h.topics[t.shard], t.stream)
	}
	h.openCount--
	h.countByOwner[s.owner]--
	if h.countByOwner[s.owner] == 0 {
		delete(h.countByOwner, s.owner)
	}
}

// cancelShard cancels every subscription of a shard. The caller holds h.mu.
func (h *SubscriptionHub) cancelShard(shard int) {
	for _, t := range h.topics[shard] {
		for s := range t.subscriptions {
			s.cancel()
		}
	}
}
