package audit

import (
	"bufio"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// A Format is the output format of a report.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
	CSV  Format = "csv"
)

const timeLayout = "2006-01-02T15:04:05.000000Z07:00"

// escapeText quotes user-supplied text if it could be read as several columns or contains terminal control
// characters.
func escapeText[T ~string](text T) string {
	if strings.ContainsFunc(string(text), func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
		return strconv.Quote(string(text))
	}
	return cmp.Or(string(text), "-")
}

// A table aligns rows on w until it is flushed.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// printLinef ignores a write error, because the underlying bufio.Writer returns it from Flush.
func (t table) printLinef(format string, args ...any) { _, _ = fmt.Fprintf(t, format+"\n", args...) }

func writeText(w io.Writer, write func(table) error) error {
	out := bufio.NewWriter(w)
	t := newTable(out)
	return cmp.Or(write(t), t.Flush(), out.Flush())
}

func writeJSON(w io.Writer, value any) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)), value)
}

// Write writes the report as JSON, or else as text.
func (r *Report) Write(w io.Writer, format Format) error {
	if format == JSON {
		return writeJSON(w, r)
	}
	return writeText(w, func(t table) error {
		if !r.OK {
			t.printLinef("FAILED. The first bad event:\n  %s", r.Violations[0])
			for _, violation := range r.Violations[1:] {
				t.printLinef("Also:\n  %s", violation)
			}
			return nil
		}
		t.printLinef("OK: %d events, %d accounts, %d packets, %d claims (%d in flight), %d lucky draws.", r.Events, r.Accounts, r.Packets, r.Claims, r.InFlight, r.Draws)
		if r.UnverifiedDraws > 0 {
			t.printLinef("%d draws of live packets were only checked for range: their secrets are not in the export.", r.UnverifiedDraws)
		}
		if r.DeferredSteps > 0 {
			t.printLinef("%d steps were made while the databases were being cut. The next run checks them against their other side.", r.DeferredSteps)
		}
		if r.Checkpoints == 0 {
			t.printLinef("No checkpoint was given, so a cut tail or a consistent rewrite would not show.")
		} else {
			t.printLinef("Checkpoints that the log holds: %d. No signature covers events after %s.", r.Checkpoints, r.SignedUntil.Format(time.RFC3339))
		}
		t.printLinef("\nCURRENCY\tHOLDING\tAMOUNT")
		for _, total := range r.Totals {
			t.printLinef("%s\t%s\t%s", escapeText(total.Currency), total.LedgerAccount, total.Amount)
		}
		return nil
	})
}

// WriteTrialBalance writes rows whose days are those of zone.
func WriteTrialBalance(w io.Writer, format Format, zone *time.Location, rows []Row) error {
	switch format {
	case JSON:
		return writeJSON(w, struct {
			Zone string `json:"time_zone"`
			Rows []Row  `json:"rows"`
		}{zone.String(), rows})
	case CSV:
		newNumberCell := func(n *big.Int) spreadsheet.Cell {
			if n.IsInt64() {
				return spreadsheet.NewIntCell(n.Int64())
			}
			return spreadsheet.NewTextCell(n.String())
		}
		out := spreadsheet.NewWriter(w, "date", "time_zone", "currency", "holding", "opening", "in", "out", "closing")
		for _, r := range rows {
			_ = out.Write(spreadsheet.NewTextCell(r.Date), spreadsheet.NewTextCell(zone.String()), spreadsheet.NewTextCell(string(r.Currency)), spreadsheet.NewTextCell(r.LedgerAccount.String()), // Flush returns the error
				newNumberCell(r.Opening), newNumberCell(r.In), newNumberCell(r.Out), newNumberCell(r.Closing))
		}
		return out.Flush()
	}
	return writeText(w, func(t table) error {
		t.printLinef("Days in %s, amounts in minor units.\n\nDATE\tCURRENCY\tHOLDING\tOPENING\tIN\tOUT\tCLOSING", zone)
		for _, r := range rows {
			t.printLinef("%s\t%s\t%s\t%s\t%s\t%s\t%s", r.Date, escapeText(r.Currency), r.LedgerAccount, r.Opening, r.In, r.Out, r.Closing)
		}
		return nil
	})
}

// A State is the state of a packet or an account at the end of a timeline.
type State interface {
	writeSummary(t table, zone *time.Location)
}

func (p PacketState) writeSummary(t table, zone *time.Location) {
	t.printLinef("Packet %s from %s is %s: %s, %s, %d of %d shares claimed, %d paid, expires %s.",
		p.ID, escapeText(p.Sender), p.Status, escapeText(p.Kind), escapeText(p.Prize), p.ClaimedCount, p.Count, p.PaidCount, p.ExpiresAt.In(zone).Format(time.RFC3339))
	t.printLinef("%d %s = %d unclaimed + %d in flight + %d paid + %d refunded", p.Amount, escapeText(p.Currency), p.Unclaimed, p.InFlight, p.Paid, p.Refunded)
	t.printLinef("Seed hash %s\nSeed      %s", escapeText(p.SeedHash), escapeText(cmp.Or(p.Seed, "hidden")))
}

