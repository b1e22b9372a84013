package bankfile_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
)

// FuzzRead uses its input as a file, as a sheet's XML, and as the text before a transfer that must not be skipped.
func FuzzRead(f *testing.F) {
	for _, file := range equivalentFiles {
		f.Add(file)
	}
	f.Add(buildFileWithTime("20250131", "2:05:00.5 PM +08:00"))
	f.Add(buildFileWithAmount("(¥1,234.50)"))
	f.Add("transfer,status,amount,fee,reason\nWD_1,paid,1,2,\"a\nb\"\n")
	f.Add(buildSheetXML(`<c r="B2"><v>1.9899999999999999E1</v></c>`))
	f.Add(buildRawWorkbook(f, buildSheetXML("<c><v>1</v></c>"), 0))

	f.Fuzz(func(t *testing.T, input string) {
		check := func(file string) ([]bankfile.Row, bool) {
			rows, sum, err := readRows(file, bankfile.Options{})
			if err != nil {
				var fileErr *bankfile.Error
				require.ErrorAs(t, err, &fileErr)
				return nil, false
			}
			require.Len(t, rows, sum.Rows)
			for _, r := range rows {
				require.True(t, r.Transfer != "" && r.Status != "" && r.Currency != "" && utf8.ValidString(r.Transfer+r.Reason), r)
			}
			return rows, true
		}
		check(input)
		if strings.HasPrefix(input, "<") {
			check(buildRawWorkbook(t, input, 0))
		}
		if rows, ok := check(cleanFile + input + "\nWD_77,0.77,paid\n"); ok {
			require.True(t, slices.Contains(summarizeRows(rows), "WD_77 77 paid"), "a transfer was dropped")
		}
	})
}

// FuzzAmount checks that an amount is either rejected or parsed to exactly its digits, and that every amount is
// parsed in each common format.
func FuzzAmount(f *testing.F) {
	for i, text := range []string{"19.90", "1,234.50", "1.234,5", "(¥12.30)", "1 234,500", "5-", "CNY .5", "1,234", "92233720368547758.08"} {
		f.Add(text, uint64(1)<<(7*i))
	}
	f.Fuzz(func(t *testing.T, text string, n uint64) {
		ascii := !strings.ContainsFunc(strings.ReplaceAll(text, "¥", ""), func(r rune) bool { return r < ' ' || r > '~' || r == '"' })
		if rows, _, err := readRows(buildFileWithAmount(text), bankfile.Options{}); err == nil && ascii {
			require.Len(t, rows, 1, "the row was dropped")
			require.Equal(t, extractSignificantDigits(text), extractSignificantDigits(fmt.Sprint(rows[0].Amount)))
			require.True(t, rows[0].Amount == 0 || rows[0].Amount < 0 == strings.ContainsAny(text, "-("))
		}

		fen := int64(n >> 1)
		plain, cents := fmt.Sprint(fen/100), fmt.Sprintf("%02d", fen%100)
		grouped := plain
		for i := len(plain) - 3; i > 0; i -= 3 {
			grouped = grouped[:i] + "," + grouped[i:]
		}
		for _, formatted := range []string{
			plain + "." + cents, plain + "," + cents + "元", "¥" + grouped + "." + cents, strings.ReplaceAll(grouped, ",", ".") + "," + cents,
		} {
			require.Equal(t, fen, mustRead(t, buildFileWithAmount(formatted), bankfile.Options{})[0].Amount, formatted)
		}
	})
}

// extractSignificantDigits keeps the digits from the first to the last that is not zero.
func extractSignificantDigits(text string) string {
	return strings.Trim(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' }), ""), "0")
}
