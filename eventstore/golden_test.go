package eventstore_test

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

var update = flag.Bool("update", false, "write the golden files that are missing; none is ever changed")

var goldenTime = time.Date(2025, 1, 28, 12, 0, 0, 123456000, time.UTC)

// fillSample gives every field a value that depends on its JSON name alone.
func fillSample(t *testing.T, v reflect.Value, name string) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(goldenTime))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			tag, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			fillSample(t, v.Field(i), tag)
		}
	case v.Kind() == reflect.String && name == "reason":
		v.SetString("恭喜发财 🧧 <&> \"\\\n\u2028")
	case v.Kind() == reflect.String:
		v.SetString(name)
	case v.Kind() == reflect.Int64 && name == "amount":
		v.SetInt(1<<53 + 1) // no float holds it
	case v.CanInt():
		v.SetInt(int64(crc32.ChecksumIEEE([]byte(name))%900 + 100))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillSample(t, v.Elem(), name)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fallthrough
	case v.Kind() == reflect.Array:
		fillSample(t, v.Index(0), name)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, text := range []string{"b", "a"} {
			key := reflect.New(v.Type().Key()).Elem()
			value := reflect.New(v.Type().Elem()).Elem()
			fillSample(t, key, text)
			fillSample(t, value, name)
			v.SetMapIndex(key, value)
		}
	default:
		t.Fatalf("no sample for the %s in %q", v.Type(), name)
	}
}

// buildSamples returns a value of zero's type with every field set, and zero itself.
func buildSamples(t *testing.T, zero any) []any {
	full := reflect.New(reflect.TypeOf(zero)).Elem()
	fillSample(t, full, "")
	return []any{full.Interface(), zero}
}

// listGoldenFiles returns the revisions of one golden file: NAME.jsonl, and a NAME.N.jsonl for each
// later addition of optional fields.
func listGoldenFiles(t *testing.T, schema int, name string) []string {
	directory := filepath.Join("testdata", fmt.Sprint("v", schema))
	first, err := filepath.Glob(filepath.Join(directory, name+".jsonl"))
	require.NoError(t, err)
	later, err := filepath.Glob(filepath.Join(directory, name+".[0-9]*.jsonl"))
	require.NoError(t, err)
	return append(first, later...)
}

func readLines(t *testing.T, path string) [][]byte {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return slices.Collect(bytes.Lines(text))
}

// requireGolden checks that one revision of a golden file has exactly text.
func requireGolden(t *testing.T, schema int, name string, text []byte) {
	t.Helper()
	paths := listGoldenFiles(t, schema, name)
	if slices.ContainsFunc(paths, func(path string) bool { return bytes.Equal(bytes.Join(readLines(t, path), nil), text) }) {
		return
	}
	require.True(t, *update, "no golden file of %s has this text (see Schema versions in docs/reference/events.md):\n%s", name, text)
	if len(paths) > 0 {
		name = fmt.Sprint(name, ".", len(paths)+1)
	}
	path := filepath.Join("testdata", fmt.Sprint("v", schema), name+".jsonl")
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	require.NoError(t, os.WriteFile(path, text, 0o600))
}

func TestGoldenEvents_PinEveryField(t *testing.T) {
	for _, zero := range domain.ListEventTypes() {
		var text []byte
		var at eventstore.Cursor
		for i, payload := range buildSamples(t, zero) {
			e := &eventstore.Event{
				Shard: 7, Position: at.Position + 1, ID: uuid.UUID{15: byte(i + 1)}, At: goldenTime.Add(time.Duration(i) * time.Second),
				Stream: "stream", Version: at.Position + 1, Key: []string{"key", ""}[i], Actor: "actor", Trace: "trace",
			}
			require.NoError(t, e.Encode(payload.(domain.Event), struct{}{}))
			e.Hash = e.ComputeHash(at.Hash)
			text = e.AppendLine(text)
			at = e.Cursor()
		}
		requireGolden(t, eventstore.GetCurrentSchema(zero.Type()), zero.Type(), text)
	}
}

