package upgrade_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// The files of a fixture, beside one SQL dump per database.
const (
	exportFile     = "export.jsonl.gz"
	recordingFile  = "recording.json.gz"
	checkpointFile = "checkpoint.json"
	publicKeyFile  = "checkpoint.pub"
)

// releasedEventTypes is every event type of the release.
var releasedEventTypes = strings.Fields(`
	account.debited account.deposited account.frozen account.refunded account.unfrozen
	batch.exported batch.opened batch.reconciled batch.sealed claim.paid claim.reversed
	coupon.expired coupon.issued coupon.redeemed coupon.revoked coupon.value_returned
	destination.removed destination.saved operator.acted packet.closed packet.finished packet.sent
	payout.failure_noticed payout.notified payout.refused quota.released quota.reserved
	share.claimed share.deducted share.refused share.restored sweep.finished sweep.started
	withdrawal.batched withdrawal.failed withdrawal.paid withdrawal.requested withdrawal.submitted`)

// A fixture is a directory of files that the released binary wrote.
type fixture struct {
	name          string
	databaseCount int
}

// A recording holds the release's responses to clients and its calls to external services.
type recording struct {
	Reads   []exchange `json:"reads"`
	Replays []exchange `json:"replays"` // successful writes, repeated at the end of the scenario

	Packets     map[string]packet `json:"packets"`     // by the name that the scenario uses
	Withdrawals map[string]object `json:"withdrawals"` // by user; the last response
	Batches     map[string]string `json:"batches"`     // ids by the name that the scenario uses
	APIKeys     map[string]string `json:"api_keys"`    // secrets by key name
	Tasks       []task            `json:"tasks"`       // stuck and dead-lettered

	Transfers      map[string]transfer `json:"transfers"`       // what the HTTP channel has executed, by number
	FailedMessages map[string]string   `json:"failed_messages"` // types by message id; never acknowledged
}

type packet struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

type task struct {
	ID    string `json:"id"`
	Kind  string `json:"kind"`
	State string `json:"state"`
}

func (f fixture) resolvePath(t *testing.T, file string) string {
	path, err := filepath.Abs(filepath.Join("testdata", f.name, file))
	require.NoError(t, err)
	return path
}

func (f fixture) writeFile(t *testing.T, file, content string) {
	data := []byte(content)
	if strings.HasSuffix(file, ".gz") {
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		_, err := writer.Write(data)
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		data = compressed.Bytes()
	}
	path := f.resolvePath(t, file)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func (f fixture) readCompressedFile(t *testing.T, file string) string {
	compressed, err := os.ReadFile(f.resolvePath(t, file))
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	data, err := io.ReadAll(reader)
	require.NoError(t, err)
	return string(data)
}

func formatDumpName(databaseIndex int) string {
	return fmt.Sprintf("database-%d.sql.gz", databaseIndex)
}

// loadDumps restores the fixture's databases into the empty databases at urls.
func (f fixture) loadDumps(t *testing.T, urls []string) {
	for i, url := range urls {
		connection, err := pgconn.Connect(t.Context(), url)
		require.NoError(t, err)
		require.NoError(t, connection.Exec(t.Context(), f.readCompressedFile(t, formatDumpName(i))).Close())
		require.NoError(t, connection.Close(t.Context()))
	}
}

func encodeJSON(t *testing.T, value any) string {
	data, err := json.Marshal(value, json.Deterministic(true), jsontext.Multiline(true))
	require.NoError(t, err)
	return string(data)
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func writeTemporaryFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// splitEventLines returns the lines of a full export that are events.
func splitEventLines(export string) (lines []string) {
	for line := range strings.Lines(export) {
		if strings.HasPrefix(line, `{"shard":`) {
			lines = append(lines, line)
		}
	}
	return lines
}
