package settlement

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// A File is a bank's result file or a channel's statement.
type File struct {
	Name    string
	Content *io.SectionReader
	Options bankfile.Options
}

// scanFile calls visit with each row of f and its withdrawal, which is nil if the event log has none.
func (s *Service) scanFile(ctx context.Context, f File, visit func(*bankfile.Row, *domain.WithdrawalState)) (bankfile.Summary, error) {
	var rows []bankfile.Row
	var ids []domain.WithdrawalID
	flush := func() error {
		statesByID, err := findWithdrawals(ctx, s.store, ids)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if w, ok := statesByID[id]; ok {
				visit(&rows[i], &w)
			} else {
				visit(&rows[i], nil)
			}
		}
		s.onProgress(len(rows))
		rows, ids = rows[:0], ids[:0]
		return nil
	}
	summary, err := bankfile.Read(f.Content, f.Content.Size(), f.Options, func(row bankfile.Row) error {
		rows = append(rows, row)
		ids = append(ids, domain.WithdrawalID(row.Transfer))
		if len(rows) < pageSize {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	return summary, err
}

// ImportResult counts the rows of a result file by their effect.
type ImportResult struct {
	RowCount       int `json:"rows"`
	PaidCount      int `json:"paid"`
	FailedCount    int `json:"failed"`
	UnknownCount   int `json:"unknown"`   // rows without a final status
	UnchangedCount int `json:"unchanged"` // rows whose outcome was already recorded

	Summary bankfile.Summary `json:"-"`
}

// maxReportedRowErrors bounds the invalid rows that the error of a rejected import lists.
const maxReportedRowErrors = 20

// Import records the outcomes in a bank's result file. If any row cannot be parsed or conflicts with
// the log, nothing is recorded. After any other error, importing the file again records the rest.
func (s *Service) Import(ctx context.Context, metadata commands.Metadata, f File) (result ImportResult, err error) {
	f.Options.DefaultStatus = "" // an exported batch has no status column and must never be imported as paid
	var outcomes []commands.WithdrawalResult
	var rowErrors []error
	var invalidRowCount int
	statusByID := map[domain.WithdrawalID]bankfile.Status{}
	result.Summary, err = s.scanFile(ctx, f, func(row *bankfile.Row, w *domain.WithdrawalState) {
		switch violation := validateResultRow(row, w, statusByID[domain.WithdrawalID(row.Transfer)]); {
		case violation != "":
			invalidRowCount++
			if invalidRowCount <= maxReportedRowErrors {
				rowErrors = append(rowErrors, fmt.Errorf("%s: %q %s", FormatRowLocation(row.Sheet, row.Number), row.Transfer, violation))
			}
		case row.Status == bankfile.Unknown:
			result.UnknownCount++
		case w.Status == domain.WithdrawalIsProcessing && statusByID[w.ID] == "":
			statusByID[w.ID] = row.Status
			outcomes = append(outcomes, commands.WithdrawalResult{
				ID: w.ID, User: w.User, TransferResult: newTransferResult(domain.ChannelFile, row.Status == bankfile.Paid, row.Reference, row.Reason),
			})
		}
	})
	if invalidRowCount > maxReportedRowErrors {
		rowErrors = append(rowErrors, fmt.Errorf("and %d more rows", invalidRowCount-maxReportedRowErrors))
	}
	if err = errors.Join(append(rowErrors, err)...); err != nil {
		return result, fmt.Errorf("nothing was imported from %s:\n%w", f.Name, err)
	}
	for chunk := range slices.Chunk(outcomes, shardConcurrency*pageSize) {
		paid, failed, err := s.commands.RecordWithdrawalResults(ctx, metadata, chunk...)
		result.PaidCount += paid
		result.FailedCount += failed
		if err != nil {
			return result, fmt.Errorf("the import stopped after %d outcomes; run it again to record the rest: %w", result.PaidCount+result.FailedCount, err)
		}
		s.onProgress(len(chunk))
	}
	result.RowCount = result.Summary.Rows
	result.UnchangedCount = result.RowCount - result.PaidCount - result.FailedCount - result.UnknownCount
	return result, nil
}

// validateResultRow returns the reason why row cannot be imported, or "" if it is valid. previousStatus is the
// status of the same transfer in an earlier row of the file.
func validateResultRow(row *bankfile.Row, w *domain.WithdrawalState, previousStatus bankfile.Status) string {
	switch {
	case w == nil:
		return "matches no withdrawal in this ledger"
	case w.Channel == "":
		return "is not in a batch yet"
	case w.Channel != domain.ChannelFile:
		return fmt.Sprintf("is paid through the %s channel, so a file cannot set its outcome", w.Channel)
	case row.Amount != w.Net || row.Currency != string(w.Currency):
		return fmt.Sprintf("is %s here, and %s in the log", FormatMoney(row.Amount, domain.Currency(row.Currency)), FormatMoney(w.Net, w.Currency))
	case row.Status == bankfile.Unknown:
		return ""
	case previousStatus != "" && previousStatus != row.Status:
		return fmt.Sprintf("is %s here, and %s in an earlier row", row.Status, previousStatus)
	case w.Status != domain.WithdrawalIsProcessing && getExpectedFileStatus(w) != row.Status:
		return fmt.Sprintf("is %s here, and already %s in the log", row.Status, w.Status)
	}
	return ""
}

// getExpectedFileStatus returns the status of w in a file that matches the event log.
func getExpectedFileStatus(w *domain.WithdrawalState) bankfile.Status {
	switch w.Status {
	case domain.WithdrawalIsPaid:
		return bankfile.Paid
	case domain.WithdrawalIsFailed:
		return bankfile.Failed
	}
	return bankfile.Unknown
}

func newTransferResult(channel domain.Channel, paid bool, reference, reason string) domain.TransferResult {
	if paid {
		return domain.TransferResult{Channel: channel, Paid: true, Detail: sanitizeText(reference)}
	}
	return domain.TransferResult{Channel: channel, Detail: sanitizeText(reason)}
}

// sanitizeText replaces the control characters in untrusted text and truncates it to 256 characters.
func sanitizeText(text string) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
	return string(runes[:min(len(runes), 256)])
}

// FormatRowLocation formats a row number, with its sheet if there is one.
func FormatRowLocation(sheet string, row int) string {
	if sheet == "" {
		return fmt.Sprint("row ", row)
	}
	return fmt.Sprintf("sheet %q, row %d", sheet, row)
}

// FormatMoney formats minor units as a decimal amount with the currency code: 1990 is "19.90 CNY".
func FormatMoney(minorUnits int64, code domain.Currency) string {
	return spreadsheet.FormatDecimal(minorUnits, bankfile.GetMinorUnitDigits(string(code))) + " " + string(code)
}
