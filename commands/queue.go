package commands

import (
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The maximum number of commands of each class in one batch.
const (
	maxForegroundPerBatch = 2048
	maxBackgroundPerBatch = 1024
)

// fullBatchSize is the number of foreground commands for which a batch is not delayed or divided.
const fullBatchSize = 128

// maxBackgroundDelay is how long a burst may postpone background commands at a time. Foreground commands have
// priority because their callers are blocked, whereas a delayed payout is durable in the event log.
const maxBackgroundDelay = time.Second

var errStopping = domain.ErrUnavailable.WithDetailf("this node is stopping; nothing was changed")

// A commandQueue holds a committer's pending commands, in FIFO order within each priority class.
type commandQueue struct {
	capacity      int
	ready         chan struct{}
	burstDetector *burstDetector // shared by all committers

	mu               sync.Mutex
	foreground       []*command
	background       []*command
	lastBackgroundAt time.Time // when background commands were last dequeued
	closed           bool
}

// enqueue adds c. The caller must call notify if needsNotification is true.
func (q *commandQueue) enqueue(c *command) (needsNotification bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	class := &q.foreground
	if c.isBackground {
		class = &q.background
	}
	switch {
	case q.closed:
		return false, errStopping
	case len(*class) >= q.capacity:
		return false, domain.ErrOverloaded
	}
	*class = append(*class, c)
	return len(*class) == 1 || len(*class) == fullBatchSize && !c.isBackground, nil
}

func (q *commandQueue) notify() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// waitForBatch returns after maxDelay, or earlier if the foreground commands fill a batch.
func (q *commandQueue) waitForBatch(maxDelay time.Duration) {
	if maxDelay <= 0 {
		return
	}
	timeout := time.After(maxDelay)
	for {
		q.mu.Lock()
		isFull := len(q.foreground) >= fullBatchSize
		q.mu.Unlock()
		if isFull {
			return
		}
		select {
		case <-q.ready:
		case <-timeout:
			return
		}
	}
}

// dequeueBatch blocks until it can append commands to batch. It appends none once the queue is closed and empty.
func (q *commandQueue) dequeueBatch(batch []*command) []*command {
	for {
		q.mu.Lock()
		now := time.Now()
		deferBackground := q.burstDetector.observeQueueDepth(len(q.foreground), now) && now.Sub(q.lastBackgroundAt) < maxBackgroundDelay
		batch = moveCommands(batch, &q.foreground, computeBatchSize(q.foreground, fullBatchSize, maxForegroundPerBatch))
		if len(q.background) > 0 && !deferBackground {
			batch = moveCommands(batch, &q.background, computeBatchSize(q.background, 512, maxBackgroundPerBatch))
			q.lastBackgroundAt = now
		}
		closed, hasDeferred := q.closed, len(q.background) > 0
		q.mu.Unlock()
		if len(batch) > 0 || closed && !hasDeferred {
			return batch
		}
		var retry <-chan time.Time
		if hasDeferred {
			retry = time.After(burstGapTolerance / 10)
		}
		select {
		case <-q.ready:
		case <-retry:
		}
	}
}

// computeBatchSize returns half of a long queue, so that one half receives its responses while the other commits.
func computeBatchSize(pending []*command, minSize, maxSize int) int {
	return min(max(minSize, len(pending)/2), maxSize)
}

// dequeueAll appends every pending command to batch.
func (q *commandQueue) dequeueAll(batch []*command) []*command {
	q.mu.Lock()
	defer q.mu.Unlock()
	return moveCommands(moveCommands(batch, &q.foreground, q.capacity), &q.background, q.capacity)
}

func moveCommands(batch []*command, from *[]*command, maxSize int) []*command {
	n := min(maxSize, len(*from))
	batch = append(batch, (*from)[:n]...)
	remaining := copy(*from, (*from)[n:])
	clear((*from)[remaining:])
	*from = (*from)[:remaining]
	return batch
}

func (q *commandQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.notify()
}
