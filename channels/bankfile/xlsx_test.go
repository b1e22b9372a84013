package bankfile_test

import (
	"archive/zip"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
)

type grid = [][]any

// buildWorkbook uses excelize, which the reader does not, to build a workbook with sheets named Sheet1, Sheet2 and
// so on.
func buildWorkbook(t require.TestingT, edit func(*excelize.File) error, sheets ...grid) string {
	f := excelize.NewFile()
	for i, rows := range sheets {
		name := "Sheet" + string(rune('1'+i))
		_, err := f.NewSheet(name)
		require.NoError(t, err)
		for n, row := range rows {
			ref, _ := excelize.CoordinatesToCellName(1, n+1)
			require.NoError(t, f.SetSheetRow(name, ref, &row))
		}
	}
	if edit != nil {
		require.NoError(t, edit(f))
	}
	buf, err := f.WriteToBuffer()
	require.NoError(t, err)
	return buf.String()
}

// buildRawWorkbook wraps a sheet's XML. A declared size other than 0 replaces the true one.
func buildRawWorkbook(t require.TestingT, sheetXML string, declaredSize uint64) string {
	var b strings.Builder
	z := zip.NewWriter(&b)
	for _, part := range [][2]string{
		{"xl/_rels/workbook.xml.rels", `<Relationships><Relationship Id="a" Type="x/worksheet" Target="/xl/s.xml"/></Relationships>`},
		{"xl/workbook.xml", `<workbook><sheets><sheet name="S" r:id="a"/></sheets></workbook>`},
		{"xl/s.xml", sheetXML},
	} {
		create, h := z.CreateHeader, &zip.FileHeader{Name: part[0]}
		if part[0] == "xl/s.xml" && declaredSize > 0 {
			create, h.UncompressedSize64, h.CompressedSize64 = z.CreateRaw, declaredSize, uint64(len(sheetXML))
		}
		w, err := create(h)
		require.NoError(t, err)
		_, err = io.WriteString(w, part[1])
		require.NoError(t, err)
	}
	require.NoError(t, z.Close())
	return b.String()
}

func formatInlineCell(s string) string { return `<c t="inlineStr"><is><t>` + s + `</t></is></c>` }

func buildSheetXML(amountCell string) string {
	return "<worksheet><sheetData><row>" + formatInlineCell("transfer") + formatInlineCell("amount") + formatInlineCell("status") + "</row><row>" +
		`<c t="inlineStr"><is><r><t>WD</t></r><r><t>_1</t></r><rPh><t>x</t></rPh></is></c>` + amountCell + formatInlineCell("paid") +
		"</row></sheetData></worksheet>"
}

var (
	headerRow = []any{"转账单号", "金额", "状态", nil, "完成时间"}
	paidRow   = []any{"WD_1", 19.9, "成功", nil, time.Date(2025, 1, 31, 14, 5, 0, 0, time.UTC)}
	failedRow = []any{"`WD_2", "¥1,234.50", "失败"}
)

func TestRead_WorkbookWithSeveralSheets(t *testing.T) {
	rows := mustRead(t, buildWorkbook(t, func(f *excelize.File) error {
		require.NoError(t, f.SetSheetRow("Sheet2", "A4", &paidRow))
		return f.SetCellFormula("Sheet2", "B5", "SUM(B4:B4)")
	}, grid{{"封面"}, {"成功", 2}}, grid{{"代发结果"}, {}, headerRow, {}, {"合计"}}, grid{headerRow, failedRow}), bankfile.Options{})
	require.Equal(t, cleanRows, summarizeRows(rows))
	require.Equal(t, []any{"Sheet2", 4}, []any{rows[0].Sheet, rows[0].Number})
}

func TestRead_NumberCells(t *testing.T) {
	for stored, expected := range map[string]int64{"19.899999999999999": 1990, "0.30000000000000004": 30, "7.0000000000000007E-2": 7,
		"99.999999999999986": 10000, "1.5E3": 150000, "-1234.5": -123450, "0": 0} {
		row := mustRead(t, buildRawWorkbook(t, buildSheetXML("<c><f>1+1</f><v>"+stored+"</v></c>"), 0), bankfile.Options{DecimalMark: ","})[0]
		require.Equal(t, []any{"WD_1", expected}, []any{row.Transfer, row.Amount}, stored)
	}
	require.Equal(t, "123456789012345", mustRead(t, buildWorkbook(t, nil, grid{headerRow, {123456789012345, 1, "paid"}}), bankfile.Options{})[0].Transfer)
}

func TestRead_RejectsInvalidWorkbooks(t *testing.T) {
	validXML := buildSheetXML("<c><v>1</v></c>")
	hidden := buildWorkbook(t, func(f *excelize.File) error { return f.SetSheetVisible("Sheet2", false) }, grid{headerRow, paidRow}, grid{headerRow, failedRow})
	for _, c := range []struct{ file, expectedError string }{
		{buildWorkbook(t, nil, grid{headerRow, {1234567890123450000, 1, "paid"}}), `sheet "Sheet1", row 2, column A ("转账单号"), value "1234567890123450000"`},
		{buildWorkbook(t, nil, grid{headerRow, {1.23e18, 1, "paid"}}), "lost digits"},
		{buildWorkbook(t, nil, grid{headerRow, {"WD_1", 1.234, "paid"}}), "more than 2 decimals"},
		{buildWorkbook(t, nil, grid{headerRow, {"WD_1", 1e14, "paid"}}), "more digits"},
		{buildWorkbook(t, nil, grid{headerRow, paidRow}, grid{failedRow}), `sheet "Sheet2": no header`},
		{hidden, "hidden sheet"},
		{hidden[:len(hidden)/2], "not a readable"},
		{buildRawWorkbook(t, strings.TrimSuffix(validXML, "</sheetData></worksheet>"), 0), "not a readable"},
		{buildRawWorkbook(t, buildSheetXML("<c><f>A1</f></c>"), 0), "without a saved result"},
		{buildRawWorkbook(t, buildSheetXML(`<c t="s"><v>5</v></c>`), 0), "invalid cell"},
		{buildRawWorkbook(t, buildSheetXML(`<c r="XFD2"><v>5</v></c>`), 0), "row is longer"},
		{buildRawWorkbook(t, buildSheetXML(formatInlineCell(strings.Repeat("x", 2<<20))), 0), "larger than 1 MiB"},
		{buildRawWorkbook(t, strings.Repeat("<a>", 100), 0), "nested"},
		{buildRawWorkbook(t, validXML, bankfile.MaxUnzippedBytes+1), "larger than 1024 MiB"},
		{buildRawWorkbook(t, validXML, 10), "not a readable"},
	} {
		require.ErrorContains(t, requireFileError(t, c.file, bankfile.Options{}), c.expectedError)
	}
	require.Equal(t, cleanRows[1:], summarizeRows(mustRead(t, hidden, bankfile.Options{Sheet: "Sheet2"})))
	require.ErrorContains(t, requireFileError(t, hidden, bankfile.Options{Sheet: "x"}), "Sheet1, Sheet2")
}
