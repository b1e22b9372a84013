// Package spreadsheet writes CSV for people who open it in a spreadsheet.
//
// No cell can run as a formula, text is not turned into a number or a date,
// numbers stay numbers, and Excel reads the file as UTF-8.
package spreadsheet

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Precision is the number of significant digits that a spreadsheet keeps.
const Precision = 15

// Cell is a value that is safe to open. The zero Cell is empty.
type Cell struct{ text string }

// NewTextCell returns a cell for text and ids. If a spreadsheet would evaluate or convert s, it is escaped with an
// apostrophe, which UnescapeCell removes. Invalid UTF-8 and NUL become U+FFFD.
func NewTextCell(s string) Cell {
	s = strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
	return Cell{escapeCell(s)}
}

// NewDigitsCell returns a cell with an unescaped string of digits, for a program that would treat an apostrophe as part
// of the value. A spreadsheet may round it or drop its leading zeros. Any other string is written as by NewTextCell.
func NewDigitsCell(s string) Cell {
	if strings.Trim(s, "0123456789") != "" {
		return NewTextCell(s)
	}
	return Cell{s}
}

// NewIntCell is a cell for a count.
func NewIntCell(n int64) Cell { return NewDecimalCell(n, 0) }

// NewDecimalCell is a cell for an amount in minor units. A number of more than Precision digits is written as text,
// to keep it exact.
func NewDecimalCell(minor int64, decimals int) Cell {
	if len(strings.TrimPrefix(strconv.FormatInt(minor, 10), "-")) > Precision {
		return Cell{"'" + FormatDecimal(minor, decimals)}
	}
	return Cell{FormatDecimal(minor, decimals)}
}

// FormatDecimal writes an amount in minor units: FormatDecimal(1990, 2) is 19.90.
func FormatDecimal(minor int64, decimals int) string {
	digits := strings.TrimPrefix(fmt.Sprintf("%+0*d", decimals+2, minor), "+")
	if decimals == 0 {
		return digits
	}
	return digits[:len(digits)-decimals] + "." + digits[len(digits)-decimals:]
}

// Writer writes a byte-order mark, then rows with commas and CRLF.
type Writer struct {
	csv *csv.Writer
	row []string
}

// NewWriter starts a file with the given header row, if any. Call Flush at the end.
func NewWriter(w io.Writer, header ...string) *Writer {
	// The buffer keeps its first error, so Write and Flush report those ignored here.
	buf := bufio.NewWriterSize(w, 64<<10)
	_, _ = buf.WriteString("\uFEFF")
	out := &Writer{csv: csv.NewWriter(buf)}
	out.csv.UseCRLF = true
	if len(header) > 0 {
		for _, name := range header {
			out.row = append(out.row, NewTextCell(name).text)
		}
		_ = out.csv.Write(out.row)
	}
	return out
}

// Write adds one row.
func (w *Writer) Write(cells ...Cell) error {
	w.row = w.row[:0]
	for _, c := range cells {
		w.row = append(w.row, c.text)
	}
	return w.csv.Write(w.row)
}

// Flush writes what is buffered and returns the first error of any write.
func (w *Writer) Flush() error {
	w.csv.Flush()
	return w.csv.Error()
}
