package bankfile_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
)

const (
	headerLine = "transfer_no,amount,status\n"
	bodyLines  = "WD_1,19.90,paid\nWD_2,1234.50,failed\n"
	cleanFile  = headerLine + bodyLines
)

var cleanRows = []string{"WD_1 1990 paid", "WD_2 123450 failed"}

func readRows(file string, options bankfile.Options) (rows []bankfile.Row, summary bankfile.Summary, err error) {
	summary, err = bankfile.Read(strings.NewReader(file), int64(len(file)), options, func(r bankfile.Row) error {
		rows = append(rows, r)
		return nil
	})
	return rows, summary, err
}

func mustRead(t require.TestingT, file string, options bankfile.Options) []bankfile.Row {
	rows, _, err := readRows(file, options)
	require.NoError(t, err)
	return rows
}

func summarizeRows(rows []bankfile.Row) (result []string) {
	for _, r := range rows {
		result = append(result, fmt.Sprint(r.Transfer, " ", r.Amount, " ", r.Status))
	}
	return result
}

func requireFileError(t *testing.T, file string, options bankfile.Options) *bankfile.Error {
	t.Helper()
	rows, _, err := readRows(file, options)
	var fileErr *bankfile.Error
	require.ErrorAs(t, err, &fileErr, "%.200q gave %v", file, summarizeRows(rows))
	require.NotEmpty(t, fileErr.Fix)
	return fileErr
}

func encodeText(enc encoding.Encoding, s string) string {
	result, err := enc.NewEncoder().String(s)
	if err != nil {
		panic(err)
	}
	return result
}

// equivalentFiles all contain the same transfers as cleanFile.
var equivalentFiles = map[string]string{
	"clean":             cleanFile,
	"BOM and CRLF":      "\uFEFF" + strings.ReplaceAll(cleanFile, "\n", "\r\n"),
	"CR":                strings.ReplaceAll(cleanFile, "\n", "\r"),
	"no last line end":  strings.TrimSpace(cleanFile),
	"UTF-16 with a BOM": encodeText(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), cleanFile),
	"semicolons":        "sep=;\ntransfer_no;amount;status\nWD_1;19,90;paid\nWD_2;1.234,50;failed\n",
	"tabs":              strings.ReplaceAll(cleanFile, ",", "\t"),
	"pipes":             strings.ReplaceAll(cleanFile, ",", "|"),
	"titles":            "\"Big\" Bank, 5\" report\n# from WD_1 to WD_2\n账号:,6222020200112233445\n\n" + cleanFile,
	"stray quote":       "5\" report\nstatus,transfer,amount\npaid,WD_1,19.90\nfailed,WD_2,1234.50\n",
	"empty rows":        "\n,,\n" + headerLine + "\nWD_1,19.90,paid\n , ,\nWD_2,1234.50,failed\n\n\x1a",
	"Chinese":           "序号,转账状态,金额（元）,商户订单号\n1,成功,¥19.90,WD_1\n2,转账失败,\"￥1,234.50\",WD_2\n合计,,1254.40,\n",
	"case and padding":  " STATUS , Transfer No. ,Amount (CNY)\n Paid\u3000, WD_1\t,\u00A019.9\n \"FAILED\" ,\"WD_2\t\", 1234.5 \n",
	"text marks":        headerLine + "`WD_1,`19.90,`paid\n'WD_2,=\"1234.50\",'failed\n",
	"fen":               "转账单号,金额(分),状态\nWD_1,1990,成功\nWD_2,123450,失败\n",
	"wrapped header":    "transfer_no,\"金额\n(元)\",status\n" + bodyLines,
	"trailing commas":   headerLine + "WD_1,19.90,paid,\nWD_2,1234.50,failed,,\n",
	"short rows":        "transfer_no,amount,status,reason\n" + bodyLines,
	"pages":             headerLine + "WD_1,19.90,paid\nPage 1 of 2\nSubtotal,19.90,\n" + headerLine + "WD_2,1234.50,failed\n",
	"totals":            cleanFile + "Total,1254.40,\n成功合计,19.90,成功\n共2笔,1254.40\n制表人：张三,复核人：李四\n#----end----\nEnd of report\n",
	"bare total":        cleanFile + ",1254.40,\n",
	"WeChat totals":     cleanFile + "总交易单数,总交易额,手续费总金额\n`2,`1254.40,`0.00\n",
	"two files joined":  "\uFEFF" + headerLine + "WD_1,19.90,paid\n\uFEFF" + headerLine + "WD_2,1234.50,failed\n",
}

func TestRead_EquivalentFormatsGiveSameRows(t *testing.T) {
	for name, file := range equivalentFiles {
		t.Run(name, func(t *testing.T) { require.Equal(t, cleanRows, summarizeRows(mustRead(t, file, bankfile.Options{}))) })
	}
}

