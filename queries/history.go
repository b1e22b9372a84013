package queries

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	// maxHistoryReads bounds the connections that history queries hold, so that the rest remain for commands.
	maxHistoryReads = 4
	// maxPageBytes truncates a page of packets: with its recipients, one packet can take about 300 KiB.
	maxPageBytes = 1 << 20
	// LastYear is the maximum year that a query accepts.
	LastYear = 9999
)

var (
	errNoCoupon   = domain.ErrNotFound.WithDetailf("the user has no coupon from this packet")
	maxCursorTime = time.Date(LastYear+1, 1, 1, 0, 0, 0, 0, time.UTC)
)

// HistoryQueries serves lists from the log, newest first, so they never lag. It uses keyset pagination: new
// events do not shift pages, and a page's cost is independent of its depth.
type HistoryQueries struct {
	reader        *Reader
	zone          func() *time.Location
	readSemaphore semaphore
}

// NewHistoryQueries returns a HistoryQueries that computes year boundaries in zone.
func NewHistoryQueries(reader *Reader, zone func() *time.Location) *HistoryQueries {
	return &HistoryQueries{reader, zone, make(semaphore, maxHistoryReads)}
}

// A Selection specifies one page of a list.
type Selection struct {
	Cursor string
	Limit  int
	Year   int // 0 means all
}

func formatPageCursor(p eventstore.PageCursor) string {
	return FormatPair(p.At.UnixMicro(), int64(p.Shard))
}

func parsePageCursor(cursor string) (eventstore.PageCursor, error) {
	if cursor == "" {
		return eventstore.PageCursor{At: maxCursorTime}, nil
	}
	micros, shard, ok := parsePair(cursor)
	if !ok || micros > maxCursorTime.UnixMicro() || shard >= domain.Shards {
		return eventstore.PageCursor{}, errCursor
	}
	return eventstore.PageCursor{At: time.UnixMicro(micros).UTC(), Shard: int(shard)}, nil
}

func (r *HistoryQueries) getYearStart(year int) time.Time {
	return time.Date(year, 1, 1, 0, 0, 0, 0, r.zone())
}

// runLimitedRead runs read under readSemaphore. The timeout starts after the acquisition: otherwise every
// read behind a long queue would start with no time left, and none would complete.
func (r *HistoryQueries) runLimitedRead(ctx context.Context, read func(context.Context) error) error {
	if err := r.readSemaphore.acquire(ctx); err != nil {
		return err
	}
	defer r.readSemaphore.release()
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	r.reader.fromLog.Inc()
	return WrapStoreError(read(ctx))
}

// listEntries returns the page of q's entries that s selects, and the next page's cursor.
func (r *HistoryQueries) listEntries(ctx context.Context, q eventstore.HistoryQuery, s Selection) (entries []*eventstore.HistoryEntry, next string, err error) {
	if q.Group == "" {
		err = q.User.Check("user_id")
	}
	if q.Currency != "" {
		err = cmp.Or(err, q.Currency.Check())
	}
	before, cursorErr := parsePageCursor(s.Cursor)
	if err = cmp.Or(err, cursorErr); err != nil {
		return nil, "", err
	}
	if s.Year != 0 {
		q.Since = r.getYearStart(s.Year)
		if end := r.getYearStart(s.Year + 1); !before.At.Before(end) {
			before = eventstore.PageCursor{At: end}
		}
	}
	q.Before, q.Limit = before, s.Limit+1
	err = r.runLimitedRead(ctx, func(ctx context.Context) (err error) {
		entries, err = r.reader.store.ListHistoryEntries(ctx, q)
		return err
	})
	if len(entries) > s.Limit {
		entries, next = entries[:s.Limit], formatPageCursor(entries[s.Limit-1].PageCursor())
	}
	return entries, next, err
}

func newUserQuery(user domain.UserID, categories ...string) eventstore.HistoryQuery {
	return eventstore.HistoryQuery{User: user, Categories: categories}
}

func (r *HistoryQueries) listActivities(ctx context.Context, q eventstore.HistoryQuery, s Selection) ([]Activity, string, error) {
	entries, next, err := r.listEntries(ctx, q, s)
	items := make([]Activity, len(entries))
	for i := 0; err == nil && i < len(entries); i++ {
		items[i], err = decodeActivity(&entries[i].Event)
	}
	return items, next, err
}

// ListReceived lists the shares that were paid to user, as cash or as coupons.
func (r *HistoryQueries) ListReceived(ctx context.Context, user domain.UserID, s Selection) ([]Activity, string, error) {
	return r.listActivities(ctx, newUserQuery(user, domain.CategoryCash, domain.CategoryCoupon), s)
}

