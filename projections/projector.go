package projections

import (
	"context"
	_ "embed"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
)

//go:embed apply.lua
var applySource string

var applyScript = redis.NewScript(applySource)

// NewSinks returns one consumer sink for each read model.
func (r Redis) NewSinks() []bus.Sink {
	var sinks []bus.Sink
	for _, m := range Models {
		sinks = append(sinks, &projector{redis: r, Keyspace: r.getGenerationKeyspace(m, 0)})
	}
	return sinks
}

// A projector writes to the generation that was live when it last read its cursors.
type projector struct {
	redis Redis
	*Keyspace
}

func (p *projector) ReadCursors(ctx context.Context) (map[int]eventstore.Cursor, error) {
	live, err := p.redis.GetLiveKeyspace(ctx, p.model)
	if err != nil {
		return nil, err
	}
	p.Keyspace = live
	return p.LoadCursors(ctx)
}

func (p *projector) Apply(ctx context.Context, batches []*bus.EventBatch) { p.apply(ctx, batches) }

// Reset clears shards, unless their cursors prove that the log lost events. In that case the history ID
// changes, and the read models are built under new keys.
func (p *projector) Reset(ctx context.Context, shards []int) error {
	if err := p.redis.ReportCursors(ctx, p.history); err != nil || p.history != p.redis.Store.History() {
		return err
	}
	return p.redis.clearShards(ctx, p.Keyspace, shards)
}

// apply makes one script call for each batch, all in one round trip.
func (k *Keyspace) apply(ctx context.Context, batches []*bus.EventBatch) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var calls []*redisx.Call
	var submitted []*bus.EventBatch
	for _, batch := range batches {
		var operations []operation
		operations, batch.Err = k.model.project(batch.Events)
		if batch.Err == nil {
			calls, submitted = append(calls, k.encodeCall(batch, operations)), append(submitted, batch)
		}
	}
	redisx.RunScripts(ctx, k.client, calls)
	for i, batch := range submitted {
		var applied bool
		if applied, batch.Err = calls[i].Reply.Bool(); batch.Err == nil && !applied {
			batch.Err = bus.ErrCursorMoved
		}
	}
}

// maxCommandValues keeps the arguments of one command within the Lua stack. It is even, so no pair is split.
const maxCommandValues = 2000

// encodeCall returns the call of apply.lua that executes the operations of batch.
func (k *Keyspace) encodeCall(batch *bus.EventBatch, operations []operation) *redisx.Call {
	call := &redisx.Call{Script: applyScript, Keys: []string{k.FormatCursorKey(batch.Shard)}, Args: []any{formatCursor(batch.From), formatCursor(batch.To())}}
	addCommand := func(command string, args ...any) {
		for chunk := range slices.Chunk(args, maxCommandValues) {
			call.Args = append(append(call.Args, command, len(call.Keys), len(chunk)), chunk...)
		}
	}
	for _, o := range operations {
		call.Keys = append(call.Keys, k.Prefixes[batch.Shard]+o.key)
		switch o.kind {
		case setString:
			addCommand("SET", o.values[1], "PXAT", o.expiresAt.UnixMilli())
		case setFields:
			addCommand("HSET", o.values...)
		case setExpiry:
			addCommand("PEXPIREAT", o.expiresAt.UnixMilli())
		case removeTickets:
			addCommand("ZREM", o.values...)
		}
	}
	return call
}
