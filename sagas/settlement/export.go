package settlement

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ErrAlreadyExported means that the batch has an earlier export, which the bank may have received.
var ErrAlreadyExported = errors.New("a second file could pay its withdrawals twice")

// ExportOptions configure one export.
type ExportOptions struct {
	// BareAccounts omits the apostrophe before an account that is all digits.
	BareAccounts bool
	// AgainReason, if set, allows the export of a batch that was exported before. It is recorded.
	AgainReason string
}

// GetExportableBatch returns the batch if it is sealed and uses the file channel, and an error otherwise.
func (s *Service) GetExportableBatch(ctx context.Context, id domain.BatchID) (Batch, error) {
	b, err := LoadBatch(ctx, s.store, id)
	switch {
	case err != nil:
		return b, err
	case b.Channel != domain.ChannelFile:
		return b, fmt.Errorf("%s is paid through the %s channel: an export would pay it twice", id, b.Channel)
	case b.Status == BatchBuilding:
		return b, fmt.Errorf("%s is not sealed yet: run hongbao settle run to complete it", id)
	}
	return b, nil
}

// Export writes the withdrawals of b that have no outcome yet. b must come from GetExportableBatch. The
// batch.exported event is committed before the first byte is written to w.
func (s *Service) Export(ctx context.Context, metadata commands.Metadata, b Batch, w io.Writer, options ExportOptions) error {
	if len(b.Totals) == 0 {
		return fmt.Errorf("%s is empty", b.ID)
	}
	if err := s.store.CheckOutbound(ctx); err != nil {
		return err
	}
	if err := s.recordExport(ctx, metadata, b, options.AgainReason); err != nil {
		return err
	}
	if s.store.IsHeld() { // recordExport's transaction can be the first to reach a restored database
		return eventstore.ErrHeld
	}
	// The next page of the batch is read while the destinations of this one are read and written.
	pages := make(chan []domain.Withdrawal, 1)
	stages, ctx := errgroup.WithContext(ctx)
	stages.Go(func() error {
		defer close(pages)
		return s.sendOpenWithdrawals(ctx, b, pages)
	})
	file := bankfile.NewWriter(w, options.BareAccounts)
	stages.Go(func() error {
		for page := range pages {
			if err := s.writePayments(ctx, file, b.ID, page); err != nil {
				return err
			}
		}
		return nil
	})
	if err := stages.Wait(); err != nil {
		return err
	}
	return file.Flush()
}

// recordExport appends batch.exported. The append succeeds only at the stream version that was
// current before the check for an earlier export, so one of two concurrent first exports fails.
func (s *Service) recordExport(ctx context.Context, metadata commands.Metadata, b Batch, againReason string) error {
	stream := eventstore.FormatBatchStream(b.ID)
	for {
		load := eventstore.Load{Last: []string{stream}}
		if err := loadFromShard(ctx, s.store, eventstore.SettlementShard, &load); err != nil {
			return err
		}
		var version int64
		if last := load.LastByStream[stream]; last != nil {
			version = last.Version
		}
		previousExports, err := s.store.ReadPage(ctx, eventstore.StreamPageQuery{
			Shard: eventstore.SettlementShard, Stream: stream, Types: []string{domain.BatchExported{}.Type()}, NewestFirst: true, Limit: 1,
		})
		if err != nil {
			return err
		}
		if len(previousExports) > 0 && againReason == "" {
			return fmt.Errorf("%s was exported at %s by %s, and %w", b.ID, previousExports[0].At.Format(time.RFC3339), previousExports[0].Actor, ErrAlreadyExported)
		}
		err = s.commands.RecordExport(ctx, metadata, version, domain.BatchExported{Batch: b.ID, Rows: b.OpenCount, Reason: againReason})
		if !errors.Is(err, commands.ErrVersionConflict) {
			return err
		}
	}
}

// sendOpenWithdrawals sends b's withdrawals that have no outcome to pages.
func (s *Service) sendOpenWithdrawals(ctx context.Context, b Batch, pages chan<- []domain.Withdrawal) error {
	for p, err := range IterateBatchPages(ctx, s.store, b.ID, 0) {
		var statesByID withdrawalStates
		if err == nil && b.OpenCount < b.WithdrawalCount {
			statesByID, err = findWithdrawals(ctx, s.store, p.ListIDs())
		}
		if err != nil {
			return err
		}
		openWithdrawals := make([]domain.Withdrawal, 0, len(p.Withdrawals))
		for _, w := range p.Withdrawals {
			if statesByID == nil || statesByID[w.ID].Status == domain.WithdrawalIsProcessing {
				openWithdrawals = append(openWithdrawals, w.Withdrawal)
			}
		}
		select {
		case pages <- openWithdrawals:
			s.onProgress(len(p.Withdrawals))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Service) writePayments(ctx context.Context, file *bankfile.Writer, batch domain.BatchID, withdrawals []domain.Withdrawal) error {
	destinations, err := readPayableDestinations(ctx, s.store, withdrawals...)
	if err != nil {
		return err
	}
	for _, w := range withdrawals {
		destination := destinations[w.ID]
		payment := bankfile.Payment{Transfer: string(w.ID), Account: destination.Account, Name: destination.Holder, Net: w.Net, Currency: string(w.Currency), Memo: string(batch)}
		if err := file.Write(payment); err != nil {
			return err
		}
	}
	return nil
}
