package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas"
)

// An ImportReport describes a completed import.
type ImportReport struct {
	Ledger         string           `json:"ledger"`
	EventCount     int64            `json:"events"`
	OpenTaskCounts map[string]int64 `json:"open_tasks"`
}

// Import restores a full export into an empty ledger, verifies it and recreates the open tasks. It appends no event
// of its own, so that every hash of the restored log equals the exported one.
func (l *Ledger) Import(ctx context.Context, input io.Reader, onProgress ProgressFunc) (report ImportReport, err error) {
	verifier := audit.NewVerifier(audit.Options{NeedSecrets: true})
	trailer, err := l.Store.Import(ctx, input, eventstore.ImportOptions{
		Readers: []string{bus.RelayReader, sagas.Reader},
		Visit: func(e *eventstore.Event, line int64) error {
			onProgress(1, 0)
			return verifier.Add(e, line)
		},
		OnLoaded: func(ctx context.Context) (err error) {
			if err := verifier.Finish().Err(); err != nil {
				return err
			}
			report.OpenTaskCounts, err = sagas.RestoreOpenTasks(ctx, l.Store)
			return err
		},
	})
	if err != nil {
		// The verifier lags behind the reader, so a violation that it found precedes err in the file.
		return report, cmp.Or(verifier.Sync(), err)
	}
	report.Ledger, report.EventCount = trailer.Ledger.String(), trailer.Events
	return report, nil
}

// A RepublishRequest selects the events to publish to the topic of Kafka.
type RepublishRequest struct {
	Kafka     bus.Kafka
	Selection eventstore.Selection
	// Target describes the topic and the selection in the operator action.
	Target, Reason string
}

// Republish publishes a part of the log, and returns the number of events.
func (l *Ledger) Republish(ctx context.Context, request RepublishRequest, onProgress ProgressFunc) (publishedCount int, err error) {
	publisher, err := bus.NewLedgerPublisher(l.Store, request.Kafka, slog.New(slog.DiscardHandler))
	if err != nil {
		return 0, fmt.Errorf("connect to Kafka: %w", err)
	}
	defer func() { err = errors.Join(err, publisher.Close()) }()
	heads, err := l.Store.SnapshotHeads(ctx)
	if err != nil {
		return 0, err
	}
	if err := l.recordAction(ctx, "republish", request.Target, request.Reason); err != nil {
		return 0, err
	}
	err = l.Store.Select(ctx, request.Selection, heads, onProgress, func(events []*eventstore.Event) error {
		if err := publisher.Publish(events); err != nil {
			return fmt.Errorf("publish shard %d from position %d: %w", events[0].Shard, events[0].Position, err)
		}
		publishedCount += len(events)
		return nil
	})
	return publishedCount, err
}
