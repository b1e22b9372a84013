package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/hongbao-ledger/hongbao/internal/loop"
)

var (
	errResubscribe = errors.New("no records arrive although the log has advanced; rejoining the consumer group")
	errGroupLost   = errors.New("cannot stay in the consumer group; --log-level debug says why")
)

// subscribe keeps the consumer in its group and its inbox filled, until ctx ends.
func (c *Consumer) subscribe(ctx context.Context) {
	errorLogger := loop.ThrottledErrorLogger{Log: c.log, Message: "no records from Kafka; reading from Postgres meanwhile"}
	for errorLogger.LogError(ctx, c.receiveRecords(ctx)) && loop.SleepContext(ctx, 250*time.Millisecond, nil) {
	}
}

func (c *Consumer) receiveRecords(ctx context.Context) error {
	// Only a shutdown closes the connections. A member that is disconnected while it joins cannot leave the group, and
	// is assigned partitions that no consumer reads.
	k := c.kafka.withContext(ctx)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if err := k.ensureTopic(); err != nil {
		return err
	}
	// A join blocks until the rebalance ends, and the broker of "hongbao dev" restarts the rebalance timeout on every
	// join. Members that time out and rejoin in turn would postpone the end indefinitely.
	config := k.buildSaramaConfig()
	config.Net.ReadTimeout = 4 * config.Consumer.Group.Rebalance.Timeout
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: k.Brokers, OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
		ConsumerGroup: k.Topic + "." + c.name, Tracer: &reconnectDetector{cancel: end},
	}, newWatermillLogger(c.log))
	if err != nil {
		return err
	}
	defer func() { _ = subscriber.Close() }()
	messages, err := subscriber.Subscribe(ctx, k.Topic)
	if err != nil {
		return err
	}
	// A broker that lost its data can leave a member waiting at an offset that no longer exists.
	healthTicker := time.NewTicker(c.healthCheckInterval)
	defer healthTicker.Stop()
	var health subscriptionHealth
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-healthTicker.C:
			if health.endPeriod(c.hasStalled.Swap(false)) {
				return errResubscribe
			}
		case m, open := <-messages:
			if !open {
				return context.Cause(ctx)
			}
			health.hasReceived = true
			source, err := c.checkOrigin(m.Metadata)
			if c.foreignRecordLogger.LogError(ctx, err) {
				m.Ack()
				continue
			}
			if c.inboxCapacity.Acquire(ctx, min(int64(len(m.Payload)), maxInboxBytes)) != nil {
				return context.Cause(ctx)
			}
			select {
			case c.inbox <- receivedRecord{m.Payload, source}:
				// The offset only determines the next fetch. The sinks' cursors record what has been applied.
				m.Ack()
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// checkOrigin fails if the ledger header is present and does not name this ledger.
func (c *Consumer) checkOrigin(headers message.Metadata) (origin, error) {
	source, err := parseOrigin(headers)
	if err != nil || headers[ledgerHeader] != "" && source.ledger != c.store.LedgerID() {
		return origin{}, fmt.Errorf("topic %s has a record of ledger %.40q, expected ledger %s", c.kafka.Topic, headers[ledgerHeader], c.store.LedgerID())
	}
	return source, nil
}

// maxStalledPeriods is for how many consecutive periods some shards may stall while others receive records. Their
// partitions may be assigned to a dead member, and rejoining triggers a rebalance.
const maxStalledPeriods = 3

// subscriptionHealth tracks a subscription's progress in each period.
type subscriptionHealth struct {
	hasReceived    bool // a record has arrived in this period
	stalledPeriods int
}

// endPeriod starts the next period, and reports whether to rejoin the group.
func (h *subscriptionHealth) endPeriod(stalled bool) bool {
	hasReceived := h.hasReceived
	h.hasReceived = false
	if !stalled {
		h.stalledPeriods = 0
		return false
	}
	h.stalledPeriods++
	return !hasReceived || h.stalledPeriods >= maxStalledPeriods
}

// A reconnectDetector ends a subscription when Watermill starts to reconnect, because Watermill would log no error
// and leak a goroutine on each attempt. A tracer is the only available hook, and a consumer group calls none of
// its other methods.
type reconnectDetector struct {
	kafka.SaramaTracer
	cancel     context.CancelCauseFunc
	hasStarted bool
}

func (o *reconnectDetector) WrapConsumerGroupHandler(h sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	if o.hasStarted {
		o.cancel(errGroupLost)
	}
	o.hasStarted = true
	return h
}