func TestRead_ParsesEveryField(t *testing.T) {
	file := strings.NewReader("代发结果\n" +
		"转账单号,金额,状态,完成时间,手续费,失败原因,银行流水号,币种,收款账号,收款人,附言\n" +
		"WD_9223372036854775807,12.30,退票,2025/1/31 14:05,0.10,\"户名不符,\n\"\"张三\"\"\",0099,人民币,'0012,张三,红包\n" +
		"X-7,5,处理中,-,,,,,,,\n合计,17.30\n")
	var rows []bankfile.Row
	summary, err := bankfile.Read(file, file.Size(), bankfile.Options{}, func(r bankfile.Row) error {
		rows = append(rows, r)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, []bankfile.Row{
		{Number: 3, Transfer: "WD_9223372036854775807", Amount: 1230, Status: bankfile.Failed, Currency: "CNY",
			Fee: 10, HasFee: true, Reason: "户名不符,\n\"张三\"", Reference: "0099"},
		{Number: 5, Transfer: "X-7", Amount: 500, Status: bankfile.Unknown, Currency: "CNY"},
	}, rows)
	require.Equal(t, bankfile.Summary{Rows: 2, Skipped: 2,
		Notes: []bankfile.Note{{Number: 1, Text: "代发结果"}, {Number: 6, Text: "合计 | 17.30"}}}, summary)

	_, err = bankfile.Read(file, file.Size(), bankfile.Options{}, func(bankfile.Row) error { return io.EOF })
	require.Equal(t, io.EOF, err)
}

func TestRead_NeverSkipsMalformedTransfers(t *testing.T) {
	for _, row := range []string{
		"WD_3", "WD_3,,", "WD_3,5.00,", "WD_3,abc,paid", "WD_3;5.00;paid", "#WD_3,5.00,paid", "# T99,5.00,paid", ",5.00,paid",
		",5.00,", "T99", "T99,,", "T99;5.00;paid", "abc,def,ghi", ",T99,5.00,paid", "Total,WD_3,5.00", "#REF!,#REF!,#REF!",
		"#N/A,5.00,paid", "1.23E+18,5.00,paid", "WD_3,1,234.50,paid", "status,amount,transfer_no", "7,5.00,", ",,paid",
		"WD_3,5.00,\"paid", "WD_3，5.00，成功", "合计,T99,5.00,paid",
	} {
		require.Equal(t, 4, requireFileError(t, cleanFile+row+"\nWD_4,1.00,paid\n", bankfile.Options{}).Row, row)
	}
	for _, row := range []string{"WD_3,5.00,paid", "T99,5.00,paid", "T99;5.00;paid", "# WD_3,,"} {
		require.Equal(t, 1, requireFileError(t, row+"\n"+cleanFile, bankfile.Options{}).Row, row)
	}
}

func TestRead_KeepsTransfersThatResembleTotals(t *testing.T) {
	rows := mustRead(t, "name,transfer_no,amount,status\nTotal,7,1.00,paid\n合计,TOTAL9,2.00,paid\n#1 fan,abc,3.00,paid\n", bankfile.Options{})
	require.Equal(t, []string{"7 100 paid", "TOTAL9 200 paid", "abc 300 paid"}, summarizeRows(rows))
	rows = mustRead(t, "name,transfer_no,amount\n#1 fan,abc,3.00\nTotal,,3.00\n", bankfile.Options{DefaultStatus: bankfile.Paid})
	require.Equal(t, []string{"abc 300 paid"}, summarizeRows(rows))
	rows = mustRead(t, "transfer_no,amount\n# north, south\n7,3.00\n总笔数,总金额\n1,3.00\n", bankfile.Options{DefaultStatus: bankfile.Paid})
	require.Equal(t, []string{"7 300 paid"}, summarizeRows(rows))
}

func TestRead_BalanceColumnIsNotSplitAmount(t *testing.T) {
	rows := mustRead(t, "transfer_no,status,amount,账户余额\nWD_1,paid,1,234.50\n", bankfile.Options{})
	require.Equal(t, []string{"WD_1 100 paid"}, summarizeRows(rows))
}

func TestError_NamesLocationValueAndFix(t *testing.T) {
	require.EqualError(t, requireFileError(t, "title\n金额,转账单号,状态\n5.00,1.23E+18,成功\n", bankfile.Options{}),
		`row 3, column B ("转账单号"), value "1.23E+18": a spreadsheet turned this id into a number and lost digits; `+
			`use the bank's original file, or import the column as text before saving`)
}

func TestRead_RejectsInvalidFiles(t *testing.T) {
	const withReason = "transfer_no,status,amount,reason\n"
	for _, c := range []struct{ file, expectedError string }{
		{"", "empty"},
		{bodyLines, "no header"},
		{"id,amount,status\n" + bodyLines, "Options.Headers transfer="},
		{"transfer_no,金额(万元),status\n" + bodyLines, "Options.Headers amount="},
		{"transfer_no,amount\nWD_1,1\n", "Options.DefaultStatus"},
		{"transfer_no,amount,net amount,status\n", "could both be the amount"},
		{headerLine + "WD_1,1,not paid\n", "Options.Statuses paid="},
		{withReason + "WD_1,paid,1,234.50,\n", "split at its comma"},
		{withReason + "WD_1,paid,1,234.50\n", "split at its comma"},
		{"transfer_no,status,amount,完成时间\nWD_1,paid,1,234.50\n", "split at its comma"},
		{"transfer_no,status,amount,transaction_id\nWD_1,paid,1,234.50\n", "split at its comma"},
		{"transfer_no,status,amount,备注(可选)\nWD_1,paid,1,234.50\n", "split at its comma"},
		{withReason + "WD_1,paid,12", "ends in the middle"},
		{withReason + "WD_1,paid,1,\"a\nT2,paid,2,b\"\n", "contain other rows"},
		{"\xD0\xCF\x11\xE0", ".xls"},
		{encodeText(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), cleanFile), "Options.Encoding"},
		{headerLine + strings.Repeat("x", bankfile.MaxRowBytes+3), "row 2: the row is longer"},
		{headerLine + `"` + strings.Repeat("x\n", bankfile.MaxRowBytes), "row 2: the row is longer"},
		{headerLine + strings.Repeat(",", bankfile.MaxColumns), "row 2: the row is longer"},
		{strings.Repeat("title\n", bankfile.MaxTitleRows+1) + cleanFile, "no header"},
	} {
		require.ErrorContains(t, requireFileError(t, c.file, bankfile.Options{}), c.expectedError)
	}
}

