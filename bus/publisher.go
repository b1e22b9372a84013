package bus

import (
	"log/slog"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A Publisher writes event sequences to a topic. Different shards may be published concurrently.
type Publisher struct {
	topic       string
	publisher   *kafka.Publisher
	decodeCache *DecodeCache
	store       *eventstore.Store // the source of the ledger and epoch headers; nil omits them
}

// NewLedgerPublisher is NewPublisher for the events of store. Its records have the ledger and epoch headers.
func NewLedgerPublisher(store *eventstore.Store, k Kafka, log *slog.Logger) (*Publisher, error) {
	publisher, err := NewPublisher(k, log)
	if err != nil {
		return nil, err
	}
	publisher.store = store
	return publisher, nil
}

// NewPublisher connects, and creates the topic unless it exists. Its records do not name a ledger.
func NewPublisher(k Kafka, log *slog.Logger) (*Publisher, error) {
	if err := k.ensureTopic(); err != nil {
		return nil, err
	}
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: k.Brokers, OverwriteSaramaConfig: k.buildSaramaConfig(),
		Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
			return m.Metadata.Get(shardHeader), nil
		}),
	}, newWatermillLogger(log))
	if err != nil {
		return nil, err
	}
	return &Publisher{topic: k.Topic, publisher: publisher}, nil
}

// Publish sends consecutive events of one shard, keyed by shard, one record at a time.
func (p *Publisher) Publish(events []*eventstore.Event) error {
	var source origin
	if p.store != nil {
		source = getOrigin(p.store)
	}
	for len(events) > 0 {
		eventCount, err := p.publishRecord(source, events, targetRecordBytes)
		if err != nil {
			return err
		}
		events = events[eventCount:]
	}
	return nil
}

// publishRecord sends the first events as one record of about maxBytes, and returns their count.
func (p *Publisher) publishRecord(source origin, events []*eventstore.Event, maxBytes int) (eventCount int, err error) {
	record, eventCount := encodeRecord(events, maxBytes)
	p.decodeCache.add(record, slices.Clone(events[:eventCount])) // a subslice would keep all of events in memory
	m := message.NewMessage(events[0].ID.String(), record)
	m.Metadata.Set(shardHeader, strconv.Itoa(events[0].Shard))
	source.writeHeaders(m.Metadata)
	return eventCount, p.publisher.Publish(p.topic, m)
}

// Close ends the connections.
func (p *Publisher) Close() error { return p.publisher.Close() }
