package settlement

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
)

// The kinds of difference.
const (
	MissingInLog       = "missing_in_log"
	MissingInStatement = "missing_in_statement"
	Duplicated         = "duplicated"
	AmountDiffers      = "amount"
	StatusDiffers      = "status"
	FeeDiffers         = "fee"
)

// These constants bound the differences that are listed. The counts include all differences.
const (
	maxReturnedDifferences = 100_000
	maxRecordedDifferences = 200 // in each batch's event, which must fit in a Kafka record
)

// ErrEmptyStatement means that neither the caller nor a row of the statement names a batch.
var ErrEmptyStatement = errors.New("the statement has no transfers")

// ReconcileResult is the result of comparing a whole statement with the event log.
type ReconcileResult struct {
	domain.Reconciliation
	// Batches are those that the statement was expected to cover.
	Batches []domain.BatchID `json:"batches"`

	Summary bankfile.Summary `json:"-"`
}

// A comparison holds the serial number of each transfer in the statement, and bounded lists of differences.
type comparison struct {
	total       domain.Reconciliation
	byBatch     map[domain.BatchID]*batchComparison // rows without a batch have the key ""
	seenSerials map[int64]struct{}
}

type batchComparison struct {
	domain.Reconciliation
	distinctTransferCount int64
}

// Reconcile compares a statement with the event log and records a report on each of batches. If batches is empty,
// it uses the batches to which the rows belong. It moves no money.
func (s *Service) Reconcile(ctx context.Context, metadata commands.Metadata, f File, batches []domain.BatchID) (result ReconcileResult, err error) {
	digest := sha256.New()
	if _, err := io.Copy(digest, io.NewSectionReader(f.Content, 0, f.Content.Size())); err != nil {
		return result, err
	}
	c := &comparison{byBatch: map[domain.BatchID]*batchComparison{}, seenSerials: map[int64]struct{}{}}
	c.total = domain.Reconciliation{File: sanitizeText(f.Name), SHA256: hex.EncodeToString(digest.Sum(nil)), Counts: map[string]int64{}}
	if result.Summary, err = s.scanFile(ctx, f, c.compareRow); err != nil {
		return result, err
	}
	if len(batches) == 0 {
		batches = slices.DeleteFunc(slices.Collect(maps.Keys(c.byBatch)), func(id domain.BatchID) bool { return id == "" })
	}
	if len(batches) == 0 && c.total.Rows == 0 {
		return result, ErrEmptyStatement
	}
	result.Batches = slices.Compact(slices.Sorted(slices.Values(batches)))
	for _, id := range result.Batches {
		if err := s.findMissingWithdrawals(ctx, c, id); err != nil {
			return result, err
		}
	}
	for _, id := range result.Batches {
		if err := s.commands.AppendBatchEvent(ctx, metadata, id, c.buildReport(id)); err != nil {
			return result, err
		}
	}
	result.Reconciliation = c.total
	return result, nil
}

func (c *comparison) getBatchComparison(id domain.BatchID) *batchComparison {
	if c.byBatch[id] == nil {
		c.byBatch[id] = &batchComparison{Reconciliation: domain.Reconciliation{Counts: map[string]int64{}}}
	}
	return c.byBatch[id]
}

func (c *comparison) addDifference(batchResult *batchComparison, difference domain.Difference) {
	appendDifference := func(r *domain.Reconciliation, maxDifferences int) {
		r.Counts[difference.Kind]++
		if len(r.Differences) < maxDifferences {
			r.Differences = append(r.Differences, difference)
		}
	}
	appendDifference(&c.total, maxReturnedDifferences)
	appendDifference(&batchResult.Reconciliation, maxRecordedDifferences)
}

func (c *comparison) compareRow(row *bankfile.Row, w *domain.WithdrawalState) {
	batchResult := c.getBatchComparison("")
	matched := true
	if w != nil {
		batchResult = c.getBatchComparison(w.Batch)
	}
	recordDifference := func(kind, logValue, statementValue string) {
		matched = false
		c.addDifference(batchResult, domain.Difference{Kind: kind, Transfer: sanitizeText(row.Transfer), Sheet: sanitizeText(row.Sheet), Row: row.Number, Log: logValue, Statement: statementValue})
	}
	currency := domain.Currency(row.Currency)
	c.total.Rows++
	batchResult.Rows++
	if w == nil {
		recordDifference(MissingInLog, "", string(row.Status)+" "+FormatMoney(row.Amount, currency))
		return
	}
	serial, _ := w.ID.Serial()
	if _, isDuplicate := c.seenSerials[serial]; isDuplicate {
		recordDifference(Duplicated, "", string(row.Status)+" "+FormatMoney(row.Amount, currency))
		return
	}
	c.seenSerials[serial] = struct{}{}
	batchResult.distinctTransferCount++
	if row.Amount != w.Net || currency != w.Currency {
		recordDifference(AmountDiffers, FormatMoney(w.Net, w.Currency), FormatMoney(row.Amount, currency))
	}
	if row.Status != getExpectedFileStatus(w) || w.Batch == "" {
		recordDifference(StatusDiffers, string(w.Status), string(row.Status))
	}
	if row.HasFee && row.Status == bankfile.Paid && row.Fee != w.ChannelFee {
		recordDifference(FeeDiffers, FormatMoney(w.ChannelFee, w.Currency), FormatMoney(row.Fee, currency))
	}
	if matched {
		c.total.Matched++
		batchResult.Matched++
	}
}

// findMissingWithdrawals adds a difference for each withdrawal of the batch that is not in the statement. Failed
// withdrawals are exempt, because they moved no money and many statements omit them.
func (s *Service) findMissingWithdrawals(ctx context.Context, c *comparison, id domain.BatchID) error {
	b, err := LoadBatchHeader(ctx, s.store, id)
	if err != nil || b.Status != BatchBuilding && c.getBatchComparison(id).distinctTransferCount == b.WithdrawalCount {
		return err
	}
	for p, err := range IterateBatchPages(ctx, s.store, id, 0) {
		if err != nil {
			return err
		}
		missing, err := LoadWithdrawals(ctx, s.store, slices.DeleteFunc(p.ListIDs(), func(id domain.WithdrawalID) bool {
			serial, _ := id.Serial()
			_, seen := c.seenSerials[serial]
			return seen
		}))
		if err != nil {
			return err
		}
		for _, w := range missing {
			if w.Status != domain.WithdrawalIsFailed {
				c.addDifference(c.getBatchComparison(id), domain.Difference{Kind: MissingInStatement, Transfer: string(w.ID), Log: string(w.Status) + " " + FormatMoney(w.Net, w.Currency)})
			}
		}
	}
	return nil
}

// buildReport returns the reconciliation of one batch. Rows that belong to no batch are included in every report.
func (c *comparison) buildReport(id domain.BatchID) domain.BatchReconciled {
	r, unbatched := c.getBatchComparison(id).Reconciliation, c.getBatchComparison("")
	r.File, r.SHA256, r.Rows = c.total.File, c.total.SHA256, r.Rows+unbatched.Rows
	for kind, n := range unbatched.Counts {
		r.Counts[kind] += n
	}
	r.Differences = append(r.Differences, unbatched.Differences[:min(len(unbatched.Differences), maxRecordedDifferences-len(r.Differences))]...)
	return domain.BatchReconciled{Batch: id, Reconciliation: r}
}
