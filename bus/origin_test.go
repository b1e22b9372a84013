package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// produceRecord writes one record to the partition of shard 5.
func (r *fixture) produceRecord(value []byte, headers map[string]string) {
	r.publish() // creates the topic
	config := sarama.NewConfig()
	config.Version, config.Producer.Return.Successes = sarama.V3_0_0_0, true
	config.Net.SASL.Enable = r.kafka.User != ""
	config.Net.SASL.User = r.kafka.User
	config.Net.SASL.Password = r.kafka.Password
	producer, err := sarama.NewSyncProducer(r.kafka.Brokers, config)
	require.NoError(r, err)
	record := &sarama.ProducerMessage{Topic: r.kafka.Topic, Key: sarama.StringEncoder("5"), Value: sarama.ByteEncoder(value)}
	for name, text := range headers {
		record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(text)})
	}
	_, _, err = producer.SendMessage(record)
	require.NoError(r, errors.Join(err, producer.Close()))
}

func (r *fixture) produceEvent(e *eventstore.Event, epoch int64) {
	r.produceRecord(e.AppendLine(nil), map[string]string{"ledger": r.store.LedgerID().String(), "epoch": fmt.Sprint(epoch)})
}

// createLostEvent returns an event that follows the head of shard 5 but is not in the log.
func (r *fixture) createLostEvent() *eventstore.Event {
	e, end := r.beginAppend(5, "lost")
	end(false)
	return e
}

type scannedRecord struct {
	ledger uuid.UUID
	epoch  int64
	stream string
}

func (r *fixture) scanRecords(recordsPerPartition int64) (records []scannedRecord) {
	require.NoError(r, bus.ScanTopic(r.Context(), r.kafka, recordsPerPartition, func(ledger uuid.UUID, epoch int64, events []*eventstore.Event) error {
		records = append(records, scannedRecord{ledger, epoch, events[0].Stream})
		return nil
	}))
	return records
}

func TestScanTopic(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	require.Empty(t, r.scanRecords(0), "the topic does not exist")
	r.publish(r.appendEvent(5, "no headers"))
	r.produceRecord([]byte("undecodable"), nil)
	r.produceEvent(r.appendEvent(5, "epoch 7"), 7)
	publisher, err := bus.NewLedgerPublisher(r.store, r.kafka, discardLogger)
	require.NoError(t, err)
	last := r.appendEvent(5, "current epoch")
	require.NoError(t, errors.Join(publisher.Publish([]*eventstore.Event{last}), publisher.Close()))

	ledger := r.store.LedgerID()
	expected := []scannedRecord{{uuid.Nil, 0, "no headers"}, {ledger, 7, "epoch 7"}, {ledger, r.store.Epoch(), "current epoch"}}
	require.Equal(t, expected, r.scanRecords(0))
	require.Equal(t, expected, r.scanRecords(100))
	require.Equal(t, expected[1:], r.scanRecords(2))

	visitCount := 0
	require.NoError(t, bus.ScanTopic(t.Context(), r.kafka, 0, func(uuid.UUID, int64, []*eventstore.Event) error {
		visitCount++
		r.publish(last)
		return nil
	}))
	require.Equal(t, len(expected), visitCount, "records written during the scan are not visited")

	errVisit := errors.New("visit failed")
	failVisit := func(uuid.UUID, int64, []*eventstore.Event) error { return errVisit }
	require.ErrorIs(t, bus.ScanTopic(t.Context(), r.kafka, 0, failVisit), errVisit)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, bus.ScanTopic(canceled, r.kafka, 0, failVisit), context.Canceled)
}

func TestConsumer_IgnoresRecordsOfAnotherLedger(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	warnings := make(lineWriter, 100)
	r.log = slog.New(slog.NewTextHandler(warnings, nil))
	r.onUnknownPositions = func(_ context.Context, _ int64, cursors map[int]eventstore.Cursor) {
		t.Errorf("unexpected unknown positions: %v", cursors)
	}
	foreign := map[string]string{"ledger": uuid.NewString(), "epoch": "1"}
	r.produceRecord(r.createLostEvent().AppendLine(nil), foreign)
	r.produceRecord([]byte("undecodable"), foreign)
	r.produceRecord([]byte("undecodable"), map[string]string{"ledger": "not a UUID"})
	r.startConsumer(time.Hour)
	r.produceEvent(r.appendEvent(5, "own"), r.store.Epoch())

	r.waitForStreams("own")
	r.stop()
	require.Zero(t, r.readCounter("parked_records"))
	close(warnings)
	var output string
	for line := range warnings {
		output += line
	}
	require.Contains(t, output, "--namespace")
	require.Contains(t, output, foreign["ledger"])
}

func TestConsumer_TwoLedgersOnOneTopicBothProgress(t *testing.T) {
	t.Parallel()
	first := newFixture(t, testenv.StartKafka(t))
	second := newFixture(t, testenv.StartKafka(t))
	second.kafka = first.kafka
	rigs := []*fixture{first, second}
	for _, r := range rigs {
		r.startRelay()
		r.startConsumer(100 * time.Millisecond)
	}
	for shard := range 8 {
		for i, r := range rigs {
			r.appended = append(r.appended, fmt.Sprintf("ledger %d shard %d", i, shard))
			r.appendEvent(shard, r.appended[shard])
		}
		for _, r := range rigs {
			r.waitForStreams(r.appended...)
		}
	}
	for _, r := range rigs {
		require.Zero(t, r.readCounter("parked_records"))
	}
}

// The records of another epoch are those of a lost history, or of the original beside a restored copy.
func TestConsumer_ReportsPositionsThatTheLogLacks(t *testing.T) {
	t.Parallel()
	r := newFixture(t, testenv.StartKafka(t))
	type report struct {
		epoch   int64
		cursors map[int]eventstore.Cursor
	}
	reports := make(chan report, 100)
	r.onUnknownPositions = func(_ context.Context, epoch int64, cursors map[int]eventstore.Cursor) {
		reports <- report{epoch, cursors}
	}
	requireReport := func(epoch int64, e *eventstore.Event) {
		t.Helper()
		testenv.WaitUntil(t, "a report", func() bool { return len(reports) > 0 })
		require.Equal(t, report{epoch, map[int]eventstore.Cursor{5: e.Cursor()}}, <-reports)
	}
	r.startConsumer(time.Hour)

	chained := r.createLostEvent()
	r.publish(chained) // no epoch header, so no report
	r.produceEvent(chained, 7)
	requireReport(7, chained)

	first := r.appendEvent(5, "first")
	r.produceEvent(first, 8)
	r.produceEvent(first, 8)
	r.waitForStreams("first")
	r.produceEvent(chained, 6) // its position is now at the cursor, with another hash
	requireReport(6, chained)

	r.appendEvent(5, "second")
	afterGap := r.createLostEvent()
	r.produceEvent(afterGap, 7)
	requireReport(7, afterGap)
	r.produceEvent(r.appendEvent(5, "third"), 8)
	r.waitForStreams("first", "second", "third")
	r.stop()
	require.Empty(t, reports)
}
