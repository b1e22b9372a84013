package eventstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A PageCursor is unique to one entry, and orders the entries of all shards.
type PageCursor struct {
	At    time.Time
	Shard int
}

// A HistoryQuery selects a user's or a group's history entries, newest first. Its cost depends on Limit and not on
// the length of any stream.
type HistoryQuery struct {
	User       domain.UserID
	Categories []string
	Currency   domain.Currency // empty means all
	// WithPrevious requests HistoryEntry.Previous.
	WithPrevious bool

	// Group, instead of the fields above, selects the packets of a group.
	Group string

	Since  time.Time
	Before PageCursor
	Limit  int
}

// getOrdinalRange returns the ordinals [first, end) that the query selects.
func (q *HistoryQuery) getOrdinalRange() (first, end int64) {
	return computeTimeOrdinal(q.Since, 0), computeTimeOrdinal(q.Before.At, q.Before.Shard)
}

// A HistoryEntry is an event of an account. For a group's packet, which can be large, it has only the shard, the
// stream and the time of creation.
type HistoryEntry struct {
	Event
	// Previous is the stream's state before the event. It is empty for the stream's first.
	Previous jsontext.Value
}

// PageCursor returns the entry's position in a listing.
func (entry *HistoryEntry) PageCursor() PageCursor { return PageCursor{entry.At, entry.Shard} }

// ListHistoryEntries returns the entries that q selects. A group's entries are in every database, so all must be
// reachable.
func (s *Store) ListHistoryEntries(ctx context.Context, q HistoryQuery) ([]*HistoryEntry, error) {
	if q.Group != "" {
		return s.listGroupPackets(ctx, q)
	}
	return s.GetShardDatabase(q.User.Shard()).listAccountEntries(ctx, q)
}

// selectHistorySQL skip-scans the names from $1 to $2, which finds the list of each currency, and merges the newest
// pointers of these lists.
var selectHistorySQL = selectLocatedSegments(`WITH RECURSIVE lists(name, last_name) AS (
		SELECT (SELECT name FROM event_pointers WHERE name BETWEEN r.first_name AND r.last_name ORDER BY name LIMIT 1), r.last_name
		FROM unnest($1::uuid[], $2::uuid[]) r(first_name, last_name)
		UNION ALL
		SELECT (SELECT name FROM event_pointers WHERE name > l.name AND name <= l.last_name ORDER BY name LIMIT 1), l.last_name
		FROM lists l WHERE l.name < l.last_name)
	SELECT p.location FROM lists l, LATERAL (
		SELECT location, ordinal FROM event_pointers WHERE name = l.name AND ordinal >= $3 AND ordinal < $4 ORDER BY ordinal DESC LIMIT $5) p
	ORDER BY p.ordinal DESC LIMIT $5`)

// getNameRanges returns the first and the last possible name of the lists of each category.
func (q *HistoryQuery) getNameRanges() (firstNames, lastNames nameArray) {
	for _, category := range q.Categories {
		first := hashHistory(FormatAccountStream(q.User), category, q.Currency)
		last := first
		if q.Currency == "" {
			clear(first.Bytes[currencyOffset:])
			copy(last.Bytes[currencyOffset:], bytes.Repeat([]byte{0xff}, len(last.Bytes)))
		}
		firstNames = append(firstNames, first)
		lastNames = append(lastNames, last)
	}
	return firstNames, lastNames
}

func (db *Database) listAccountEntries(ctx context.Context, q HistoryQuery) ([]*HistoryEntry, error) {
	stream := FormatAccountStream(q.User)
	firstNames, lastNames := q.getNameRanges()
	firstOrdinal, endOrdinal := q.getOrdinalRange()
	isCandidate := func(e *Event) bool { return e.Stream == stream && computeTimeOrdinal(e.At, e.Shard) < endOrdinal }
	events, err := db.listEvents(ctx, []int{q.User.Shard()}, isCandidate, selectHistorySQL, firstNames, lastNames, firstOrdinal, endOrdinal, q.Limit)
	if err != nil {
		return nil, err
	}
	var entries []*HistoryEntry
	for i, e := range slices.Backward(events) {
		if len(entries) == q.Limit || e.At.Before(q.Since) {
			break
		}
		category, currency, isEntry := e.getHistoryCategory()
		if !isEntry || !slices.Contains(q.Categories, category) || q.Currency != "" && currency != q.Currency {
			continue
		}
		entry := &HistoryEntry{Event: *e}
		if i > 0 && events[i-1].Version == e.Version-1 {
			entry.Previous = events[i-1].StateAfter
		}
		entries = append(entries, entry)
	}
	if q.WithPrevious {
		err = db.attachPreviousStates(ctx, entries)
	}
	return entries, err
}

// attachPreviousStates completes the entries whose previous event is in a segment that was not read.
func (db *Database) attachPreviousStates(ctx context.Context, entries []*HistoryEntry) error {
	incomplete := slices.DeleteFunc(slices.Clone(entries), func(entry *HistoryEntry) bool { return entry.Previous != nil || entry.Version == 1 })
	if len(incomplete) == 0 {
		return nil
	}
	tails := make([]StreamTail, len(incomplete))
	for i, entry := range incomplete {
		tails[i] = StreamTail{entry.Shard, entry.Stream, entry.Version - 2}
	}
	found, err := db.ReadStreamTails(ctx, tails, 1)
	for i, events := range found {
		if len(events) > 0 {
			incomplete[i].Previous = events[0].StateAfter
		}
	}
	return err
}

// listGroupPackets reads no segment, because a packet's id follows from its shard and its time of creation.
func (s *Store) listGroupPackets(ctx context.Context, q HistoryQuery) ([]*HistoryEntry, error) {
	var mu sync.Mutex
	var ordinals []int64
	queriedShardCount := 0
	firstOrdinal, endOrdinal := q.getOrdinalRange()
	err := s.ForEachDatabase(func(db *Database) error {
		shards := db.Shards()
		if len(shards) == 0 {
			return nil
		}
		var found []int64
		err := db.readConfirmed(ctx, shards, func(batch *pgx.Batch) {
			batch.Queue(`SELECT array(SELECT ordinal FROM event_pointers
				WHERE name = $1 AND ordinal >= $2 AND ordinal < $3 AND location % 64 = ANY($4) ORDER BY ordinal DESC LIMIT $5)`,
				groupPacketList.hashOwner(q.Group), firstOrdinal, endOrdinal, shards, q.Limit).
				QueryRow(func(row pgx.Row) error { return row.Scan(&found) })
		})
		mu.Lock()
		defer mu.Unlock()
		ordinals = append(ordinals, found...)
		queriedShardCount += len(shards)
		return err
	})
	if err != nil || queriedShardCount != domain.Shards {
		return nil, cmp.Or(err, ErrShardMoved)
	}
	slices.Sort(ordinals)
	slices.Reverse(ordinals)
	entries := make([]*HistoryEntry, min(len(ordinals), q.Limit))
	for i := range entries {
		shard, createdAt := int(ordinals[i]%domain.Shards), time.UnixMicro(ordinals[i]/domain.Shards).UTC()
		entries[i] = &HistoryEntry{Event: Event{Shard: shard, At: createdAt, Stream: FormatPacketStream(domain.NewPacketID(shard, createdAt))}}
	}
	return entries, nil
}
