package audit

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	// maxPointerBuckets is the factor by which each scan narrows the range of positions that has a difference.
	maxPointerBuckets = 1024
	// maxPointerRestarts bounds how often a shard's comparison starts again because its rows have moved.
	maxPointerRestarts = 8
)

// A pointerComparison compares the pointers that are derived from a range of segments with the stored ones, in
// constant memory. Its add methods are safe for concurrent use.
type pointerComparison struct {
	eventstore.PositionRange
	// hashKey is random, so that nobody can prepare different rows with equal sums.
	hashKey     [16]byte
	bucketWidth int64 // in positions
	buckets     []pointerBucket

	isConfirmation bool // the range is a bucket in which the previous comparison found a difference
	isIncomplete   bool // the shard left its database during the scan
	restartCount   int
}

// A pointerBucket summarizes the pointers of the segments that end in a range of positions.
type pointerBucket struct {
	expectedCount, storedCount atomic.Int64
	hashDifference             atomic.Uint64 // the sum of the expected rows' hashes minus that of the stored rows
}

func newPointerComparison(r eventstore.PositionRange) *pointerComparison {
	positionCount := max(r.Through-r.After, 1)
	c := &pointerComparison{PositionRange: r, bucketWidth: (positionCount-1)/maxPointerBuckets + 1}
	c.buckets = make([]pointerBucket, min(positionCount, maxPointerBuckets))
	_, _ = rand.Read(c.hashKey[:]) // documented never to fail
	return c
}

func (c *pointerComparison) hashPointer(p eventstore.Pointer) uint64 {
	var buffer [48]byte
	message := append(append(buffer[:0], c.hashKey[:]...), p.Name[:]...)
	message = binary.BigEndian.AppendUint64(message, uint64(p.Ordinal))
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(message, uint64(p.Segment.Position)))
	return binary.BigEndian.Uint64(sum[:])
}

func (c *pointerComparison) getBucket(p eventstore.Pointer) *pointerBucket {
	return &c.buckets[(p.Segment.Position-c.After-1)/c.bucketWidth]
}

func (c *pointerComparison) addExpected(pointers []eventstore.Pointer) {
	for _, p := range pointers {
		bucket := c.getBucket(p)
		bucket.expectedCount.Add(1)
		bucket.hashDifference.Add(c.hashPointer(p))
	}
}

func (c *pointerComparison) addStored(p eventstore.Pointer) {
	bucket := c.getBucket(p)
	bucket.storedCount.Add(1)
	bucket.hashDifference.Add(-c.hashPointer(p))
}

// findDifference returns the first bucket that differs and its positions, or nil.
func (c *pointerComparison) findDifference() (*pointerBucket, eventstore.PositionRange) {
	for i := range c.buckets {
		if bucket := &c.buckets[i]; bucket.hashDifference.Load() != 0 || bucket.expectedCount.Load() != bucket.storedCount.Load() {
			after := c.After + int64(i)*c.bucketWidth
			return bucket, eventstore.PositionRange{Shard: c.Shard, After: after, Through: min(after+c.bucketWidth, c.Through)}
		}
	}
	return nil, eventstore.PositionRange{}
}

// describeDifference describes a bucket of one position.
func (bucket *pointerBucket) describeDifference() *Violation {
	expectedCount, storedCount := bucket.expectedCount.Load(), bucket.storedCount.Load()
	problem := "a pointer is changed"
	switch {
	case expectedCount == 0:
		return newViolationf(RulePointer, danglingPointerDetail)
	case storedCount < expectedCount:
		problem = "a pointer is missing"
	case storedCount > expectedCount:
		problem = "there is an extra pointer"
	}
	return newViolationf(RulePointer, "%s: the segment that ends at this position requires %d rows in event_pointers, and has %d", problem, expectedCount, storedCount)
}

const danglingPointerDetail = "there is an extra pointer: event_pointers refers to a segment that ends at this position, but no such segment exists"

// A pointerCheck verifies the table event_pointers up to the audited heads.
type pointerCheck struct {
	store *eventstore.Store
	heads map[int]eventstore.Head
	// comparisons is nil for the shards that have a result.
	comparisons [domain.Shards]*pointerComparison

	mutex sync.Mutex
	// firstDangling has, by shard, the lowest position outside the comparisons that a pointer names and no segment has.
	firstDangling map[int]int64
}

func newPointerCheck(store *eventstore.Store, heads map[int]eventstore.Head) *pointerCheck {
	check := &pointerCheck{store: store, heads: heads, firstDangling: map[int]int64{}}
	for shard := range check.comparisons {
		check.comparisons[shard] = check.newShardComparison(shard)
	}
	return check
}

func (check *pointerCheck) newShardComparison(shard int) *pointerComparison {
	return newPointerComparison(eventstore.PositionRange{Shard: shard, Through: check.heads[shard].Position})
}

