package eventstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// These queries select the segments of a page of the list $1. The segments can hold more of the list's events than
// the page, so the caller filters by ordinal and truncates.
var (
	// The first $4 entries with an ordinal in ($2, $3], on the shards $5.
	selectListAfterSQL = selectLocatedSegments(`SELECT location FROM event_pointers
		WHERE name = $1 AND ordinal > $2 AND ordinal <= $3 AND location % 64 = ANY($5) ORDER BY ordinal LIMIT $4`)
	// The last $3 entries with an ordinal below $2.
	selectListBeforeSQL = selectLocatedSegments(`SELECT location FROM event_pointers WHERE name = $1 AND ordinal < $2 ORDER BY ordinal DESC LIMIT $3`)
)

// listByTime returns the first limit events of a list that is ordered by time, with ordinals in (after, through].
// isListed must select exactly the events of that list.
func (db *Database) listByTime(ctx context.Context, shards []int, list pointerName, after, through int64, limit int, isListed eventFilter) ([]*Event, error) {
	getOrdinal := func(e *Event) int64 { return computeTimeOrdinal(e.At, e.Shard) }
	isInPage := func(e *Event) bool { return getOrdinal(e) > after && getOrdinal(e) <= through && isListed(e) }
	events, err := db.listEvents(ctx, shards, isInPage, selectListAfterSQL, list, after, through, limit, shards)
	slices.SortFunc(events, func(a, b *Event) int { return cmp.Compare(getOrdinal(a), getOrdinal(b)) })
	return events[:min(len(events), limit)], err
}

func isWithdrawalRequest(e *Event) bool { return e.Type == domain.WithdrawalRequested{}.Type() }

// ListWithdrawalsBetween returns the first withdrawals that were requested on shard in (after, through].
func (s *Store) ListWithdrawalsBetween(ctx context.Context, shard int, after, through time.Time, limit int) ([]*Event, error) {
	return s.GetShardDatabase(shard).listByTime(ctx, []int{shard}, shardWithdrawalList.hashShard(shard),
		computeTimeOrdinal(after, shard), computeTimeOrdinal(through, shard), limit, isWithdrawalRequest)
}

// ListUserWithdrawals returns the withdrawals that user requested before a version of the account, newest first.
func (s *Store) ListUserWithdrawals(ctx context.Context, user domain.UserID, before int64, limit int) ([]*Event, error) {
	stream := FormatAccountStream(user)
	isInPage := func(e *Event) bool { return e.Stream == stream && e.Version < before && isWithdrawalRequest(e) }
	events, err := s.GetShardDatabase(user.Shard()).listEvents(ctx, []int{user.Shard()}, isInPage,
		selectListBeforeSQL, userWithdrawalList.hashOwner(stream), before, limit)
	slices.Reverse(events)
	return events[:min(len(events), limit)], err
}

var selectBatchOutcomesSQL = selectLocatedSegments(`SELECT location FROM event_pointers WHERE name = ANY($1) AND location % 64 = ANY($2)`)

// ScanBatchOutcomes calls visit with the paid and failed events of a batch, unordered.
func (db *Database) ScanBatchOutcomes(ctx context.Context, id domain.BatchID, visit func(*Event) error) error {
	shards := db.Shards()
	isOutcome := func(e *Event) bool {
		return (e.Type == domain.WithdrawalPaid{}.Type() || e.Type == domain.WithdrawalFailed{}.Type()) && e.decodeBatchID() == id
	}
	lists := nameArray{paidWithdrawalList.hashOwner(string(id)), failedWithdrawalList.hashOwner(string(id))}
	return db.visitEvents(ctx, shards, isOutcome, visit, selectBatchOutcomesSQL, lists, shards)
}

// CountOutcomes counts the paid and failed events of a batch.
func (db *Database) CountOutcomes(ctx context.Context, id domain.BatchID) (paid, failed int64, err error) {
	shards := db.Shards()
	err = db.readConfirmed(ctx, shards, func(batch *pgx.Batch) {
		batch.Queue(`SELECT count(*) FILTER (WHERE name = $1), count(*) FILTER (WHERE name = $2)
			FROM event_pointers WHERE name IN ($1, $2) AND location % 64 = ANY($3)`,
			paidWithdrawalList.hashOwner(string(id)), failedWithdrawalList.hashOwner(string(id)), shards).
			QueryRow(func(row pgx.Row) error { return row.Scan(&paid, &failed) })
	})
	return paid, failed, err
}

// ListDestinationOwners returns the next users who have ever saved a destination, and the cursor of the last one.
// The zero cursor starts the list.
func (db *Database) ListDestinationOwners(ctx context.Context, after PageCursor, limit int) (users []domain.UserID, last PageCursor, err error) {
	events, err := db.listByTime(ctx, db.Shards(), destinationOwnerList.hashOwner(""),
		computeTimeOrdinal(after.At, after.Shard), math.MaxInt64, limit, (*Event).isFirstDestination)
	for _, e := range events {
		users = append(users, domain.UserID(strings.TrimPrefix(e.Stream, DestinationPrefix)))
		last = PageCursor{e.At, e.Shard}
	}
	return users, last, err
}
