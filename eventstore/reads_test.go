package eventstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// A modelLog is a random log in a store, and the same events in memory. Reads are compared with filters of the latter.
type modelLog struct {
	*testing.T
	store  *eventstore.Store
	db     *eventstore.Database
	random *rand.Rand
	shard  int
	users  []domain.UserID
	events []*eventstore.Event
}

func createModelLog(t *testing.T) *modelLog {
	m := &modelLog{T: t, random: rand.New(rand.NewPCG(1, 2)), shard: 9}
	m.store, m.db = createEmptyStore(t)
	for i := 0; len(m.users) < 4; i++ {
		if user := domain.UserID(fmt.Sprint("u/", i)); user.Shard() == m.shard {
			m.users = append(m.users, user)
		}
	}
	versions := map[string]int64{}
	for range 30 {
		commit := make([]*eventstore.Event, 1+m.random.IntN(1<<m.random.IntN(8)))
		for i := range commit {
			user := m.users[m.random.IntN(1+m.random.IntN(len(m.users)))]
			stream := eventstore.FormatAccountStream(user)
			versions[stream]++
			commit[i] = &eventstore.Event{Shard: m.shard, Stream: stream, Version: versions[stream], Key: fmt.Sprint("key/", len(m.events)+i)}
			require.NoError(t, commit[i].Encode(m.drawPayload(user, len(m.events)+i), versions[stream]))
		}
		testenv.RetryWhile(func() bool {
			return appendAll(t.Context(), m.db, 0, commit...) != nil && m.readHead() == int64(len(m.events))
		})
		m.events = append(m.events, commit...)
	}
	return m
}

func (m *modelLog) readHead() int64 {
	heads, err := m.store.ReadHeads(m.Context())
	require.NoError(m, err)
	return heads[m.shard].Position
}

func (m *modelLog) drawPayload(user domain.UserID, index int) domain.Event {
	share := domain.Share{User: user, Currency: []domain.Currency{"CNY", "COIN", "USD"}[m.random.IntN(3)]}
	withdrawal := domain.Withdrawal{ID: domain.WithdrawalID(fmt.Sprint("WD_", index)), Currency: share.Currency}
	payloads := []domain.Event{
		domain.QuotaReserved{Share: share}, domain.WinnerNotified{Share: share}, domain.Debited{Share: share},
		domain.WinnerNotified{Share: share, CouponExpiresAt: time.Unix(1, 0)}, domain.WithdrawalRequested{Withdrawal: withdrawal},
		domain.WithdrawalPaid{Withdrawal: withdrawal, Batch: "a"}, domain.WithdrawalFailed{Withdrawal: withdrawal, Batch: "b"},
		domain.Frozen{User: user, Reason: strings.Repeat("x", m.random.IntN(4000))},
	}
	return payloads[m.random.IntN(1+m.random.IntN(len(payloads)))]
}

func (m *modelLog) drawEvent() *eventstore.Event { return m.events[m.random.IntN(len(m.events))] }
func (m *modelLog) drawLimit() int               { return 1 + m.random.IntN(1<<m.random.IntN(8)) }

// filter returns up to limit events that isMatch selects.
func (m *modelLog) filter(limit int, isNewestFirst bool, isMatch func(*eventstore.Event) bool) []*eventstore.Event {
	events := slices.DeleteFunc(slices.Clone(m.events), func(e *eventstore.Event) bool { return !isMatch(e) })
	if isNewestFirst {
		slices.Reverse(events)
	}
	return events[:min(limit, len(events))]
}

func (m *modelLog) requireEqual(expected, actual []*eventstore.Event, err error, query any) {
	m.Helper()
	require.NoError(m, err, "%+v", query)
	formatLines := func(events []*eventstore.Event) (lines []byte) {
		for _, e := range events {
			lines = e.AppendLine(lines)
		}
		return lines
	}
	require.Len(m, actual, len(expected), "%+v", query)
	require.Equal(m, string(formatLines(expected)), string(formatLines(actual)), "%+v", query)
}

