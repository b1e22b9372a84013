package eventstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/google/uuid"
)

// An eventFilter selects the events that a read returns. The event and its fields are valid only during the call,
// and are not verified yet. A nil eventFilter selects all.
type eventFilter func(*Event) bool

var contentBuffers = sync.Pool{New: func() any { return new([targetContentBytes + 1<<10]byte) }}

// Decode returns the segment's events, or a CorruptSegmentError. It verifies that their hashes lead from
// PreviousHash to Hash.
func (s *Segment) Decode() ([]*Event, error) { return s.decodeMatching(nil, nil) }

// decodeMatching is Decode for the events that filter selects, which it appends to events. It allocates nothing
// for the other events.
func (s *Segment) decodeMatching(events []*Event, filter eventFilter) ([]*Event, error) {
	pooled := contentBuffers.Get().(*[targetContentBytes + 1<<10]byte)
	defer contentBuffers.Put(pooled)
	content, err := s.decompress(pooled[:0])
	if err == nil {
		events, err = s.parseContent(content, events, filter)
	}
	if err != nil {
		return nil, &CorruptSegmentError{s.Shard, s.FirstPosition(), s.Position, err}
	}
	return events, nil
}

func (s *Segment) decompress(buffer []byte) ([]byte, error) {
	switch {
	case len(s.Body) == 0:
		return nil, errors.New("the row or its body is missing")
	case s.EventCount < 1 || s.EventCount > maxSegmentEvents || s.FirstPosition() < 1:
		return nil, fmt.Errorf("event_count is %d, but must be from 1 to %d and at most the position", s.EventCount, maxSegmentEvents)
	case s.ContentBytes < 1 || s.ContentBytes > maxContentBytes:
		return nil, fmt.Errorf("content_bytes is %d, but must be from 1 to %d", s.ContentBytes, maxContentBytes)
	}
	// The decompressor stops at the buffer's capacity, whatever size the frame declares.
	content, err := decompressor.DecodeAll(s.Body, slices.Grow(buffer, s.ContentBytes+64))
	if err == nil && len(content) != s.ContentBytes {
		err = fmt.Errorf("the body decompresses to %d bytes, but content_bytes is %d", len(content), s.ContentBytes)
	}
	return content, err
}

func (s *Segment) parseContent(content []byte, events []*Event, filter eventFilter) ([]*Event, error) {
	r := contentReader{remaining: content}
	idSeed := r.readField()
	if len(idSeed) != 0 && len(idSeed) != idSeedBytes {
		return nil, fmt.Errorf("the id seed has %d bytes, not 0 or %d", len(idSeed), idSeedBytes)
	}
	e := &Event{Shard: s.Shard, Position: s.FirstPosition() - 1, Hash: s.PreviousHash}
	previousClone := e
	var micros int64
	for index := range s.EventCount {
		e.Position++
		if len(idSeed) == 0 {
			copy(e.ID[:], r.readBytes(uint64(len(uuid.UUID{}))))
		} else {
			e.ID = deriveEventID(idSeed, index)
		}
		e.Version = int64(r.readNumber())
		micros += int64(r.readNumber())
		e.At = time.UnixMicro(micros).UTC()
		e.Schema = int(r.readNumber())
		for _, text := range [...]*string{&e.Type, &e.Actor, &e.Stream, &e.Key, &e.Trace} {
			field := r.readField()
			*text = unsafe.String(unsafe.SliceData(field), len(field)) // only clones outlive content
		}
		e.Data = r.readField()
		e.StateAfter = r.readField()
		e.Secret = r.readField()
		if r.isTruncated {
			return nil, fmt.Errorf("the content ends inside the event at position %d", e.Position)
		}
		e.Hash = e.ComputeHash(e.Hash)
		if filter == nil || filter(e) {
			previousClone = e.cloneAfter(previousClone)
			events = append(events, previousClone)
		}
	}
	switch {
	case len(r.remaining) > 0:
		return nil, fmt.Errorf("%d bytes follow the last event", len(r.remaining))
	case e.Hash != s.Hash:
		return nil, errors.New("the hash does not follow from the events and the previous hash")
	}
	return events, nil
}

// cloneAfter copies e out of the content buffer. It shares equal text with previous, unless that is e itself.
func (e *Event) cloneAfter(previous *Event) *Event {
	cloneText := func(text, previousText string) string {
		if previous != e && text == previousText {
			return previousText
		}
		return strings.Clone(text)
	}
	clone := *e
	clone.Type = cloneText(e.Type, previous.Type)
	clone.Actor = cloneText(e.Actor, previous.Actor)
	clone.Stream = cloneText(e.Stream, previous.Stream)
	clone.Key = cloneText(e.Key, previous.Key)
	clone.Trace = cloneText(e.Trace, previous.Trace)
	values := slices.Concat(e.Data, e.StateAfter)
	clone.Data = values[:len(e.Data):len(e.Data)]
	clone.StateAfter = values[len(e.Data):]
	clone.Secret = append([]byte(nil), e.Secret...)
	return &clone
}

// A contentReader reads the fields of a decompressed segment. Once it is truncated, all fields are empty.
type contentReader struct {
	remaining   []byte
	isTruncated bool
}

func (r *contentReader) readNumber() uint64 {
	number, byteCount := binary.Uvarint(r.remaining)
	if byteCount <= 0 {
		*r = contentReader{isTruncated: true}
		return 0
	}
	r.remaining = r.remaining[byteCount:]
	return number
}

func (r *contentReader) readBytes(byteCount uint64) []byte {
	if byteCount > uint64(len(r.remaining)) {
		*r = contentReader{isTruncated: true}
		return nil
	}
	field := r.remaining[:byteCount]
	r.remaining = r.remaining[byteCount:]
	return field
}

func (r *contentReader) readField() []byte { return r.readBytes(r.readNumber()) }
