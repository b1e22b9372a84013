// Package bankfile reads a bank's result file or a channel's statement, as CSV
// or .xlsx, and writes a batch for a bank's portal.
//
// Files are streamed, amounts never pass through a float, and a row that looks
// like a transfer is either parsed or rejected with its location and a fix.
package bankfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Limits of a file. A file that exceeds any of them is rejected.
const (
	MaxRowBytes          = 64 << 10  // one row, with any line breaks inside quotes
	MaxColumns           = 1024      // cells in a row
	MaxTitleRows         = 200       // non-empty rows above the header
	MaxXLSXBytes         = 256 << 20 // an .xlsx file as stored
	MaxUnzippedBytes     = 1 << 30   // the parts of an .xlsx file that are read
	MaxSharedStringBytes = 128 << 20 // an .xlsx file's shared string table, which is kept in memory
)

// Status is the outcome of a transfer according to a file.
type Status string

// A transfer that is still being processed is Unknown.
const (
	Paid    Status = "paid"
	Failed  Status = "failed"
	Unknown Status = "unknown"
)

// Row is one transfer. A field whose column is absent or empty is zero. No other column is read,
// so a spreadsheet's conversions of dates and account numbers have no effect.
type Row struct {
	Sheet     string // empty for CSV
	Number    int    // the CSV line where the row starts, or the sheet's row, from 1
	Transfer  string
	Amount    int64 // minor units, with the sign that the file gives
	Status    Status
	Currency  string // the file's, or else Options.Currency
	Fee       int64
	HasFee    bool // distinguishes a fee of 0 from no fee
	Reason    string
	Reference string // the channel's own number
}

// Summary counts the rows of a file.
type Summary struct {
	Rows    int    // transfers
	Skipped int    // titles, comments, totals and repeated headers
	Notes   []Note // the first 100 skipped rows, for the operator to review
}

// Note is a row that was skipped as not being a transfer.
type Note struct {
	Sheet  string
	Number int
	Text   string
}

// Error describes invalid content in a file. Location fields that do not apply are zero.
type Error struct {
	Sheet   string
	Row     int
	Column  int // from 1
	Header  string
	Value   string
	Problem string
	Fix     string
}

func (e *Error) Error() string {
	var location []string
	if e.Sheet != "" {
		location = append(location, fmt.Sprintf("sheet %q", truncateText(e.Sheet)))
	}
	if e.Row > 0 {
		location = append(location, fmt.Sprintf("row %d", e.Row))
	}
	if e.Column > 0 {
		location = append(location, "column "+formatColumnLetters(e.Column))
		if e.Header != "" {
			location[len(location)-1] += fmt.Sprintf(" (%q)", truncateText(e.Header))
		}
	}
	if e.Value != "" {
		location = append(location, fmt.Sprintf("value %q", truncateText(e.Value)))
	}
	if len(location) == 0 {
		return e.Problem + "; " + e.Fix
	}
	return strings.Join(location, ", ") + ": " + e.Problem + "; " + e.Fix
}

func newFileError(problem, fix string) *Error { return &Error{Problem: problem, Fix: fix} }

func (e *Error) withLocation(row, column int, value string) *Error {
	e.Row, e.Column, e.Value = row, column, value
	return e
}

func truncateText(s string) string {
	const maxBytes = 100
	if len(s) <= maxBytes {
		return s
	}
	return strings.ToValidUTF8(s[:maxBytes], "") + "…"
}

func formatColumnLetters(n int) string {
	if n == 0 {
		return ""
	}
	return formatColumnLetters((n-1)/26) + string(rune('A'+(n-1)%26))
}

// Read calls visit for every transfer, in file order, and stops at the first error: an *Error for invalid content,
// or visit's own error, unchanged.
//
// The rows before an error have already been delivered. To import all or nothing,
// act only after Read returns nil.
func Read(file io.ReaderAt, size int64, options Options, visit func(Row) error) (Summary, error) {
	resolved, err := options.resolveSettings()
	if err != nil {
		return Summary{}, err
	}
	t := &table{settings: resolved, visit: visit}
	var magic [4]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return Summary{}, err
	}
	switch {
	case bytes.HasPrefix(magic[:], []byte("PK\x03\x04")):
		err = readXLSX(file, size, t)
	case bytes.HasPrefix(magic[:], []byte("\xD0\xCF\x11\xE0")):
		err = newFileError("this is an old .xls file or a workbook with a password", "save it as .xlsx or CSV without a password")
	default:
		err = readCSV(io.NewSectionReader(file, 0, size), t)
	}
	return t.summary, err
}
