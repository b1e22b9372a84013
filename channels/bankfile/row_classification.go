package bankfile

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// This file distinguishes titles, comments and totals from transfers. An ambiguous row is treated as a transfer,
// because an operator can correct a rejected file, while a silently skipped transfer loses money.

var (
	// withdrawalIDPattern matches a withdrawal id on its own, also after # or between separators of another kind.
	withdrawalIDPattern = regexp.MustCompile("(?i)(^|[,;\t|#])[\\s'`\"]*WD_\\d+[\\s\"]*($|[,;\t|])|^WD_\\d")
	labelPattern        = regexp.MustCompile(`(?i)^[\s*(\[【-]*(` +
		`(grand |sub-? ?|page )?totals?( (amount|count|paid|failed|fees?|rows|records|transfers))?|sum|summary|count|` +
		`(generated|exported|printed|prepared|checked|approved)( (by|at|on))?|page|notes?|source|` +
		`(本页|本日|成功|失败|交易|付款|转账)?(合 *计|总 *计|小 *计|共计|汇总|总?笔数|总金额|总额)(金额|笔数)?|总\p{Han}{0,4}[数额]|共|` +
		`(制表|复核|审核|导出|打印|生成)(人|时间|日期)?|备注|说明` +
		`)($|\s*[:(\]】]|\s+\d|\d+\s*[笔条])`)
	totalLabelPattern       = regexp.MustCompile(`(?i)^\D*(total|count|总|笔数)\D*$`)
	spreadsheetErrorPattern = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?])$`)
	idPattern               = regexp.MustCompile(`^[\w./-]+$`)
	datePattern             = regexp.MustCompile(`^\d{1,4}[./-]\d\d?[./-]\d{1,4}$|^-?\d+\.\d+$`)
)

// looksLikeID reports whether s can only be an id: not a word, a count, an amount or a date.
func looksLikeID(s string) bool {
	switch {
	case strings.HasPrefix(s, "WD_"):
		return true
	case isAllDigits(s):
		return len(s) >= 8
	}
	return strings.ContainsFunc(s, unicode.IsDigit) && idPattern.MatchString(s) && !datePattern.MatchString(s)
}

func hasWithdrawalID(cells []cell) bool {
	return slices.ContainsFunc(cells, func(c cell) bool { return withdrawalIDPattern.MatchString(c.text) })
}

func isAmount(s string) bool {
	_, number, _ := splitMoney(s)
	return number != "" && strings.Trim(number, "0123456789., ") == "" && strings.ContainsFunc(number, unicode.IsDigit)
}

// matchesTransferColumns reports whether at least two of the id, amount and status columns have a plausible value,
// and the id column has no label.
func (t *table) matchesTransferColumns(cells []cell) bool {
	transfer := t.header.getCell(cells, fieldTransfer).text
	if labelPattern.MatchString(foldWidth(transfer)) {
		return false
	}
	hasID := looksLikeID(strings.TrimLeft(transfer, "# ")) || mayBeRounded(cell{text: transfer})
	amount, status := isAmount(t.header.getCell(cells, fieldAmount).text), t.parseStatus(t.header.getCell(cells, fieldStatus).text) != ""
	return amount && (hasID || status) || hasID && status
}

// hasTransferParts reports whether there are a status and an amount anywhere in a row, whatever separates them.
func (t *table) hasTransferParts(cells []cell) bool {
	var status, amount bool
	for part := range strings.FieldsFuncSeq(joinCells(cells), func(r rune) bool { return strings.ContainsRune(separators+"，；", r) }) {
		part = newTextCell(strings.Trim(part, `" `)).text
		if t.parseStatus(part) != "" {
			status = true
		} else if isAmount(part) {
			amount = true
		}
	}
	return status && amount
}

// hasWholeTransfer reports whether there are an id, a status and an amount in any columns.
func (t *table) hasWholeTransfer(cells []cell) bool {
	return slices.ContainsFunc(listNonEmptyTexts(cells), looksLikeID) && t.hasTransferParts(cells)
}

// isNote reports whether a row below the header is certainly not a transfer.
func (t *table) isNote(rec record) bool {
	totalLabelCount := t.totalLabelCount
	t.totalLabelCount = 0
	if t.header.isRepeatedIn(rec.cells) {
		return true
	}
	if hasWithdrawalID(rec.cells) || t.matchesTransferColumns(rec.cells) || t.parseLayout(rec.cells).isHeader() {
		return false
	}
	texts := listNonEmptyTexts(rec.cells)
	first := foldWidth(texts[0])
	transfer, amount := t.header.getCell(rec.cells, fieldTransfer), t.header.getCell(rec.cells, fieldAmount)
	onlyNumbers := !slices.ContainsFunc(texts, func(s string) bool { return !isAmount(s) })
	switch {
	case t.hasWholeTransfer(rec.cells):
		return false
	case onlyNumbers && len(texts) == totalLabelCount && !looksLikeID(transfer.text):
		return true
	case labelPattern.MatchString(first) || first[0] == '#' && !spreadsheetErrorPattern.MatchString(first):
		// WeChat Pay names its totals in one row and gives them in the next.
		if len(texts) > 1 && !slices.ContainsFunc(texts, func(s string) bool { return !totalLabelPattern.MatchString(s) }) {
			t.totalLabelCount = len(texts)
		}
		return true
	case onlyNumbers && transfer.text == "":
		sum, err := t.parseAmount(amount, t.header.columns[fieldAmount], new(string))
		return err == nil && sum == t.amountSum && t.summary.Rows > 1
	case onlyNumbers || looksLikeID(transfer.text) || t.hasTransferParts(rec.cells):
		return false
	}
	// The remaining case is free text: one cell, or "key: value" pairs.
	if len(texts) == 1 {
		return !looksLikeID(first) && t.parseStatus(first) == ""
	}
	return !isAmount(amount.text) && t.parseStatus(t.header.getCell(rec.cells, fieldStatus).text) == "" &&
		strings.Contains(first, ":") && !isDigit(first[0])
}
