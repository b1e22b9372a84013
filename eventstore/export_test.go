package eventstore_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// buildSampleExport returns eventsPerShard events on each of the shards 3 and 40, and their export.
func buildSampleExport(t testing.TB, eventsPerShard int) (events []*eventstore.Event, text string) {
	for _, shard := range []int{3, 40} {
		var previous eventstore.Hash
		for i := range int64(eventsPerShard) {
			e := &eventstore.Event{
				Shard: shard, Position: i + 1, ID: uuid.UUID{byte(i)}, At: time.UnixMicro(1_800_000_000_000_001 + i).UTC(),
				Stream: "account/小明", Version: i + 1, Key: fmt.Sprint("k\"\n", i), Actor: "admin", Trace: "trace",
			}
			var encoded eventstore.Event
			require.NoError(t, encoded.Encode(domain.Frozen{User: "小明", Reason: "<恭喜>\u2028🧧\r\n"}, map[string]int64{"n": 1<<63 - 1}))
			e.Type = encoded.Type
			e.Schema = encoded.Schema
			e.Data = encoded.Data
			e.StateAfter = encoded.StateAfter
			if i == 0 {
				e.Secret = bytes.Repeat([]byte{0xab}, 32)
			}
			e.Hash = e.ComputeHash(previous)
			events = append(events, e)
			previous = e.Hash
		}
	}
	return events, writeExport(t, events)
}

func writeExport(t testing.TB, events []*eventstore.Event) string {
	var out strings.Builder
	w := eventstore.NewExportWriter(&out, uuid.UUID{1})
	require.NoError(t, w.Write(events))
	require.NoError(t, w.Close())
	return out.String()
}

func readExport(from io.Reader) (events []*eventstore.Event, err error) {
	_, err = eventstore.ReadExport(context.Background(), from, func(e *eventstore.Event, _ int64) error {
		events = append(events, e)
		return nil
	})
	return events, err
}

func TestExport_RoundTrip(t *testing.T) {
	events, text := buildSampleExport(t, 400) // more than one block
	for name, variant := range map[string]string{
		"clean": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "trailing blank lines": text + "\n\r\n",
		"no last newline": strings.TrimSuffix(text, "\n"), "byte order mark": "\ufeff" + text,
	} {
		read, err := readExport(strings.NewReader(variant))
		require.NoError(t, err, name)
		require.Equal(t, events, read, name)
	}
}

func TestImport_RetriesAfterOneDatabaseFails(t *testing.T) {
	t.Parallel()
	store := createTwoDatabases(t, "40")()
	_, text := buildSampleExport(t, 2)
	load := func(loaded func(context.Context) error) error {
		_, err := store.Import(t.Context(), strings.NewReader(text), eventstore.ImportOptions{
			Visit: func(*eventstore.Event, int64) error { return nil }, OnLoaded: loaded,
		})
		return err
	}
	require.ErrorContains(t, load(func(ctx context.Context) error { return deleteAllEvents(ctx, store.GetShardDatabase(40)) }), "import again")

	require.NoError(t, load(func(context.Context) error { return nil }))
	require.NoError(t, store.Check(t.Context()))
}

func TestReadExport_ReportsLineOfError(t *testing.T) {
	_, text := buildSampleExport(t, 400)
	lines := slices.Collect(strings.Lines(text))
	join := func(parts ...[]string) string { return strings.Join(slices.Concat(parts...), "") }
	for _, c := range []struct{ text, expected string }{
		{"", "line 1: the closing line is missing"},
		{join(lines[:800]), "line 801: the closing line is missing"},
		{join(lines[:750]) + lines[750][:99], "line 751: the export is truncated in the middle"},
		{join(lines[:5], lines[6:]), "line 6: shard 3 position 7 found, expected position 6"},
		{join(lines[:6], lines[5:]), "line 7: shard 3 position 6 found, expected position 7"},
		{join(lines[400:800], lines[:400], lines[800:]), "line 401: shard 3 position 1 comes after shard 40"},
		{join(lines[:399], lines[400:]), "line 800: the closing line has shard 3 end at position 400, but its events end at 399"},
		{text + text, "line 802: the export continues"},
		{strings.Replace(text, `"shard":3`, `"shard":64`, 1), "line 1: there is no shard 64"},
		{strings.Replace(text, `"actor"`, `"extra":1,"actor"`, 1), "line 1: not a line of an export"},
		{strings.Replace(text, `"export":1`, `"export":2`, 1), "line 801: the export has format 2"},
		{strings.Replace(text, `"events":800`, `"events":8`, 1), "line 801: the closing line counts 8 events"},
	} {
		_, err := readExport(strings.NewReader(c.text))
		require.ErrorContains(t, err, c.expected)
	}
	_, err := readExport(io.MultiReader(strings.NewReader(lines[0]), infiniteLineReader{}))
	require.ErrorContains(t, err, "line 2: longer than 4 MiB")
}

type infiniteLineReader struct{}

func (infiniteLineReader) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte("x"), len(p))), nil
}

// An error names a line of the file, and an accepted export encodes again with every hashed byte unchanged.
func FuzzReadExport(f *testing.F) {
	_, text := buildSampleExport(f, 2)
	f.Add(text)
	f.Add(text[:len(text)/8])
	f.Add("null\n{}\r\n{\"export\":1}")
	f.Fuzz(func(t *testing.T, text string) {
		events, err := readExport(strings.NewReader(text))
		if err != nil {
			var lineErr *eventstore.LineError
			require.ErrorAs(t, err, &lineErr)
			require.LessOrEqual(t, lineErr.Line, int64(strings.Count(text, "\n")+2))
			return
		}
		decoded, err := readExport(strings.NewReader(writeExport(t, events)))
		require.NoError(t, err)
		require.Len(t, decoded, len(events))
		for i, e := range decoded {
			require.Equal(t, events[i].ComputeHash(events[i].Hash), e.ComputeHash(e.Hash))
			require.Equal(t, events[i].Secret, e.Secret)
		}
	})
}

func BenchmarkReadExport(b *testing.B) {
	_, text := buildSampleExport(b, 5000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		_, err := readExport(strings.NewReader(text))
		require.NoError(b, err)
	}
}
