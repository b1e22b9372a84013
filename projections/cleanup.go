package projections

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
)

// scanKeys calls visit with each page of matching keys, from every master of a cluster. Calls are
// serialized.
func (r Redis) scanKeys(ctx context.Context, match string, visit func(keys []string) error) error {
	var visitMutex sync.Mutex
	return redisx.ForEachMaster(ctx, r.Client, func(_ string, node redis.UniversalClient) error {
		visitMutex.Lock()
		defer visitMutex.Unlock()
		for next := uint64(0); ; {
			keys, after, err := node.Scan(ctx, next, match, 2000).Result()
			if err == nil && len(keys) > 0 {
				err = visit(keys)
			}
			next = after
			if err != nil || next == 0 {
				return err
			}
		}
	})
}

// A parsedKey holds the components of a read model key's prefix.
type parsedKey struct {
	model      string
	generation int64
	shard      int
}

func (r Redis) parseKey(key string) (p parsedKey, ok bool) {
	_, afterHistory, _ := strings.Cut(strings.TrimPrefix(key, r.Namespace+":"), ":")
	parts := strings.SplitN(afterHistory, ":", 4)
	if len(parts) < 4 {
		return p, false
	}
	generation, errGeneration := strconv.ParseInt(parts[1], 10, 64)
	shard, errShard := strconv.ParseUint(strings.Trim(parts[2], "{}"), 10, 8)
	return parsedKey{parts[0], generation, int(shard)}, errGeneration == nil && errShard == nil && shard < domain.Shards
}

// removeStaleGenerations removes every generation of models except the live one and its successor, which a
// rebuild may be writing. It adds the number of removed keys to removed.
func (r Redis) removeStaleGenerations(ctx context.Context, models []*Model, removed *int64) error {
	historyPrefix := r.KeyPrefix()
	err := r.scanKeys(ctx, historyPrefix+":*", func(keys []string) error {
		// The live generation is read after the scan, so that a concurrent switch cannot make new keys appear stale.
		live := map[string]*Keyspace{}
		for _, m := range models {
			var err error
			if live[m.Name], err = r.GetLiveKeyspace(ctx, m); err != nil {
				return err
			}
		}
		bySlot := map[parsedKey][]string{}
		for _, key := range keys {
			p, ok := r.parseKey(key)
			k := live[p.model]
			if !ok || k == nil || p.generation == k.generation || p.generation == k.generation+1 {
				continue
			}
			if bySlot[p] == nil { // deleting the cursor first disables reads and writes of the remaining keys
				bySlot[p] = []string{formatShardPrefix(historyPrefix, k.model, p.generation, p.shard) + CursorName}
			}
			bySlot[p] = append(bySlot[p], key)
		}
		replies, err := r.Client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, keys := range bySlot {
				pipe.Unlink(ctx, keys...)
			}
			return nil
		})
		for _, reply := range replies {
			*removed += reply.(*redis.IntCmd).Val()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("remove old generations from Redis: %w", err)
	}
	return nil
}

// clearShards removes the keys of shards in one scan. Their cursors are invalid during the scan, so the
// shards are neither read nor written, and an interrupted call is retried.
func (r Redis) clearShards(ctx context.Context, k *Keyspace, shards []int) error {
	if len(shards) == 0 {
		return nil
	}
	each := func(do func(pipe redis.Pipeliner, shard int)) error {
		_, err := r.Client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, shard := range shards {
				do(pipe, shard)
			}
			return nil
		})
		return err
	}
	if err := each(func(pipe redis.Pipeliner, shard int) { pipe.Set(ctx, k.FormatCursorKey(shard), "clearing", 0) }); err != nil {
		return err
	}
	generation, _, _ := strings.Cut(k.Prefixes[0], "{")
	if err := r.scanKeys(ctx, generation+"{*}:?:*", func(keys []string) error {
		var byShard [domain.Shards][]string
		for _, key := range keys {
			if p, ok := r.parseKey(key); ok {
				byShard[p.shard] = append(byShard[p.shard], key)
			}
		}
		return each(func(pipe redis.Pipeliner, shard int) {
			if len(byShard[shard]) > 0 {
				pipe.Unlink(ctx, byShard[shard]...)
			}
		})
	}); err != nil {
		return err
	}
	return each(func(pipe redis.Pipeliner, shard int) { pipe.Del(ctx, k.FormatCursorKey(shard)) })
}