// ListInbox lists the notices of user's payouts, paid and failed.
func (r *HistoryQueries) ListInbox(ctx context.Context, user domain.UserID, s Selection) ([]Activity, string, error) {
	return r.listActivities(ctx, newUserQuery(user, domain.CategoryCash, domain.CategoryCoupon, domain.CategoryFailed), s)
}

// A StatementEntry is a change of an available balance, and the resulting balance.
type StatementEntry struct {
	Activity
	Change    int64 `json:"change"`
	Available int64 `json:"available"`
}

// ListStatement lists the changes of user's available balance in currency, or in all currencies if it is
// empty. Changes are computed from the state before and after each event, so no event type needs a rule
// here. An entry that changes no balance is omitted, which shortens the page.
func (r *HistoryQueries) ListStatement(ctx context.Context, user domain.UserID, currency domain.Currency, s Selection) (statement []StatementEntry, next string, err error) {
	q := newUserQuery(user, domain.CategoryCash, domain.CategorySent, domain.CategoryOther)
	q.Currency, q.WithPrevious = currency, true
	entries, next, err := r.listEntries(ctx, q, s)
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		var before, after domain.AccountState
		activity, err := decodeActivity(&entry.Event)
		if err = cmp.Or(err, entry.DecodeState(&after)); err == nil && len(entry.Previous) > 0 {
			err = json.Unmarshal(entry.Previous, &before)
		}
		if err != nil {
			return nil, "", err
		}
		for _, w := range after.Wallets {
			if change := w.Available - before.GetWallet(w.Currency).Available; change != 0 && (currency == "" || currency == w.Currency) {
				activity.Currency = w.Currency
				statement = append(statement, StatementEntry{activity, change, w.Available})
			}
		}
	}
	return statement, next, nil
}

// Totals are the amounts that a user sent and received in one year and currency. Refunds are not subtracted.
type Totals struct {
	Year           int             `json:"year"`
	Currency       domain.Currency `json:"currency"`
	SentCount      int64           `json:"sent_count"`
	SentAmount     int64           `json:"sent_amount"`
	ReceivedCount  int64           `json:"received_count"`
	ReceivedAmount int64           `json:"received_amount"`
}

// GetTotals returns the difference of the wallet's running totals at the start and end of year; 0 means the
// current year.
func (r *HistoryQueries) GetTotals(ctx context.Context, user domain.UserID, currency domain.Currency, year int) (Totals, error) {
	year = cmp.Or(year, time.Now().In(r.zone()).Year())
	q := newUserQuery(user, domain.CategorySent, domain.CategoryCash, domain.CategoryCoupon)
	q.Currency = currency
	var ends [2]domain.Wallet
	for i := range ends {
		micros := min(max(r.getYearStart(year+i).UnixMicro(), 0), maxCursorTime.UnixMicro())
		last, _, err := r.listEntries(ctx, q, Selection{Cursor: FormatPair(micros, 0), Limit: 1})
		var state domain.AccountState
		if err == nil && len(last) > 0 {
			err = last[0].DecodeState(&state)
		}
		if err != nil {
			return Totals{}, err
		}
		ends[i] = state.GetWallet(currency)
	}
	from, to := ends[0], ends[1]
	return Totals{
		year, currency, to.SentCount - from.SentCount, to.SentAmount - from.SentAmount,
		to.ReceivedCount - from.ReceivedCount, to.ReceivedAmount - from.ReceivedAmount,
	}, nil
}

// ListSent lists the current state of the packets that user sent.
func (r *HistoryQueries) ListSent(ctx context.Context, user domain.UserID, s Selection) ([]domain.PacketState, string, error) {
	return r.listPackets(ctx, newUserQuery(user, domain.CategorySent), s)
}

// ListGroupPackets lists the current state of the packets that were sent to a group.
func (r *HistoryQueries) ListGroupPackets(ctx context.Context, group string, s Selection) ([]domain.PacketState, string, error) {
	if err := domain.CheckName("group_id", group, 128); err != nil {
		return nil, "", err
	}
	return r.listPackets(ctx, eventstore.HistoryQuery{Group: group, Categories: []string{domain.CategorySent}}, s)
}