func (m *modelLog) checkStreamReads() {
	from, limit := m.drawEvent(), m.drawLimit()
	q := eventstore.StreamPageQuery{Shard: m.shard, Stream: from.Stream, From: from.Version * m.random.Int64N(2), NewestFirst: m.random.IntN(2) == 0, Limit: limit}
	if m.random.IntN(2) == 0 {
		q.Types = []string{m.drawEvent().Type}
	}
	page, err := m.store.ReadPage(m.Context(), q)
	m.requireEqual(m.filter(limit, q.NewestFirst, func(e *eventstore.Event) bool {
		isInRange := q.From == 0 || q.NewestFirst && e.Version < q.From || !q.NewestFirst && e.Version > q.From
		return e.Stream == q.Stream && isInRange && (q.Types == nil || e.Type == q.Types[0])
	}), page, err, q)

	tails := []eventstore.StreamTail{{Shard: m.shard, Stream: from.Stream, After: from.Version}, {Shard: m.shard, Stream: m.drawEvent().Stream}}
	found, err := m.db.ReadStreamTails(m.Context(), tails, limit)
	for i, tail := range tails {
		m.requireEqual(m.filter(limit, false, func(e *eventstore.Event) bool { return e.Stream == tail.Stream && e.Version > tail.After }), found[i], err, tail)
	}

	isInStream := func(e *eventstore.Event) bool { return e.Stream == from.Stream }
	load := eventstore.Load{First: []string{from.Stream}, Last: []string{from.Stream, "account/nobody"}, Keys: []string{from.Key, "key/none"}}
	err = m.db.Load(m.Context(), []int{m.shard}, &load)
	m.requireEqual(slices.Concat(m.filter(1, false, isInStream), m.filter(1, true, isInStream), []*eventstore.Event{from}),
		append([]*eventstore.Event{load.FirstByStream[from.Stream], load.LastByStream[from.Stream]}, load.EventsByKey[from.Key]...), err, from.Key)
	require.Len(m, load.LastByStream, 1)
	require.Len(m, load.EventsByKey, 1)
}

func (m *modelLog) checkPositionReads() {
	from, limit := m.drawEvent(), m.drawLimit()
	expected := m.filter(limit, false, func(e *eventstore.Event) bool { return e.Position > from.Position })
	next, err := m.db.Read(m.Context(), map[int]int64{m.shard: from.Position}, limit)
	m.requireEqual(expected, next[m.shard], err, from.Position)

	streams, err := m.db.ListChangedStreams(m.Context(), []eventstore.PositionRange{{Shard: m.shard, After: from.Position - 1, Through: from.Position}})
	require.NoError(m, err)
	require.Equal(m, []string{from.Stream}, streams[m.shard])
	found, err := m.store.ReadAtPositions(m.Context(), m.shard, []int64{1 << 40, from.Position, 0})
	m.requireEqual([]*eventstore.Event{from}, found, err, from.Position)

	for cursor, expected := range map[eventstore.Cursor]bool{from.Cursor(): true, {Position: from.Position}: false, {Position: from.Position + 1, Hash: from.Hash}: false} {
		isPresent, err := m.store.VerifyCursors(m.Context(), map[int]eventstore.Cursor{m.shard: cursor})
		require.NoError(m, err)
		require.Equal(m, expected, isPresent[m.shard], cursor)

		reader := fmt.Sprint(m.random.Int())
		require.NoError(m, m.db.CreateCursors(m.Context(), reader))
		_, err = m.db.AcquireLeases(m.Context(), reader, nil, time.Hour)
		require.NoError(m, err)
		require.NoError(m, m.db.ReleaseLeases(m.Context(), reader, map[int]eventstore.Cursor{m.shard: cursor}))
		stored, err := m.store.ReadCursors(m.Context(), reader)
		require.NoError(m, err)
		require.Equal(m, expected, stored[m.shard] == cursor, cursor)
		leases, err := m.db.AcquireLeases(m.Context(), reader, nil, time.Hour)
		require.NoError(m, err)
		require.Equal(m, stored[m.shard].Position < int64(len(m.events)), len(leases) == 1, "the lease has ended")
	}
}

