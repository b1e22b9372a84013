package bus

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// targetRecordBytes is the size at which a record ends. With escapes and the largest event added, a record stays
// under Kafka's 1 MiB limit.
const targetRecordBytes = 384 << 10

// lineOverheadBytes is the approximate size of a line without its variable-length fields.
const lineOverheadBytes = 340

// EncodeRecord writes as many of a shard's consecutive events as fit one record, as JSON Lines.
func EncodeRecord(events []*eventstore.Event) (record []byte, eventCount int) {
	return encodeRecord(events, targetRecordBytes)
}

func estimateLineBytes(e *eventstore.Event) int {
	return lineOverheadBytes + len(e.Stream) + len(e.Key) + len(e.Actor) + len(e.Data) + len(e.StateAfter)
}

// encodeRecord ends the record with the event that reaches maxBytes.
func encodeRecord(events []*eventstore.Event, maxBytes int) (record []byte, eventCount int) {
	size := 0
	for ; eventCount < len(events) && size < maxBytes; eventCount++ {
		size += estimateLineBytes(events[eventCount])
	}
	record = make([]byte, 0, size)
	for _, e := range events[:eventCount] {
		record = e.AppendLine(record)
	}
	return record, eventCount
}

// DecodeRecord decodes a record, and rejects one that is not a contiguous hash chain of one shard.
func DecodeRecord(record []byte) ([]*eventstore.Event, error) {
	var events []*eventstore.Event
	lines := jsontext.NewDecoder(bytes.NewBuffer(record), eventstore.LineOptions)
	for {
		e := new(eventstore.Event)
		n := len(events)
		err := json.UnmarshalDecode(lines, e)
		switch {
		case errors.Is(err, io.EOF) && n > 0:
			return events, nil
		case err != nil:
			return nil, fmt.Errorf("line %d is not an event: %w", n+1, err)
		case e.Data == nil || e.StateAfter == nil:
			return nil, fmt.Errorf("line %d is not an event: it lacks data or after", n+1)
		case e.Shard < 0 || e.Shard >= domain.Shards || e.Position < 1:
			return nil, fmt.Errorf("line %d: shard %d has no position %d", n+1, e.Shard, e.Position)
		case n > 0 && (e.Shard != events[0].Shard || !e.IsSuccessorOf(events[n-1].Cursor())):
			return nil, fmt.Errorf("line %d does not follow line %d in the chain", n+1, n)
		}
		events = append(events, e)
	}
}
