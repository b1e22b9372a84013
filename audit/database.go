package audit

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// Verify checks the event log up to its current heads. It takes no lock and keeps no snapshot open, so the
// database may be in use. It returns an error only if the log cannot be read; violations are in the report.
func Verify(ctx context.Context, store *eventstore.Store, options Options) (*Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options.NeedSecrets = true
	v := NewVerifier(options)
	heads, err := readHeads(ctx, store)
	// A single database returns its heads as of one instant. Several do not, but the causes of every event in the
	// first read are within a second read.
	if err == nil && len(store.Databases()) > 1 {
		v.earlierHeads = heads
		heads, err = readHeads(ctx, store)
	}
	if err != nil {
		return nil, err
	}
	for _, head := range heads {
		v.options.Progress(0, head.Position)
	}
	pointers := newPointerCheck(store, heads)
	scanResult := make(chan error, 1)
	go func() { scanResult <- pointers.scanStored(ctx, true) }()
	for shard, comparison := range pointers.comparisons {
		for after, end := int64(0), heads[shard].Position; after < end && !v.chains[shard].hasViolation; after += maxBatchEvents {
			if err := v.submitBatch(func() *eventBatch { return v.readBatch(ctx, store, comparison, after, min(after+maxBatchEvents, end)) }); err != nil {
				return nil, err
			}
		}
	}
	if err := v.drainQueue(0); err != nil {
		return nil, err
	}
	v.checkChainEnds(heads)
	for _, db := range store.Databases() {
		if err := v.checkUnreachableEvents(ctx, db); err != nil {
			return nil, err
		}
	}
	if err := <-scanResult; err != nil {
		return nil, err
	}
	if err := v.checkPointers(ctx, pointers); err != nil {
		return nil, err
	}
	report := v.finalizeReport()
	return report, report.attachEventDetails(ctx, store)
}

func readHeads(ctx context.Context, store *eventstore.Store) (map[int]eventstore.Head, error) {
	return retryDuringShardMove(ctx, store, func() (map[int]eventstore.Head, error) { return store.ReadHeads(ctx) })
}

// retryDuringShardMove repeats read for as long as a shard may take to move to another database.
func retryDuringShardMove[T any](ctx context.Context, store *eventstore.Store, read func() (T, error)) (T, error) {
	for deadline := time.Now().Add(30 * time.Second); ; {
		result, err := read()
		if !errors.Is(err, eventstore.ErrShardMoved) || time.Now().After(deadline) || !loop.SleepContext(ctx, 50*time.Millisecond, nil) {
			return result, err
		}
		_, _ = store.ReadHeads(ctx) // updates the shard's location; the next read reports any error
	}
}

// readBatch loads the positions in (after, through] of the comparison's shard. It runs concurrently with other reads.
func (v *Verifier) readBatch(ctx context.Context, store *eventstore.Store, comparison *pointerComparison, after, through int64) *eventBatch {
	shard := comparison.Shard
	events, err := readAndComparePointers(ctx, store, eventstore.PositionRange{Shard: shard, After: after, Through: through}, comparison)
	if err == nil {
		_, err = retryDuringShardMove(ctx, store, func() (struct{}, error) { return struct{}{}, store.AttachDestinations(ctx, shard, events) })
	}
	b := &eventBatch{events: make([]decodedEvent, 0, len(events))}
	for _, e := range events {
		b.events = append(b.events, decodedEvent{Event: e})
		after = e.Position
	}
	b.afterApply = func() error {
		switch corrupt, isCorrupt := errors.AsType[*eventstore.CorruptSegmentError](err); {
		case isCorrupt && !v.chains[shard].hasViolation:
			v.recordCorruptSegment(corrupt)
			return nil
		case isCorrupt:
			return nil
		case err != nil, after == through, v.chains[shard].hasViolation:
			return err
		case len(b.events) == 0:
			v.recordViolation(newViolationf(RulePosition, "the event is missing").withLocation(shard, after+1))
			return nil
		}
		return v.applyBatch(v.readBatch(ctx, store, comparison, after, through).decode()) // large events need several reads
	}
	return b
}

// recordCorruptSegment ends the verification of the segment's shard.
func (v *Verifier) recordCorruptSegment(corrupt *eventstore.CorruptSegmentError) {
	v.recordViolation(newViolationf(RuleChain, "%v", corrupt).withLocation(corrupt.Shard, corrupt.FirstPosition))
}

// checkUnreachableEvents reports rows that belong to no hash chain. Nodes load events by stream, and would accept
// them.
func (v *Verifier) checkUnreachableEvents(ctx context.Context, db *eventstore.Database) error {
	locations, err := db.FindUnreachableEvents(ctx)
	for _, location := range locations {
		v.recordViolation(newViolationf(RulePosition, "the segment's position is not between 1 and the head of a shard").withLocation(location.Shard, location.Position))
	}
	return err
}

// attachEventDetails completes the violations that were found after their event had been processed.
func (r *Report) attachEventDetails(ctx context.Context, store *eventstore.Store) error {
	for _, violation := range r.Violations {
		if !violation.At.IsZero() || violation.Position < 1 || violation.Shard < 0 || violation.Shard >= domain.Shards {
			continue
		}
		events, err := store.ReadAtPositions(ctx, violation.Shard, []int64{violation.Position})
		if err != nil && !eventstore.IsCorruptSegment(err) {
			return err
		}
		for _, e := range events {
			violation.Type, violation.Stream, violation.At = e.Type, e.Stream, e.At
		}
	}
	r.sortViolations()
	return nil
}

// SaveReport stores a report of the database for ReadLastReport.
func SaveReport(ctx context.Context, store *eventstore.Store, r *Report) error {
	text, err := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return store.SaveLastAudit(ctx, r.StartedAt, text)
}

// ReadLastReport returns the JSON of the latest report that was recorded, or nil.
func ReadLastReport(ctx context.Context, store *eventstore.Store) (jsontext.Value, error) {
	return store.ReadLastAudit(ctx)
}
