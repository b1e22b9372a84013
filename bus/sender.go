package bus

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	// sendDuration is the time after which a send starts no further record, so that its progress is
	// stored within its lease. It is also the acknowledgement time above which records shrink.
	sendDuration = time.Second
	// One produce request can hold a record of every shard, and must finish within the write timeout.
	// So a shard's records start small, and grow only while they are acknowledged quickly.
	initialRecordBytes = 32 << 10
	minRecordBytes     = 1 << 10
)

// A connection is a Publisher that concurrent sends share. It connects on first use, and is
// replaced after any failure, because the topic or the producer id may no longer exist.
type connection struct {
	getPublisher func() (*Publisher, error)
	failed       atomic.Bool
	sends        sync.WaitGroup
}

func (c *connection) isUsable() bool { return c != nil && !c.failed.Load() }

// close waits for the sends that use the connection. getPublisher must have been called by then.
func (c *connection) close() {
	c.sends.Wait()
	publisher, err := c.getPublisher()
	if err == nil {
		_ = publisher.Close() // every record has had its result
	}
}

// A sendRequest publishes consecutive events of one shard.
type sendRequest struct {
	shard          int
	source         origin
	events         []*eventstore.Event
	maxRecordBytes int
}

type sendResult struct {
	shard          int
	published      eventstore.Cursor // the last acknowledged event, or zero if there is none
	maxRecordBytes int               // for the shard's next send
	err            error
}

// publishEvents sends one record at a time, until the events end, a record fails or sendDuration has passed.
func (c *connection) publishEvents(s sendRequest) sendResult {
	result := sendResult{shard: s.shard, maxRecordBytes: s.maxRecordBytes}
	publisher, err := c.getPublisher()
	deadline := time.Now().Add(sendDuration)
	for events := s.events; err == nil && len(events) > 0; {
		start := time.Now()
		var eventCount int
		eventCount, err = publisher.publishRecord(s.source, events, result.maxRecordBytes)
		if err != nil {
			break
		}
		result.published = events[eventCount-1].Cursor()
		events = events[eventCount:]
		if time.Since(start) > sendDuration {
			result.maxRecordBytes = max(result.maxRecordBytes/2, minRecordBytes)
		} else if len(events) > 0 {
			result.maxRecordBytes = min(result.maxRecordBytes*2, targetRecordBytes)
		}
		if time.Now().After(deadline) {
			break
		}
	}
	if err != nil {
		c.failed.Store(true)
		result.err = err
		result.maxRecordBytes = min(max(result.maxRecordBytes/2, minRecordBytes), initialRecordBytes)
	}
	return result
}
