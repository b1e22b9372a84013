package eventstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

// A Selection filters the log. A zero field matches every event.
type Selection struct {
	Shards       []int
	Stream       string
	Types        []string
	Since, Until time.Time // Until is exclusive
	From, To     int64     // inclusive positions
}

// IsUnfiltered reports whether the selection is the whole log.
func (selection *Selection) IsUnfiltered() bool {
	return len(selection.Shards)+len(selection.Stream)+len(selection.Types) == 0 && selection.Since.IsZero() && selection.Until.IsZero() && selection.From == 0 && selection.To == 0
}

func (selection *Selection) hasShard(shard int) bool {
	return len(selection.Shards) == 0 || slices.Contains(selection.Shards, shard)
}

// visitMatching calls visit with the matching events, if there are any.
func (selection *Selection) visitMatching(events []*Event, visit func([]*Event) error) error {
	events = slices.DeleteFunc(slices.Clone(events), func(e *Event) bool {
		return !selection.hasShard(e.Shard) || selection.Stream != "" && e.Stream != selection.Stream || len(selection.Types) > 0 && !slices.Contains(selection.Types, e.Type) ||
			e.At.Before(selection.Since) || !selection.Until.IsZero() && !e.At.Before(selection.Until) || e.Position < selection.From || selection.To > 0 && e.Position > selection.To
	})
	if len(events) == 0 {
		return nil
	}
	return visit(events)
}

// Select calls visit with the selected events up to heads, shard by shard in position order, in batches of one
// shard. progress first receives the numbers of events to read, and then the size of each batch that is read.
func (s *Store) Select(ctx context.Context, selection Selection, heads map[int]Head, progress func(readCount, totalCount int64), visit func([]*Event) error) error {
	if selection.Stream != "" {
		return s.selectStream(ctx, selection, heads, visit)
	}
	var after, through [domain.Shards]int64
	for shard := range domain.Shards {
		if !selection.hasShard(shard) {
			continue
		}
		var err error
		head := heads[shard]
		if after[shard], err = s.countBefore(ctx, shard, head, selection.Since); err != nil {
			return err
		}
		through[shard] = head.Position
		if !selection.Until.IsZero() {
			if through[shard], err = s.countBefore(ctx, shard, head, selection.Until); err != nil {
				return err
			}
		}
		after[shard] = max(after[shard], selection.From-1)
		if selection.To > 0 {
			through[shard] = min(through[shard], selection.To)
		}
		progress(0, max(0, through[shard]-after[shard]))
	}
	for shard := range domain.Shards {
		err := s.Scan(ctx, shard, after[shard], through[shard], func(events []*Event) error {
			progress(int64(len(events)), 0)
			return selection.visitMatching(events, visit)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// countBefore counts a shard's events before t. Time increases with the position, so a binary search needs no
// index on time.
func (s *Store) countBefore(ctx context.Context, shard int, head Head, t time.Time) (int64, error) {
	if t.IsZero() {
		return 0, nil
	}
	low := int64(0)
	high := head.Position
	if head.At.Before(t) {
		return high, nil
	}
	for low < high {
		middle := (low + high + 1) / 2
		events, err := s.ReadAtPositions(ctx, shard, []int64{middle})
		if err != nil {
			return 0, err
		}
		if len(events) == 0 {
			return 0, fmt.Errorf("shard %d has no event at position %d", shard, middle)
		}
		if events[0].At.Before(t) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low, nil
}

func (s *Store) selectStream(ctx context.Context, selection Selection, heads map[int]Head, visit func([]*Event) error) error {
	page := StreamPageQuery{Shard: -1, Stream: selection.Stream, Types: selection.Types, Limit: 2000}
	for _, db := range s.databases {
		err := db.pool.QueryRow(ctx, `SELECT location % 64 FROM event_pointers WHERE name = $1 AND ordinal = 1`, hashStream(selection.Stream)).Scan(&page.Shard)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
	}
	if page.Shard < 0 {
		return fmt.Errorf("the log has no stream %q: streams are named like %sUSER and %sID", selection.Stream, AccountPrefix, PacketPrefix)
	}
	if head := heads[page.Shard].Position; selection.To == 0 || selection.To > head {
		selection.To = head
	}
	for {
		events, err := s.ReadPage(ctx, page)
		if err != nil || len(events) == 0 || events[0].Position > selection.To {
			return err
		}
		page.From = events[len(events)-1].Version
		if err := selection.visitMatching(events, visit); err != nil {
			return err
		}
	}
}

const (
	tailPollInterval = 100 * time.Millisecond
	maxTailEvents    = 8192 // in one read, over all shards
)

// TailEvents calls visit with the selected events as they are appended, from selection.Since if that is set, until ctx
// ends. Each shard is in order. It calls onStarted once no new event can be missed.
func (s *Store) TailEvents(ctx context.Context, selection Selection, onStarted func(), visit func([]*Event) error) error {
	heads, err := s.ReadHeads(ctx)
	if err != nil {
		return err
	}
	var at [domain.Shards]int64
	for shard, head := range heads {
		at[shard] = head.Position
		if !selection.Since.IsZero() && selection.hasShard(shard) {
			if at[shard], err = s.countBefore(ctx, shard, head, selection.Since); err != nil {
				return err
			}
		}
	}
	onStarted()
	for {
		var newEvents []*Event
		for _, db := range s.databases {
			after := map[int]int64{}
			for _, shard := range db.Shards() {
				if selection.hasShard(shard) && at[shard] < heads[shard].Position {
					after[shard] = at[shard]
				}
			}
			if len(after) == 0 {
				continue
			}
			read, err := db.Read(ctx, after, maxTailEvents/len(after))
			if errors.Is(err, ErrShardMoved) {
				continue
			} else if err != nil {
				return err
			}
			for shard, events := range read {
				newEvents = append(newEvents, events...)
				at[shard] = events[len(events)-1].Position
			}
		}
		slices.SortFunc(newEvents, func(a, b *Event) int { return a.At.Compare(b.At) })
		if err := selection.visitMatching(newEvents, visit); err != nil {
			return err
		}
		if len(newEvents) == 0 {
			loop.SleepContext(ctx, tailPollInterval, nil)
			// A moving shard has no head, and no new events, until the move ends.
			if heads, err = s.ReadHeads(ctx); err != nil && !errors.Is(err, ErrShardMoved) {
				return err
			}
		}
	}
}
