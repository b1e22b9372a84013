package bankfile

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// Payment is one row of a batch.
type Payment struct {
	Transfer string
	Account  string
	Name     string
	Net      int64 // minor units
	Currency string
	Memo     string
}

// Writer writes a batch as CSV for a bank's portal.
type Writer struct {
	writer         *spreadsheet.Writer
	newAccountCell func(string) spreadsheet.Cell
}

// NewWriter starts a batch's file with its header. Call Flush at the end.
// bareAccounts omits the apostrophe before all-digit accounts, for a portal that
// does not accept it. Such a file must not be saved from a spreadsheet.
func NewWriter(w io.Writer, bareAccounts bool) *Writer {
	out := &Writer{spreadsheet.NewWriter(w, "transfer_no", "account", "name", "amount", "currency", "memo"), spreadsheet.NewTextCell}
	if bareAccounts {
		out.newAccountCell = spreadsheet.NewDigitsCell
	}
	return out
}

// Write adds a payment, or rejects one that a bank could not execute as intended.
func (w *Writer) Write(p Payment) error {
	switch {
	case !isRoundTripSafe(p.Transfer) || checkTransfer(p.Transfer) != nil:
		return fmt.Errorf("%q is not a transfer number", truncateText(p.Transfer))
	case !isRoundTripSafe(p.Account):
		return fmt.Errorf("transfer %s: the account is empty, padded or contains a control character", p.Transfer)
	case p.Net <= 0:
		return fmt.Errorf("transfer %s: the net amount is %d, and must be positive", p.Transfer, p.Net)
	case parseCurrencyCode(p.Currency) == "":
		return fmt.Errorf("transfer %s: %q is not an ISO 4217 currency", p.Transfer, truncateText(p.Currency))
	}
	return w.writer.Write(spreadsheet.NewTextCell(p.Transfer), w.newAccountCell(p.Account), spreadsheet.NewTextCell(replaceControlCharacters(p.Name)),
		spreadsheet.NewDecimalCell(p.Net, GetMinorUnitDigits(p.Currency)), spreadsheet.NewTextCell(p.Currency), spreadsheet.NewTextCell(replaceControlCharacters(p.Memo)))
}

// Flush writes what is buffered and returns the first error of any write.
func (w *Writer) Flush() error { return w.writer.Flush() }

// isRoundTripSafe reports whether id is non-empty, and unchanged when it is written and read back.
func isRoundTripSafe(id string) bool {
	return id != "" && utf8.ValidString(id) && id == replaceControlCharacters(id) && id == strings.TrimFunc(id, isPadding)
}

// replaceControlCharacters keeps a user's text from becoming a separate row in a portal that parses by lines.
func replaceControlCharacters(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == '\u2028' || r == '\u2029' {
			return ' '
		}
		return r
	}, s)
}
