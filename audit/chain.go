package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A chain is the verification progress of one shard's hash chain.
type chain struct {
	eventstore.Head
	hasViolation       bool
	lineMarks          []lineMark    // one entry wherever the offset between line and position changes
	pendingCheckpoints []*Checkpoint // checkpoints that sign a later position, in ascending order
}

type lineMark struct{ position, line int64 }

// setCheckpoints sorts checkpoints by their position on shard, so that the cost per event does not depend on their
// number.
func (c *chain) setCheckpoints(shard int, checkpoints []*Checkpoint) {
	c.pendingCheckpoints = slices.DeleteFunc(slices.Clone(checkpoints), func(signed *Checkpoint) bool { return signed.Heads[shard].Position < 1 })
	slices.SortStableFunc(c.pendingCheckpoints, func(a, b *Checkpoint) int { return cmp.Compare(a.Heads[shard].Position, b.Heads[shard].Position) })
}

func (c *chain) appendEvent(event *decodedEvent) *Violation {
	switch {
	case event.Position != c.Position+1:
		return newViolationf(RulePosition, "expected position %d: an event is missing, repeated or out of order", c.Position+1)
	case event.At.Nanosecond()%1000 != 0, !event.isHashVerified && event.ComputeHash(c.Hash) != event.Hash:
		return newViolationf(RuleChain, "the hash does not follow from this event and the one before: one of them was edited, or its JSON was reformatted")
	case !event.At.After(c.At):
		return newViolationf(RulePosition, "the event's time is not after the previous event's time, %s", c.At.Format(time.RFC3339Nano))
	}
	for ; len(c.pendingCheckpoints) > 0 && c.pendingCheckpoints[0].Heads[event.Shard].Position == event.Position; c.pendingCheckpoints = c.pendingCheckpoints[1:] {
		if head := c.pendingCheckpoints[0].Heads[event.Shard]; head.Hash != event.Hash {
			return newViolationf(RuleCheckpoint, "%s signed the hash %s: the shard was rewritten at or before this event", c.pendingCheckpoints[0], head.Hash)
		}
	}
	c.Cursor, c.At = event.Cursor(), event.At
	if event.line != 0 && event.line != c.findLine(event.Position) {
		c.lineMarks = append(c.lineMarks, lineMark{event.Position, event.line})
	}
	return nil
}

// findLine returns the file line of a position that the chain has reached, or 0.
func (c *chain) findLine(position int64) int64 {
	for _, mark := range slices.Backward(c.lineMarks) {
		if mark.position <= position && position <= c.Position {
			return mark.line + position - mark.position
		}
	}
	return 0
}

// checkEnd compares the end of the chain with the shard's stored head, unless heads is nil, and with the
// checkpoints.
func (c *chain) checkEnd(shard int, heads map[int]eventstore.Head) *Violation {
	switch head := heads[shard]; {
	case heads == nil:
	case head.Position > c.Position:
		return newViolationf(RulePosition, "the event is missing: the shard's head is at position %d", head.Position).withLocation(shard, c.Position+1)
	case head.Position < c.Position:
		return newViolationf(RulePosition, "the event's position is beyond the shard's head").withLocation(shard, head.Position+1)
	case head.Hash != c.Hash:
		return newViolationf(RuleChain, "the hash of the shard's head differs from the hash of its last event").withLocation(shard, c.Position)
	}
	if len(c.pendingCheckpoints) > 0 {
		signed := c.pendingCheckpoints[len(c.pendingCheckpoints)-1]
		return newViolationf(RuleCheckpoint, "the shard was truncated: %s signed events up to position %d", signed, signed.Heads[shard].Position).withLocation(shard, c.Position+1)
	}
	return nil
}
