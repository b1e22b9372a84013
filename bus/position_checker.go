package bus

import (
	"context"
	"slices"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxUncheckedPositions bounds the positions that wait for an unavailable database.
const maxUncheckedPositions = 8192

// A positionChecker reports record positions that the log lacks, which is evidence of lost history.
type positionChecker struct {
	store     *eventstore.Store
	onUnknown func(ctx context.Context, epoch int64, cursors map[int]eventstore.Cursor)

	// unchecked holds the last position of each unbroken sequence of records, by epoch and shard.
	// The hash chain makes that position a proof of all earlier ones in its sequence.
	unchecked      map[epochShard][]eventstore.Cursor
	uncheckedCount int
}

type epochShard struct {
	epoch int64
	shard int
}

func (p *positionChecker) addRecord(source origin, events []*eventstore.Event) {
	if p.onUnknown == nil || !source.hasEpoch {
		return
	}
	key := epochShard{source.epoch, events[0].Shard}
	cursors := p.unchecked[key]
	end := events[len(events)-1].Cursor()
	switch {
	case len(cursors) > 0 && events[0].IsSuccessorOf(cursors[len(cursors)-1]):
		cursors[len(cursors)-1] = end
	case p.uncheckedCount < maxUncheckedPositions && !slices.Contains(cursors, end):
		p.unchecked[key] = append(cursors, end)
		p.uncheckedCount++
	}
}

// removePosition ends the check of one position.
func (p *positionChecker) removePosition(key epochShard, cursor eventstore.Cursor) {
	index := slices.Index(p.unchecked[key], cursor)
	if index < 0 {
		return
	}
	p.uncheckedCount--
	p.unchecked[key] = slices.Delete(p.unchecked[key], index, index+1)
	if len(p.unchecked[key]) == 0 {
		delete(p.unchecked, key)
	}
}

// confirmPosition accepts a position that a follower has just found in the log, which saves a query.
func (p *positionChecker) confirmPosition(shard int, cursor eventstore.Cursor) {
	for key := range p.unchecked {
		if key.shard == shard {
			p.removePosition(key, cursor)
		}
	}
}

// checkPositions queries the log for every unchecked position. After an error, the positions
// without a result remain for the next call.
func (p *positionChecker) checkPositions(ctx context.Context) error {
	for len(p.unchecked) > 0 {
		byEpoch := map[int64]map[int]eventstore.Cursor{}
		for key, cursors := range p.unchecked {
			if byEpoch[key.epoch] == nil {
				byEpoch[key.epoch] = map[int]eventstore.Cursor{}
			}
			byEpoch[key.epoch][key.shard] = cursors[0]
		}
		for epoch, cursors := range byEpoch {
			if err := p.checkEpoch(ctx, epoch, cursors); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *positionChecker) checkEpoch(ctx context.Context, epoch int64, cursors map[int]eventstore.Cursor) error {
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	isInLog, err := p.store.VerifyCursors(queryCtx, cursors)
	cancel()
	unknown := map[int]eventstore.Cursor{}
	for shard, inLog := range isInLog {
		p.removePosition(epochShard{epoch, shard}, cursors[shard])
		if !inLog {
			unknown[shard] = cursors[shard]
		}
	}
	if len(unknown) > 0 {
		p.onUnknown(ctx, epoch, unknown)
	}
	return err
}
