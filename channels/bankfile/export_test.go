package bankfile_test

import (
	"encoding/csv"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

func exportPayment(t require.TestingT, bareAccounts bool, p bankfile.Payment) string {
	var b strings.Builder
	w := bankfile.NewWriter(&b, bareAccounts)
	require.NoError(t, w.Write(p))
	require.NoError(t, w.Flush())
	return b.String()
}

func TestWriter_EscapesCells(t *testing.T) {
	p := bankfile.Payment{Transfer: "WD_1", Account: "0062220202001122334", Name: "张三", Net: 1990, Currency: "CNY", Memo: "=1+1\nx"}
	file := exportPayment(t, false, p)
	require.Equal(t, "\uFEFFtransfer_no,account,name,amount,currency,memo\r\nWD_1,'0062220202001122334,张三,19.90,CNY,'=1+1 x\r\n", file)
	require.Contains(t, exportPayment(t, true, p), "WD_1,0062220202001122334,")
	// A batch imported by mistake must not be accepted as the bank's result file.
	require.ErrorContains(t, requireFileError(t, file, bankfile.Options{}), "no status column")
}

func TestWriter_RejectsInvalidPayments(t *testing.T) {
	w := bankfile.NewWriter(io.Discard, false)
	for expected, p := range map[string]bankfile.Payment{
		"transfer number": {Account: "1", Net: 1, Currency: "CNY"},
		"account":         {Transfer: "WD_1", Account: "1\n2", Net: 1, Currency: "CNY"},
		"positive":        {Transfer: "WD_1", Account: "1", Currency: "CNY"},
		"currency":        {Transfer: "WD_1", Account: "1", Net: 1},
	} {
		require.ErrorContains(t, w.Write(p), expected)
	}
}

func TestWriter_RoundTrips(t *testing.T) {
	text := rapid.StringOf(rapid.SampledFrom([]rune("=+-@'`\";,|# a1红🧧")))
	rapid.Check(t, func(t *rapid.T) {
		p := bankfile.Payment{
			Transfer: rapid.StringMatching(`WD_[0-9]{1,19}`).Draw(t, "transfer"),
			Account:  rapid.StringMatching(`0{0,3}[0-9]{1,25}|[+=']?[a-z0-9@.]{1,9}`).Draw(t, "account"),
			Name:     strings.TrimSpace(text.Draw(t, "name")), Memo: strings.TrimSpace(text.Draw(t, "memo")),
			Net: rapid.Int64Range(1, math.MaxInt64).Draw(t, "net"), Currency: rapid.SampledFrom([]string{"JPY", "USD", "KWD"}).Draw(t, "currency"),
		}
		file := exportPayment(t, false, p)
		require.Equal(t, []bankfile.Row{{Number: 2, Transfer: p.Transfer, Amount: p.Net, Status: bankfile.Unknown, Currency: p.Currency}},
			mustRead(t, file, bankfile.Options{DefaultStatus: bankfile.Unknown}))
		lines, err := csv.NewReader(strings.NewReader(file)).ReadAll()
		require.NoError(t, err)
		require.Equal(t, []string{p.Account, p.Name, p.Memo}, []string{spreadsheet.UnescapeCell(lines[1][1]), spreadsheet.UnescapeCell(lines[1][2]), spreadsheet.UnescapeCell(lines[1][5])})
	})
}
