package cli_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func encodeExport(t *testing.T, events []*event) string {
	var out bytes.Buffer
	w := eventstore.NewExportWriter(&out, uuid.UUID{1})
	require.NoError(t, w.Write(events))
	require.NoError(t, w.Close())
	return out.String()
}

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), rand.Text())
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// runOffline runs the binary without a database or any other server.
func runOffline(t *testing.T, args ...string) *testnode.Process {
	return testnode.SpawnBinary(t, nil, args...).Wait()
}

func TestAuditCommands(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	log := s.listEventsByShard()
	clean := encodeExport(t, log)

	t.Run("verify reads the database, and the API has its result", func(t *testing.T) {
		require.Nil(t, s.node.Get("/v1/audit/verification").M["last"])
		out := s.RunCommand("audit", "verify").RequireExitCode(0)
		require.Contains(t, out, fmt.Sprintf("OK: %d events", len(log)))
		require.Contains(t, out, "No checkpoint was given")
		last := s.node.Get("/v1/audit/verification").GetObject("last")
		require.Equal(t, true, last["ok"])
		require.EqualValues(t, len(log), last.GetInt("events"))
		require.Equal(t, out, runOffline(t, "audit", "verify", "--file", writeTempFile(t, strings.ReplaceAll(clean, "\n", "\r\n")+"\r\n")).RequireExitCode(0))
	})

	t.Run("a damaged export is reported with its line", func(t *testing.T) {
		lines := slices.Collect(strings.Lines(clean))
		n := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "恭喜发财") })
		join := func(parts ...[]string) string { return strings.Join(slices.Concat(parts...), "") }
		edited := strings.Replace(clean, "恭喜发财", "恭喜", 1)
		for _, c := range []struct{ text, expected string }{
			{join(lines[:n]), "closing line is missing"},
			{join(lines[:n]) + lines[n][:50], "truncated in the middle"},
			{join(lines[:n], lines[n+1:n+2], lines[n:n+1], lines[n+2:]), "out of order"},
			{edited, "chain: the hash does not follow"},
			{edited[:len(edited)-99], "chain: the hash does not follow"}, // the earlier of two violations
		} {
			report, err := audit.VerifyExport(t.Context(), strings.NewReader(c.text), audit.Options{})
			require.NoError(t, err)
			require.ErrorContains(t, report.Err(), c.expected)
			require.EqualValues(t, n+1, report.Violations[0].Line)
		}
		require.Contains(t, runOffline(t, "audit", "verify", "--file", writeTempFile(t, edited)).RequireExitCode(1), fmt.Sprintf("line %d: ", n+1))
		runOffline(t, "audit", "verify", "--file", writeTempFile(t, "")).RequireExitCode(1)
		s.RunCommand("audit", "verify", "--file", "").RequireExitCode(2)
	})

	t.Run("a checkpoint detects truncation and a consistent rewrite", func(t *testing.T) { checkCheckpoints(t, s, log, clean) })

	t.Run("the trial balance", func(t *testing.T) { checkTrialBalance(t, s, clean) })

	t.Run("timelines", func(t *testing.T) { checkTimelineCommands(t, s) })
}

func checkCheckpoints(t *testing.T, s *fixture, log []*event, clean string) {
	dir := t.TempDir()
	key, other := filepath.Join(dir, "key"), filepath.Join(dir, "other")
	runOffline(t, "audit", "keygen", key).RequireExitCode(0)
	require.Error(t, audit.GenerateKey(key), "a key is never overwritten")
	require.NoError(t, audit.GenerateKey(other))
	info, err := os.Stat(key)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	signed := s.RunCommand("audit", "checkpoint", "--checkpoint-key", key).RequireExitCode(0)
	checkpoint := writeTempFile(t, signed)
	require.Contains(t, s.RunCommand("audit", "verify", "--checkpoint", checkpoint, "--public-key", key+".pub").RequireExitCode(0), "log holds: 1")
	require.Contains(t, s.RunCommand("audit", "verify", "--checkpoint", checkpoint, "--public-key", other+".pub").Stderr.String(), "another key")
	withoutKey := s.RunCommand("audit", "verify", "--checkpoint", checkpoint)
	require.Empty(t, withoutKey.RequireExitCode(2))
	require.Contains(t, withoutKey.Stderr.String(), "--checkpoint requires --public-key")

	truncated, rewritten := newForger(t, log), newForger(t, log)
	truncated.truncateStream(truncated.findEvent("coupon.issued", "holder"))
	rewritten.setFields(rewritten.findEvent("packet.sent", s.lucky), "message", "something else")
	for _, f := range []*forger{truncated, rewritten} {
		require.NoError(t, verifyEvents(f.recomputeChains(), audit.Options{}).Err())
		require.Contains(t, runOffline(t, "audit", "verify", "--file", writeTempFile(t, encodeExport(t, f.events)), "--checkpoint", checkpoint, "--public-key", key+".pub").RequireExitCode(1), "checkpoint: the ")
	}
	for text, expected := range map[string]string{
		strings.Replace(signed, `"position": 0`, `"position": 1`, 1): "do not have the signed root",
		strings.Replace(signed, `"made_at": "2`, `"made_at": "1`, 1): "signature is not valid",
		"{}":          "not a checkpoint",
		clean + clean: "larger than any",
	} {
		_, err := audit.ReadCheckpoints(writeTempFile(t, text), nil)
		require.ErrorContains(t, err, expected)
	}

	checkpointDirectory := filepath.Join(dir, "signed")
	n := s.StartNode(testnode.WithRoles(server.API), func(c *server.Config) {
		c.Checkpoints = server.Checkpoints{KeyFile: key, Dir: checkpointDirectory, Interval: time.Hour}
	})
	testenv.WaitUntil(t, "a scheduled checkpoint", func() bool {
		_, err := audit.ReadCheckpoints(checkpointDirectory, nil)
		return err == nil
	})
	require.NoError(t, n.Close())
	scheduled, err := audit.ReadCheckpoints(checkpointDirectory, nil)
	require.NoError(t, err)
	require.Contains(t, s.RunCommand("audit", "verify", "--checkpoint", checkpointDirectory, "--checkpoint", checkpoint, "--public-key", key+".pub", "--json").RequireExitCode(0),
		`"signed_until": "`+scheduled[len(scheduled)-1].MadeAt.Format(time.RFC3339Nano))
}

