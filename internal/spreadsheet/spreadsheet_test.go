package spreadsheet_test

import (
	"encoding/csv"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

func formatRow(t require.TestingT, cells ...spreadsheet.Cell) string {
	var b strings.Builder
	w := spreadsheet.NewWriter(&b)
	require.NoError(t, w.Write(cells...))
	require.NoError(t, w.Flush())
	return strings.TrimSuffix(strings.TrimPrefix(b.String(), "\uFEFF"), "\r\n")
}

func TestWriter_WritesBOMHeaderAndRows(t *testing.T) {
	var b strings.Builder
	w := spreadsheet.NewWriter(&b, "姓名", "=amount")
	require.NoError(t, w.Write(spreadsheet.NewTextCell(`张, "三"`), spreadsheet.NewDecimalCell(1990, 2)))
	require.NoError(t, w.Flush())
	require.Equal(t, "\uFEFF姓名,'=amount\r\n\"张, \"\"三\"\"\",19.90\r\n", b.String())
}

func TestText_EscapesFormulasAndConvertibleValues(t *testing.T) {
	for _, s := range []string{"=1+1", "+1", "-x", "@SUM(A1)", "  =1", "＝1", "\tx", "'a", "`a", "#N/A", "007",
		"6222020200112233445", "12e5", "1-2", "MAR1", "3月4日", "12:30 PM", "50%", "¥12", "TRUE"} {
		require.Equal(t, "'"+s, formatRow(t, spreadsheet.NewTextCell(s)))
	}
	for _, s := range []string{"", "WD_1234567890123456789", "恭喜发财", "🧧", "a@b.cn", "O'Neil", "May", "9f3c2b", "a;b"} {
		require.Equal(t, s, formatRow(t, spreadsheet.NewTextCell(s)))
	}
	require.Equal(t, "x;'=1", formatRow(t, spreadsheet.NewTextCell("x;=1")))
	require.Equal(t, "a\uFFFD\uFFFD", formatRow(t, spreadsheet.NewTextCell("a\xff\x00")))
}

func TestNumericCells_KeepExactValues(t *testing.T) {
	require.Equal(t, "0.05,-0.05,0.00,1.000,-7,9999999999999.99,'-92233720368547758.08,007,'=1", formatRow(t,
		spreadsheet.NewDecimalCell(5, 2), spreadsheet.NewDecimalCell(-5, 2), spreadsheet.NewDecimalCell(0, 2), spreadsheet.NewDecimalCell(1000, 3), spreadsheet.NewIntCell(-7),
		spreadsheet.NewDecimalCell(1e15-1, 2), spreadsheet.NewDecimalCell(math.MinInt64, 2), spreadsheet.NewDigitsCell("007"), spreadsheet.NewDigitsCell("=1")))
}

func TestText_RoundTripsWithoutFormulas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.StringOf(rapid.SampledFrom([]rune("=+-@'`\";,\t\r\n a1红"))).Draw(t, "text")
		line := formatRow(t, spreadsheet.NewTextCell("x"), spreadsheet.NewTextCell(s))
		row, err := csv.NewReader(strings.NewReader(line)).Read()
		require.NoError(t, err)
		require.Equal(t, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(s), spreadsheet.UnescapeCell(row[1]))
		require.NotRegexp(t, `^[ "]*[=+@-]`, row[1])
		require.NotRegexp(t, `[;\t\r\n][ "]*[=+@-]`, line)
	})
}

func TestFlush_ReportsWriteError(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	require.ErrorIs(t, spreadsheet.NewWriter(w, "a").Flush(), io.ErrClosedPipe)
}
