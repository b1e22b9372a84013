// Package bus delivers the log to its consumers through Kafka: a relay publishes the events (the outbox pattern),
// and a consumer applies them to its sinks. Kafka is only a transport. A consumer keeps its own cursor for each
// shard, accepts only events that chain from that cursor to a hash in the log, and reads missing events from
// Postgres. Each event therefore takes effect once and in order, even if records are lost, duplicated, reordered
// or forged.
package bus

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/xdg-go/scram"
)

// Kafka holds the connection settings of the topic.
type Kafka struct {
	Brokers []string
	Topic   string
	// User and Password turn on SASL.
	User, Password string
	// Mechanism is PLAIN (the default), SCRAM-SHA-256 or SCRAM-SHA-512.
	Mechanism string
	// TLS, if set, encrypts the connections.
	TLS *tls.Config

	dial dialFunc // nil leaves dialling to sarama
}

// These are the settings of a newly created topic. Retention and replication use the broker's defaults, which are
// sufficient because Postgres keeps the events.
const (
	partitionCount        = 16
	brokerDefaultReplicas = -1
)

// Validate rejects settings with which no connection can succeed.
func (k Kafka) Validate() error {
	if len(k.Brokers) == 0 {
		return errors.New("no Kafka brokers are set")
	}
	return k.buildSaramaConfig().Validate()
}

func (k Kafka) buildSaramaConfig() *sarama.Config {
	c := sarama.NewConfig()
	c.Version, c.ClientID = sarama.V3_0_0_0, "hongbao"
	c.Net.DialTimeout = dialTimeout
	c.Net.WriteTimeout = 5 * time.Second
	c.Net.ReadTimeout = 15 * time.Second
	c.Net.Proxy.Enable, c.Net.Proxy.Dialer = k.dial != nil, k.dial
	c.Metadata.Retry.Max = 1
	c.Metadata.Full = false
	c.Metadata.AllowAutoTopicCreation = false
	c.Net.TLS.Enable, c.Net.TLS.Config = k.TLS != nil, k.TLS
	if k.User != "" {
		sasl := &c.Net.SASL
		sasl.Enable = true
		sasl.User = k.User
		sasl.Password = k.Password
		sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(cmp.Or(k.Mechanism, sarama.SASLTypePlaintext)))
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{mechanism: sasl.Mechanism} }
	}

	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Idempotent = true
	// Only zstd also shortens the hexadecimal hashes and ids, which are most of what remains after compression.
	c.Producer.Compression, c.Producer.CompressionLevel = sarama.CompressionZSTD, 1
	c.Net.MaxOpenRequests = 1
	c.Producer.Return.Successes, c.Producer.Timeout = true, 2*time.Second

	c.Consumer.Offsets.Initial, c.Consumer.Return.Errors = sarama.OffsetOldest, true
	c.Consumer.MaxWaitTime, c.Consumer.Retry.Backoff = 250*time.Millisecond, 250*time.Millisecond
	c.Consumer.Group.Heartbeat.Interval = time.Second
	c.Consumer.Group.Rebalance.Timeout, c.Consumer.Group.Rebalance.Retry.Backoff = 10*time.Second, 250*time.Millisecond
	// A consumer that lags must not hold its backlog in memory: one fetch, which is decompressed as a whole.
	c.ChannelBufferSize, c.Consumer.Fetch.MaxBytes = 1, 256<<10
	return c
}

type scramClient struct {
	*scram.ClientConversation
	mechanism sarama.SASLMechanism
}

func (s *scramClient) Begin(user, password, authzID string) error {
	hash := scram.SHA256
	if s.mechanism == sarama.SASLTypeSCRAMSHA512 {
		hash = scram.SHA512
	}
	client, err := hash.NewClient(user, password, authzID)
	if err != nil {
		return errors.New("the Kafka user or password cannot be used with SCRAM") // the cause quotes them
	}
	s.ClientConversation = client.NewConversation()
	return nil
}

// ensureTopic creates the topic unless it exists, so that a wiped broker needs no operator.
func (k Kafka) ensureTopic() error {
	admin, err := sarama.NewClusterAdmin(k.Brokers, k.buildSaramaConfig())
	if err != nil {
		return err
	}
	defer func() { _ = admin.Close() }()
	// Describing the topic first supports a user that has an existing topic and no permission to create one.
	if topics, err := admin.DescribeTopics([]string{k.Topic}); err == nil && len(topics) == 1 && errors.Is(topics[0].Err, sarama.ErrNoError) {
		return nil
	}
	err = admin.CreateTopic(k.Topic, &sarama.TopicDetail{
		NumPartitions: partitionCount, ReplicationFactor: brokerDefaultReplicas,
	}, false)
	if err != nil && !errors.Is(err, sarama.ErrTopicAlreadyExists) {
		return fmt.Errorf("create topic %s: %w", k.Topic, err)
	}
	return nil
}

// newWatermillLogger logs Watermill's messages at debug level, because this package reports the same errors with
// throttling.
func newWatermillLogger(log *slog.Logger) watermill.LoggerAdapter {
	return watermill.NewSlogLoggerWithLevelMapping(log, map[slog.Level]slog.Level{
		slog.LevelInfo: slog.LevelDebug, slog.LevelError: slog.LevelDebug,
	})
}
