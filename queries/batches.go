package queries

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// A Batch is a settlement batch with its latest export and reconciliation.
type Batch struct {
	settlement.Batch
	ExportedAt *time.Time `json:"exported_at"`
	Report     *Report    `json:"reconciliation"`
}

// A Report is a recorded reconciliation of one batch.
type Report struct {
	At    time.Time `json:"at"`
	Actor string    `json:"actor"`
	domain.Reconciliation
}

// A BatchDetail adds the totals by outcome and the latest reports, newest first.
type BatchDetail struct {
	Batch
	PaidTotals   domain.Totals `json:"paid_totals"`
	FailedTotals domain.Totals `json:"failed_totals"`
	Reports      []Report      `json:"reconciliations"`
}

// maxDetailReports bounds BatchDetail.Reports.
const maxDetailReports = 10

// ListBatches returns a page of batches, newest first. Their reports have counts but no differences.
func ListBatches(ctx context.Context, store *eventstore.Store, cursor string, limit int) (page []Batch, nextCursor string, err error) {
	beforeVersion, err := parseIntegerCursor(cursor, math.MaxInt64)
	if err != nil {
		return nil, "", err
	}
	events, err := readLatestEvents(ctx, store, eventstore.SettlementStream, domain.BatchOpened{}, beforeVersion, limit+1)
	if err != nil {
		return nil, "", err
	}
	events, nextCursor = splitPage(events, limit)
	for _, e := range events {
		batch, err := GetBatch(ctx, store, domain.BatchID(e.Key[len(eventstore.BatchPrefix):]))
		if err != nil {
			return nil, "", err
		}
		if batch.Report != nil {
			batch.Report.Differences = nil
		}
		page = append(page, batch)
	}
	return page, nextCursor, nil
}

// GetBatch returns one batch.
func GetBatch(ctx context.Context, store *eventstore.Store, id domain.BatchID) (b Batch, err error) {
	if b.Batch, err = settlement.LoadBatch(ctx, store, id); err != nil {
		return b, err
	}
	exports, err := readLatestEvents(ctx, store, eventstore.FormatBatchStream(id), domain.BatchExported{}, 0, 1)
	if err != nil {
		return b, err
	}
	if len(exports) > 0 {
		b.ExportedAt = &exports[0].At
	}
	reports, err := listLatestReports(ctx, store, id, 1)
	if len(reports) > 0 {
		b.Report = &reports[0]
	}
	return b, err
}

// GetBatchDetail returns one batch with its details. Unlike GetBatch, it reads every outcome event.
func GetBatchDetail(ctx context.Context, store *eventstore.Store, id domain.BatchID) (b BatchDetail, err error) {
	if b.Batch, err = GetBatch(ctx, store, id); err != nil {
		return b, err
	}
	for _, db := range store.Databases() {
		if err := db.ScanBatchOutcomes(ctx, id, func(e *eventstore.Event) error {
			event, err := e.DecodePayload()
			switch payload := event.(type) {
			case domain.WithdrawalPaid:
				b.PaidTotals.Add(payload.Withdrawal)
			case domain.WithdrawalFailed:
				b.FailedTotals.Add(payload.Withdrawal)
			}
			return err
		}); err != nil {
			return b, WrapStoreError(err)
		}
	}
	b.Reports, err = listLatestReports(ctx, store, id, maxDetailReports)
	return b, err
}

// readLatestEvents returns the events of prototype's type in a stream of the settlement shard, newest first. A
// beforeVersion of 0 starts at the end of the stream.
func readLatestEvents(ctx context.Context, store *eventstore.Store, stream string, prototype domain.Event, beforeVersion int64, limit int) ([]*eventstore.Event, error) {
	events, err := store.ReadPage(ctx, eventstore.StreamPageQuery{
		Shard: eventstore.SettlementShard, Stream: stream, Types: []string{prototype.Type()}, From: beforeVersion, NewestFirst: true, Limit: limit,
	})
	return events, WrapStoreError(err)
}

func listLatestReports(ctx context.Context, store *eventstore.Store, id domain.BatchID, limit int) (reports []Report, err error) {
	events, err := readLatestEvents(ctx, store, eventstore.FormatBatchStream(id), domain.BatchReconciled{}, 0, limit)
	for _, e := range events {
		payload, err := eventstore.DecodePayloadAs[domain.BatchReconciled](e)
		if err != nil {
			return nil, err
		}
		reports = append(reports, Report{e.At, e.Actor, payload.Reconciliation})
	}
	return reports, err
}

// ListBatchWithdrawals returns a page of a batch's withdrawals. nextCursor is empty on the last page.
func ListBatchWithdrawals(ctx context.Context, store *eventstore.Store, disclosure Disclosure, id domain.BatchID, cursor string, limit int) (page []Withdrawal, nextCursor string, err error) {
	position, err := parseIntegerCursor(cursor, 0)
	if err != nil {
		return nil, "", err
	}
	if _, err := settlement.LoadBatchHeader(ctx, store, id); err != nil {
		return nil, "", err
	}
	var ids []domain.WithdrawalID
	for p, err := range settlement.IterateBatchPages(ctx, store, id, position) {
		if err != nil {
			return nil, "", err
		}
		takeCount := min(limit-len(ids), len(p.Withdrawals))
		if takeCount > 0 {
			ids = append(ids, p.ListIDs()[:takeCount]...)
			position = p.FirstPosition + int64(takeCount-1)*domain.Shards
		}
		if takeCount < len(p.Withdrawals) {
			nextCursor = strconv.FormatInt(position, 10)
			break
		}
	}
	page, err = readWithdrawals(ctx, store, disclosure, ids...)
	return page, nextCursor, err
}
