package projections

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// The kinds of difference.
const (
	Wrong         = "wrong"
	Missing       = "missing"
	Extra         = "extra"
	WrongExpiry   = "wrong_expiry"
	InvalidCursor = "stray_cursor" // the cursor does not match the log; the shard is not compared
)

// A Difference is a key or hash field whose value in Redis differs from the value derived from the log.
type Difference struct {
	Kind  string `json:"kind"`
	Key   string `json:"key"`
	Field string `json:"field,omitzero"`
	Log   string `json:"log,omitzero"`
	Redis string `json:"redis,omitzero"`
}

// CheckResult summarizes a Check.
type CheckResult struct {
	Events      int64
	Values      int64
	Behind      int64 // events that some model had not applied yet
	Differences int64
}

const (
	checkWindowSize   = 2000
	hashScanBatchSize = 200
	// expiryTolerance covers clock skew between cluster nodes and reply latency.
	expiryTolerance = time.Minute
)

// Check compares the live generation of models with the log, and writes nothing. Each shard is compared as
// of its own cursor, so lag is not a difference. Calls of onDifference are serialized.
//
// The log is scanned backwards through the models' write functions, so the first write found for a value is
// the final one. Only a fingerprint of each value's name is retained, until its shard is complete. One
// fingerprint per key is retained until the end.
func (r Redis) Check(ctx context.Context, store *eventstore.Store, models []*Model, progress Progress, onDifference func(Difference) error) (*CheckResult, error) {
	c := &check{Redis: r, store: store, onDifference: onDifference, shards: map[parsedKey]*shardCheck{}}
	now, err := r.Client.Time(ctx).Result()
	if err != nil {
		return nil, fmt.Errorf("read from Redis: %w", err)
	}
	c.skew = time.Until(now)
	var byShard [domain.Shards][]*shardCheck
	var maxPositions, minPositions [domain.Shards]int64
	for i, m := range models {
		k, err := r.GetLiveKeyspace(ctx, m)
		if err != nil {
			return nil, fmt.Errorf("read from Redis: %w", err)
		}
		cursors, invalidShards, err := k.loadValidCursors(ctx, store)
		if err != nil {
			return nil, err
		}
		for _, shard := range invalidShards {
			if err := c.reportDifference(Difference{Kind: InvalidCursor, Key: k.FormatCursorKey(shard)}); err != nil {
				return nil, err
			}
		}
		for shard, cursor := range cursors {
			s := &shardCheck{check: c, keyspace: k, shard: shard, startPosition: cursor.Position, scannedPosition: cursor.Position, written: fingerprintSet{}, laterWrites: fingerprintSet{}}
			c.shards[parsedKey{m.Name, k.generation, shard}], byShard[shard] = s, append(byShard[shard], s)
			maxPositions[shard] = max(maxPositions[shard], s.startPosition)
			if i == 0 || s.startPosition < minPositions[shard] {
				minPositions[shard] = s.startPosition
			}
		}
	}
	heads, err := store.ReadHeads(ctx)
	if err != nil {
		return nil, err
	}
	for shard, head := range heads {
		c.report.Events, c.report.Behind = c.report.Events+maxPositions[shard], c.report.Behind+head.Position-minPositions[shard]
	}
	progress(0, c.report.Events)
	err = forEachShard(ctx, func(ctx context.Context, shard int) error {
		return c.compareShard(ctx, byShard[shard], maxPositions[shard], progress)
	})
	if err == nil {
		err = r.scanKeys(ctx, r.KeyPrefix()+":*", func(keys []string) error { return c.findExtraKeys(ctx, keys) })
	}
	return &c.report, err
}

type check struct {
	Redis
	store  *eventstore.Store
	skew   time.Duration // of Redis's clock, by which keys expire
	shards map[parsedKey]*shardCheck

	mu           sync.Mutex
	onDifference func(Difference) error
	report       CheckResult
}

func (c *check) now() time.Time { return time.Now().Add(c.skew) }

func (c *check) reportDifference(d Difference) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Differences++
	return c.onDifference(d)
}

// A shardCheck is the state of the check for one model and one shard.
type shardCheck struct {
	*check
	keyspace *Keyspace
	shard    int

	startPosition   int64          // the cursor when the check began
	written         fingerprintSet // the unexpired keys that events up to startPosition wrote
	scannedPosition int64
	laterWrites     fingerprintSet // written by the events in (startPosition, scannedPosition]

	// These fields are used only while the shard's log is scanned.
	keys       map[string]*keyState
	fields     fingerprintSet
	valueCount int64
}

// A fingerprintSet is a set of hashed entryIDs. A collision can hide a difference, with a probability of
// about 10^-12 for each, but cannot cause a false one.
type fingerprintSet map[uint64]struct{}

type entryID struct {
	key, field string
	kind       entryKind
}

// An entryKind is the aspect of a key that an entryID identifies.
type entryKind byte

const (
	wholeKey    entryKind = iota
	singleValue           // a string, or a field of a hash
	keyExpiry
)

var fingerprintSeed = maphash.MakeSeed()

func (s fingerprintSet) add(n entryID) (added bool) {
	previousSize := len(s)
	s[maphash.Comparable(fingerprintSeed, n)] = struct{}{}
	return len(s) > previousSize
}

