package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
)

// A reportPrinter prints a command's report as text, or as JSON if --json is set.
type reportPrinter struct {
	cmd    *cobra.Command
	isJSON bool
}

// newReportPrinter adds --json to cmd.
func newReportPrinter(cmd *cobra.Command) *reportPrinter {
	printer := new(reportPrinter)
	printer.addFlag(cmd)
	return printer
}

func (o *reportPrinter) addFlag(cmd *cobra.Command) {
	o.cmd = cmd
	cmd.Flags().BoolVar(&o.isJSON, "json", false, "print the report as JSON")
}

// printReport writes report as one line of JSON, or else the output of writeText aligned at its tabs. Invalid
// UTF-8 is allowed in the JSON, because a report may quote bytes of a file or a Redis key.
func (o *reportPrinter) printReport(report any, writeText func(io.Writer)) error {
	stdout := o.cmd.OutOrStdout()
	if o.isJSON {
		return json.MarshalEncode(jsontext.NewEncoder(stdout, jsontext.AllowInvalidUTF8(true)), report, json.Deterministic(true))
	}
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	writeText(table)
	_ = table.Flush() // Writes to memory cannot fail.
	_, err := io.WriteString(stdout, aligned.String())
	return err
}

// printReportf is printReport for a report whose text is one formatted line.
func (o *reportPrinter) printReportf(report any, format string, args ...any) error {
	return o.printReport(report, func(w io.Writer) { printLine(w, format, args...) })
}

// printCells writes one table row. Cells with control characters are quoted, because text from a user or a remote
// service could contain terminal escape sequences.
func printCells(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if at, ok := cell.(time.Time); ok {
			cell = at.Format("2006-01-02T15:04:05.000Z07:00")
		}
		texts[i] = fmt.Sprint(cell)
		if strings.ContainsFunc(texts[i], unicode.IsControl) {
			texts[i] = strconv.Quote(texts[i])
		}
	}
	_, _ = fmt.Fprintln(w, strings.Join(texts, "\t")) // Writes to memory cannot fail.
}

func printLine(w io.Writer, format string, args ...any) { printCells(w, fmt.Sprintf(format, args...)) }

// newPage returns items and the next cursor in the page format of the HTTP API.
func newPage(items any, nextCursor string) map[string]any {
	page := map[string]any{"items": items, "next_cursor": nil}
	if nextCursor != "" {
		page["next_cursor"] = nextCursor
	}
	return page
}

func checkLimit(limit int) error {
	if limit < 1 || limit > 1000 {
		return newUsageErrorf("--limit must be from 1 to 1000")
	}
	return nil
}
