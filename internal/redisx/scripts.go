package redisx

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A Call is one run of a script. On a cluster its keys must share a hash slot.
type Call struct {
	Script *redis.Script
	Keys   []string
	Args   []any
	Reply  *redis.Cmd // set by RunScripts; holds this call's result or error
}

// RunScripts makes all calls in one pipeline and sets each Reply. A call whose script the server has not
// cached (after a restart, a failover or SCRIPT FLUSH) is sent again with its source, so it may run
// after calls that follow it in the list. After a lost reply go-redis repeats the whole pipeline:
// scripts must be idempotent.
func RunScripts(ctx context.Context, client redis.UniversalClient, calls []*Call) {
	sendPipeline(ctx, client, calls, (*redis.Script).EvalSha)
	var uncachedCalls []*Call
	for _, c := range calls {
		if err := c.Reply.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			uncachedCalls = append(uncachedCalls, c)
		}
	}
	// EVAL reaches exactly the node that lacks the script, and leaves it cached there.
	sendPipeline(ctx, client, uncachedCalls, (*redis.Script).Eval)
}

type evalFunc func(*redis.Script, context.Context, redis.Scripter, []string, ...any) *redis.Cmd

func sendPipeline(ctx context.Context, client redis.UniversalClient, calls []*Call, eval evalFunc) {
	if len(calls) == 0 {
		return
	}
	pipe := client.Pipeline()
	for _, c := range calls {
		c.Reply = eval(c.Script, ctx, pipe, c.Keys, c.Args...)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		for _, c := range calls {
			// A call that was never sent must not look like an empty success.
			if c.Reply.Err() == nil && c.Reply.Val() == nil {
				c.Reply.SetErr(err)
			}
		}
	}
}
