package eventstore

import (
	"context"
	"math"
	"slices"
	"time"
)

// maxScannedVersions bounds the versions that one query of ReadPage examines.
const maxScannedVersions = 4096

// Both queries select the segments of a range of versions. The range starts in the segment with the greatest
// ordinal that is not above its first version.
var (
	// $1 holds streams, $2 the version before each range, and $3 the length of the ranges.
	selectVersionsAfterSQL = selectLocatedSegments(`SELECT location FROM unnest($1::uuid[], $2::bigint[]) r(name, version), LATERAL (
		(SELECT location FROM event_pointers WHERE name = r.name AND ordinal <= r.version + 1 ORDER BY ordinal DESC LIMIT 1) UNION ALL
		(SELECT location FROM event_pointers WHERE name = r.name AND ordinal > r.version + 1 AND ordinal <= r.version + $3 ORDER BY ordinal)) p`)
	// $1 is a stream, and $2 the version after the range. The range has at least $3 versions, if the stream does.
	selectVersionsBeforeSQL = selectLocatedSegments(`SELECT p.location
		FROM (SELECT ordinal - $3 + 1 AS version FROM event_pointers WHERE name = $1 AND ordinal < $2 ORDER BY ordinal DESC LIMIT 1) r, LATERAL (
			(SELECT location FROM event_pointers WHERE name = $1 AND ordinal <= r.version ORDER BY ordinal DESC LIMIT 1) UNION ALL
			(SELECT location FROM event_pointers WHERE name = $1 AND ordinal > r.version AND ordinal < $2 ORDER BY ordinal)) p`)
)

// A StreamPageQuery selects events of one stream by version.
type StreamPageQuery struct {
	Shard       int
	Stream      string
	Types       []string // only these types; nil means all
	From        int64    // the version just before the page; 0 starts at either end
	NewestFirst bool
	Limit       int
}

// ReadPage returns the events that q selects.
func (s *Store) ReadPage(ctx context.Context, q StreamPageQuery) (page []*Event, err error) {
	if q.NewestFirst && q.From == 0 {
		q.From = math.MaxInt64
	}
	versionCount := q.Limit
	if q.Types != nil {
		versionCount = min(4*q.Limit, max(q.Limit, maxScannedVersions))
	}
	for len(page) < q.Limit {
		events, lastVersion, err := s.scanVersions(ctx, q, versionCount)
		if err != nil {
			return nil, err
		}
		page = append(page, events...)
		isAtEnd := lastVersion-q.From < int64(versionCount)
		if q.NewestFirst {
			isAtEnd = lastVersion == 1 || lastVersion == q.From
		}
		if isAtEnd {
			break
		}
		q.From = lastVersion
		versionCount = min(4*versionCount, maxScannedVersions)
	}
	return page[:min(len(page), q.Limit)], nil
}

// scanVersions examines at least versionCount versions from q.From, unless the stream ends. It returns the events of
// q.Types among them in the order of the page, and the last version that it examined.
func (s *Store) scanVersions(ctx context.Context, q StreamPageQuery, versionCount int) (events []*Event, lastVersion int64, err error) {
	lastVersion = q.From
	isSelected := func(e *Event) bool {
		switch {
		case e.Stream != q.Stream:
			return false
		case q.NewestFirst && e.Version < q.From:
			lastVersion = min(lastVersion, e.Version)
		case !q.NewestFirst && e.Version > q.From && e.Version-q.From <= int64(versionCount):
			lastVersion = max(lastVersion, e.Version)
		default:
			return false
		}
		return q.Types == nil || slices.Contains(q.Types, e.Type)
	}
	db, name := s.GetShardDatabase(q.Shard), hashStream(q.Stream)
	if q.NewestFirst {
		events, err = db.listEvents(ctx, []int{q.Shard}, isSelected, selectVersionsBeforeSQL, name, q.From, versionCount)
		slices.Reverse(events)
	} else {
		events, err = db.listEvents(ctx, []int{q.Shard}, isSelected, selectVersionsAfterSQL, nameArray{name}, []int64{min(q.From, maxVersion)}, versionCount)
	}
	return events, lastVersion, err
}

// maxVersion keeps the arithmetic on a version from a caller's cursor within 64 bits.
const maxVersion = math.MaxInt64 / 2

// A StreamTail selects the events of a stream after a version.
type StreamTail struct {
	Shard  int
	Stream string
	After  int64
}

// ReadStreamTails returns up to limit events for each tail, in one round trip. Tails of one stream can share events.
func (db *Database) ReadStreamTails(ctx context.Context, tails []StreamTail, limit int) ([][]*Event, error) {
	shards, names, versions := make([]int, len(tails)), make(nameArray, len(tails)), make([]int64, len(tails))
	tailIndexes := map[string][]int{}
	for i, tail := range tails {
		shards[i], names[i], versions[i] = tail.Shard, hashStream(tail.Stream), min(tail.After, maxVersion)
		tailIndexes[tail.Stream] = append(tailIndexes[tail.Stream], i)
	}
	isInTail := func(e *Event, i int) bool { return e.Version > versions[i] && e.Version <= versions[i]+int64(limit) }
	isInAnyTail := func(e *Event) bool {
		return slices.ContainsFunc(tailIndexes[e.Stream], func(i int) bool { return isInTail(e, i) })
	}
	found := make([][]*Event, len(tails))
	err := db.visitEvents(ctx, shards, isInAnyTail, func(e *Event) error {
		for _, i := range tailIndexes[e.Stream] {
			if isInTail(e, i) {
				found[i] = append(found[i], e)
			}
		}
		return nil
	}, selectVersionsAfterSQL, names, versions, limit)
	return found, err
}

// FindLastEventAt returns a stream's last event that is not later than t, or nil. The zero t means no bound.
// Time increases with the version, so it uses a binary search and needs no index on time.
func (s *Store) FindLastEventAt(ctx context.Context, shard int, stream string, t time.Time) (found *Event, err error) {
	// The target version is between low and high. The first probe reads the stream's last event.
	for low, high, before := int64(0), int64(1), int64(0); low < high; before = (low+high+1)/2 + 1 {
		events, err := s.ReadPage(ctx, StreamPageQuery{Shard: shard, Stream: stream, From: before, NewestFirst: true, Limit: 1})
		switch {
		case err != nil || len(events) == 0:
			return found, err
		case !t.IsZero() && events[0].At.After(t):
			high = events[0].Version - 1
		case before == 0:
			return events[0], nil
		default:
			found, low = events[0], before-1
		}
	}
	return found, nil
}
