package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// RunSettlement is settlement.Service.Run with the recorded settings, which must agree with request.
func (l *Ledger) RunSettlement(ctx context.Context, request settings.Request, day domain.Day, includeOpenDay bool, onProgress ProgressFunc) ([]domain.BatchID, error) {
	recorded, err := settings.Load(ctx, l.Store, request)
	if err != nil {
		return nil, err
	}
	if err := l.Commands.SetSettings(recorded); err != nil {
		return nil, err
	}
	return l.newSettlementService(onProgress).Run(ctx, l.Metadata, day, includeOpenDay)
}

// OpenSettlement returns a settlement service for the exchange of bank files. It checks request against the
// recorded settings, and uses the defaults if there are none.
func (l *Ledger) OpenSettlement(ctx context.Context, request settings.Request, onProgress ProgressFunc) (*settlement.Service, error) {
	recorded, err := settings.LoadOrDefault(ctx, l.Store, request)
	if err != nil {
		return nil, err
	}
	return l.newSettlementService(onProgress), l.Commands.SetSettings(recorded)
}

func (l *Ledger) newSettlementService(onProgress ProgressFunc) *settlement.Service {
	return settlement.New(l.Store, l.Commands, func(rowCount int) { onProgress(int64(rowCount), 0) })
}

// WaitForBatches returns the batches when the HTTP channel has reported an outcome for all their withdrawals, or
// when timeout has elapsed.
func (l *Ledger) WaitForBatches(ctx context.Context, ids []domain.BatchID, timeout time.Duration) (batches []queries.Batch, timeoutErr error) {
	deadline := time.Now().Add(timeout)
	for len(batches) < len(ids) {
		b, err := queries.GetBatch(ctx, l.Store, ids[len(batches)])
		if err != nil {
			return batches, err
		}
		if timeout > 0 && b.Channel == domain.ChannelHTTP && b.OpenCount > 0 {
			if time.Now().Before(deadline) && loop.SleepContext(ctx, 500*time.Millisecond, nil) {
				continue
			}
			timeoutErr = errors.Join(timeoutErr, fmt.Errorf("%d withdrawals of %s have no outcome yet; the nodes continue to poll the channel", b.OpenCount, b.ID))
		}
		batches = append(batches, b)
	}
	return batches, timeoutErr
}

// A BatchReport is a batch with its withdrawals, whose destinations are in clear text.
type BatchReport struct {
	queries.BatchDetail
	Withdrawals []queries.Withdrawal `json:"withdrawals,omitzero"`
}

// GetBatchReport returns a batch, and all its withdrawals if includeWithdrawals is set.
func (l *Ledger) GetBatchReport(ctx context.Context, id domain.BatchID, includeWithdrawals bool) (report BatchReport, err error) {
	report.BatchDetail, err = queries.GetBatchDetail(ctx, l.Store, id)
	for cursor, hasMore := "", includeWithdrawals; hasMore && err == nil; hasMore = cursor != "" {
		var page []queries.Withdrawal
		page, cursor, err = queries.ListBatchWithdrawals(ctx, l.Store, queries.ShowClear, id, cursor, 1000)
		report.Withdrawals = append(report.Withdrawals, page...)
	}
	return report, err
}
