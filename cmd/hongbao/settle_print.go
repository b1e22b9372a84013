package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

func printBatches(w io.Writer, batches []queries.Batch) {
	if len(batches) > 0 {
		printCells(w, "BATCH", "DAY", "CHANNEL", "STATUS", "COUNT", "PAID", "FAILED", "OPEN", "NET", "STATEMENT")
	}
	for _, b := range batches {
		var net []string
		for _, t := range b.Totals {
			net = append(net, settlement.FormatMoney(t.Net, t.Currency))
		}
		statement := "-"
		if b.Report != nil && len(b.Report.Counts) == 0 {
			statement = "agrees"
		} else if b.Report != nil {
			statement = "differs"
		}
		printCells(w, b.ID, b.Day, b.Channel, b.Status, b.WithdrawalCount, b.PaidCount, b.FailedCount, b.OpenCount, cmp.Or(strings.Join(net, ", "), "-"), statement)
	}
}

func printBatch(w io.Writer, b *queries.BatchDetail) {
	printBatches(w, []queries.Batch{b.Batch})
	printCells(w)
	printCells(w, "", "COUNT", "GROSS", "NET", "PLATFORM FEE", "CHANNEL FEE")
	printTotals := func(name string, totals domain.Totals) {
		for _, t := range totals {
			formatMoney := func(minor int64) string { return settlement.FormatMoney(minor, t.Currency) }
			printCells(w, name, t.Count, formatMoney(t.Amount), formatMoney(t.Net), formatMoney(t.PlatformFee), formatMoney(t.ChannelFee))
		}
	}
	printTotals("all", b.Totals)
	printTotals("paid", b.PaidTotals)
	printTotals("failed", b.FailedTotals)
	if b.ExportedAt != nil {
		printCells(w)
		printLine(w, "Last exported at %s.", b.ExportedAt.Format(time.RFC3339))
	}
	for _, r := range b.Reports {
		printCells(w)
		printLine(w, "Reconciled with %s at %s by %s:", r.File, r.At.Format(time.RFC3339), r.Actor)
		printReconciliation(w, &r.Reconciliation)
	}
}

func printWithdrawals(w io.Writer, withdrawals []queries.Withdrawal) {
	if len(withdrawals) > 0 {
		printCells(w)
		printCells(w, "TRANSFER", "USER", "DESTINATION", "NET", "STATUS", "REFERENCE OR REASON")
	}
	for _, s := range withdrawals {
		printCells(w, s.ID, s.User, s.Account, settlement.FormatMoney(s.Net, s.Currency), s.Status, cmp.Or(s.Reference, s.Reason, "-"))
	}
}

func printReconciliation(w io.Writer, r *domain.Reconciliation) {
	var total int64
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(r.Counts)) {
		total += r.Counts[kind]
		kinds = append(kinds, fmt.Sprint(kind, " ", r.Counts[kind]))
	}
	printLine(w, "%d rows, %d matched. Differences: %s.", r.Rows, r.Matched, cmp.Or(strings.Join(kinds, ", "), "none"))
	if total > 0 {
		printCells(w, "DIFFERENCE", "TRANSFER", "LOCATION", "LOG", "STATEMENT")
	}
	for _, d := range r.Differences {
		location := "-"
		if d.Row > 0 {
			location = settlement.FormatRowLocation(d.Sheet, d.Row)
		}
		printCells(w, d.Kind, d.Transfer, location, cmp.Or(d.Log, "-"), cmp.Or(d.Statement, "-"))
	}
	if unlistedCount := total - int64(len(r.Differences)); unlistedCount > 0 {
		printLine(w, "And %d more.", unlistedCount)
	}
}
