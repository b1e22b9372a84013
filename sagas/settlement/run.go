package settlement

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// shardConcurrency is the number of shards that are processed concurrently. It keeps the committers busy and is
// far too low to fill a command queue.
const shardConcurrency = 4

// An OpenDayError rejects the settlement of a day before its cut-off. It wraps domain.ErrInvalid.
type OpenDayError struct{ error }

func (e OpenDayError) Unwrap() error { return e.error }

// A settlementRun settles every business day up to and including lastDay.
type settlementRun struct {
	*Service
	config   Config
	metadata commands.Metadata
	now      time.Time
	lastDay  domain.Day

	state         domain.Settlement
	version       int64
	sweptDay      domain.Day // the day of the last sweep whose accounts this run has processed
	sealedBatches []domain.BatchID
}

// Run settles day and every earlier day that is unsettled, and returns the batches that it sealed. Day 0 means the
// latest day whose cut-off has passed. If early is set, Run settles the withdrawals so far of the day that is
// still open, and later withdrawals form another batch.
func (s *Service) Run(ctx context.Context, metadata commands.Metadata, day domain.Day, early bool) ([]domain.BatchID, error) {
	if err := s.store.CheckOutbound(ctx); err != nil {
		return nil, err
	}
	now, err := s.commands.ReadLedgerTime(ctx)
	if err != nil {
		return nil, err
	}
	r := &settlementRun{Service: s, metadata: metadata, now: now}
	if r.config, err = NewConfig(s.commands.Settings(), s.commands.Zone()); err != nil {
		return nil, err
	}
	if r.lastDay, err = r.config.Calendar.resolveLastDay(day, early, now); err != nil {
		return nil, err
	}
	for {
		switch done, err := r.executeStep(ctx); {
		case errors.Is(err, commands.ErrVersionConflict):
		case done, err != nil:
			return r.sealedBatches, err
		}
	}
}

func (c *Calendar) resolveLastDay(day domain.Day, early bool, now time.Time) (domain.Day, error) {
	openDay := c.GetBusinessDay(now)
	switch {
	case day == 0 && early:
		return openDay, nil
	case day == 0:
		return c.getAdjacentBusinessDay(openDay, -1), nil
	case !c.isBusinessDay(day):
		return 0, domain.ErrInvalid.WithDetailf("%s is not a business day: its withdrawals belong to %s", FormatDay(day), FormatDay(c.getAdjacentBusinessDay(day, 1)))
	case day > openDay:
		return 0, domain.ErrInvalid.WithDetailf("%s is in the future", FormatDay(day))
	case day == openDay && !early:
		return 0, OpenDayError{domain.ErrInvalid.WithDetailf("%s is open until %s", FormatDay(day), c.GetCutOff(day).Format(time.RFC3339))}
	}
	return day, nil
}

// executeStep reads the settlement state and appends the next event. It first completes a batch or sweep that
// another run started, so work interrupted by a crash is resumed by the next run.
func (r *settlementRun) executeStep(ctx context.Context) (done bool, err error) {
	if r.store.IsHeld() {
		return false, eventstore.ErrHeld
	}
	load := eventstore.Load{Last: []string{eventstore.SettlementStream}}
	if err := loadFromShard(ctx, r.store, eventstore.SettlementShard, &load); err != nil {
		return false, err
	}
	r.state = domain.Settlement{}
	r.version = 0
	if last := load.LastByStream[eventstore.SettlementStream]; last != nil {
		if err := last.DecodeState(&r.state); err != nil {
			return false, err
		}
		r.version = last.Version
	}
	var event domain.Event
	switch {
	case r.state.Open != nil:
		event, err = r.fillBatch(ctx, r.state.Open)
	case r.state.Sweeping:
		event, err = r.finishSweep(ctx)
	default:
		event, err = r.planNextEvent(ctx)
	}
	if err != nil || event == nil {
		return true, err
	}
	err = r.commands.AdvanceSettlement(ctx, r.metadata, r.version, r.state, event)
	if sealed, ok := event.(domain.BatchSealed); ok && err == nil {
		r.sealedBatches = append(r.sealedBatches, sealed.Batch)
	}
	return false, err
}

// getDayEnd returns the earlier of day's cut-off and the start time of this run.
func (r *settlementRun) getDayEnd(day domain.Day) time.Time {
	if cutOff := r.config.Calendar.GetCutOff(day); cutOff.Before(r.now) {
		return cutOff
	}
	return r.now
}