// Every stored line must verify and decode. A line of the current schema must also encode to the same bytes.
func TestGoldenEvents_RemainReadable(t *testing.T) {
	paths, err := filepath.Glob("testdata/v*/*.jsonl")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		if strings.HasPrefix(filepath.Base(path), "states.") {
			continue
		}
		var previous eventstore.Cursor
		for _, line := range readLines(t, path) {
			var e eventstore.Event
			require.NoError(t, json.Unmarshal(line, &e, eventstore.LineOptions), path)
			require.True(t, e.IsSuccessorOf(previous), path)
			previous = e.Cursor()
			payload, err := e.DecodePayload()
			require.NoError(t, err, path)
			if e.Schema == eventstore.GetCurrentSchema(e.Type) {
				require.NoError(t, e.Encode(payload, struct{}{}))
			}
			require.Equal(t, string(line), string(e.AppendLine(nil)), "the stored form in %s has changed: see Schema versions in docs/reference/events.md", path)
		}
	}
}

func TestGoldenEvents_UpcastFromSchema1(t *testing.T) {
	upcastCount := 0
	for _, zero := range domain.ListEventTypes() {
		if eventstore.GetCurrentSchema(zero.Type()) == 1 {
			continue
		}
		upcastCount++
		var e eventstore.Event
		require.NoError(t, json.Unmarshal(readLines(t, listGoldenFiles(t, 1, zero.Type())[0])[0], &e))
		var expected map[string]jsontext.Value
		require.NoError(t, json.Unmarshal(e.Data, &expected))
		expected["destination"], expected["holder_name"] = []byte(`"****tion"`), []byte(`"****"`)
		delete(expected, "request_hash")
		if strings.HasPrefix(e.Type, "withdrawal.") {
			expected["requested_at"] = []byte(`"2020-01-01T00:00:00Z"`) // the sample id has no number
		}

		payload, err := e.DecodePayload()
		require.NoError(t, err)
		var current eventstore.Event
		require.NoError(t, current.Encode(payload, struct{}{}))
		var actual map[string]jsontext.Value
		require.NoError(t, json.Unmarshal(current.Data, &actual))
		require.Equal(t, expected, actual, e.Type)

		original, err := e.DecodeV1Destination()
		require.NoError(t, err)
		require.Equal(t, domain.Destination{Account: "destination", Holder: "holder_name"}, original)
	}
	require.Equal(t, 6, upcastCount)
}

func TestDecode_RejectsUnknownSchema(t *testing.T) {
	for _, zero := range domain.ListEventTypes() {
		for _, schema := range []int{0, eventstore.GetCurrentSchema(zero.Type()) + 1} {
			e := eventstore.Event{Type: zero.Type(), Schema: schema, Data: []byte("{}"), StateAfter: []byte("{}")}
			_, err := e.DecodePayload()
			require.ErrorContains(t, err, "unknown schema version")
			require.ErrorContains(t, e.DecodeState(new(struct{})), "unknown schema version")
		}
	}
}

func TestGoldenStates(t *testing.T) {
	encodeLine := func(state any) []byte {
		var e eventstore.Event
		require.NoError(t, e.Encode(domain.OperatorActed{}, state))
		return append(e.StateAfter, '\n')
	}
	for schema, zeros := range map[int][]any{
		1: {domain.AccountState{}, domain.PacketCounters{}, domain.Destination{}, domain.Settlement{}},
		2: {domain.MaskedDestination{}},
	} {
		var text []byte
		for _, zero := range zeros {
			for _, state := range buildSamples(t, zero) {
				text = append(text, encodeLine(state)...)
			}
		}
		requireGolden(t, schema, "states", text)

		for _, path := range listGoldenFiles(t, schema, "states") {
			for i, line := range readLines(t, path) {
				state := reflect.New(reflect.TypeOf(zeros[i/2])).Interface() // each type has two lines
				require.NoError(t, json.Unmarshal(line, state))
				require.Equal(t, string(line), string(encodeLine(state)), "the stored form in %s has changed", path)
			}
		}
	}
}

func TestDocs_ListEveryEventType(t *testing.T) {
	page, err := os.ReadFile("../docs/reference/events.md")
	require.NoError(t, err)
	for _, payload := range domain.ListEventTypes() {
		require.True(t, bytes.Contains(page, []byte("| `"+payload.Type()+"` |")), "docs/reference/events.md has no row for %s", payload.Type())
	}
}
