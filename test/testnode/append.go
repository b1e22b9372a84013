package testnode

import (
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// AppendEvent writes one event to the log without a command, as an earlier release would have. build
// receives the event with its shard, stream, version and time, and the stream's last event or nil.
func (c *Cluster) AppendEvent(shard int, stream string, build func(e, last *eventstore.Event)) {
	c.t.Helper()
	require.NoError(c.t, testenv.RetryTransient(func() error { return c.TryAppendEvent(shard, stream, build) }))
}

// TryAppendEvent makes one attempt of AppendEvent, and returns its error.
func (c *Cluster) TryAppendEvent(shard int, stream string, build func(e, last *eventstore.Event)) error {
	ctx := c.t.Context()
	appender := c.Store.GetShardDatabase(shard).NewAppender()
	load := eventstore.Load{Last: []string{stream}}
	if err := appender.Begin(ctx, []int{shard}, &load); err != nil {
		return err
	}
	defer appender.End(ctx)
	e := &eventstore.Event{Shard: shard, Stream: stream, Version: 1, At: appender.Now(shard), Actor: "test"}
	last := load.LastByStream[stream]
	if last != nil {
		e.Version = last.Version + 1
	}
	build(e, last)
	appender.Append(e)
	return appender.Commit(ctx)
}
