// Package projections maintains the read models in Redis: it applies events, rebuilds the models and
// compares them with the log. A model stores its cursor with its data, so it never applies an event twice.
package projections

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// GenerationPollInterval is how often a reader must look up the live generation. A rebuild keeps the
// previous generation for a few of these intervals.
const GenerationPollInterval = 500 * time.Millisecond

// Redis identifies the Redis client and key prefix of one deployment's read models.
type Redis struct {
	Client redis.UniversalClient
	// Namespace starts every key.
	Namespace string
	// Store's history follows the namespace in every key, so that no other ledger, and no restored
	// copy of this one, reads or writes the same keys.
	Store *eventstore.Store
}

// KeyPrefix starts the keys of the ledger's current history.
func (r Redis) KeyPrefix() string { return r.formatHistoryPrefix(r.Store.History()) }

func (r Redis) formatHistoryPrefix(history eventstore.HistoryID) string {
	return fmt.Sprintf("%s:%x.%x", r.Namespace, history.Ledger[:6], history.Epoch)
}

// formatGenerationsKey is a hash from each model's name to its live generation; absent means 0.
func (r Redis) formatGenerationsKey(history eventstore.HistoryID) string {
	return r.formatHistoryPrefix(history) + ":generations"
}

// GetLiveKeyspace returns the keyspace that a model is read from and written to.
func (r Redis) GetLiveKeyspace(ctx context.Context, m *Model) (*Keyspace, error) {
	return r.getHistoryKeyspace(ctx, r.Store.History(), m)
}

func (r Redis) getHistoryKeyspace(ctx context.Context, history eventstore.HistoryID, m *Model) (*Keyspace, error) {
	generation, err := r.Client.HGet(ctx, r.formatGenerationsKey(history), m.Name).Int64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	return r.newKeyspace(history, m, generation), nil
}

// ReportCursors reports the read models' cursors for history to the store, so that it can detect lost
// events.
func (r Redis) ReportCursors(ctx context.Context, history eventstore.HistoryID) error {
	for _, m := range Models {
		live, err := r.getHistoryKeyspace(ctx, history, m)
		if err != nil {
			return err
		}
		cursors, err := live.LoadCursors(ctx)
		if err := errors.Join(err, r.Store.ReportPositions(ctx, "redis", history, cursors)); err != nil {
			return err
		}
	}
	return nil
}

// A Keyspace is one generation of one model. It has its own cursors, so any generation, in any
// state of building or removal, is safe to read.
type Keyspace struct {
	client     redis.UniversalClient
	history    eventstore.HistoryID
	model      *Model
	generation int64
	Prefixes   [domain.Shards]string // the braces keep a shard's keys in one slot of a cluster
}

func (r Redis) getGenerationKeyspace(m *Model, generation int64) *Keyspace {
	return r.newKeyspace(r.Store.History(), m, generation)
}

func (r Redis) newKeyspace(history eventstore.HistoryID, m *Model, generation int64) *Keyspace {
	k := &Keyspace{client: r.Client, history: history, model: m, generation: generation}
	historyPrefix := r.formatHistoryPrefix(history)
	for shard := range k.Prefixes {
		k.Prefixes[shard] = formatShardPrefix(historyPrefix, m, generation, shard)
	}
	return k
}

func formatShardPrefix(historyPrefix string, m *Model, generation int64, shard int) string {
	return fmt.Sprintf("%s:%s:%d:{%d}:", historyPrefix, m.Name, generation, shard)
}

// CursorName is the key of a shard's cursor, relative to the shard's prefix.
const CursorName = "cursor"

// FormatCursorKey returns the full Redis key of a shard's cursor.
func (k *Keyspace) FormatCursorKey(shard int) string { return k.Prefixes[shard] + CursorName }

func formatCursor(c eventstore.Cursor) string {
	if c.Position == 0 {
		return ""
	}
	return strconv.FormatInt(c.Position, 10) + ":" + c.Hash.String()
}

// ParseCursor parses a stored cursor. Malformed text yields position -1, which matches no log, so the shard
// is reset.
func ParseCursor(text string) (c eventstore.Cursor) {
	if text == "" {
		return c
	}
	position, hash, _ := strings.Cut(text, ":")
	c.Position, _ = strconv.ParseInt(position, 10, 64)
	if c.Position < 1 || c.Hash.UnmarshalText([]byte(hash)) != nil {
		return eventstore.Cursor{Position: -1}
	}
	return c
}

// LoadCursors returns the cursors that it could read, and an error if any read failed.
func (k *Keyspace) LoadCursors(ctx context.Context) (cursors map[int]eventstore.Cursor, err error) {
	pipe := k.client.Pipeline()
	var replies [domain.Shards]*redis.SliceCmd
	for shard := range replies {
		replies[shard] = pipe.MGet(ctx, k.FormatCursorKey(shard))
	}
	_, err = pipe.Exec(ctx)
	cursors = make(map[int]eventstore.Cursor, domain.Shards)
	for shard, reply := range replies {
		if values := reply.Val(); reply.Err() == nil && len(values) == 1 {
			text, _ := values[0].(string)
			cursors[shard] = ParseCursor(text)
		}
	}
	return cursors, err
}
