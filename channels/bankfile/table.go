package bankfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// cell is a cleaned value. A number cell of a workbook contains plain decimal digits.
type cell struct {
	text     string
	isNumber bool
}

// record is a row of either format. Its cells are reused for the next row.
type record struct {
	number         int
	cells          []cell
	separator      byte // 0 in a workbook
	isUnterminated bool // the file's last line, without a line end
}

// table turns the records of one sheet after another into Rows.
type table struct {
	*settings
	visit   func(Row) error
	summary Summary
	sheetState
}

type sheetState struct {
	sheet           string
	header          *layout
	preamble        []record // rows before the header
	amountSum       int64    // of the amounts so far, to recognise a total without a label
	totalLabelCount int      // cells of the previous row, if it only named totals
}

func isPadding(r rune) bool {
	return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' || r == '\x1a'
}

// newTextCell removes padding and the escape characters that keep a value as text in a spreadsheet.
func newTextCell(s string) cell {
	s = strings.TrimFunc(s, isPadding)
	switch {
	case strings.HasPrefix(s, "`"):
		s = s[1:]
	case len(s) > 2 && strings.HasPrefix(s, `="`) && strings.HasSuffix(s, `"`):
		s = s[2 : len(s)-1]
	default:
		s = spreadsheet.UnescapeCell(s)
	}
	return cell{text: strings.TrimFunc(s, isPadding)}
}

