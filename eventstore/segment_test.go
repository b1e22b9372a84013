package eventstore

import (
	"bytes"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

// buildChain returns claims with seeded or explicit ids, and their segment.
func buildChain(claimCount int, idSeed []byte) (Segment, []*Event) {
	var encoder segmentEncoder
	cursor := Cursor{Position: 40, Hash: Hash{1}}
	encoder.start(cursor.Hash, idSeed)
	for i := range claimCount {
		user := domain.UserID(fmt.Sprintf("用户%022d", i*7919))
		e := &Event{
			Shard: 7, Position: cursor.Position + 1, At: time.UnixMicro(1_800_000_000_000_000 + int64(i)).UTC(), Stream: "packet/RP_7", Version: int64(i + 2),
			Key: FormatClaimKey("RP_7", user), Actor: "app", Trace: hashText(string(user)).String()[:32],
		}
		e.ID = deriveEventID(idSeed, i)
		if i == 0 {
			e.Secret = []byte("secret")
		}
		share := domain.Share{Packet: "RP_7", User: user, Currency: "CNY", Amount: int64(i + 1)}
		if err := e.Encode(domain.ShareClaimed{Share: share, Draw: int64(i + 1), Sender: "alice", ClaimedAt: e.At}, domain.PacketCounters{Draws: int64(i + 1)}); err != nil {
			panic(err)
		}
		e.payload = nil
		e.Hash = e.ComputeHash(cursor.Hash)
		cursor = e.Cursor()
		encoder.add(e)
	}
	return encoder.compress(), encoder.events
}

var testIDSeed = []byte("0123456789abcdef")

func TestSegment_DecodesStoredFormat(t *testing.T) {
	for name, idSeed := range map[string][]byte{"seeded": testIDSeed, "explicit": nil} {
		segment, expected := buildChain(3, idSeed)
		path := "testdata/segments/" + name + ".json"
		if flag.Lookup("update").Value.String() == "true" {
			if _, err := os.Stat(path); os.IsNotExist(err) { // a stored segment is never replaced
				text, err := json.Marshal(segment)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(path, append(text, '\n'), 0o600))
			}
		}
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		var stored Segment
		require.NoError(t, json.Unmarshal(text, &stored))
		for _, s := range []Segment{segment, stored} {
			actual, err := s.Decode()
			require.NoError(t, err)
			require.Equal(t, expected, actual)
		}
	}
}

func TestPointers_MatchStoredFormat(t *testing.T) {
	require.Equal(t, "641f9b15627eb72efcbd4a9e13f7eb4e3ea1706d12a210a51d6b5a5d9eca1738", hashText(string(segmentDictionary)).String())
	for expected, name := range map[string]pointerName{
		"bfebef88-8eb8-1e36-f2e8-f592570c5b4f": hashStream("account/alice"),
		"bfebef88-0e06-a373-3406-6d7ae15581b5": hashKey("payout/RP_7/alice"),
		"dff28603-05c1-8c94-3431-22c70282b3f5": hashKey("claim/RP_7/alice"),
		"bfebef88-000f-659e-219b-718752379118": hashHistory("account/alice", domain.CategoryCash, "CNY"),
		"51c791e4-5ef1-c3d6-0f9a-dbc4d0c621f1": groupPacketList.hashOwner("family"),
	} {
		require.Equal(t, expected, name.String())
	}
	require.EqualValues(t, 1192034330780702512, hashKeyType("claim/RP_7/alice", "share.claimed"))
}

func TestSegment_ChangedByteNeverYieldsWrongEvent(t *testing.T) {
	segment, expected := buildChain(20, testIDSeed)
	content, err := segment.decompress(nil)
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		changed := segment
		isInContent := rapid.Bool().Draw(t, "isInContent")
		target := bytes.Clone(segment.Body)
		if isInContent {
			target = bytes.Clone(content)
		}
		target[rapid.IntRange(0, len(target)-1).Draw(t, "index")] ^= rapid.ByteMin(1).Draw(t, "mask")
		changed.Body = target
		if isInContent {
			changed.Body = compressContent(target)
		}
		actual, err := changed.Decode()
		if err != nil {
			require.ErrorContains(t, err, "the segment of shard 7 at positions 41 to 60 is corrupt")
			return
		}
		require.Len(t, actual, len(expected))
		for i, e := range actual { // the secret is verified against the packet's seed_hash instead
			require.Equal(t, string(expected[i].AppendLine(nil)), string(e.AppendLine(nil)))
		}
	})
}

func TestSegment_RejectsInvalidRows(t *testing.T) {
	valid, _ := buildChain(3, nil)
	oversized := compressContent(make([]byte, 64<<20))
	for expected, change := range map[string]func(*Segment){
		"the row or its body is missing":   func(s *Segment) { s.Body = nil },
		"event_count is 65":                func(s *Segment) { s.EventCount = 65 },
		"the content ends inside":          func(s *Segment) { s.EventCount++ },
		"follow the last event":            func(s *Segment) { s.EventCount-- },
		"content_bytes is 67108864":        func(s *Segment) { s.Body, s.ContentBytes = oversized, 64<<20 },
		"decompressed size exceeds":        func(s *Segment) { s.Body = oversized },
		"the body decompresses to":         func(s *Segment) { s.ContentBytes++ },
		"the hash does not follow from":    func(s *Segment) { s.Position++ },
		"the events and the previous hash": func(s *Segment) { s.PreviousHash[0]++ },
	} {
		segment := valid
		change(&segment)
		events, err := segment.Decode()
		require.ErrorContains(t, err, expected)
		require.True(t, IsCorruptSegment(err))
		require.Empty(t, events)
	}
}

func FuzzSegmentDecode(f *testing.F) {
	for _, idSeed := range [][]byte{nil, testIDSeed} {
		segment, _ := buildChain(3, idSeed)
		content, _ := segment.decompress(nil)
		f.Add(segment.Body, segment.EventCount, segment.ContentBytes, false)
		f.Add(content, segment.EventCount, segment.ContentBytes, true)
	}
	valid, expected := buildChain(3, testIDSeed)
	f.Fuzz(func(t *testing.T, body []byte, eventCount, contentBytes int, needsCompression bool) {
		segment := valid
		segment.Body, segment.EventCount, segment.ContentBytes = body, eventCount, contentBytes
		if needsCompression {
			segment.Body, segment.ContentBytes = compressContent(body), len(body)
		}
		events, err := segment.Decode()
		if err != nil {
			require.True(t, IsCorruptSegment(err))
			return
		}
		require.Len(t, events, len(expected))
		for i, e := range events {
			require.Equal(t, expected[i].AppendLine(nil), e.AppendLine(nil))
		}
	})
}

func BenchmarkSegment(b *testing.B) {
	for _, eventCount := range []int{1, 8, 40} {
		segment, events := buildChain(eventCount, testIDSeed)
		b.Run(fmt.Sprint("encode/", eventCount), func(b *testing.B) {
			var encoder segmentEncoder
			for b.Loop() {
				encoder.start(Hash{}, testIDSeed)
				for _, e := range events {
					encoder.add(e)
				}
				encoder.compress()
			}
			b.ReportMetric(float64(len(segment.Body)), "body-bytes")
		})
		b.Run(fmt.Sprint("read-one/", eventCount), func(b *testing.B) {
			for b.Loop() {
				if _, err := segment.decodeMatching(nil, func(e *Event) bool { return e.Position == segment.Position }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
