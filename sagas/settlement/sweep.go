package settlement

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxSweepCatchUpDays bounds the missed days that are swept. Enabling the option again after a year must not
// withdraw every user's whole balance.
const maxSweepCatchUpDays = 31

// planNextSweep returns the sweep that follows the last one, and whether it is due in this run.
func (r *settlementRun) planNextSweep() (domain.SweepStarted, bool) {
	calendar, lastSweep := &r.config.Calendar, r.state.Sweep
	nextSweep := domain.SweepStarted{Day: r.lastDay, From: lastSweep.Until}
	if lastSweep.Day != 0 {
		// After a change of zone or cut-off, the next day may have ended within the last sweep.
		nextSweep.Day = max(calendar.getAdjacentBusinessDay(lastSweep.Day, 1), calendar.GetBusinessDay(lastSweep.Until))
	}
	if earliestDay := calendar.GetBusinessDay(r.now.AddDate(0, 0, -maxSweepCatchUpDays)); lastSweep.Day == 0 || nextSweep.Day < earliestDay {
		nextSweep.Day = max(nextSweep.Day, earliestDay)
		if start := calendar.GetCutOff(calendar.getAdjacentBusinessDay(nextSweep.Day, -1)); start.After(nextSweep.From) {
			nextSweep.From = start.UTC()
		}
	}
	nextSweep.Until = r.getDayEnd(nextSweep.Day).UTC()
	return nextSweep, r.config.Sweep && nextSweep.Day <= r.lastDay && nextSweep.From.Before(nextSweep.Until)
}

// finishSweep requests the withdrawals of the open sweep. It returns the event that opens a batch for them or, if
// all of them are batched, the event that finishes the sweep.
func (r *settlementRun) finishSweep(ctx context.Context) (domain.Event, error) {
	sweep := r.state.Sweep
	if r.sweptDay != sweep.Day {
		databases := r.listShardDatabases()
		if err := r.store.ForEachDatabase(func(db *eventstore.Database) error { return r.sweepDatabase(ctx, db) }); err != nil {
			return nil, err
		}
		if r.listShardDatabases() != databases { // a shard may have moved to a database whose scan had already passed its users
			return nil, commands.ErrVersionConflict
		}
		r.sweptDay = sweep.Day
	}
	heads, err := r.commands.ReadWatermarks(ctx)
	if err != nil {
		return nil, err
	}
	batch := r.planBatch(max(sweep.Day, r.state.Day), sweep.Until, heads)
	oldest, err := r.findOldestUnbatched(ctx, &heads, batch.IncludesWithdrawal)
	if oldest.IsZero() {
		return domain.SweepFinished{Day: sweep.Day}, err
	}
	return batch, err
}

func (r *settlementRun) listShardDatabases() (databases [domain.Shards]*eventstore.Database) {
	for shard := range databases {
		databases[shard] = r.store.GetShardDatabase(shard)
	}
	return databases
}

func (r *settlementRun) sweepDatabase(ctx context.Context, db *eventstore.Database) error {
	for after := (eventstore.PageCursor{}); ; {
		users, last, err := db.ListDestinationOwners(ctx, after, pageSize)
		if err != nil || len(users) == 0 {
			return err
		}
		winnings, err := r.listWinnings(ctx, db, users)
		if err != nil {
			return err
		}
		if err := r.commands.SweepWinnings(ctx, r.metadata, r.state.Sweep.Day, winnings); err != nil {
			return err
		}
		r.onProgress(len(users))
		after = last
	}
}

// listWinnings reads only the accounts that have a saved destination and an event since the start of the sweep
// period.
func (r *settlementRun) listWinnings(ctx context.Context, db *eventstore.Database, users []domain.UserID) ([]commands.Winnings, error) {
	var load eventstore.Load
	var shards []int
	for _, user := range users {
		shards = append(shards, user.Shard())
		load.Last = append(load.Last, eventstore.FormatAccountStream(user), eventstore.FormatDestinationStream(user))
	}
	if err := db.Load(ctx, shards, &load); err != nil {
		return nil, err
	}
	var destinationEvents []*eventstore.Event
	for _, user := range users {
		if account := load.LastByStream[eventstore.FormatAccountStream(user)]; account != nil && !account.At.Before(r.state.Sweep.From) {
			destinationEvents = append(destinationEvents, load.LastByStream[eventstore.FormatDestinationStream(user)])
		}
	}
	destinations, err := db.ReadSavedDestinations(ctx, destinationEvents...)
	if err != nil {
		return nil, err
	}
	var winnings []commands.Winnings
	for _, user := range users {
		stream := eventstore.FormatDestinationStream(user)
		if destination, ok := destinations[stream]; ok {
			winnings = append(winnings, commands.Winnings{User: user, Destination: destination, Version: load.LastByStream[stream].Version})
		}
	}
	accounts, ctx := errgroup.WithContext(ctx)
	accounts.SetLimit(shardConcurrency)
	for i := range winnings {
		accounts.Go(func() (err error) {
			winnings[i].Amount, err = r.sumWinnings(ctx, winnings[i].User)
			return err
		})
	}
	return winnings, accounts.Wait()
}

// sumWinnings sums the cash paid to user in the sweep period. It stops at the first event before that period.
func (r *settlementRun) sumWinnings(ctx context.Context, user domain.UserID) (sum int64, err error) {
	page := eventstore.StreamPageQuery{Shard: user.Shard(), Stream: eventstore.FormatAccountStream(user), NewestFirst: true, Limit: 16}
	for page.From != 1 {
		events, err := r.store.ReadPage(ctx, page)
		if err != nil || len(events) == 0 {
			return sum, err
		}
		for _, e := range events {
			if e.At.Before(r.state.Sweep.From) {
				return sum, nil
			}
			if e.Type != (domain.WinnerNotified{}).Type() || !e.At.Before(r.state.Sweep.Until) {
				continue
			}
			payout, err := eventstore.DecodePayloadAs[domain.WinnerNotified](e)
			if err != nil {
				return 0, err
			}
			if payout.Currency == r.config.WithdrawalPolicy.Currency && payout.CouponExpiresAt.IsZero() {
				sum += payout.Amount
			}
		}
		page.From = events[len(events)-1].Version
		page.Limit = min(4*page.Limit, pageSize)
	}
	return sum, nil
}
