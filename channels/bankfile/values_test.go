package bankfile_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
)

func buildFileWithAmount(amount string) string { return headerLine + `WD_1,"` + amount + "\",paid\n" }

func TestRead_ParsesAmounts(t *testing.T) {
	for options, cases := range map[*bankfile.Options]map[string]int64{
		{}: {"19.90": 1990, "19.9": 1990, "0.29": 29, ".5": 50, "7": 700, "1,234.50": 123450, "1,234,567": 123456700, "¥12.30": 1230,
			"12.30元": 1230, "RMB 12.30": 1230, "ＣＮＹ5": 500, "１２．３０": 1230, "1 234,50": 123450, "1'234.50": 123450, "19.9000": 1990, "0.500": 50,
			"+5": 500, "-¥5": -500, "(5.00)": -500, "5.00-": -500, "−5": -500, "92233720368547758.07": 1<<63 - 1},
		{DecimalMark: "."}: {"1,234": 123400, "1.230": 123},
		{DecimalMark: ","}: {"1.234": 123400, "1,230": 123},
		{Currency: "JPY"}:  {"¥1,234": 1234, "12.00": 12, "19.90 CNY": 1990},
		{Currency: "KWD"}:  {"1.234": 1234, "1.2": 1200},
		{MinorUnits: true}: {"1990": 1990},
		{Currency: "USD"}:  {"$5": 500},
	} {
		for text, expected := range cases {
			require.Equal(t, expected, mustRead(t, buildFileWithAmount(text), *options)[0].Amount, text)
		}
	}
	require.Equal(t, "USD", mustRead(t, buildFileWithAmount("5.00 usd"), bankfile.Options{})[0].Currency)
}

func TestRead_RejectsInvalidAmounts(t *testing.T) {
	for problem, texts := range map[string][]string{
		"ambiguous":     {"1,234", "1.230", "¥12,000"},
		"decimals":      {"0.001", "19.8999"},
		"not an amount": {"1,23,4.5", "1.2.3", "12 34", "1e3", "1.2万", "--5", "(5", "5%", "NaN", "5 DR", "1,2.50", "5元5"},
		"too large":     {"92233720368547758.08"},
		"exponent":      {"1.99E+01"},
		"missing":       {""},
		"currency":      {"$5"},
	} {
		for _, text := range texts {
			fileErr := requireFileError(t, buildFileWithAmount(text), bankfile.Options{})
			require.Contains(t, fileErr.Problem, problem, text)
			require.Equal(t, []any{2, 2, text}, []any{fileErr.Row, fileErr.Column, fileErr.Value})
		}
	}
	require.ErrorContains(t, requireFileError(t, buildFileWithAmount("19,90"), bankfile.Options{DecimalMark: "."}), "not an amount")
	require.ErrorContains(t, requireFileError(t, buildFileWithAmount("19.90"), bankfile.Options{MinorUnits: true}), "decimals")
}

func buildFileWithTime(date, clock string) string {
	return "transfer_no,amount,status,date,time\nWD_1,1,paid,\"" + date + `","` + clock + "\"\n"
}

func TestRead_IgnoresDateAndAccountFormats(t *testing.T) {
	for _, text := range []string{"2025-01-31 14:05:00", "2025年1月31日 14时05分", "01/02/2025", "Jan 31, 2025, 2:05 pm", "45688.5868055556", "########"} {
		require.Equal(t, []string{"WD_1 100 paid"}, summarizeRows(mustRead(t, buildFileWithTime(text, text), bankfile.Options{})), text)
	}
	require.Equal(t, []string{"WD_1 100 paid"}, summarizeRows(mustRead(t, "transfer_no,account,amount,status\nWD_1,6.22202E+15,1,paid\n", bankfile.Options{})))
}