func (r *HistoryQueries) listPackets(ctx context.Context, q eventstore.HistoryQuery, s Selection) (packets []domain.PacketState, next string, err error) {
	entries, next, err := r.listEntries(ctx, q, s)
	if err != nil {
		return nil, "", err
	}
	streams := make([]string, len(entries))
	for i, entry := range entries {
		streams[i] = entry.Stream
		if !strings.HasPrefix(entry.Stream, eventstore.PacketPrefix) {
			debited, err := eventstore.DecodePayloadAs[domain.Debited](&entry.Event)
			if err != nil {
				return nil, "", err
			}
			streams[i] = eventstore.FormatPacketStream(debited.Packet)
		}
	}
	// Decoding also holds the semaphore, so that maxHistoryReads bounds the pages under construction.
	var errDecode error
	err = r.runLimitedRead(ctx, func(ctx context.Context) error {
		loads, err := r.loadPackets(ctx, entries, streams)
		if err == nil {
			packets, errDecode = decodePackets(streams, loads)
		}
		return err
	})
	if err = cmp.Or(err, errDecode); err != nil {
		return nil, "", err
	}
	if len(packets) < len(entries) {
		next = formatPageCursor(entries[len(packets)-1].PageCursor())
	}
	return packets, next, nil
}

// loadPackets returns the load that contains each entry's stream. It makes one round trip to each database,
// which returns at most about maxPageBytes of specs.
func (r *HistoryQueries) loadPackets(ctx context.Context, entries []*eventstore.HistoryEntry, streams []string) ([]*eventstore.Load, error) {
	store, indexesByDatabase := r.reader.store, map[*eventstore.Database][]int{}
	for i, entry := range entries {
		db := store.GetShardDatabase(entry.Shard)
		indexesByDatabase[db] = append(indexesByDatabase[db], i)
	}
	loads := make([]*eventstore.Load, len(entries))
	err := store.ForEachDatabase(func(db *eventstore.Database) error {
		var shards []int
		var localStreams []string
		for _, i := range indexesByDatabase[db] {
			shards, localStreams = append(shards, entries[i].Shard), append(localStreams, streams[i])
		}
		if len(shards) == 0 {
			return nil
		}
		slices.Sort(shards)
		load, err := db.LoadPacketPage(ctx, slices.Compact(shards), localStreams, maxPageBytes)
		for _, i := range indexesByDatabase[db] {
			loads[i] = load
		}
		return err
	})
	return loads, err
}

// decodePackets decodes streams in order until their specs reach maxPageBytes.
func decodePackets(streams []string, loads []*eventstore.Load) ([]domain.PacketState, error) {
	var packets []domain.PacketState
	for i, byteCount := 0, 0; i < len(streams) && byteCount < maxPageBytes; i++ {
		first, last := loads[i].FirstByStream[streams[i]], loads[i].LastByStream[streams[i]]
		if first == nil || last == nil { // the log was restored between the two reads
			return nil, errLogUnavailable
		}
		packet, err := eventstore.DecodePacketState(first, last)
		if err != nil {
			return nil, err
		}
		packets = append(packets, packet)
		byteCount += len(first.Data)
	}
	return packets, nil
}

// ListCoupons lists the current state of the coupons that user has won.
func (r *HistoryQueries) ListCoupons(ctx context.Context, user domain.UserID, s Selection) ([]domain.WonCoupon, string, error) {
	wins, next, err := r.listActivities(ctx, newUserQuery(user, domain.CategoryCoupon), s)
	if err != nil || len(wins) == 0 {
		return nil, "", err
	}
	keys := make([]string, len(wins))
	for i, won := range wins {
		keys[i] = eventstore.FormatPayoutKey(won.Packet, user)
	}
	coupons, err := r.loadCoupons(ctx, user, keys)
	return coupons, next, err
}

// GetCoupon returns the coupon that user won from a packet.
func (r *HistoryQueries) GetCoupon(ctx context.Context, user domain.UserID, id domain.PacketID) (*domain.WonCoupon, error) {
	if err := cmp.Or(user.Check("user_id"), id.Check("packet id")); err != nil {
		return nil, err
	}
	coupons, err := r.loadCoupons(ctx, user, []string{eventstore.FormatPayoutKey(id, user)})
	if err != nil {
		return nil, err
	}
	return &coupons[0], nil
}

func (r *HistoryQueries) loadCoupons(ctx context.Context, user domain.UserID, keys []string) ([]domain.WonCoupon, error) {
	found, err := r.reader.load(ctx, &logRead{shard: user.Shard(), keys: keys})
	if err != nil {
		return nil, err
	}
	coupons, now := make([]domain.WonCoupon, len(keys)), time.Now()
	for i, key := range keys {
		history, err := eventstore.DecodeHistory(found.EventsByKey[key])
		if err != nil {
			return nil, err
		}
		var won bool
		if coupons[i], won = history.GetCoupon(now); !won {
			return nil, errNoCoupon
		}
	}
	return coupons, nil
}