func checkTrialBalance(t *testing.T, s *fixture, clean string) {
	// In this zone the fixture's first day starts at noon, so that its events do not span midnight.
	startedAt := s.ListEvents()[0].At
	zone, day := fmt.Sprintf("Etc/GMT%+d", startedAt.Hour()-12), func(n int) string { return startedAt.AddDate(0, 0, n).Format(time.DateOnly) }
	rows := readCSV(t, s.RunCommand("audit", "trial-balance", "--csv", "--time-zone", zone, "--date", day(0), "--through", day(2)).RequireExitCode(0))
	valuesByRow := map[string]string{}
	for _, row := range rows[1:] {
		valuesByRow[strings.TrimPrefix(row[0], "'")+" "+row[3]] = strings.Join(row[4:], " ")
	}
	for row, expected := range map[string]string{
		day(0) + " deposits": "0 11800 0 11800", day(0) + " coupons": "0 1000 500 500", day(0) + " redeemed": "0 500 0 500",
		day(0) + " available": "0 22100 11800 10300", day(1) + " available": "10300 56702 35600 31402",
		day(1) + " deposits": "11800 35702 0 47502", day(1) + " coupons": "500 0 500 0", day(1) + " withdrawing": "0 30600 30000 600",
		day(1) + " withdrawn": "0 9935 0 9935", day(1) + " platform_fees": "0 45 0 45", day(1) + " channel_fees": "0 20 0 20",
		day(2) + " deposits": "47502 0 0 47502",
	} {
		require.Equal(t, expected, valuesByRow[row], row)
	}

	var later struct {
		Zone string `json:"time_zone"`
		Rows []struct {
			Opening int64 `json:"opening"`
		} `json:"rows"`
	}
	require.NoError(t, json.Unmarshal([]byte(runOffline(t, "audit", "trial-balance", "--json", "--file", writeTempFile(t, clean), "--date", day(9)).RequireExitCode(0)), &later))
	require.Equal(t, "Asia/Shanghai", later.Zone)
	var stateTotals int64
	for _, row := range later.Rows[1:] {
		stateTotals += row.Opening
	}
	require.Equal(t, []int64{47502, 47502}, []int64{later.Rows[0].Opening, stateTotals})
	s.RunCommand("audit", "trial-balance", "--date", day(1), "--through", day(0)).RequireExitCode(2)
}

func checkTimelineCommands(t *testing.T, s *fixture) {
	text := s.RunCommand("audit", "packet", s.lucky).RequireExitCode(0)
	require.Contains(t, text, "10000 CNY = 0 unclaimed + 0 in flight + 10000 paid + 0 refunded")
	require.Regexp(t, `coupon.revoked .* pending>in_flight +coupon:undone .* saga +`+operator.Trace, text)

	var timeline map[string]any
	require.NoError(t, json.Unmarshal([]byte(s.RunCommand("audit", "account", "payee", "--json").RequireExitCode(0)), &timeline))
	paid := testnode.M(timeline).GetList("items")[4]
	require.Equal(t, []any{"withdrawal.paid", "withdrawn", 65.0}, []any{paid["type"], paid["to"], paid["fees"]})

	require.Len(t, readCSV(t, s.RunCommand("audit", "account", sender, "--csv", "--at", "2021-01-01").RequireExitCode(0)), 1)
	s.RunCommand("audit", "packet", s.lucky, "--at", "noon").RequireExitCode(2)
	s.RunCommand("audit", "packet", "RP_64").RequireExitCode(1)
}
