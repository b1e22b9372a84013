package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// scanFetchBytes bounds one fetch of ScanTopic. A broker always returns at least one record batch.
const scanFetchBytes = 1 << 20

// ScanTopic reads the topic without a consumer group, and calls visit with the events of each
// record, one partition after another and in offset order. It reads the last recordsPerPartition
// records of each partition, or all retained records if that is 0, up to the end offsets at the
// time of the call. A record without headers has the ledger uuid.Nil and the epoch 0. Undecodable
// records are skipped, and a topic that does not exist is empty.
func ScanTopic(ctx context.Context, kafka Kafka, recordsPerPartition int64, visit func(ledger uuid.UUID, epoch int64, events []*eventstore.Event) error) error {
	if recordsPerPartition < 0 {
		return fmt.Errorf("scan topic %s: recordsPerPartition must not be negative, got %d", kafka.Topic, recordsPerPartition)
	}
	client, err := sarama.NewClient(kafka.Brokers, kafka.withContext(ctx).buildSaramaConfig())
	if err == nil {
		defer func() { _ = client.Close() }()
		scanner := topicScanner{client: client, topic: kafka.Topic, visit: visit}
		err = scanner.scanPartitions(ctx, recordsPerPartition)
	}
	if err != nil {
		return fmt.Errorf("scan topic %s: %w", kafka.Topic, cmp.Or(ctx.Err(), err))
	}
	return nil
}

type topicScanner struct {
	client sarama.Client
	topic  string
	visit  func(ledger uuid.UUID, epoch int64, events []*eventstore.Event) error
}

func (s *topicScanner) scanPartitions(ctx context.Context, recordsPerPartition int64) error {
	partitionIDs, err := s.client.Partitions(s.topic)
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return nil
	}
	if err != nil {
		return err
	}
	endOffsets := make([]int64, len(partitionIDs))
	for i, partition := range partitionIDs {
		endOffsets[i], err = s.client.GetOffset(s.topic, partition, sarama.OffsetNewest)
		if err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	for i, partition := range partitionIDs {
		var startOffset int64
		if recordsPerPartition > 0 {
			startOffset = max(0, endOffsets[i]-recordsPerPartition)
		}
		if err := s.scanPartition(ctx, partition, startOffset, endOffsets[i]); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return nil
}

// scanPartition uses fetch requests instead of a partition consumer, which would wait forever if
// the last offset held a transaction marker or a record that retention has just deleted.
func (s *topicScanner) scanPartition(ctx context.Context, partition int32, offset, endOffset int64) error {
	for offset < endOffset {
		if err := ctx.Err(); err != nil {
			return err
		}
		var nextOffset int64
		batches, err := s.fetchBatches(partition, offset)
		if errors.Is(err, sarama.ErrOffsetOutOfRange) {
			nextOffset, err = s.client.GetOffset(s.topic, partition, sarama.OffsetOldest)
		} else if err == nil {
			nextOffset, err = s.visitBatches(batches, offset, endOffset)
		}
		if err != nil {
			return err
		}
		if nextOffset <= offset {
			return fmt.Errorf("the broker returned no record at offset %d, before the end offset %d", offset, endOffset)
		}
		offset = nextOffset
	}
	return nil
}

func (s *topicScanner) fetchBatches(partition int32, offset int64) ([]*sarama.Records, error) {
	leader, err := s.client.Leader(s.topic, partition)
	if err != nil {
		return nil, err
	}
	const noSession, noLeaderEpoch = -1, -1
	request := &sarama.FetchRequest{Version: 10, MinBytes: 1, MaxBytes: scanFetchBytes, MaxWaitTime: 250, SessionEpoch: noSession}
	request.AddBlock(s.topic, partition, offset, scanFetchBytes, noLeaderEpoch)
	response, err := leader.Fetch(request)
	if err != nil {
		return nil, err
	}
	block := response.GetBlock(s.topic, partition)
	if block == nil {
		return nil, sarama.ErrIncompleteResponse
	}
	if !errors.Is(block.Err, sarama.ErrNoError) {
		return nil, block.Err
	}
	return block.RecordsSet, nil
}

// visitBatches visits the records in [startOffset, endOffset), and returns the offset after the last batch.
func (s *topicScanner) visitBatches(batches []*sarama.Records, startOffset, endOffset int64) (nextOffset int64, err error) {
	for _, records := range batches {
		batch := records.RecordBatch
		if batch == nil || batch.PartialTrailingRecord {
			break
		}
		nextOffset = batch.LastOffset() + 1
		for _, record := range batch.Records {
			offset := batch.FirstOffset + record.OffsetDelta
			if batch.Control || offset < startOffset || offset >= endOffset {
				continue
			}
			if err := s.visitRecord(record); err != nil {
				return 0, err
			}
		}
	}
	return nextOffset, nil
}

func (s *topicScanner) visitRecord(record *sarama.Record) error {
	headers := message.Metadata{}
	for _, header := range record.Headers {
		headers.Set(string(header.Key), string(header.Value))
	}
	source, headerErr := parseOrigin(headers)
	events, decodeErr := DecodeRecord(record.Value)
	if headerErr == nil && decodeErr == nil {
		return s.visit(source.ledger, source.epoch, events)
	}
	return nil
}
