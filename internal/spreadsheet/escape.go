package spreadsheet

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// formulaPrefixes are the formula operators, their full-width forms, and the escape characters that a reader
	// strips.
	formulaPrefixes = "=+-@＝＋－＠'`"
	// A spreadsheet that is configured for another separator ignores the CSV quotes, and starts a new cell after
	// any of cellSeparators.
	cellSeparators = ";\t\r\n"
)

var newlineNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// numberWords are the only letters in text that a spreadsheet reads as a number, a date or a time.
var numberWords = strings.Fields(`e t z a p am pm 年 月 日 时 分 秒 上午 下午
	jan feb mar apr may jun jul aug sep sept oct nov dec
	january february march april june july august september october november december`)

func escapeCell(s string) string {
	var b strings.Builder
	if hasFormulaPrefix(s) || strings.IndexAny(s, "\t\r\n#") == 0 || isAutoConverted(s) {
		b.WriteByte('\'')
	} else if !strings.ContainsAny(s, cellSeparators) {
		return s
	}
	// The CSV writer drops a lone CR, which would concatenate the text on both sides of it.
	s = newlineNormalizer.Replace(s)
	for i := range len(s) {
		b.WriteByte(s[i])
		if isCellSeparator(s[i]) && hasFormulaPrefix(s[i+1:]) {
			b.WriteByte('\'')
		}
	}
	return b.String()
}

// UnescapeCell removes the apostrophes that Text added.
func UnescapeCell(s string) string {
	s = strings.TrimPrefix(s, "'")
	if !strings.Contains(s, "'") {
		return s
	}
	var b strings.Builder
	for i := range len(s) {
		if s[i] != '\'' || i == 0 || !isCellSeparator(s[i-1]) {
			b.WriteByte(s[i])
		}
	}
	return b.String()
}

func isCellSeparator(c byte) bool { return strings.IndexByte(cellSeparators, c) >= 0 }

// hasFormulaPrefix skips the characters that an import may trim. It stops at a cell separator, because the text
// after one is checked separately.
func hasFormulaPrefix(s string) bool {
	for _, r := range s {
		if r < utf8.RuneSelf && isCellSeparator(byte(r)) {
			return false
		}
		if r != '"' && !unicode.IsSpace(r) && unicode.IsGraphic(r) {
			return strings.ContainsRune(formulaPrefixes, r)
		}
	}
	return false
}

func isAutoConverted(s string) bool {
	if !strings.ContainsFunc(s, unicode.IsDigit) {
		s = strings.TrimSpace(s)
		return strings.EqualFold(s, "true") || strings.EqualFold(s, "false")
	}
	for word := range strings.FieldsFuncSeq(s, func(r rune) bool { return !unicode.IsLetter(r) }) {
		if !slices.Contains(numberWords, strings.ToLower(word)) {
			return false
		}
	}
	return true
}
