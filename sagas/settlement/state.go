package settlement

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// This file loads the state on which settlement decides. Package queries builds its views on the same functions.

// withdrawalStates maps withdrawal IDs to their current states.
type withdrawalStates map[domain.WithdrawalID]domain.WithdrawalState

// findWithdrawals looks up ids on any shards. An ID that is not in the event log has no entry in the result.
func findWithdrawals(ctx context.Context, store *eventstore.Store, ids []domain.WithdrawalID) (withdrawalStates, error) {
	idsByDatabase := map[*eventstore.Database][]domain.WithdrawalID{}
	for _, id := range ids {
		if _, ok := id.Serial(); ok {
			db := store.GetShardDatabase(id.Shard())
			idsByDatabase[db] = append(idsByDatabase[db], id)
		}
	}
	states := make(withdrawalStates, len(ids))
	for db, ids := range idsByDatabase {
		if err := states.readFromDatabase(ctx, db, ids); err != nil {
			return nil, err
		}
	}
	return states, nil
}

func (states withdrawalStates) readFromDatabase(ctx context.Context, db *eventstore.Database, ids []domain.WithdrawalID) error {
	var load eventstore.Load
	var shards []int
	for _, id := range ids {
		load.Keys = append(load.Keys, eventstore.FormatTransferKey(id))
		if !slices.Contains(shards, id.Shard()) {
			shards = append(shards, id.Shard())
		}
	}
	if err := db.Load(ctx, shards, &load); err != nil {
		return domain.ErrUnavailable.WithCause(err)
	}
	var unbatched eventstore.Load
	for i, id := range ids {
		history, err := eventstore.DecodeHistory(load.EventsByKey[load.Keys[i]])
		if err != nil {
			return err
		}
		if batched, ok := domain.FindEvent[domain.WithdrawalBatched](history); ok {
			states[id] = history.GetWithdrawal(batched.Withdrawal)
		} else {
			unbatched.Withdrawals = append(unbatched.Withdrawals, id)
		}
	}
	if unbatched.IsEmpty() {
		return nil
	}
	if err := db.Load(ctx, shards, &unbatched); err != nil {
		return domain.ErrUnavailable.WithCause(err)
	}
	for id, e := range unbatched.WithdrawalByID {
		request, err := eventstore.DecodePayloadAs[domain.WithdrawalRequested](e)
		if err != nil {
			return err
		}
		states[id] = domain.History{}.GetWithdrawal(request.Withdrawal)
	}
	return nil
}

// LoadWithdrawals returns the states of ids in the same order. An ID that is not in the event log has the zero state.
func LoadWithdrawals(ctx context.Context, store *eventstore.Store, ids []domain.WithdrawalID) ([]domain.WithdrawalState, error) {
	states, err := findWithdrawals(ctx, store, ids)
	orderedStates := make([]domain.WithdrawalState, len(ids))
	for i, id := range ids {
		orderedStates[i] = states[id]
	}
	return orderedStates, err
}

// The statuses of a batch.
const (
	BatchBuilding = "building" // the batch is not sealed yet
	BatchPaying   = "paying"   // some withdrawals have no outcome
	BatchSettled  = "settled"  // every withdrawal is paid or failed
)

// A Batch is the current state of one settlement batch.
type Batch struct {
	ID       domain.BatchID `json:"id"`
	Day      string         `json:"day"`
	Channel  domain.Channel `json:"channel"`
	Status   string         `json:"status"`
	OpenedAt time.Time      `json:"opened_at"`
	Until    time.Time      `json:"until"`

	WithdrawalCount int64         `json:"count"`
	PaidCount       int64         `json:"paid_count"`
	FailedCount     int64         `json:"failed_count"`
	OpenCount       int64         `json:"open_count"`
	Totals          domain.Totals `json:"totals"`
}

// LoadBatchHeader returns the fields of a batch that its batch.opened and batch.sealed events determine.
func LoadBatchHeader(ctx context.Context, store *eventstore.Store, id domain.BatchID) (Batch, error) {
	if err := domain.CheckName("the batch id", string(id), 64); err != nil {
		return Batch{}, err
	}
	load := eventstore.Load{Keys: []string{eventstore.FormatBatchKey(id)}}
	if err := loadFromShard(ctx, store, eventstore.SettlementShard, &load); err != nil {
		return Batch{}, domain.ErrUnavailable.WithCause(err)
	}
	b := Batch{ID: id, Status: BatchBuilding}
	for _, e := range load.EventsByKey[load.Keys[0]] {
		event, err := e.DecodePayload()
		if err != nil {
			return b, err
		}
		switch payload := event.(type) {
		case domain.BatchOpened:
			b.Day = FormatDay(payload.Day)
			b.Channel = payload.Channel
			b.OpenedAt = e.At
			b.Until = payload.Until
		case domain.BatchSealed:
			b.Status = BatchPaying
			b.Totals = payload.Totals
			b.WithdrawalCount = payload.Totals.Count()
		}
	}
	if b.Channel == "" {
		return b, domain.ErrNotFound.WithDetailf("batch %s does not exist", id)
	}
	return b, nil
}

// LoadBatch returns a batch with the counts of its outcomes.
func LoadBatch(ctx context.Context, store *eventstore.Store, id domain.BatchID) (Batch, error) {
	b, err := LoadBatchHeader(ctx, store, id)
	if err != nil {
		return b, err
	}
	for _, db := range store.Databases() {
		paidCount, failedCount, err := db.CountOutcomes(ctx, id)
		if err != nil {
			return b, domain.ErrUnavailable.WithCause(err)
		}
		b.PaidCount += paidCount
		b.FailedCount += failedCount
	}
	b.OpenCount = max(b.WithdrawalCount-b.PaidCount-b.FailedCount, 0)
	if b.Status == BatchPaying && b.OpenCount == 0 {
		b.Status = BatchSettled
	}
	return b, nil
}

// A BatchPage holds consecutive withdrawals of a batch on one shard. The position of a withdrawal in a batch is
// its version in the shard's batch part stream times domain.Shards, plus the shard. FirstPosition is the position
// of Withdrawals[0].
type BatchPage struct {
	Withdrawals   []domain.WithdrawalBatched
	FirstPosition int64
}

// ListIDs returns the IDs of p.Withdrawals.
func (p *BatchPage) ListIDs() []domain.WithdrawalID {
	ids := make([]domain.WithdrawalID, len(p.Withdrawals))
	for i := range ids {
		ids[i] = p.Withdrawals[i].ID
	}
	return ids
}

// IterateBatchPages yields the withdrawals after afterPosition, ordered by shard and then by stream version.
func IterateBatchPages(ctx context.Context, store *eventstore.Store, id domain.BatchID, afterPosition int64) iter.Seq2[*BatchPage, error] {
	return func(yield func(*BatchPage, error) bool) {
		for shard, version := int(afterPosition%domain.Shards), afterPosition/domain.Shards; shard < domain.Shards; {
			events, err := store.ReadPage(ctx, eventstore.StreamPageQuery{Shard: shard, Stream: eventstore.FormatBatchPartStream(id, shard), From: version, Limit: pageSize})
			p := &BatchPage{FirstPosition: (version+1)*domain.Shards + int64(shard)}
			if err != nil {
				yield(p, domain.ErrUnavailable.WithCause(err))
				return
			}
			if p.Withdrawals, err = decodePayloads[domain.WithdrawalBatched](events); err != nil {
				yield(p, err)
				return
			}
			if len(events) > 0 && !yield(p, nil) {
				return
			}
			version += pageSize
			if len(events) < pageSize {
				shard, version = shard+1, 0
			}
		}
	}
}
