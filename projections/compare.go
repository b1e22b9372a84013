package projections

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// listOperations returns the model's operations for events with full keys, except those on grab tickets.
func (k *Keyspace) listOperations(shard int, events []*eventstore.Event) ([]operation, error) {
	operations, err := k.model.project(events)
	for i := range operations {
		operations[i].key = k.Prefixes[shard] + operations[i].key
	}
	return slices.DeleteFunc(operations, func(o operation) bool { return o.kind == removeTickets }), err
}

// isTicketsKey reports whether key holds grab tickets, which are not derived from the log.
func (k *Keyspace) isTicketsKey(shard int, key string) bool {
	return strings.HasPrefix(strings.TrimPrefix(key, k.Prefixes[shard]), FormatTicketsKey(""))
}

// formatArgument returns an argument as Redis stores it.
func formatArgument(argument any) string {
	switch a := argument.(type) {
	case string:
		return a
	case []byte:
		return string(a)
	}
	return fmt.Sprint(argument)
}

func (o *operation) addFingerprints(s fingerprintSet) {
	s.add(entryID{o.key, "", wholeKey})
	if !o.expiresAt.IsZero() {
		s.add(entryID{o.key, "", keyExpiry})
	}
	for i := 0; i < len(o.values); i += 2 {
		s.add(entryID{o.key, formatArgument(o.values[i]), singleValue})
	}
}

// A keyState tracks a key during the backward scan of the log. A model sets a key's expiry with its last
// write, or never.
type keyState struct {
	expiresAt     time.Time
	isHash        bool // the log writes hash fields to it
	expiryChecked bool // its expiry has been compared
	resolved      bool // it has expired, or the whole key has been reported
}

// A keyQuery reads values of one key from Redis and holds their expected values.
type keyQuery struct {
	*operation
	state            *keyState
	fields, expected []string

	text       *redis.StringCmd
	hashValues *redis.SliceCmd
	ttl        *redis.DurationCmd
}

// compare checks the values that events write, except those that later events overwrite.
func (s *shardCheck) compare(ctx context.Context, events []*eventstore.Event) error {
	operations, err := s.keyspace.listOperations(s.shard, events)
	if err != nil {
		return err
	}
	var keyQueries []*keyQuery
	pipe, requestedAt := s.Client.Pipeline(), s.now()
	for i := range slices.Backward(operations) {
		q := s.buildQuery(&operations[i], requestedAt)
		if q == nil {
			continue
		}
		if q.kind == setFields {
			q.hashValues = pipe.HMGet(ctx, q.key, q.fields...)
		} else {
			q.text = pipe.Get(ctx, q.key)
		}
		q.ttl = pipe.PTTL(ctx, q.key)
		keyQueries = append(keyQueries, q)
		s.valueCount += int64(len(q.fields))
	}
	if err := executeReads(ctx, pipe); err != nil {
		return err
	}
	var candidates []Difference
	repliedAt := s.now()
	for _, q := range keyQueries {
		candidates = append(candidates, q.findDifferences(requestedAt, repliedAt)...)
	}
	return s.confirmDifferences(ctx, candidates)
}

// buildQuery returns nil if everything that o writes has expired or been overwritten.
func (s *shardCheck) buildQuery(o *operation, now time.Time) *keyQuery {
	state := s.keys[o.key]
	if state == nil {
		state = &keyState{expiresAt: o.expiresAt}
		s.keys[o.key] = state
	}
	if !s.written.has(entryID{o.key, "", wholeKey}) && !state.expiresAt.IsZero() && state.expiresAt.Before(now.Add(-expiryTolerance)) {
		return nil
	}
	q := &keyQuery{operation: o, state: state}
	for i := len(o.values) - 2; i >= 0; i -= 2 {
		if field := formatArgument(o.values[i]); s.fields.add(entryID{o.key, field, singleValue}) {
			q.fields, q.expected = append(q.fields, field), append(q.expected, formatArgument(o.values[i+1]))
		}
	}
	if len(o.values) > 0 {
		s.written.add(entryID{o.key, "", wholeKey})
	}
	if len(q.fields) == 0 {
		return nil
	}
	state.isHash = o.kind == setFields
	return q
}

// PTTL returns these values for a key without a TTL and for a missing key.
const (
	ttlNoExpiry = -1
	ttlAbsent   = -2
)

// findDifferences compares the expected values with a reply that Redis produced between requestedAt and
// repliedAt.
func (q *keyQuery) findDifferences(requestedAt, repliedAt time.Time) (candidates []Difference) {
	state, ttl := q.state, q.ttl.Val()
	var actual []any
	var err error
	if q.kind == setFields {
		actual, err = q.hashValues.Result()
	} else if actual, err = []any{nil}, q.text.Err(); err == nil {
		actual[0] = q.text.Val()
	}
	switch {
	case state.resolved:
		return nil
	case isWrongTypeError(err):
		state.resolved = true
		return []Difference{{Kind: Wrong, Key: q.key, Redis: "a key of another type"}}
	case ttl == ttlAbsent:
		state.resolved = true
		if !state.expiresAt.IsZero() && state.expiresAt.Before(repliedAt.Add(expiryTolerance)) {
			return nil
		}
		return []Difference{{Kind: Missing, Key: q.key}}
	}
	for i, field := range q.fields {
		if text, found := actual[i].(string); !found {
			candidates = append(candidates, Difference{Kind: Missing, Key: q.key, Field: field, Log: q.expected[i]})
		} else if text != q.expected[i] {
			candidates = append(candidates, Difference{Kind: Wrong, Key: q.key, Field: field, Log: q.expected[i], Redis: text})
		}
	}
	var expires time.Time
	if ttl != ttlNoExpiry {
		expires = requestedAt.Add(ttl)
	}
	if !state.expiryChecked && expires.Sub(state.expiresAt).Abs() > repliedAt.Sub(requestedAt)+expiryTolerance {
		candidates = append(candidates, Difference{Kind: WrongExpiry, Key: q.key, Log: formatExpiry(state.expiresAt), Redis: formatExpiry(expires)})
	}
	state.expiryChecked = true
	return candidates
}

func formatExpiry(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return t.UTC().Format(time.RFC3339)
}