// planNextEvent returns the event that starts the oldest sweep or batch that is due, or nil. A day without
// withdrawals has no batch.
func (r *settlementRun) planNextEvent(ctx context.Context) (domain.Event, error) {
	var ends domain.ShardWatermarks
	for shard := range ends {
		ends[shard] = r.getDayEnd(r.lastDay).UnixMicro() - 1
	}
	oldest, err := r.findOldestUnbatched(ctx, &ends, func(domain.WithdrawalRequested) bool { return true })
	if err != nil {
		return nil, err
	}
	day := r.lastDay
	if !oldest.IsZero() {
		day = max(r.config.Calendar.GetBusinessDay(oldest), r.state.Day)
	}
	if sweep, due := r.planNextSweep(); due && sweep.Day <= day {
		return sweep, nil
	}
	if oldest.IsZero() {
		return nil, nil
	}
	// A run with a different calendar may have started a later day. Batch days never decrease, so the withdrawals that
	// are due are assigned to that day.
	heads, err := r.commands.ReadWatermarks(ctx)
	return r.planBatch(day, r.getDayEnd(min(day, r.lastDay)), heads), err
}

// planBatch returns the batch that would follow for day, bound to the configured channel.
func (r *settlementRun) planBatch(day domain.Day, until time.Time, heads domain.ShardWatermarks) domain.BatchOpened {
	batch := r.state.NextBatch(day, r.config.Channel, until, heads)
	if batch.Channel == domain.ChannelHTTP {
		batch.Provider = r.config.Provider
	}
	return batch
}

// scanWithdrawals calls visit with each page of shard's withdrawals after the last sealed batch, up to end.
func (r *settlementRun) scanWithdrawals(ctx context.Context, shard int, end int64, visit func([]domain.WithdrawalRequested) (hasMore bool, err error)) error {
	for after := time.UnixMicro(r.state.BatchedThrough[shard]); ; {
		events, err := r.store.ListWithdrawalsBetween(ctx, shard, after, time.UnixMicro(end), pageSize)
		if err != nil || len(events) == 0 {
			return err
		}
		page, err := decodePayloads[domain.WithdrawalRequested](events)
		if err != nil {
			return err
		}
		if hasMore, err := visit(page); err != nil || !hasMore || len(events) < pageSize {
			return err
		}
		after = events[len(events)-1].At
	}
}

// findOldestUnbatched returns the request time of the oldest unbatched withdrawal up to ends for which matches
// returns true, or the zero time if there is none.
func (r *settlementRun) findOldestUnbatched(ctx context.Context, ends *domain.ShardWatermarks, matches func(domain.WithdrawalRequested) bool) (oldest time.Time, err error) {
	for shard, end := range ends {
		if !oldest.IsZero() {
			end = min(end, oldest.UnixMicro())
		}
		err := r.scanWithdrawals(ctx, shard, end, func(page []domain.WithdrawalRequested) (bool, error) {
			page = slices.DeleteFunc(page, func(w domain.WithdrawalRequested) bool { return !matches(w) })
			var load eventstore.Load
			for _, w := range page {
				load.Keys = append(load.Keys, eventstore.FormatTransferKey(w.ID))
			}
			if err := loadFromShard(ctx, r.store, shard, &load); err != nil {
				return false, err
			}
			i := slices.IndexFunc(load.Keys, func(key string) bool { return load.EventsByKey[key] == nil })
			if i >= 0 {
				oldest = page[i].RequestedAt
			}
			return i < 0, nil
		})
		if err != nil {
			return oldest, err
		}
	}
	return oldest, nil
}

// fillBatch adds every withdrawal that batch includes, and returns the event that seals the batch.
func (r *settlementRun) fillBatch(ctx context.Context, batch *domain.BatchOpened) (domain.Event, error) {
	var mu sync.Mutex
	sealedEvent := domain.BatchSealed{Batch: batch.Batch}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(shardConcurrency)
	for shard, head := range batch.Heads {
		group.Go(func() error {
			return r.scanWithdrawals(ctx, shard, head, func(page []domain.WithdrawalRequested) (bool, error) {
				included := make([]domain.Withdrawal, 0, len(page))
				for _, w := range page {
					if batch.IncludesWithdrawal(w) {
						included = append(included, w.Withdrawal)
					}
				}
				batched, err := r.commands.FillBatch(ctx, r.metadata, batch, shard, included)
				mu.Lock()
				defer mu.Unlock()
				for _, w := range batched {
					sealedEvent.Totals.Add(w)
				}
				r.onProgress(len(batched))
				return true, err
			})
		})
	}
	err := group.Wait()
	slices.SortFunc(sealedEvent.Totals, func(a, b domain.Total) int { return strings.Compare(string(a.Currency), string(b.Currency)) })
	return sealedEvent, err
}