func TestRead_RequiresExplicitEncoding(t *testing.T) {
	file, gb18030Options := encodeText(simplifiedchinese.GB18030, equivalentFiles["Chinese"]), bankfile.Options{Encoding: "GB18030"}
	require.Equal(t, cleanRows, summarizeRows(mustRead(t, file, gb18030Options)))
	require.ErrorContains(t, requireFileError(t, file, bankfile.Options{}), "row 1: the bytes are not valid utf-8")
	require.ErrorContains(t, requireFileError(t, file+"\x81\n", gb18030Options), "row 5: the bytes are not valid GB18030")
}

func TestRead_CustomHeadersAndStatuses(t *testing.T) {
	options := bankfile.Options{
		Headers:  bankfile.Headers{Transfer: []string{"Our Ref"}, Amount: []string{"实发"}, Status: []string{"code"}},
		Statuses: bankfile.Statuses{Paid: []string{"1"}, Failed: []string{"-1"}, Unknown: []string{"ok"}},
	}
	rows := mustRead(t, "OUR_REF,amount,实发,code\nWD_1,20,19.90,1\nWD_2,9,8,-1\nWD_3,9,8,OK\nWD_4,9,8,成功\n", options)
	require.Equal(t, []string{"WD_1 1990 paid", "WD_2 800 failed", "WD_3 800 unknown", "WD_4 800 paid"}, summarizeRows(rows))

	for name, invalidOptions := range map[string]bankfile.Options{
		"Options.Encoding":    {Encoding: "klingon"},
		"Options.DecimalMark": {DecimalMark: "x"}, "Options.DefaultStatus": {DefaultStatus: "x"},
		`Options.Currency is "x"`: {Currency: "x"},
		"Options.Statuses":        {Statuses: bankfile.Statuses{Paid: []string{"a"}, Failed: []string{"A"}}},
		"Options.Headers":         {Headers: bankfile.Headers{Fee: []string{"a"}, Amount: []string{"a"}}},
	} {
		require.ErrorContains(t, invalidOptions.Validate(), name)
	}
}

// An infiniteFile is a header followed by one row that repeats indefinitely.
type infiniteFile struct{ readOffset int64 }

func (e *infiniteFile) ReadAt(p []byte, off int64) (int, error) {
	const row = "WD_1,19.90,paid\n"
	for i := range p {
		if at := int(off) + i; at < len(headerLine) {
			p[i] = headerLine[at]
		} else {
			p[i] = row[(at-len(headerLine))%len(row)]
		}
	}
	e.readOffset = off + int64(len(p))
	return len(p), nil
}

func TestRead_StreamsRows(t *testing.T) {
	file := &infiniteFile{}
	summary, err := bankfile.Read(file, 1<<40, bankfile.Options{}, func(r bankfile.Row) error {
		if r.Number > 20_000 {
			return io.ErrClosedPipe
		}
		return nil
	})
	require.ErrorIs(t, err, io.ErrClosedPipe)
	require.Less(t, file.readOffset, int64(summary.Rows*16+2*bankfile.MaxRowBytes))
}

func BenchmarkReadCSV(b *testing.B) {
	file := "transfer_no,amount,status,time,fee\n" + strings.Repeat("WD_1234567890123456789,1234.50,成功,2025-01-31 14:05:00,0.10\n", 100_000)
	for b.Loop() {
		_, err := bankfile.Read(strings.NewReader(file), int64(len(file)), bankfile.Options{}, func(bankfile.Row) error { return nil })
		require.NoError(b, err)
	}
}
