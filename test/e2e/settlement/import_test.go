package settlement_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/simplifiedchinese"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func decodeJSON(t *testing.T, text string) (m M) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&m), text)
	return m
}

func TestFileChannel_BatchSpansCurrencyChange(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode(testnode.WithRoles(server.API))
	n.Commands.SetRules(domain.Rules{Currencies: map[domain.Currency]domain.Limits{"CNY": {}, "JPY": {}}})
	for _, currency := range []domain.Currency{"CNY", "JPY"} {
		settings := *n.Commands.Settings()
		settings.WithdrawalCurrency = currency
		settings.FeeRate = domain.FeeRate{}
		require.NoError(t, n.Commands.SetSettings(settings))
		require.NoError(t, testenv.RetryTransient(func() error {
			_, _, err := n.Commands.Deposit(t.Context(), financeMetadata, string(currency), "ann", currency, 1990)
			return err
		}))
		request := commands.WithdrawalRequest{User: "ann", Currency: currency, Amount: 1990, Destination: domain.Destination{Account: "card"}}
		require.NoError(t, testenv.RetryTransient(func() error {
			_, _, err := n.Commands.Withdraw(t.Context(), financeMetadata, string(currency), request)
			return err
		}))
	}
	batch := string(runSettlement(t, n, true)[0])
	exported := c.RunCommand("settle", "export", batch).RequireExitCode(0)
	require.Regexp(t, `(?s),19\.90,CNY,.*,1990,JPY,`, exported)
	result := writeTempFile(t, "result.csv", strings.NewReplacer("memo", "status", batch, "paid").Replace(exported))
	c.ApplySettings(func(s *domain.Settings) { s.WithdrawalCurrency = "JPY" })
	require.Contains(t, c.RunCommand("settle", "import", result, "--withdrawal-currency", "JPY").RequireExitCode(0), "2 paid")
}

