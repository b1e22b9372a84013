package bench

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
)

// A settlementFixture is a ledger with a node that accepts withdrawals. Its commands run without concurrent load.
type settlementFixture struct {
	*ledger
	node            *process
	withdrawalCount int64
}

const (
	withdrawalUserCount = 1000
	withdrawalAmount    = 1990
)

func (b *bench) newSettlementFixture(ctx context.Context) (*settlementFixture, error) {
	l, node, err := b.startLedgerAndNode(ctx, "--roles", "api", "--fee-basis-points", "60", "--fee-channel-share", "5000")
	for i := 0; i < withdrawalUserCount && err == nil; i++ {
		err = node.DepositFunds("u"+strconv.Itoa(i), currency, 1<<40)
	}
	return &settlementFixture{ledger: l, node: node}, err
}

// scaleCount returns n, or n/50 if the run is too short to be a measurement.
func (b *bench) scaleCount(n int64) int64 {
	if b.RunDuration < time.Second {
		return n / 50
	}
	return n
}

// runSettleCommand runs one settle command, and returns its output, its duration and its peak memory.
func (f *settlementFixture) runSettleCommand(ctx context.Context, args ...string) (out []byte, seconds, mib float64, err error) {
	var stdout bytes.Buffer
	resources, err := f.runCommand(ctx, &stdout, append([]string{"settle"}, args...)...)
	if err != nil {
		return nil, 0, 0, err
	}
	return stdout.Bytes(), resources.seconds, resources.peakMemory.getMiB(), nil
}

// createAndExportBatch requests n withdrawals, and measures building and exporting their batch. It returns the
// file's rows.
func (f *settlementFixture) createAndExportBatch(ctx context.Context, n int64) (rows []byte, seconds float64, err error) {
	firstKey := f.withdrawalCount
	f.withdrawalCount += n
	if err := checkNoFailures(loadgen.Run(ctx, loadgen.Plan{Requests: n}, loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *loadgen.Request) {
		r.Path = fmt.Appendf(r.Path, "/v1/accounts/u%d/withdrawals", i%withdrawalUserCount)
		r.Body = fmt.Appendf(r.Body, `{"amount":%d,"destination":"6222%015d","holder_name":"张三"}`, withdrawalAmount, i%withdrawalUserCount)
		r.IdempotencyKey = strconv.AppendInt(r.IdempotencyKey, firstKey+i, 10)
	}}, f.node.Target)); err != nil {
		return nil, 0, err
	}
	out, seconds, _, err := f.runSettleCommand(ctx, "run", "--early", "--json")
	if err != nil {
		return nil, 0, err
	}
	var report struct {
		Batches []struct {
			ID string `json:"id"`
		} `json:"batches"`
	}
	if err := json.Unmarshal(out, &report); err != nil {
		return nil, 0, err
	}
	for _, batch := range report.Batches { // two if the run crossed the cut-off
		file, exportSeconds, _, err := f.runSettleCommand(ctx, "export", batch.ID)
		if err != nil {
			return nil, 0, err
		}
		rows = append(rows, file[bytes.IndexByte(file, '\n')+1:]...)
		seconds += exportSeconds
	}
	if rowCount := bytes.Count(rows, []byte("\n")); int64(rowCount) != n {
		return nil, 0, fmt.Errorf("%d withdrawals were made, and %d exported", n, rowCount)
	}
	return rows, seconds, nil
}

// verifyWithdrawals returns an error unless the accounts were debited exactly the withdrawn amount, and paidCount
// withdrawals are paid.
func (f *settlementFixture) verifyWithdrawals(paidCount int64) error {
	var debitedAmount, openAmount int64
	for i := range withdrawalUserCount {
		var timeline struct {
			State audit.AccountState `json:"state"`
		}
		if err := f.node.Call(fmt.Sprintf("/v1/audit/accounts/u%d?limit=1", i), nil, &timeline); err != nil {
			return err
		}
		for _, wallet := range timeline.State.Wallets {
			debitedAmount += wallet.Deposited - wallet.Available
			openAmount += wallet.Withdrawing
		}
	}
	if debitedAmount != f.withdrawalCount*withdrawalAmount || openAmount != (f.withdrawalCount-paidCount)*withdrawalAmount {
		return fmt.Errorf("after %d withdrawals of %d with %d paid, the accounts were debited %d and have %d in open withdrawals", f.withdrawalCount, withdrawalAmount, paidCount, debitedAmount, openAmount)
	}
	return nil
}

func runSettlementBatch(ctx context.Context, b *bench) error {
	baselineRate, err := b.measureBaseline(ctx, rowlockBaseline)
	if err != nil {
		return err
	}
	f, err := b.newSettlementFixture(ctx)
	if err != nil {
		return err
	}
	n := b.scaleCount(100_000)
	_, seconds, err := f.createAndExportBatch(ctx, n)
	if err != nil {
		return err
	}
	b.printRatio(fmt.Sprintf("a batch of %d built and exported", n), float64(n)/seconds, rowlockBaseline.String(), baselineRate, 5)
	return f.verifyWithdrawals(0)
}

// runReconciliation measures a statement and one ten times as long, which has a million rows with -large.
func runReconciliation(ctx context.Context, b *bench) error {
	shortRowCount := b.scaleCount(10_000)
	if b.IncludesLargeLog {
		shortRowCount *= 10
	}
	f, err := b.newSettlementFixture(ctx)
	if err != nil {
		return err
	}
	statement := []byte("transfer_no,account,name,amount,currency,memo,status\r\n")
	var files [2]string
	for i, n := range []int64{shortRowCount, 9 * shortRowCount} {
		rows, _, err := f.createAndExportBatch(ctx, n)
		if err != nil {
			return err
		}
		statement = append(statement, strings.ReplaceAll(string(rows), "\r\n", ",paid\r\n")...)
		files[i] = filepath.Join(b.dir, fmt.Sprintf("statement%d.csv", i))
		if err := os.WriteFile(files[i], statement, 0o600); err != nil {
			return err
		}
	}
	if _, _, _, err := f.runSettleCommand(ctx, "import", files[1]); err != nil {
		return err
	}
	_, shortSeconds, _, shortErr := f.runSettleCommand(ctx, "reconcile", files[0])
	_, longSeconds, mib, err := f.runSettleCommand(ctx, "reconcile", files[1])
	if err = errors.Join(shortErr, err); err != nil {
		return err
	}
	b.printUpperBound(fmt.Sprintf("reconciling %d rows (%.1f s) against %d", 10*shortRowCount, longSeconds, shortRowCount), longSeconds/shortSeconds, 11, "x")
	b.printUpperBound(fmt.Sprintf("reconciling %d rows, memory", 10*shortRowCount), mib, 512, "MiB")
	return f.verifyWithdrawals(f.withdrawalCount)
}
