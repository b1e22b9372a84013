package queries

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/projections"
)

// redisTimeout is how long a read waits for Redis before it falls back to the log.
const redisTimeout = 250 * time.Millisecond

// A lookup is one key of a read model: a string, or some fields of a hash.
type lookup struct {
	keyspace *projections.Keyspace
	shard    int
	key      string
	fields   []string
	// shared means that lookups with the same key and field count request the same fields, so they can share a
	// reply.
	shared bool

	cursor, text stringReply
	hash         *redis.SliceCmd
}

// getReadableKeyspace returns the keyspace from which a shard of m may be read, or nil, and the minimum
// cursor position.
func (r *Reader) getReadableKeyspace(m *projections.Model, shard int, token ConsistencyToken) (keyspace *projections.Keyspace, minPosition int64) {
	v := (*r.view.Load())[m]
	if v == nil || !v.usable[shard] || r.bypassRedis.Load() {
		return nil, 0
	}
	return v.Keyspace, max(1, v.minPosition[shard], token[shard])
}

// recordRedisError disables Redis reads until the next freshness check if err is not nil.
func (r *Reader) recordRedisError(err error) {
	if err != nil {
		r.view.Store(&freshnessView{})
	}
}

// lookUp returns the values at key, or false unless Redis has them all as of token or later.
func (r *Reader) lookUp(ctx context.Context, m *projections.Model, token ConsistencyToken, l *lookup) ([]string, bool) {
	var minPosition int64
	if l.keyspace, minPosition = r.getReadableKeyspace(m, l.shard, token); l.keyspace == nil {
		return nil, false
	}
	if r.lookups.Do(ctx, l) != nil {
		return nil, false
	}
	var reply []any
	if l.fields == nil {
		reply = l.text.values()
	} else {
		reply = l.hash.Val()
	}
	cursor, _ := l.cursor.values()[0].(string)
	if len(reply) == 0 || projections.ParseCursor(cursor).Position < minPosition {
		return nil, false
	}
	values := make([]string, len(reply))
	for i, value := range reply {
		var found bool
		if values[i], found = value.(string); !found {
			return nil, false
		}
	}
	r.fromRedis.Inc()
	return values, true
}

// lookUpAll reads cursors and strings with one MGET, or one for each shard's slot on a cluster.
// Hashes follow it, so every value is at least as new as its shard's cursor.
func (r *Reader) lookUpAll(lookups []*lookup) error {
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	type lookupKey struct {
		keyspace          *projections.Keyspace
		shard, fieldCount int
		key               string
	}
	var (
		_, sharded = r.redis.Client.(*redis.ClusterClient)
		gets       [domain.Shards]multiGet
		texts      = make(map[lookupKey]stringReply, len(lookups))
	)
	get := func(p lookupKey) stringReply {
		reply, requested := texts[p]
		if !requested {
			reply.command = &gets[0]
			if sharded {
				reply.command = &gets[p.shard]
			}
			reply.index, reply.command.keys = len(reply.command.keys), append(reply.command.keys, p.keyspace.Prefixes[p.shard]+p.key)
			texts[p] = reply
		}
		return reply
	}
	for _, l := range lookups {
		l.cursor = get(lookupKey{keyspace: l.keyspace, shard: l.shard, key: projections.CursorName})
		if l.fields == nil {
			l.text = get(lookupKey{keyspace: l.keyspace, shard: l.shard, key: l.key})
		}
	}
	pipe := r.redis.Client.Pipeline()
	for i := range gets {
		if g := &gets[i]; len(g.keys) > 0 {
			g.reply = pipe.MGet(ctx, g.keys...)
		}
	}
	hashes := map[lookupKey]*redis.SliceCmd{}
	for _, l := range lookups {
		p := lookupKey{l.keyspace, l.shard, len(l.fields), l.key}
		l.hash = hashes[p]
		if l.fields != nil && l.hash == nil {
			l.hash = pipe.HMGet(ctx, l.keyspace.Prefixes[l.shard]+l.key, l.fields...)
			if l.shared {
				hashes[p] = l.hash
			}
		}
	}
	_, err := pipe.Exec(ctx)
	r.recordRedisError(err)
	return err
}

type multiGet struct {
	keys  []string
	reply *redis.SliceCmd
}

// A stringReply is one key's index in an MGET.
type stringReply struct {
	command *multiGet
	index   int
}

// values holds the one value, which is nil for a missing key.
func (s stringReply) values() []any {
	if all := s.command.reply.Val(); s.index < len(all) {
		return all[s.index : s.index+1]
	}
	return []any{nil}
}
