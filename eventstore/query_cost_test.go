package eventstore

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// The cost is counted in blocks, with the plans that a connection made while the log was empty.
func TestQueries_CostIsIndependentOfStreamLength(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	store, err := Open(NewSingleDatabaseMap(testenv.CreateDatabase(t)))
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Migrate(ctx))
	tx, err := store.GetShardDatabase(0).pool.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(ctx) }()
	_, err = tx.Exec(ctx, forceIndexScanSQL)
	require.NoError(t, err)

	const stream = "account/a"
	formatHistoryArguments := func(currency domain.Currency, beforeSecond int64, categories ...string) string {
		q := HistoryQuery{User: "a", Categories: categories, Currency: currency, Before: PageCursor{At: time.Unix(beforeSecond, 0)}}
		firstNames, lastNames := q.getNameRanges()
		_, end := q.getOrdinalRange()
		return fmt.Sprintf("'{%s, %s}', '{%s, %s}', 0, %d, 20", firstNames[0], firstNames[1], lastNames[0], lastNames[1], end)
	}
	name := hashStream(stream).String()
	queries := [][2]string{
		{selectHistorySQL, formatHistoryArguments("", 1e9, "cash", "other")},
		{selectHistorySQL, formatHistoryArguments("", 130, "cash", "other")},
		{selectHistorySQL, formatHistoryArguments("COIN", 1e9, "cash", "other")},
		{selectLoadSQL, fmt.Sprintf("'{%s}', '{%[1]s}', '{%s}'", name, hashKey("key/5"))},
		{selectVersionsAfterSQL, "'{" + name + "}', '{100}', 20"},
		{selectVersionsBeforeSQL, "'" + name + "', 1000000, 20"},
		{selectPacketPageSQL, "'{" + name + "}', 1000"},
		{selectNextSegmentsSQL, "'{0}', '{50}', 20"},
		{selectRangesSQL, "'{0}', '{50}', '{70}'"},
		{selectCursorSegmentsSQL, "'{0}', '{50}'"},
		{selectPositionsSQL, "0, '{50, 100}'"},
	}
	countBlocks := func(index int) float64 {
		var explained []struct{ Plan map[string]any }
		require.NoError(t, tx.QueryRow(ctx, fmt.Sprintf(`EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) EXECUTE query_%d(%s)`, index, queries[index][1])).Scan(&explained))
		if plan := explained[0].Plan; plan["Actual Rows"].(float64) > 0 {
			return plan["Shared Hit Blocks"].(float64) + plan["Shared Read Blocks"].(float64)
		}
		return 0
	}
	for i, query := range queries {
		_, err := tx.Exec(ctx, fmt.Sprintf("PREPARE query_%d AS %s", i, query[0]), pgx.QueryExecModeExec)
		require.NoError(t, err, query[0])
		require.Zero(t, countBlocks(i))
	}

	// Each event has its own segment, as on a ledger with little traffic.
	insertEvents := func(first, last int64, payload domain.Event) {
		var segments segmentBatch
		for position := first; position <= last; position++ {
			e := &Event{Position: position, Version: position, At: time.Unix(position, 0), Stream: stream, Key: fmt.Sprint("key/", position)}
			require.NoError(t, e.Encode(payload, nil))
			segments.addSegment(Segment{Position: position, EventCount: 1, Body: []byte{0}}, []*Event{e})
		}
		var batch pgx.Batch
		segments.queueInsert(&batch)
		require.NoError(t, tx.SendBatch(ctx, &batch).Close())
	}
	win := domain.WinnerNotified{Share: domain.Share{Currency: "CNY"}}
	insertEvents(1, 60, domain.Deposited{Currency: "COIN"})
	insertEvents(61, 400, win)
	var baselines []float64
	for i := range queries {
		baselines = append(baselines, countBlocks(i))
	}
	insertEvents(401, 15_000, win)
	insertEvents(15_001, 20_000, domain.QuotaReserved{})
	for i, query := range queries {
		require.NotZero(t, countBlocks(i), query)
		require.LessOrEqual(t, countBlocks(i), 2*baselines[i], query) // the indexes have grown a level
	}
}
