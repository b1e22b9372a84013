package eventstore

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hongbao-ledger/hongbao/domain"
)

// bulkInsertBytes is the content size at which an import, a conversion or a shard move inserts its segments.
const bulkInsertBytes = 4 << 20

// A segmentBatch divides events into segments, and inserts them with their pointers. The zero value is empty.
type segmentBatch struct {
	encoders     [domain.Shards]segmentEncoder // the unfinished segment of each shard
	segments     []Segment
	pointers     pointerRows
	contentBytes int // of segments
}

// getEncoder returns the encoder that e must be added to. If e begins a segment, that segment follows previousHash
// and has the id seed that newSeed returns.
func (b *segmentBatch) getEncoder(e *Event, previousHash Hash, newSeed func() []byte) *segmentEncoder {
	encoder := &b.encoders[e.Shard]
	if !encoder.hasRoomFor(e) {
		b.finishSegment(encoder)
		encoder.start(previousHash, newSeed())
	}
	return encoder
}

// addEvent adds an event that has its id and hash, and follows the event with previousHash.
func (b *segmentBatch) addEvent(e *Event, previousHash Hash) {
	b.getEncoder(e, previousHash, func() []byte { return nil }).add(e)
}

// addSegment adds a finished segment, whose events are given.
func (b *segmentBatch) addSegment(segment Segment, events []*Event) {
	b.segments = append(b.segments, segment)
	b.pointers.addSegment(&segment, events)
	b.contentBytes += segment.ContentBytes
}

func (b *segmentBatch) finishSegment(encoder *segmentEncoder) {
	if len(encoder.events) > 0 {
		b.addSegment(encoder.compress(), encoder.events)
		encoder.start(Hash{}, nil)
	}
}

// reset empties the batch, and keeps its buffers.
func (b *segmentBatch) reset() {
	for shard := range b.encoders {
		b.encoders[shard].start(Hash{}, nil)
	}
	b.segments = slices.Delete(b.segments, 0, len(b.segments))
	b.pointers = pointerRows{b.pointers.names[:0], b.pointers.ordinals[:0], b.pointers.locations[:0]}
	b.contentBytes = 0
}

// queueInsert finishes the segments, and adds their insertion to statements. The batch must not change until
// statements has been sent.
func (b *segmentBatch) queueInsert(statements *pgx.Batch) {
	for shard := range b.encoders {
		b.finishSegment(&b.encoders[shard])
	}
	rowCount := len(b.segments)
	positions, shards := make([]int64, rowCount), make([]int16, rowCount)
	eventCounts, contentSizes := make([]int16, rowCount), make([]int32, rowCount)
	previousHashes, hashes, bodies := make([][]byte, rowCount), make([][]byte, rowCount), make([][]byte, rowCount)
	for i := range b.segments {
		s := &b.segments[i]
		positions[i], shards[i] = s.Position, int16(s.Shard)
		eventCounts[i], contentSizes[i] = int16(s.EventCount), int32(s.ContentBytes)
		previousHashes[i], hashes[i], bodies[i] = s.PreviousHash[:], s.Hash[:], s.Body
	}
	// Unlike in FROM, unnest in the select list stores no intermediate rows.
	statements.Queue(`INSERT INTO segments (position, shard, event_count, content_bytes, previous_hash, hash, body)
		SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::smallint[]), unnest($4::int[]),
			unnest($5::bytea[]), unnest($6::bytea[]), unnest($7::bytea[])`,
		positions, shards, eventCounts, contentSizes, previousHashes, hashes, bodies)
	statements.Queue(`INSERT INTO event_pointers (name, ordinal, location) SELECT unnest($1::uuid[]), unnest($2::bigint[]), unnest($3::bigint[])`,
		nameArray(b.pointers.names), b.pointers.ordinals, b.pointers.locations)
}

// nameArray lets the driver encode names without reflection.
type nameArray = pgtype.FlatArray[pointerName]

// queueUpdateHeads stores heads.
func queueUpdateHeads(statements *pgx.Batch, heads map[int]Head) {
	var shards []int16
	var positions []int64
	var times []time.Time
	var hashes [][]byte
	for shard, head := range heads {
		shards = append(shards, int16(shard))
		positions = append(positions, head.Position)
		times = append(times, head.At)
		hashes = append(hashes, head.Hash[:])
	}
	statements.Queue(`UPDATE heads SET position = n.position, at = n.at, hash = n.hash
		FROM unnest($1::smallint[], $2::bigint[], $3::timestamptz[], $4::bytea[]) n(shard, position, at, hash) WHERE heads.shard = n.shard`,
		shards, positions, times, hashes)
}
