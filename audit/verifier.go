// Package audit recomputes the ledger from its events and reports every shard's first inconsistency. It uses the
// event and state types of domain but not its business logic, so that a bug in that logic cannot also hide in the
// audit.
package audit

import (
	"runtime"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Options configure a verification.
type Options struct {
	// Checkpoints must each match events in the log. The caller must verify their signatures.
	Checkpoints []*Checkpoint
	// NeedSecrets makes a packet without its secret a violation.
	NeedSecrets bool
	// Zone, if set, aggregates the journal by days in that zone, for Report.ComputeTrialBalance.
	Zone *time.Location
	// Progress, if set, receives increments of the number of events checked and of the number found to check.
	Progress func(checked, found int64)
}

// A Verifier checks an event log that it receives shard by shard, each in order of position. It keeps one shard's
// accounts, open packets and claims in memory, and about 40 bytes for each claim of which it has read only one
// side. It does not need to be closed, and is not safe for concurrent use.
type Verifier struct {
	options Options
	report  Report

	currentBatch      eventBatch
	currentBatchBytes int
	queue             []chan *eventBatch // being decoded, oldest first

	shard   *shardState
	chains  [domain.Shards]chain
	sagas   *sagaTable
	batches map[domain.BatchID]*settlementBatch
	// missingCauses has each shard's first step whose cause is missing on the other side.
	missingCauses [domain.Shards]*Violation
	// earlierHeads, if set, were read before the heads being verified. A step after them may lack its cause on
	// another shard, because several databases cannot be read atomically.
	earlierHeads map[int]eventstore.Head
	stateTotals  sumsByCurrency // the sums of the final states of finished shards
}

// An eventBatch is consecutive events that one goroutine decodes.
type eventBatch struct {
	events []decodedEvent
	// afterApply, if set, runs after the events are applied and before any later batch is.
	afterApply func() error
}

// The size limits of an eventBatch.
const (
	maxBatchEvents = 1000
	maxBatchBytes  = 2 << 20
)

// NewVerifier returns a Verifier at the start of a log.
func NewVerifier(options Options) *Verifier {
	if options.Progress == nil {
		options.Progress = func(_, _ int64) {}
	}
	v := &Verifier{options: options, sagas: newSagaTable(), batches: map[domain.BatchID]*settlementBatch{}, stateTotals: sumsByCurrency{}}
	v.report.StartedAt = time.Now().UTC()
	v.report.journal = newJournal(options.Zone)
	for shard := range v.chains {
		v.chains[shard].setCheckpoints(shard, options.Checkpoints)
	}
	return v
}

// Add accepts the next event, which the caller must not modify afterwards, and its line in a file or 0. Checks lag
// by a few thousand events. Once one has failed, Add returns that *Violation.
func (v *Verifier) Add(e *eventstore.Event, line int64) error {
	if v.currentBatch.events == nil {
		v.currentBatch.events = make([]decodedEvent, 0, maxBatchEvents)
	}
	v.currentBatch.events = append(v.currentBatch.events, decodedEvent{Event: e, line: line})
	v.currentBatchBytes += len(e.Data) + len(e.StateAfter)
	if len(v.currentBatch.events) == maxBatchEvents || v.currentBatchBytes >= maxBatchBytes {
		v.flushBatch()
	}
	return v.report.Err()
}

// Sync checks all added events, and returns the first *Violation so far. After an input error, a caller uses it to
// find out whether an earlier event was invalid.
func (v *Verifier) Sync() error {
	v.flushBatch()
	_ = v.drainQueue(0) // only a database's batches can fail
	return v.report.Err()
}

func (v *Verifier) flushBatch() {
	full := v.currentBatch
	v.currentBatch, v.currentBatchBytes = eventBatch{}, 0
	_ = v.submitBatch(func() *eventBatch { return &full }) // only a database's batches can fail
}

// submitBatch loads and decodes a batch concurrently with others. Batches are applied in the order submitted.
func (v *Verifier) submitBatch(load func() *eventBatch) error {
	done := make(chan *eventBatch, 1)
	v.queue = append(v.queue, done)
	go func() { done <- load().decode() }()
	return v.drainQueue(min(runtime.GOMAXPROCS(0)+2, 8))
}

func (v *Verifier) drainQueue(maxPending int) error {
	for len(v.queue) > maxPending {
		b := <-v.queue[0]
		v.queue = v.queue[1:]
		if err := v.applyBatch(b); err != nil {
			return err
		}
	}
	return nil
}

func (b *eventBatch) decode() *eventBatch {
	for i := range b.events {
		event := &b.events[i]
		event.isHashVerified = i > 0 && b.events[i-1].Shard == event.Shard && event.ComputeHash(b.events[i-1].Hash) == event.Hash
		event.decodeViolation = event.decode()
	}
	return b
}

func (v *Verifier) applyBatch(b *eventBatch) error {
	for i := range b.events {
		v.checkEvent(&b.events[i])
	}
	v.report.Events += int64(len(b.events))
	v.options.Progress(int64(len(b.events)), 0)
	if b.afterApply != nil {
		return b.afterApply()
	}
	return nil
}

// checkEvent checks one event. Events after a shard's first violation are skipped.
func (v *Verifier) checkEvent(event *decodedEvent) {
	if event.Shard < 0 || event.Shard >= domain.Shards {
		v.recordViolation(event.attachLocation(newViolationf(RulePosition, "there is no such shard")))
		return
	}
	c := &v.chains[event.Shard]
	if c.hasViolation {
		return
	}
	violation := c.appendEvent(event)
	if violation == nil && (v.shard == nil || v.shard.number != event.Shard) {
		v.closeShard()
		v.shard = newShardState(v, event.Shard)
		v.sagas.beginShard(event.Shard)
		if event.Position != 1 {
			violation = newViolationf(RulePosition, "events of another shard come between this one and position %d", event.Position-1)
		}
	}
	if violation == nil {
		violation = v.shard.applyEvent(event)
	}
	if violation != nil {
		v.recordViolation(event.attachLocation(violation))
		c.hasViolation = true // even if the violation is on another shard, because this event is partially applied
	}
}

func (v *Verifier) closeShard() {
	s := v.shard
	if s == nil {
		return
	}
	if !v.chains[s.number].hasViolation {
		s.addFinalBalances()
	}
	v.shard = nil
	v.sagas.finishShard(s.number, v.joinSaga)
}

// recordViolation records violation if it is the first on its shard.
func (v *Verifier) recordViolation(violation *Violation) {
	if violation.Shard >= 0 && violation.Shard < domain.Shards {
		c := &v.chains[violation.Shard]
		if c.hasViolation {
			return
		}
		c.hasViolation = true
		if violation.Line == 0 {
			violation.Line = c.findLine(violation.Position)
		}
	}
	v.report.addViolation(violation)
}

func (v *Verifier) isAfterEarlierHeads(shard int, position int64) bool {
	return v.earlierHeads != nil && position > v.earlierHeads[shard].Position
}

// Finish runs the checks that need the complete log, and returns the report.
func (v *Verifier) Finish() *Report {
	// After a violation the caller may have stopped adding events, so the ends of the shards cannot be checked.
	if v.Sync() == nil {
		v.checkChainEnds(nil)
	}
	return v.finalizeReport()
}

// checkChainEnds takes the database's heads, or nil for an export, whose reader checks them.
func (v *Verifier) checkChainEnds(heads map[int]eventstore.Head) {
	for shard := range v.chains {
		if violation := v.chains[shard].checkEnd(shard, heads); violation != nil {
			v.recordViolation(violation)
		}
	}
	v.closeShard()
}

func (v *Verifier) finalizeReport() *Report {
	r := &v.report
	// A violation on one shard would cause false cross-shard violations on all the others.
	if r.Err() == nil {
		v.checkSagas()
		v.checkBatches()
	}
	if r.Err() == nil {
		var violation *Violation
		r.Totals, violation = r.journal.reconcileBalances(v.stateTotals)
		if violation != nil {
			r.addViolation(violation)
		}
	}
	for _, c := range v.options.Checkpoints {
		if c.MadeAt.After(r.SignedUntil) {
			r.SignedUntil = c.MadeAt
		}
	}
	r.OK = r.Err() == nil
	r.Checkpoints = len(v.options.Checkpoints)
	r.FinishedAt = time.Now().UTC()
	return r
}
