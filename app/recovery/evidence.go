// Package recovery detects what a restore or a failover has removed from the log. Redis and Kafka
// receive only confirmed events, so a position that they have and the log lacks was acknowledged and lost.
// The event store keeps the resulting hold; this package supplies the evidence and ends the hold.
package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
)

const (
	// tailRecordCount is how many records of each partition detect a loss, which removes the newest events.
	tailRecordCount = 8
	// heldTailRecordCount is how many a node reads to find the shards of a detected loss. A shard's last record
	// may precede many duplicates, or records of the partition's other shards.
	heldTailRecordCount = 256
	// allRecords makes bus.ScanTopic read the whole topic.
	allRecords = 0
)

// Sources are a ledger and the servers that may have seen more of it. Redis and Kafka may be nil.
type Sources struct {
	Store *eventstore.Store
	Redis *projections.Redis
	Kafka *bus.Kafka
}

// checkEvidence holds the shards where Redis or the end of the Kafka topic has a position that the log lacks. A hold
// makes other epochs count, so a held ledger is compared again, with heldRecordCount records of each partition.
func (s Sources) checkEvidence(ctx context.Context, heldRecordCount int64) error {
	err := errors.Join(s.checkRedis(ctx), s.checkKafka(ctx, tailRecordCount))
	if s.Store.IsHeld() {
		return errors.Join(s.checkRedis(ctx), s.checkKafka(ctx, heldRecordCount))
	}
	return err
}

func (s Sources) checkRedis(ctx context.Context) error {
	if s.Redis == nil {
		return nil
	}
	histories := map[eventstore.HistoryID]bool{s.Store.History(): true}
	for _, hold := range s.Store.GetHolds() {
		histories[eventstore.HistoryID{Ledger: s.Store.LedgerID(), Epoch: hold.PreviousEpoch}] = true
	}
	for history := range histories {
		if err := s.Redis.ReportCursors(ctx, history); err != nil {
			return fmt.Errorf("compare Redis with the log: %w", err)
		}
	}
	return nil
}

func (s Sources) checkKafka(ctx context.Context, recordsPerPartition int64) error {
	if s.Kafka == nil {
		return nil
	}
	lastCursors := map[eventstore.HistoryID]map[int]eventstore.Cursor{}
	err := s.scanLedger(ctx, recordsPerPartition, func(history eventstore.HistoryID, events []*eventstore.Event) error {
		if lastCursors[history] == nil {
			lastCursors[history] = map[int]eventstore.Cursor{}
		}
		last := events[len(events)-1]
		if last.Position > lastCursors[history][last.Shard].Position {
			lastCursors[history][last.Shard] = last.Cursor()
		}
		return nil
	})
	for history, cursors := range lastCursors {
		err = errors.Join(err, s.Store.ReportPositions(ctx, "kafka", history, cursors))
	}
	if err != nil {
		return fmt.Errorf("compare Kafka with the log: %w", err)
	}
	return nil
}

func (s Sources) scanLedger(ctx context.Context, recordsPerPartition int64, visit func(eventstore.HistoryID, []*eventstore.Event) error) error {
	return bus.ScanTopic(ctx, *s.Kafka, recordsPerPartition, func(ledger uuid.UUID, epoch int64, events []*eventstore.Event) error {
		if ledger != s.Store.LedgerID() {
			return nil
		}
		return visit(eventstore.HistoryID{Ledger: ledger, Epoch: epoch}, events)
	})
}