func (s fingerprintSet) has(n entryID) bool {
	_, ok := s[maphash.Comparable(fingerprintSeed, n)]
	return ok
}

func (c *check) compareShard(ctx context.Context, models []*shardCheck, through int64, progress Progress) error {
	for _, s := range models {
		s.keys, s.fields = map[string]*keyState{}, fingerprintSet{}
	}
	for ; through > 0; through -= checkWindowSize {
		after := max(0, through-checkWindowSize)
		var window []*eventstore.Event
		err := c.store.Scan(ctx, models[0].shard, after, through, func(events []*eventstore.Event) error {
			window = append(window, events...)
			return nil
		})
		if err != nil {
			return err
		}
		for _, s := range models {
			if err := s.compare(ctx, window[:max(0, min(through, s.startPosition)-after)]); err != nil {
				return err
			}
		}
		progress(through-after, 0)
	}
	for _, s := range models {
		var hashes []string
		for key, state := range s.keys {
			if state.isHash {
				hashes = append(hashes, key)
			}
		}
		for keys := range slices.Chunk(hashes, hashScanBatchSize) {
			if err := s.findExtraFields(ctx, keys); err != nil {
				return err
			}
		}
		c.mu.Lock()
		s.keys, s.fields, c.report.Values = nil, nil, c.report.Values+s.valueCount
		c.mu.Unlock()
	}
	return nil
}

// confirmDifferences reports the candidates that are not explained by events applied after the check began.
func (s *shardCheck) confirmDifferences(ctx context.Context, candidates []Difference) error {
	if len(candidates) == 0 {
		return nil
	}
	// The cursor is read after the candidates, so it covers every write that they can reflect.
	now, err := s.keyspace.readCursorAtLeast(ctx, s.shard, s.scannedPosition)
	if err != nil {
		return err
	}
	err = s.store.Scan(ctx, s.shard, s.scannedPosition, now.Position, func(events []*eventstore.Event) error {
		operations, err := s.keyspace.listOperations(s.shard, events)
		for _, o := range operations {
			o.addFingerprints(s.laterWrites)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.scannedPosition = now.Position
	for _, d := range slices.DeleteFunc(candidates, s.isExplained) {
		if err := s.reportDifference(d); err != nil {
			return err
		}
	}
	return nil
}

func (s *shardCheck) isExplained(d Difference) bool {
	value, expiry := s.laterWrites.has(entryID{d.Key, d.Field, singleValue}), s.laterWrites.has(entryID{d.Key, "", keyExpiry})
	switch {
	case d.Kind == WrongExpiry:
		return expiry
	case d.Kind == Missing:
		return value || expiry // a projector that is a day behind removes keys as it catches up
	case d.Kind == Extra && d.Field == "":
		return s.laterWrites.has(entryID{d.Key, "", wholeKey})
	}
	return value
}

// findExtraKeys reports the keys that the log never wrote or that should have expired.
func (c *check) findExtraKeys(ctx context.Context, keys []string) error {
	candidates := map[*shardCheck][]Difference{}
	for _, key := range keys {
		p, ok := c.parseKey(key)
		switch s := c.shards[p]; {
		case !ok || s == nil || key == s.keyspace.FormatCursorKey(s.shard) || s.keyspace.isTicketsKey(s.shard, key):
		case s.written.add(entryID{key, "", wholeKey}): // recorded because SCAN may return a key twice
			candidates[s] = append(candidates[s], Difference{Kind: Extra, Key: key})
		}
	}
	for s, shardCandidates := range candidates {
		if err := s.confirmDifferences(ctx, shardCandidates); err != nil {
			return err
		}
	}
	return nil
}

// findExtraFields reports the hash fields of keys that the log never wrote.
func (s *shardCheck) findExtraFields(ctx context.Context, keys []string) error {
	pipe, pages := s.Client.Pipeline(), make([]*redis.ScanCmd, len(keys))
	for i, key := range keys {
		pages[i] = pipe.HScan(ctx, key, 0, "", 100)
	}
	if err := executeReads(ctx, pipe); err != nil {
		return err
	}
	var candidates []Difference
	for i, key := range keys {
		for page := pages[i]; !isWrongTypeError(page.Err()); {
			pairs, next, err := page.Result()
			if err != nil {
				return fmt.Errorf("read from Redis: %w", err)
			}
			for pair := range slices.Chunk(pairs, 2) {
				if s.fields.add(entryID{key, pair[0], singleValue}) {
					candidates = append(candidates, Difference{Kind: Extra, Key: key, Field: pair[0], Redis: pair[1]})
				}
			}
			if next == 0 {
				break
			}
			page = s.Client.HScan(ctx, key, next, "", 2000)
		}
	}
	return s.confirmDifferences(ctx, candidates)
}

func isWrongTypeError(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "WRONGTYPE")
}

// executeReads runs a pipeline of reads. A missing key or a WRONGTYPE reply is not an error.
func executeReads(ctx context.Context, pipe redis.Pipeliner) error {
	replies, _ := pipe.Exec(ctx) // each reply holds its own error
	for _, reply := range replies {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) && !isWrongTypeError(err) {
			return fmt.Errorf("read from Redis: %w", err)
		}
	}
	return nil
}
