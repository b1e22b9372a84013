package domain

import (
	"fmt"
	"slices"
	"time"
)

// A Channel is the type of payment channel that pays a batch.
type Channel string

// The channels.
const (
	ChannelHTTP Channel = "http"
	ChannelFile Channel = "file"
)

// A BatchID is "BT_", the day and the batch's number within that day, such as BT_20250131_1.
type BatchID string

// ShardWatermarks hold one time for each shard, in Unix microseconds.
type ShardWatermarks [Shards]int64

// A Total sums withdrawals of one currency.
type Total struct {
	Currency    Currency `json:"currency"`
	Count       int64    `json:"count"`
	Amount      int64    `json:"amount"`
	Net         int64    `json:"net"`
	PlatformFee int64    `json:"platform_fee"`
	ChannelFee  int64    `json:"channel_fee"`
}

// Totals has one Total for each currency that occurs.
type Totals []Total

// Add adds withdrawal to the total of its currency.
func (ts *Totals) Add(withdrawal Withdrawal) {
	i := slices.IndexFunc(*ts, func(t Total) bool { return t.Currency == withdrawal.Currency })
	if i < 0 {
		i = len(*ts)
		*ts = append(*ts, Total{Currency: withdrawal.Currency})
	}
	t := &(*ts)[i]
	t.Count++
	t.Amount += withdrawal.Amount
	t.Net += withdrawal.Net
	t.PlatformFee += withdrawal.PlatformFee
	t.ChannelFee += withdrawal.ChannelFee
}

// Count is the number of withdrawals in all currencies.
func (ts Totals) Count() (count int64) {
	for _, t := range ts {
		count += t.Count
	}
	return count
}

// IncludesWithdrawal reports whether request belongs to the batch, provided that no earlier batch contains it. The
// result depends only on events that were committed when the batch opened, so all nodes that fill the batch select
// the same withdrawals.
func (b *BatchOpened) IncludesWithdrawal(request WithdrawalRequested) bool {
	requestedAt := request.RequestedAt
	return requestedAt.UnixMicro() <= b.Heads[request.ID.Shard()] && (requestedAt.Before(b.Until) || request.Sweep != 0 && request.Sweep <= b.Day)
}

// AddWithdrawal returns the event that binds withdrawal to the batch. The event is nil if history, which is that of
// the transfer number, already binds it. isIncluded is false if that binding is to another batch.
func (b *BatchOpened) AddWithdrawal(withdrawal Withdrawal, history History) (event Event, isIncluded bool) {
	if batched, isBatched := FindEvent[WithdrawalBatched](history); isBatched {
		return nil, batched.Batch == b.Batch
	}
	return WithdrawalBatched{withdrawal, b.Batch, b.Channel, b.Provider}, true
}

// Settlement is the state of the settlement stream: the progress of batches and sweeps.
type Settlement struct {
	Day            Day             `json:"day,omitzero"`      // of the last batch
	Number         int             `json:"number,omitzero"`   // of the last batch within its day
	Open           *BatchOpened    `json:"open,omitzero"`     // the batch that is not sealed yet
	BatchedThrough ShardWatermarks `json:"gathered,omitzero"` // every withdrawal up to these times is in a sealed batch
	Sweep          SweepStarted    `json:"sweep,omitzero"`    // the most recent sweep
	Sweeping       bool            `json:"sweeping,omitzero"` // true until Sweep has finished
}

// NextBatch returns the event that opens the next batch of day. day must not be before s.Day.
func (s *Settlement) NextBatch(day Day, channel Channel, until time.Time, heads ShardWatermarks) BatchOpened {
	return BatchOpened{Batch: BatchID(fmt.Sprintf("BT_%d_%d", day, s.getNextBatchNumber(day))), Day: day, Channel: channel, Until: until.UTC(), Heads: heads}
}

func (s *Settlement) getNextBatchNumber(day Day) int {
	if day == s.Day {
		return s.Number + 1
	}
	return 1
}

// Apply updates the settlement state with event.
func (s *Settlement) Apply(event Event) {
	switch e := event.(type) {
	case BatchOpened:
		s.Number = s.getNextBatchNumber(e.Day)
		s.Day = e.Day
		s.Open = &e
	case BatchSealed:
		if s.Open != nil {
			for shard, head := range s.Open.Heads {
				s.BatchedThrough[shard] = max(s.BatchedThrough[shard], min(head, s.Open.Until.UnixMicro()-1))
			}
		}
		s.Open = nil
	case SweepStarted:
		s.Sweep = e
		s.Sweeping = true
	case SweepFinished:
		s.Sweeping = false
	}
}
