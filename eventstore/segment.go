package eventstore

import (
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/google/uuid"
	"github.com/klauspost/compress/zstd"

	"github.com/hongbao-ledger/hongbao/domain"
)

// This file and segment_decoder.go define the stored format of events. docs/reference/storage.md specifies it.

// A point read decodes a whole segment, so segments are small.
const (
	maxSegmentEvents = 64
	// targetContentBytes bounds a segment of several events.
	targetContentBytes = 16 << 10
	// largeEventBytes is the size above which an event has a segment of its own.
	largeEventBytes = 2 << 10
	// maxContentBytes bounds every segment. It exceeds the longest line of an export.
	maxContentBytes = 5 << 20

	idSeedBytes = 16
)

// segmentDictionary is part of the stored format, and must never change. Another dictionary needs a zstd
// dictionary id; this one has the id 0.
//
//go:embed segment_dictionary.txt
var segmentDictionary []byte

// The options are constant and valid, so the constructors cannot fail. The hash chain makes a checksum redundant.
var (
	// A shared encoder would rotate through its states. A sync.Pool returns the one that is in the CPU's cache.
	compressors = sync.Pool{New: func() any {
		compressor, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderDictRaw(0, segmentDictionary),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(128<<10), zstd.WithEncoderConcurrency(1))
		return compressor
	}}
	decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderDictRaw(0, segmentDictionary), zstd.WithDecoderConcurrency(0),
		zstd.WithDecoderMaxMemory(maxContentBytes), zstd.WithDecodeAllCapLimit(true))
)

func compressContent(content []byte) []byte {
	compressor := compressors.Get().(*zstd.Encoder)
	defer compressors.Put(compressor)
	return compressor.EncodeAll(content, make([]byte, 0, 128+len(content)/4))
}

// A Segment is a row of the segments table: consecutive events of one shard, compressed together.
type Segment struct {
	Shard        int
	Position     int64 // of the last event
	EventCount   int
	ContentBytes int  // the size of Body when it is decompressed
	PreviousHash Hash // of the event before the first
	Hash         Hash // of the last event
	Body         []byte
}

// FirstPosition returns the position of the segment's first event.
func (s *Segment) FirstPosition() int64 { return s.Position - int64(s.EventCount) + 1 }

// getLocation returns the value by which pointers refer to the segment.
func (s *Segment) getLocation() int64 { return s.Position*domain.Shards + int64(s.Shard) }

// A CorruptSegmentError means that a segment does not decode to the events that its hashes cover.
type CorruptSegmentError struct {
	Shard                       int
	FirstPosition, LastPosition int64
	Cause                       error
}

func (e *CorruptSegmentError) Error() string {
	return fmt.Sprintf("the segment of shard %d at positions %d to %d is corrupt: %v", e.Shard, e.FirstPosition, e.LastPosition, e.Cause)
}

// IsCorruptSegment reports whether err is or wraps a CorruptSegmentError.
func IsCorruptSegment(err error) bool {
	_, isCorrupt := errors.AsType[*CorruptSegmentError](err)
	return isCorrupt
}

// A segmentEncoder collects the events of one segment.
type segmentEncoder struct {
	previousHash Hash
	// idSeed is empty if the events have ids of their own, which the content must then include.
	idSeed  []byte
	content []byte // not compressed yet
	events  []*Event
}

// start discards the encoder's events, and begins a segment that follows previousHash.
func (s *segmentEncoder) start(previousHash Hash, idSeed []byte) {
	clear(s.events)
	s.previousHash = previousHash
	s.idSeed = append(s.idSeed[:0], idSeed...)
	s.content = appendField(s.content[:0], idSeed)
	s.events = s.events[:0]
}

// hasRoomFor reports whether the segment has begun, and e may join it.
func (s *segmentEncoder) hasRoomFor(e *Event) bool {
	return len(s.events) > 0 && len(s.events) < maxSegmentEvents && len(s.content)+e.countFieldBytes() <= targetContentBytes &&
		max(e.countFieldBytes(), s.events[0].countFieldBytes()) <= largeEventBytes
}

// countFieldBytes returns the total size of the event's variable-length fields.
func (e *Event) countFieldBytes() int {
	return len(e.Stream) + len(e.Type) + len(e.Key) + len(e.Actor) + len(e.Trace) + len(e.Data) + len(e.StateAfter) + len(e.Secret)
}

// add appends e, which must follow the previous event. With an id seed, its id must be that of deriveEventID.
func (s *segmentEncoder) add(e *Event) {
	timeDelta := e.At.UnixMicro()
	if len(s.events) > 0 {
		timeDelta -= s.events[len(s.events)-1].At.UnixMicro()
	}
	b := s.content
	if len(s.idSeed) == 0 {
		b = append(b, e.ID[:]...)
	}
	for _, number := range [...]int64{e.Version, timeDelta, int64(e.Schema)} {
		b = binary.AppendUvarint(b, uint64(number))
	}
	for _, text := range [...]string{e.Type, e.Actor, e.Stream, e.Key, e.Trace} {
		b = appendField(b, text)
	}
	s.content = appendField(appendField(appendField(b, e.Data), e.StateAfter), e.Secret)
	s.events = append(s.events, e)
}

func appendField[T ~string | ~[]byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// compress returns the segment of the added events, of which there must be at least one.
func (s *segmentEncoder) compress() Segment {
	last := s.events[len(s.events)-1]
	return Segment{
		Shard: last.Shard, Position: last.Position, EventCount: len(s.events), ContentBytes: len(s.content),
		PreviousHash: s.previousHash, Hash: last.Hash, Body: compressContent(s.content),
	}
}

// EncodeSegment returns the segment of events, which follow the event with previousHash. It does not verify them.
func EncodeSegment(previousHash Hash, events []*Event) Segment {
	var encoder segmentEncoder
	encoder.start(previousHash, nil)
	for _, e := range events {
		encoder.add(e)
	}
	return encoder.compress()
}

// deriveEventID returns the version 4 UUID of the event at index in a segment with a random seed.
func deriveEventID(seed []byte, index int) uuid.UUID {
	var message [idSeedBytes + 1]byte
	copy(message[:], seed)
	message[idSeedBytes] = byte(index)
	sum := sha256.Sum256(message[:])
	sum[6] = sum[6]&0x0f | 0x40
	sum[8] = sum[8]&0x3f | 0x80
	return uuid.UUID(sum[:16])
}