func (m *modelLog) checkHistoryRead() {
	before, limit := m.drawEvent(), m.drawLimit()
	q := eventstore.HistoryQuery{
		User: domain.UserID(strings.TrimPrefix(before.Stream, eventstore.AccountPrefix)), WithPrevious: true, Limit: limit,
		Categories: []string{domain.CategoryCash, domain.CategoryOther, domain.CategoryCoupon}[m.random.IntN(3):], Currency: []domain.Currency{"", "COIN"}[m.random.IntN(2)],
		Since: m.events[m.random.IntN(50)].At, Before: eventstore.PageCursor{At: before.At, Shard: m.shard},
	}
	entries, err := m.store.ListHistoryEntries(m.Context(), q)
	var actual []*eventstore.Event
	for _, entry := range entries {
		actual = append(actual, &entry.Event)
		require.Equal(m, strings.TrimPrefix(fmt.Sprint(entry.Version-1), "0"), string(entry.Previous))
	}
	m.requireEqual(m.filter(limit, true, func(e *eventstore.Event) bool {
		payload, _ := e.DecodePayload()
		category, currency, _ := domain.GetHistoryCategory(payload)
		return e.Stream == before.Stream && slices.Contains(q.Categories, category) && (q.Currency == "" || q.Currency == currency) &&
			!e.At.Before(q.Since) && e.At.Before(before.At)
	}), actual, err, q)
}

func (m *modelLog) checkListReads() {
	from, through, limit := m.drawEvent(), m.drawEvent(), m.drawLimit()
	isRequest := func(e *eventstore.Event) bool { return e.Type == "withdrawal.requested" }
	actual, err := m.store.ListWithdrawalsBetween(m.Context(), m.shard, from.At, through.At, limit)
	m.requireEqual(m.filter(limit, false, func(e *eventstore.Event) bool {
		return isRequest(e) && e.Position > from.Position && e.Position <= through.Position
	}), actual, err, from.Position)
	actual, err = m.store.ListUserWithdrawals(m.Context(), domain.UserID(strings.TrimPrefix(from.Stream, eventstore.AccountPrefix)), from.Version, limit)
	m.requireEqual(m.filter(limit, true, func(e *eventstore.Event) bool {
		return isRequest(e) && e.Stream == from.Stream && e.Version < from.Version
	}), actual, err, from.Position)

	var cursors [domain.Shards]eventstore.Cursor
	cursors[m.shard] = from.Cursor()
	freezes, err := m.db.ListFreezes(m.Context(), []int{m.shard}, &cursors, limit)
	actual = nil
	for _, freeze := range freezes {
		actual = append(actual, m.events[freeze.Cursor.Position-1])
	}
	m.requireEqual(m.filter(limit, false, func(e *eventstore.Event) bool { return e.Type == "account.frozen" && e.Position >= from.Position }), actual, err, from.Position)
}

func TestReads_MatchModel(t *testing.T) {
	t.Parallel()
	m := createModelLog(t)
	for range 40 {
		m.checkStreamReads()
		m.checkPositionReads()
		m.checkHistoryRead()
		m.checkListReads()
	}

	expected := m.filter(len(m.events), false, func(e *eventstore.Event) bool { return e.Type == "withdrawal.paid" })
	var actual []*eventstore.Event
	err := m.db.ScanBatchOutcomes(t.Context(), "a", func(e *eventstore.Event) error {
		actual = append(actual, e)
		return nil
	})
	m.requireEqual(expected, actual, err, "batch a")
	paidCount, failedCount, err := m.db.CountOutcomes(t.Context(), "a")
	require.NoError(t, err)
	require.NotZero(t, paidCount)
	require.Equal(t, []int64{int64(len(expected)), 0}, []int64{paidCount, failedCount})
}
