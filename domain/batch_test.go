package domain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

const batchDay domain.Day = 20270205

func TestTotals_SumsByCurrency(t *testing.T) {
	var totals domain.Totals
	require.Zero(t, totals.Count())

	totals.Add(domain.Withdrawal{Currency: "CNY", Amount: 100, Net: 90, PlatformFee: 7, ChannelFee: 3})
	totals.Add(domain.Withdrawal{Currency: "USD", Amount: 5, Net: 5})
	totals.Add(domain.Withdrawal{Currency: "CNY", Amount: 200, Net: 180, PlatformFee: 14, ChannelFee: 6})

	require.Equal(t, domain.Totals{
		{Currency: "CNY", Count: 2, Amount: 300, Net: 270, PlatformFee: 21, ChannelFee: 9},
		{Currency: "USD", Count: 1, Amount: 5, Net: 5},
	}, totals)
	require.EqualValues(t, 3, totals.Count())
}

func TestIncludesWithdrawal(t *testing.T) {
	const shard, tick = 5, time.Microsecond
	// The offsets are relative to the batch's cut-off.
	for name, test := range map[string]struct {
		requestOffset, headOffset time.Duration
		sweepDay                  domain.Day
		expected                  bool
	}{
		"request before the cut-off": {-tick, time.Hour, 0, true},
		"request at the cut-off":     {0, time.Hour, 0, false},
		"request at the head":        {-time.Hour, -time.Hour, 0, true},
		"request after the head":     {-time.Hour + tick, -time.Hour, 0, false},
		"sweep of the batch's day":   {time.Minute, time.Hour, batchDay, true},
		"sweep of an earlier day":    {time.Minute, time.Hour, batchDay - 1, true},
		"sweep of a later day":       {time.Minute, time.Hour, batchDay + 1, false},
		"sweep after the head":       {time.Hour + tick, time.Hour, batchDay, false},
	} {
		t.Run(name, func(t *testing.T) {
			batch := domain.BatchOpened{Day: batchDay, Until: newYear, Heads: domain.ShardWatermarks{shard: newYear.Add(test.headOffset).UnixMicro()}}
			request := domain.WithdrawalRequested{ID: "WD_69", RequestedAt: newYear.Add(test.requestOffset), Sweep: test.sweepDay}
			require.Equal(t, shard, request.ID.Shard())
			require.Equal(t, test.expected, batch.IncludesWithdrawal(request))
		})
	}
}

func TestNextBatch_NumbersBatchesWithinDay(t *testing.T) {
	var settlement domain.Settlement
	until, heads := newYear.In(time.FixedZone("", 8*3600)), domain.ShardWatermarks{7}
	for _, test := range []struct {
		day        domain.Day
		expectedID domain.BatchID
	}{
		{batchDay, "BT_20270205_1"},
		{batchDay, "BT_20270205_2"},
		{batchDay + 1, "BT_20270206_1"},
		{batchDay + 1, "BT_20270206_2"},
	} {
		opened := settlement.NextBatch(test.day, domain.ChannelFile, until, heads)
		require.Equal(t, domain.BatchOpened{Batch: test.expectedID, Day: test.day, Channel: domain.ChannelFile, Until: newYear, Heads: heads}, opened)
		settlement.Apply(opened)
		require.Equal(t, &opened, settlement.Open)
		settlement.Apply(domain.BatchSealed{Batch: opened.Batch})
		require.Nil(t, settlement.Open)
	}
}

func TestSettlement_SealAdvancesBatchedThrough(t *testing.T) {
	const cutOff = 1000 // in Unix microseconds, like the watermarks
	for name, test := range map[string]struct{ previous, head, expected int64 }{
		"head before the cut-off":   {100, 500, 500},
		"head at the cut-off":       {100, cutOff, cutOff - 1},
		"head after the cut-off":    {100, 2000, cutOff - 1},
		"watermark never decreases": {1500, 2000, 1500},
	} {
		t.Run(name, func(t *testing.T) {
			settlement := domain.Settlement{BatchedThrough: domain.ShardWatermarks{5: test.previous}}
			settlement.Apply(domain.BatchOpened{Day: batchDay, Until: time.UnixMicro(cutOff), Heads: domain.ShardWatermarks{5: test.head}})
			require.Equal(t, test.previous, settlement.BatchedThrough[5], "an open batch must not advance the watermark")
			settlement.Apply(domain.BatchSealed{})
			require.Equal(t, domain.ShardWatermarks{5: test.expected}, settlement.BatchedThrough)
		})
	}
}

func TestSettlement_TracksSweep(t *testing.T) {
	var settlement domain.Settlement
	started := domain.SweepStarted{Day: batchDay, From: newYear.AddDate(0, 0, -1), Until: newYear}
	settlement.Apply(started)
	require.Equal(t, domain.Settlement{Sweep: started, Sweeping: true}, settlement)
	settlement.Apply(domain.SweepFinished{Day: batchDay})
	require.Equal(t, domain.Settlement{Sweep: started}, settlement)
}

func TestAddWithdrawal_BindsOnce(t *testing.T) {
	batch := domain.BatchOpened{Batch: "BT_20270205_2", Channel: domain.ChannelHTTP, Provider: "https://bank.example"}
	withdrawal := domain.Withdrawal{ID: "WD_1", Amount: 5}
	event, isIncluded := batch.AddWithdrawal(withdrawal, nil)
	require.Equal(t, domain.WithdrawalBatched{Withdrawal: withdrawal, Batch: batch.Batch, Channel: batch.Channel, Provider: batch.Provider}, event)
	require.True(t, isIncluded)

	for owningBatch, expected := range map[domain.BatchID]bool{batch.Batch: true, "BT_20270205_1": false} {
		event, isIncluded = batch.AddWithdrawal(withdrawal, domain.History{domain.WithdrawalBatched{Batch: owningBatch}})
		require.Nil(t, event)
		require.Equal(t, expected, isIncluded, owningBatch)
	}
}
