package bus

import (
	"bytes"
	"sync"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxDecodeCacheBytes bounds the records in a DecodeCache. Their decoded events use about the same amount of
// memory.
const maxDecodeCacheBytes = 24 << 20

// A DecodeCache holds the events of the records that a node has recently written or read, so that its consumers do
// not each decode and verify the same bytes. The zero value is ready to use, and a nil DecodeCache caches nothing.
type DecodeCache struct {
	mu                sync.Mutex
	current, previous map[string]cachedRecord
	currentBytes      int // in current
}

type cachedRecord struct {
	record []byte
	events []*eventstore.Event
}

// getCacheKey returns a prefix of record that contains its first event's shard, position and id.
func getCacheKey(record []byte) []byte { return record[:min(len(record), 96)] }

func (c *DecodeCache) add(record []byte, events []*eventstore.Event) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || c.currentBytes > maxDecodeCacheBytes/2 {
		c.previous = c.current
		c.current = map[string]cachedRecord{}
		c.currentBytes = 0
	}
	c.current[string(getCacheKey(record))] = cachedRecord{record, events}
	c.currentBytes += cap(record)
}

// decode is DecodeRecord. The events may be shared, and must not be changed.
func (c *DecodeCache) decode(record []byte) ([]*eventstore.Event, error) {
	if c != nil {
		c.mu.Lock()
		cached, ok := c.current[string(getCacheKey(record))]
		if !ok {
			cached, ok = c.previous[string(getCacheKey(record))]
		}
		c.mu.Unlock()
		if ok && bytes.Equal(cached.record, record) {
			return cached.events, nil
		}
	}
	events, err := DecodeRecord(record)
	if err == nil {
		c.add(record, events)
	}
	return events, err
}
