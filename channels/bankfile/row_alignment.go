package bankfile

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var (
	numberHeadPattern = regexp.MustCompile(`^\D{0,4}\d{1,3}$`)
	numberTailPattern = regexp.MustCompile(`^\d{3}\.\d+$`)
)

// checkAlignment rejects a row whose cells may be misaligned with the header.
func (t *table) checkAlignment(rec record) *Error {
	if rec.separator == 0 {
		return nil
	}
	const quotingFix = "put quotes around a value that contains the separator"
	headerCells, cells := t.header.cells, rec.cells
	if n := len(trimEmpty(cells)); n > len(headerCells) {
		return newFileError(fmt.Sprintf("the row has %d cells and the header %d", n, len(headerCells)), quotingFix).withLocation(rec.number, n, cells[n-1].text)
	}
	for i, c := range cells {
		if strings.Contains(c.text, "\n") && strings.Count(c.text, string(rec.separator)) >= len(headerCells)-1 &&
			strings.ContainsFunc(c.text, unicode.IsDigit) {
			return newFileError("this quoted value appears to contain other rows", "remove the stray quotes or the line break").withLocation(rec.number, i+1, c.text)
		}
	}
	for _, f := range [...]field{fieldTransfer, fieldAmount, fieldFee} {
		i := t.header.columns[f].index
		if rec.isUnterminated && i == len(cells)-1 && len(cells) < len(trimEmpty(headerCells)) {
			return newFileError("the file ends in the middle of this row", "download it again, or end the row with a line break").
				withLocation(rec.number, i+1, cells[i].text)
		}
		if f != fieldTransfer && i >= 0 && i+1 < len(cells) && t.isSplitAtComma(rec, i) {
			return newFileError("this amount appears to be split at its comma", quotingFix).withLocation(rec.number, i+1, cells[i].text+","+cells[i+1].text)
		}
	}
	return nil
}

// isSplitAtComma detects an unquoted 1,234.50 whose extra cell is hidden by an empty or omitted last column.
func (t *table) isSplitAtComma(rec record, i int) bool {
	head, tail := rec.cells[i].text, rec.cells[i+1].text
	if rec.separator != ',' || tail == "" || strings.Contains(head, ".") {
		return false
	}
	if len(rec.cells) > len(t.header.cells) && len(tail) <= 3 && isAllDigits(tail) {
		return true
	}
	// Another column, such as a balance, may legitimately contain such a number.
	return numberTailPattern.MatchString(tail) && numberHeadPattern.MatchString(head) && (len(rec.cells) > len(t.header.cells) || t.header.isTextColumn(i+1))
}
