package queries

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/projections"
)

// A freshnessView is the result of the last freshness check. A model without an entry must not be read from
// Redis.
type freshnessView map[*projections.Model]*modelView

type modelView struct {
	*projections.Keyspace
	usable      [domain.Shards]bool  // the shard's cursor matches the log
	minPosition [domain.Shards]int64 // the position that the shard must have reached
}

// Run checks the freshness of Redis periodically until ctx ends.
func (r *Reader) Run(ctx context.Context) {
	errorLogger := loop.ThrottledErrorLogger{Log: r.log, Message: "cannot compare Redis with the log"}
	var s freshnessState
	markFirstCheckDone := sync.OnceFunc(func() { close(r.firstCheckDone) })
	for {
		errorLogger.LogError(ctx, r.checkFreshness(ctx, &s))
		markFirstCheckDone()
		if !loop.SleepContext(ctx, freshnessInterval, nil) {
			return
		}
	}
}

// Lag returns how many events the slowest model was behind at the last freshness check that reached Redis.
func (r *Reader) Lag() int64 { return r.lag.Load() }

// freshnessState retains the last results from Postgres, so that Redis can serve reads during a Postgres
// outage.
type freshnessState struct {
	heads        [domain.Shards][]int64 // from the most recent checks, oldest first
	validCursors map[*projections.Model]*[domain.Shards]bool
}

func (r *Reader) checkFreshness(ctx context.Context, s *freshnessState) error {
	runWithTimeout := func(query func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		return query(ctx)
	}
	errs := []error{runWithTimeout(func(ctx context.Context) error {
		heads, err := r.store.ReadHeads(ctx)
		for shard, head := range heads {
			recent := append(s.heads[shard], head.Position)
			s.heads[shard] = recent[max(0, len(recent)-maxLagIntervals):]
		}
		return err
	})}
	if s.validCursors == nil {
		s.validCursors = map[*projections.Model]*[domain.Shards]bool{}
	}
	next, lag := freshnessView{}, int64(-1)
	for _, m := range projections.Models {
		s.validCursors[m] = cmp.Or(s.validCursors[m], &[domain.Shards]bool{})
		errs = append(errs, runWithTimeout(func(ctx context.Context) error {
			live, err := r.redis.GetLiveKeyspace(ctx, m)
			if err != nil {
				return err
			}
			cursors, redisErr := live.LoadCursors(ctx)
			validCursors, err := r.store.VerifyCursors(ctx, cursors)
			for shard, isValid := range validCursors {
				s.validCursors[m][shard] = isValid
			}
			v := &modelView{Keyspace: live}
			var behind int64
			for shard, cursor := range cursors {
				if recent := s.heads[shard]; len(recent) > 0 {
					v.usable[shard], v.minPosition[shard] = s.validCursors[m][shard], recent[0]
					behind += max(0, recent[len(recent)-1]-cursor.Position)
				}
			}
			lag = max(lag, behind)
			next[m] = v
			return errors.Join(redisErr, err)
		}))
	}
	r.view.Store(&next)
	if lag >= 0 {
		r.lag.Store(lag)
	}
	return errors.Join(errs...)
}
