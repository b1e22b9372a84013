package bus

import (
	"strconv"

	"github.com/IBM/sarama"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Metrics are shared by the consumers of one node.
type Metrics struct {
	delivered, backfilled, deadLetters, panics *prometheus.CounterVec
	lag                                        *prometheus.GaugeVec
	received                                   *prometheus.SummaryVec
}

// NewMetrics registers the consumers' metrics, if registry is not nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"consumer"})
	}
	return &Metrics{
		delivered:   counter("hongbao_bus_delivered_events_total", "Events applied from Kafka records."),
		backfilled:  counter("hongbao_bus_refilled_events_total", "Events read from Postgres because Kafka did not deliver them."),
		deadLetters: counter("hongbao_bus_parked_records_total", "Kafka records that did not contain a valid event sequence."),
		panics:      counter("hongbao_bus_panics_total", "Panics while applying events."),
		received: factory.NewSummaryVec(prometheus.SummaryOpts{
			Name: "hongbao_bus_received_record_bytes", Help: "Kafka records that a consumer has received.",
		}, []string{"consumer"}),
		lag: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "kafka_lag_per_partition", Help: "Events in the log that a consumer has not applied, by the partition of their shard.",
		}, []string{"consumer", "partition"}),
	}
}

// setLag measures against the log rather than the broker, so that it includes the lag of the relay and the broker.
func (m *Metrics) setLag(consumer string, byShard *[domain.Shards]int64) {
	var byPartition [partitionCount]int64
	partitioner := sarama.NewHashPartitioner("")
	for shard, lag := range byShard {
		partition, _ := partitioner.Partition(&sarama.ProducerMessage{Key: sarama.StringEncoder(strconv.Itoa(shard))}, partitionCount)
		byPartition[partition] += lag
	}
	for partition, lag := range byPartition {
		m.lag.WithLabelValues(consumer, strconv.Itoa(partition)).Set(float64(lag))
	}
}