func trimEmpty(cells []cell) []cell {
	for len(cells) > 0 && cells[len(cells)-1].text == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func listNonEmptyTexts(cells []cell) []string {
	var texts []string
	for _, c := range cells {
		if c.text != "" {
			texts = append(texts, c.text)
		}
	}
	return texts
}

func joinCells(cells []cell) string { return strings.Join(listNonEmptyTexts(cells), " | ") }

// addRecord processes the next record. It adds the sheet and the header name to an error about the file.
func (t *table) addRecord(rec record) error {
	if len(trimEmpty(rec.cells)) == 0 {
		return nil
	}
	if t.header == nil {
		return t.addSheetAndHeader(t.addPreambleRecord(rec))
	}
	row, err := t.parseRow(rec)
	// Most rows end here. Others may parse by chance, as "Total,59.70,paid" does.
	if err != nil || !looksLikeID(row.Transfer) && (t.totalLabelCount > 0 || labelPattern.MatchString(foldWidth(row.Transfer))) {
		if t.isNote(rec) {
			t.skipRecord(rec)
			return nil
		}
		if err != nil {
			return t.addSheetAndHeader(err)
		}
	}
	t.totalLabelCount = 0
	t.amountSum += row.Amount
	t.summary.Rows++
	return t.visit(row)
}

func (t *table) addSheetAndHeader(err *Error) error {
	if err == nil {
		return nil
	}
	err.Sheet = t.sheet
	if t.header != nil && err.Column > 0 && err.Column <= len(t.header.cells) {
		err.Header = t.header.cells[err.Column-1].text
	}
	return err
}

func (t *table) skipRecord(rec record) {
	t.summary.Skipped++
	if len(t.summary.Notes) < 100 {
		t.summary.Notes = append(t.summary.Notes, Note{t.sheet, rec.number, truncateText(joinCells(rec.cells))})
	}
}

func (t *table) addPreambleRecord(rec record) *Error {
	rec.cells = slices.Clone(rec.cells)
	l := t.parseLayout(rec.cells)
	if !l.isHeader() {
		t.preamble = append(t.preamble, rec)
		if len(t.preamble) > MaxTitleRows {
			return t.newNoHeaderError()
		}
		return nil
	}
	if err := l.validate(rec.number, t.DefaultStatus == ""); err != nil {
		return err
	}
	t.header = l
	for _, title := range t.preamble {
		if hasWithdrawalID(title.cells) || t.matchesTransferColumns(title.cells) {
			return newFileError(fmt.Sprintf("this looks like a transfer, but is above the header in row %d", rec.number),
				"move it below the header, or delete it").withLocation(title.number, 0, joinCells(title.cells))
		}
		t.skipRecord(title)
	}
	t.preamble = nil
	return nil
}

// newNoHeaderError reports the row that most resembles a header.
func (t *table) newNoHeaderError() *Error {
	best, row := &layout{}, 0
	for _, rec := range t.preamble {
		if l := t.parseLayout(rec.cells); l.matchCount > best.matchCount {
			best, row = l, rec.number
		}
	}
	if best.matchCount > 1 {
		return best.validate(row, false)
	}
	fix := "add one, or specify the columns with Options.Headers transfer=NAME,amount=NAME"
	if t.sheet != "" {
		fix += ", or choose another sheet with Options.Sheet"
	} else {
		fix += "; check also that the file's encoding is " + t.Encoding
	}
	return newFileError(fmt.Sprintf("no header with a transfer number and an amount in the first %d rows", MaxTitleRows), fix)
}

func (t *table) parseRow(rec record) (Row, *Error) {
	if err := t.checkAlignment(rec); err != nil {
		return Row{}, err
	}
	getCell := func(f field) cell { return t.header.getCell(rec.cells, f) }
	failAt := func(f field, err *Error) (Row, *Error) {
		return Row{}, err.withLocation(rec.number, t.header.columns[f].index+1, getCell(f).text)
	}
	row := Row{
		// The clone lets a caller keep a million numbers without their lines.
		Sheet: t.sheet, Number: rec.number, Transfer: strings.Clone(getCell(fieldTransfer).text), Status: t.DefaultStatus,
		Reason: getCell(fieldReason).text, Reference: getCell(fieldReference).text,
	}
	for _, f := range [...]field{fieldTransfer, fieldReference} {
		if mayBeRounded(getCell(f)) {
			return failAt(f, newFileError("a spreadsheet turned this id into a number and lost digits",
				"use the bank's original file, or import the column as text before saving"))
		}
	}
	if err := checkTransfer(row.Transfer); err != nil {
		return failAt(fieldTransfer, err)
	}
	if c := getCell(fieldCurrency); !isAbsent(c) {
		row.Currency = parseCurrencyCode(c.text)
		if row.Currency == "" {
			return failAt(fieldCurrency, newFileError("not a currency", "write an ISO 4217 code such as CNY"))
		}
	}
	var err *Error
	if row.Amount, err = t.parseAmount(getCell(fieldAmount), t.header.columns[fieldAmount], &row.Currency); err != nil {
		return failAt(fieldAmount, err)
	}
	row.HasFee = !isAbsent(getCell(fieldFee))
	if row.HasFee {
		if row.Fee, err = t.parseAmount(getCell(fieldFee), t.header.columns[fieldFee], &row.Currency); err != nil {
			return failAt(fieldFee, err)
		}
	}
	if t.header.hasField(fieldStatus) {
		row.Status = t.parseStatus(getCell(fieldStatus).text)
		if row.Status == "" {
			return failAt(fieldStatus, newFileError("the status is empty or unrecognized",
				"correct it, or list it with Options.Statuses paid=WORD, failed=WORD or unknown=WORD"))
		}
	}
	return row, nil
}

// isAbsent reports whether an optional cell is empty or contains a placeholder.
func isAbsent(c cell) bool {
	switch c.text {
	case "", "-", "--", "—", "/", "N/A", "n/a", "NA", "null", "NULL", "无":
		return true
	}
	return false
}

var scientificNotationPattern = regexp.MustCompile(`^\d+([.,]\d+[eE]\+?|[eE]\+)\d+$`)

func mayBeRounded(c cell) bool {
	if c.isNumber {
		return len(c.text) > spreadsheet.Precision
	}
	return c.text != "" && isDigit(c.text[0]) && strings.ContainsAny(c.text, "eE") && scientificNotationPattern.MatchString(c.text)
}

func checkTransfer(number string) *Error {
	switch {
	case isAbsent(cell{text: number}):
		return newFileError("the transfer number is missing", `enter it; if the row is a total, start it with "Total" or 合计`)
	case number[0] == '#' || number[0] == '=':
		return newFileError("this is a comment, a formula or a spreadsheet error in a row that looks like a transfer",
			"write the transfer number alone, or delete the row")
	case len(number) > 128 || strings.ContainsFunc(number, func(r rune) bool { return !unicode.IsGraphic(r) }):
		return newFileError("the transfer number is longer than 128 bytes or contains a control character", "correct it")
	}
	return nil
}
