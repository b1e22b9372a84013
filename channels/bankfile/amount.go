package bankfile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/currency"

	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// currencySigns lists the currencies that each sign may stand for.
var currencySigns = map[string]string{
	"¥": "CNY JPY", "元": "CNY HKD MOP TWD", "円": "JPY", "€": "EUR", "£": "GBP",
	"$": "USD HKD SGD TWD AUD CAD NZD MOP MXN", "US$": "USD", "HK$": "HKD", "CN¥": "CNY",
}

var currencyNames = map[string]string{
	"CNY": "CNY", "RMB": "CNY", "人民币": "CNY", "人民币元": "CNY", "156": "CNY",
	"美元": "USD", "港币": "HKD", "港元": "HKD", "欧元": "EUR", "日元": "JPY", "英镑": "GBP",
}

// parseCurrencyCode returns the ISO 4217 code for a code or a name, or "".
func parseCurrencyCode(s string) string {
	s = strings.ToUpper(foldWidth(s))
	if code, ok := currencyNames[s]; ok {
		return code
	}
	if unit, err := currency.ParseISO(s); err == nil {
		return unit.String()
	}
	return ""
}

// GetMinorUnitDigits returns the number of digits in the minor unit of an ISO 4217 currency. x/text has the digits for
// display instead, which are fewer for the rupiah and about twenty other currencies.
func GetMinorUnitDigits(code string) int {
	switch code {
	case "BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "UYI", "VND", "VUV", "XAF", "XOF", "XPF":
		return 0
	case "BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND":
		return 3
	case "CLF":
		return 4
	}
	return 2
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAllDigits(s string) bool {
	for i := range len(s) {
		if !isDigit(s[i]) {
			return false
		}
	}
	return s != ""
}

// splitMoney splits an amount into its sign, number and currency. number is "" if anything else surrounds it.
func splitMoney(s string) (negative bool, number, currencyMark string) {
	s = foldWidth(s)
	first, last := strings.IndexAny(s, "0123456789."), strings.LastIndexAny(s, "0123456789")
	if first < 0 || last < first || len(s) > 100 {
		return false, "", ""
	}
	number = s[first : last+1]
	if len(number) == len(s) {
		return false, number, ""
	}
	var signs string
	currencyMark = strings.Map(func(r rune) rune {
		switch {
		case strings.ContainsRune("+-−()", r):
			signs += string(r)
		case !unicode.IsSpace(r):
			return r
		}
		return -1
	}, s[:first]+s[last+1:])
	if currencyMark == "¥元" {
		currencyMark = "元"
	}
	negative = signs == "-" || signs == "−" || signs == "()"
	if !negative && signs != "" && signs != "+" || currencyMark != "" && currencySigns[currencyMark] == "" && parseCurrencyCode(currencyMark) == "" {
		return false, "", ""
	}
	return negative, number, currencyMark
}

func newInvalidAmountError() *Error { return newFileError("not an amount", "write it like 1234.50") }

// parseAmount parses an amount into minor units. It sets *rowCurrency if that is empty, and rejects an amount in a
// different currency.
func (s *settings) parseAmount(c cell, col column, rowCurrency *string) (int64, *Error) {
	if c.text == "" {
		return 0, newFileError("the amount is missing", "enter the amount")
	}
	if !c.isNumber && mayBeRounded(c) {
		return 0, newFileError("a spreadsheet wrote the amount with an exponent, and may have rounded it", "format the column with all its decimals")
	}
	negative, number, currencyMark := splitMoney(c.text)
	for _, m := range [...]string{currencyMark, col.currencyMark} {
		if m == "" {
			continue
		}
		code := parseCurrencyCode(m)
		*rowCurrency = cmp.Or(*rowCurrency, code, s.Currency)
		if code != *rowCurrency && !strings.Contains(currencySigns[m], *rowCurrency) {
			return 0, newFileError(fmt.Sprintf("the amount is in %s, but the row's currency is %s", m, *rowCurrency), "correct it, or set Options.Currency")
		}
	}
	*rowCurrency = cmp.Or(*rowCurrency, s.Currency)

	decimals, point := GetMinorUnitDigits(*rowCurrency), s.DecimalMark
	if col.isMinorUnits || s.MinorUnits {
		decimals = 0
		if currencySigns[currencyMark] != "" {
			return 0, newFileError("the column is in minor units, but this amount has a currency sign", "write it in minor units, without the sign")
		}
	}
	if c.isNumber {
		point = "."
	}
	integerPart, fraction, err := splitDecimal(number, point, decimals)
	if err != nil {
		return 0, err
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > decimals {
		return 0, newFileError(fmt.Sprintf("the amount has more than %d decimals", decimals), "correct it")
	}
	minor, rangeErr := strconv.ParseInt("0"+integerPart+fraction+"0000"[:decimals-len(fraction)], 10, 64)
	if rangeErr != nil {
		return 0, newFileError("the amount is too large", "correct it")
	}
	if c.isNumber && len(integerPart)+decimals > spreadsheet.Precision {
		return 0, newFileError("the amount has more digits than a numeric cell can store", "store it as text")
	}
	if negative {
		return -minor, nil
	}
	return minor, nil
}

// splitDecimal returns the digits before and after the decimal mark, which is point if that is set.
func splitDecimal(number, point string, decimals int) (integerPart, fraction string, err *Error) {
	if i := strings.LastIndexAny(number, ".,"); point == "" && i >= 0 {
		point = number[i : i+1]
		isOnlySeparator := strings.IndexAny(number, ".,") == i
		mayBeGroupSeparator := isOnlySeparator && len(number)-i == 4 && i >= 1 && i <= 3 && number[0] != '0'
		switch {
		case strings.Count(number, point) > 1 || mayBeGroupSeparator && decimals == 0 && point == ",":
			point = "none"
		case mayBeGroupSeparator && (decimals != 3 || point == ","):
			return "", "", newFileError("the amount is ambiguous: the mark may separate thousands or decimals",
				`write it like 1234.50, or set Options.DecimalMark to "." or ","`)
		}
	}
	integerPart, fraction, found := strings.Cut(number, cmp.Or(point, "."))
	if found && !isAllDigits(fraction) {
		return "", "", newInvalidAmountError()
	}
	if isAllDigits(integerPart) || integerPart == "" && found {
		return integerPart, fraction, nil
	}
	for _, sep := range [...]string{",", ".", " ", "\u00A0", "\u202F", "'", "’"} {
		if groups := strings.Split(integerPart, sep); isValidDigitGrouping(groups) {
			return strings.Join(groups, ""), fraction, nil
		}
	}
	return "", "", newInvalidAmountError()
}

func isValidDigitGrouping(groups []string) bool {
	for i, g := range groups {
		if !isAllDigits(g) || len(g) > 3 || i > 0 && len(g) < 3 || i == 0 && g[0] == '0' {
			return false
		}
	}
	return true
}

// formatStoredNumber formats a workbook's stored number as a spreadsheet displays it. It rounds the decimal digits
// to 15 significant ones, so 19.899999999999999 becomes 19.9.
func formatStoredNumber(stored string) (string, bool) {
	s, negative := strings.CutPrefix(stored, "-")
	exponent := 0
	if i := strings.IndexAny(s, "eE"); i >= 0 {
		var err error
		if exponent, err = strconv.Atoi(s[i+1:]); err != nil || exponent < -400 || exponent > 400 {
			return "", false
		}
		s = s[:i]
	}
	integerPart, fraction, _ := strings.Cut(s, ".")
	if !isAllDigits(integerPart + fraction) {
		return "", false
	}
	digits := strings.TrimLeft(integerPart+fraction, "0")
	point := len(digits) - len(fraction) + exponent
	if len(digits) > spreadsheet.Precision && point <= spreadsheet.Precision {
		n, _ := strconv.ParseInt(digits[:spreadsheet.Precision+1], 10, 64)
		digits = strconv.FormatInt((n+5)/10, 10)
		point += len(digits) - spreadsheet.Precision
	}
	digits = strings.TrimRight(digits, "0")
	switch {
	case digits == "":
		return "0", true
	case point <= 0:
		s = "0." + strings.Repeat("0", -point) + digits
	case point >= len(digits):
		s = digits + strings.Repeat("0", point-len(digits))
	default:
		s = digits[:point] + "." + digits[point:]
	}
	if negative {
		s = "-" + s
	}
	return s, true
}