func (a AccountState) writeSummary(t table, _ *time.Location) {
	t.printLinef("Account %s, frozen: %t.\n\nCURRENCY\tAVAILABLE\tPENDING\tCOUPONS\tWITHDRAWING\tDEPOSITED\tSENT\tRECEIVED\tWITHDRAWN\tFEES", escapeText(a.User), a.Frozen)
	for _, w := range a.Wallets {
		t.printLinef("%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d", escapeText(w.Currency), w.Available, w.Pending, w.Coupons, w.Withdrawing, w.Deposited, w.Sent, w.Received, w.Withdrawn, w.Fees)
	}
	for _, w := range a.Wallets {
		if w.Reserved > 0 {
			t.printLinef("%d %s is reserved for lost withdrawals.", w.Reserved, escapeText(w.Currency))
		}
	}
}

// WriteTimeline writes the page first and all following pages, which it gets from next. It keeps one page in
// memory at a time. next may be nil. Text and CSV have their times in zone.
func WriteTimeline[S State](w io.Writer, format Format, zone *time.Location, first *Timeline[S], next func(after int64) (*Timeline[S], error)) error {
	forEachEntry := func(visit func(*TimelineEntry), pageDone func() error) (err error) {
		for page := first; err == nil; page, err = next(page.Next) {
			for i := range page.Entries {
				visit(&page.Entries[i])
			}
			if err := pageDone(); err != nil || page.Next == 0 || next == nil {
				return err
			}
		}
		return err
	}
	switch format {
	case JSON:
		return writeTimelineJSON(w, first, forEachEntry)
	case CSV:
		out := spreadsheet.NewWriter(w, "at", "type", "packet_id", "withdrawal_id", "user_id", "currency", "amount", "from", "to", "fees",
			"step", "outcome", "reason", "actor", "trace_id", "event_id", "shard", "position", "after")
		return forEachEntry(func(e *TimelineEntry) {
			text := spreadsheet.NewTextCell
			_ = out.Write(text(e.At.In(zone).Format(timeLayout)), text(e.Type), text(string(e.Packet)), text(string(e.Withdrawal)), text(string(e.User)), // Flush returns the error
				text(string(e.Currency)), spreadsheet.NewIntCell(e.Amount), text(e.From.String()), text(e.To.String()), spreadsheet.NewIntCell(e.Fees), text(string(e.Step)), text(e.Outcome),
				text(e.Reason), text(e.Actor), text(e.Trace), text(e.ID.String()), spreadsheet.NewIntCell(int64(e.Shard)), spreadsheet.NewIntCell(e.Position), text(string(e.After)))
		}, out.Flush)
	}
	return writeText(w, func(t table) error {
		t.printLinef("At %s", first.At.In(zone).Format(timeLayout))
		first.State.writeSummary(t, zone)
		t.printLinef("\nTIME\tEVENT\tOF\tUSER\tAMOUNT\tMOVES\tSTEP\tREASON\tACTOR\tTRACE")
		return forEachEntry(func(e *TimelineEntry) {
			transfer, step := "-", "-"
			if e.From != noLedgerAccount {
				transfer = e.From.String() + ">" + e.To.String()
			}
			if e.Step != "" {
				step = escapeText(e.Step) + ":" + e.Outcome
			}
			t.printLinef("%s\t%s\t%s\t%s\t%d %s\t%s\t%s\t%s\t%s\t%s", e.At.In(zone).Format(timeLayout), e.Type, escapeText(string(e.Packet)+string(e.Withdrawal)), escapeText(e.User),
				e.Amount, escapeText(e.Currency), transfer, step, escapeText(e.Reason), escapeText(e.Actor), escapeText(e.Trace))
		}, t.Flush)
	})
}

func writeTimelineJSON[S State](w io.Writer, first *Timeline[S], forEachEntry func(func(*TimelineEntry), func() error) error) (err error) {
	out := bufio.NewWriter(w)
	encoder := jsontext.NewEncoder(out, jsontext.WithIndent("  "))
	write := func(values ...any) {
		for _, value := range values {
			if token, ok := value.(jsontext.Token); ok {
				err = cmp.Or(err, encoder.WriteToken(token))
			} else {
				err = cmp.Or(err, json.MarshalEncode(encoder, value))
			}
		}
	}
	write(jsontext.BeginObject, "at", first.At, "state", first.State, "items", jsontext.BeginArray)
	if err := forEachEntry(func(e *TimelineEntry) { write(e) }, func() error { return err }); err != nil {
		return err
	}
	write(jsontext.EndArray, jsontext.EndObject)
	return cmp.Or(err, out.Flush())
}