func TestFileChannel_ExportsImportsAndReconciles(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))
	n.DepositFunds("ann", 2010)
	ann := n.RequireStatus(http.StatusCreated, postWithdrawal(n.Client, "ann", M{"amount": 2010, "destination": "0062220202001122334", "holder_name": "=HYPERLINK(1)"})).GetString("id")
	bob, cat, dan := depositAndWithdraw(n.Client, "bob", 123950), depositAndWithdraw(n.Client, "cat", 1242), depositAndWithdraw(n.Client, "dan", 510)
	batch := string(runSettlement(t, n, true)[0])
	unbatched := depositAndWithdraw(n.Client, "eve", 110)
	idReplacer := strings.NewReplacer("ANN", ann, "BOB", bob, "CAT", cat, "DAN", dan, "EVE", unbatched)
	writeBankFile := func(content string) string { return writeTempFile(t, "bank.csv", idReplacer.Replace(content)) }

	exported := filepath.Join(t.TempDir(), "batch.csv")
	c.RunCommand("settle", "export", batch, "--output", exported).RequireExitCode(0)
	text, err := os.ReadFile(exported)
	require.NoError(t, err)
	require.Contains(t, string(text), ann+",'0062220202001122334,'=HYPERLINK(1),19.90,CNY,"+batch+"\r\n")
	require.Equal(t, 5, strings.Count(string(text), "\n"))

	// One invalid row also prevents the import of the valid row before it.
	const validRows = "transfer_no,amount,status\nANN,19.90,paid\n"
	gb18030, err := simplifiedchinese.GB18030.NewEncoder().String(idReplacer.Replace("转账单号,金额,状态\nANN,19.90,成功\n"))
	require.NoError(t, err)
	for path, expectedError := range map[string]string{
		writeBankFile(validRows + "1.23E+18,5.00,paid\n"):                     "row 3, column A",
		writeBankFile(validRows + "BOB,\"1,234\",paid\n"):                     "row 3, column B",
		writeBankFile(validRows + "DAN,5.10,paid\nWD_5,1,paid\nEVE,1,paid\n"): `is 5.10 CNY here, and 5.00 CNY in the log` + "\nrow 4: \"WD_5\" matches no withdrawal in this ledger\nrow 5: \"" + unbatched + `" is not in a batch yet`,
		writeBankFile(validRows + "ANN,19.90,failed\n"):                       "is failed here, and paid in an earlier row",
		writeBankFile("id,amount,currency,status\nANN,19.90,USD,paid\n"):      "is 19.90 USD here",
		writeBankFile(gb18030): "not valid",
		exported:               "status",
	} {
		rejected := c.RunCommand("settle", "import", path, "--bank-headers", "transfer=id,transfer=transfer_no,transfer=转账单号")
		rejected.RequireExitCode(1)
		require.Contains(t, rejected.Stderr.String(), "nothing was imported")
		require.Contains(t, rejected.Stderr.String(), expectedError)
	}
	require.Zero(t, countEvents(c, domain.WithdrawalPaid{}))

	result := writeBankFile("\ufeff某银行代付结果\r\n# 2027-01-31\r\n\r\n状态;转账金额;商户订单号;失败原因;完成时间\r\n" +
		"成功;19.9;`ANN;;2027/1/31 14:05\r\n 成功 ;1,234.50;'BOB ;;2027年1月31日\r\n\r\n失败;¥12.30;CAT;户名不符;\r\n处理中;5;DAN;;\r\n合计;1,271.70;;;\r\n")
	first := c.RunCommand("settle", "import", result)
	require.Equal(t, "4 rows: 2 paid, 1 failed, 1 still unknown, 0 already recorded.\n", first.RequireExitCode(0))
	require.Contains(t, first.Stderr.String(), "合计")
	eventCount := len(c.ListEvents())
	require.Contains(t, c.RunCommand("settle", "import", result).RequireExitCode(0), "0 paid, 0 failed, 1 still unknown, 3 already recorded")
	require.Contains(t, c.RunCommand("settle", "import", writeBankFile(gb18030), "--encoding", "gb18030").RequireExitCode(0), "1 already recorded")
	require.Contains(t, c.RunCommand("settle", "import", writeBankFile("transfer_no,amount,status\nANN,19.90,failed\n")).Stderr.String(), "already paid in the log")
	require.Len(t, c.ListEvents(), eventCount)
	require.Equal(t, "户名不符", n.Get(formatWithdrawalPath("cat", cat)).GetString("reason"))
	n.WaitForBalance("cat", 1242)

	secondExport := c.RunCommand("settle", "export", batch, "--again", "--reason", "the bank dropped the last row")
	require.Equal(t, "\ufefftransfer_no,account,name,amount,currency,memo\r\n"+dan+",card-dan,,5.00,CNY,"+batch+"\r\n", secondExport.RequireExitCode(0))

	// The config maps the bank's own headers and statuses in a workbook.
	spreadsheet := excelize.NewFile()
	workbookPath := filepath.Join(t.TempDir(), "result.xlsx")
	require.NoError(t, spreadsheet.SetSheetRow("Sheet1", "A1", &[]any{"客户参考号", "AMOUNT", "Result"}))
	require.NoError(t, spreadsheet.SetSheetRow("Sheet1", "A2", &[]any{dan, 5, "S"}))
	require.NoError(t, spreadsheet.SaveAs(workbookPath))
	config := writeTempFile(t, "config.yaml", "bank-headers: [transfer=客户参考号]\nbank-statuses: [paid=S]\n")
	require.EqualValues(t, 1, decodeJSON(t, c.RunCommand("settle", "import", workbookPath, "--config", config, "--json").RequireExitCode(0)).GetInt("paid"))

	// A statement may omit only failed withdrawals.
	require.Contains(t, c.RunCommand("settle", "reconcile", writeBankFile("transfer_no,amount\nANN,19.90\nBOB,1234.50\nDAN,5\n"), "--default-status", "paid").RequireExitCode(0), "Differences: none")
	require.Contains(t, c.RunCommand("settle", "reconcile", writeBankFile("transfer_no,amount,status\n"), "--batch", batch).RequireExitCode(1), "missing_in_statement 3")
	mismatchedStatement := writeBankFile("transfer_no,amount,status,fee\nANN,19.90,paid,0.12\nANN,19.90,paid,\nBOB,1234.05,paid,1.00\nCAT,12.30,paid,\nWD_5,1,paid,\n")
	var listed []string
	for _, s := range decodeJSON(t, c.RunCommand("settle", "reconcile", mismatchedStatement, "--json").RequireExitCode(1)).GetList("differences") {
		listed = append(listed, fmt.Sprint(s.GetString("kind"), " ", s.GetString("transfer_no"), ": ", s.GetString("log"), " / ", s.GetString("statement")))
	}
	require.Equal(t, idReplacer.Replace(`duplicated ANN:  / paid 19.90 CNY
amount BOB: 1234.50 CNY / 1234.05 CNY
fee BOB: 3.00 CNY / 1.00 CNY
status CAT: failed / paid
missing_in_log WD_5:  / paid 1.00 CNY
missing_in_statement DAN: paid 5.00 CNY / `), strings.Join(listed, "\n"))

	detail := n.Get("/v1/batches/" + batch)
	require.Len(t, detail.GetList("reconciliations"), 3)
	require.Len(t, detail.GetObject("reconciliation").GetList("differences"), 6)
	require.Len(t, listAllItems(n.Client, "/v1/batches", "5")[0].GetObject("reconciliation").GetObject("counts"), 6)
	require.Regexp(t, batch+` .* file +settled +4 +3 +1 +0 +1271.70 CNY +differs`, c.RunCommand("settle", "list").RequireExitCode(0))
	require.Regexp(t, `(?s)paid +3 +1264.70 CNY +1259.40 CNY +2.12 CNY +3.18 CNY.*duplicated +`+ann+` +row 3.*户名不符`, c.RunCommand("settle", "show", batch, "--withdrawals").RequireExitCode(0))
}