// scanStored adds the stored pointers to all comparisons, with one scan of each database.
func (check *pointerCheck) scanStored(ctx context.Context, withDangling bool) error {
	rangesByDatabase := map[*eventstore.Database][]eventstore.PositionRange{}
	for shard, c := range check.comparisons {
		if c != nil {
			db := check.store.GetShardDatabase(shard)
			rangesByDatabase[db] = append(rangesByDatabase[db], c.PositionRange)
		}
	}
	return check.store.ForEachDatabase(func(db *eventstore.Database) error {
		scan := eventstore.PointerScan{Ranges: rangesByDatabase[db], WithDangling: withDangling}
		if len(scan.Ranges) == 0 && !withDangling {
			return nil
		}
		var local [domain.Shards]*pointerComparison // another database can have a copy of a moving shard
		for _, r := range scan.Ranges {
			local[r.Shard] = check.comparisons[r.Shard]
		}
		movedShards, err := db.ScanPointers(ctx, scan, func(p eventstore.Pointer) {
			if c := local[p.Segment.Shard]; c != nil && c.Contains(p.Segment.Position) {
				c.addStored(p)
			} else {
				check.addDangling(p.Segment)
			}
		})
		for _, shard := range movedShards {
			local[shard].isIncomplete = true
		}
		return err
	})
}

func (check *pointerCheck) addDangling(segment eventstore.EventLocation) {
	check.mutex.Lock()
	defer check.mutex.Unlock()
	if position, isFound := check.firstDangling[segment.Shard]; !isFound || segment.Position < position {
		check.firstDangling[segment.Shard] = segment.Position
	}
}

// deriveExpected reads the segments of a comparison again, and adds their pointers.
func (check *pointerCheck) deriveExpected(ctx context.Context, c *pointerComparison) error {
	for after := c.After; after < c.Through; {
		r := eventstore.PositionRange{Shard: c.Shard, After: after, Through: min(after+maxBatchEvents, c.Through)}
		events, err := readAndComparePointers(ctx, check.store, r, c)
		if err != nil {
			return err
		}
		if len(events) == 0 {
			return fmt.Errorf("shard %d has lost position %d during the audit", c.Shard, after+1)
		}
		after = events[len(events)-1].Position
	}
	return nil
}

// readAndComparePointers reads the first events of r, and adds the pointers of their segments to c. With an error it
// still returns the events that it decoded.
func readAndComparePointers(ctx context.Context, store *eventstore.Store, r eventstore.PositionRange, c *pointerComparison) ([]*eventstore.Event, error) {
	var pointers []eventstore.Pointer
	events, err := retryDuringShardMove(ctx, store, func() (events []*eventstore.Event, err error) {
		events, pointers, err = store.GetShardDatabase(r.Shard).ReadWithPointers(ctx, r)
		return events, err
	})
	c.addExpected(pointers)
	return events, err
}

// evaluateComparison returns the comparison that must follow c, or else the shard's violation, if it has one. Only
// a difference that a second comparison confirms is a violation, because a shard move or a table rewrite can
// invalidate a scan.
func (check *pointerCheck) evaluateComparison(c *pointerComparison) (next *pointerComparison, violation *Violation) {
	bucket, positions := c.findDifference()
	switch {
	case c.isIncomplete, bucket == nil && c.isConfirmation:
		next = check.newShardComparison(c.Shard)
		next.restartCount = c.restartCount + 1
	case bucket == nil:
	case c.isConfirmation && c.bucketWidth == 1:
		violation = bucket.describeDifference().withLocation(c.Shard, positions.Through)
	default:
		next = newPointerComparison(positions)
		next.isConfirmation, next.restartCount = true, c.restartCount
	}
	return next, violation
}

// checkPointers reports the first segment of each shard whose stored pointers differ from the derived ones. The
// first comparisons must be complete. It skips the shards that have another violation.
func (v *Verifier) checkPointers(ctx context.Context, check *pointerCheck) error {
	for {
		isFinished := true
		for shard, c := range check.comparisons {
			check.comparisons[shard] = nil
			if c == nil || v.chains[shard].hasViolation {
				continue
			}
			next, violation := check.evaluateComparison(c)
			if violation != nil {
				v.recordViolation(violation)
			}
			if next == nil {
				continue
			}
			if next.restartCount > maxPointerRestarts {
				return fmt.Errorf("the pointers of shard %d have moved during %d scans: run the audit again", shard, next.restartCount)
			}
			if err := check.deriveExpected(ctx, next); err != nil {
				return err
			}
			check.comparisons[shard] = next
			isFinished = false
		}
		if isFinished {
			break
		}
		if _, err := readHeads(ctx, check.store); err != nil { // waits until each shard is in a database
			return err
		}
		if err := check.scanStored(ctx, false); err != nil {
			return err
		}
	}
	for shard := range domain.Shards {
		if position, isFound := check.firstDangling[shard]; isFound {
			v.recordViolation(newViolationf(RulePointer, danglingPointerDetail).withLocation(shard, position))
		}
	}
	return nil
}
