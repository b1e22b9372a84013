package eventstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Load reads many streams and keys from one database in one round trip. Each costs an index lookup and
// the segments that it finds, whatever the length of the stream is.
type Load struct {
	First        []string // streams whose first event is read
	Last         []string // streams whose last event is read
	Keys         []string // keys whose events are read
	Fingerprints [][]byte // fingerprints whose latest request is read

	Rejections  []string              // keys whose stored rejection is read
	Withdrawals []domain.WithdrawalID // ids whose withdrawal.requested event is read

	// The results. A stream, key or fingerprint that was not found has no entry.
	FirstByStream     map[string]*Event
	LastByStream      map[string]*Event
	EventsByKey       map[string][]*Event
	FingerprintByHash map[Hash]RequestFingerprint

	RejectionByKey map[string]*Rejection
	WithdrawalByID map[domain.WithdrawalID]*Event
}

// A RequestFingerprint maps the hash of a request without an explicit idempotency key to its generated key.
type RequestFingerprint struct {
	Hash  Hash
	Shard int
	Key   string
	At    time.Time
}

// IsEmpty reports whether the load requests nothing.
func (l *Load) IsEmpty() bool {
	return len(l.First)+len(l.Last)+len(l.Keys)+len(l.Fingerprints)+len(l.Rejections)+len(l.Withdrawals) == 0
}

// $1 holds the streams whose last segment is read, $2 those whose first is, and $3 the names of which all are.
var selectLoadSQL = selectLocatedSegments(`
	SELECT location FROM unnest($1::uuid[]) n, LATERAL (SELECT location FROM event_pointers WHERE name = n ORDER BY ordinal DESC LIMIT 1) p
	UNION ALL SELECT location FROM event_pointers WHERE name = ANY($2::uuid[]) AND ordinal = 1
	UNION ALL SELECT location FROM event_pointers WHERE name = ANY($3::uuid[])`)

func hashAll(names []string, hash func(string) pointerName) nameArray {
	hashes := make(nameArray, len(names))
	for i, name := range names {
		hashes[i] = hash(name)
	}
	return hashes
}

func newSet[T comparable](values []T) map[T]bool {
	set := make(map[T]bool, len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}

// queueEventQuery stores the requested events among the segments that sql selects.
func (l *Load) queueEventQuery(batch *pgx.Batch, sql string, args ...any) {
	isFirst, isLast, isKey, isWithdrawal := newSet(l.First), newSet(l.Last), newSet(l.Keys), newSet(l.Withdrawals)
	mayBeWithdrawal := func(e *Event) bool { return len(isWithdrawal) > 0 && isWithdrawalRequest(e) }
	isRequested := func(e *Event) bool {
		return isLast[e.Stream] || e.Version == 1 && isFirst[e.Stream] || isKey[e.Key] || mayBeWithdrawal(e)
	}
	// A shard's segments are in order, so a later event of a stream replaces an earlier one.
	storeEvent := func(e *Event) error {
		if isLast[e.Stream] {
			l.LastByStream[e.Stream] = e
		}
		if e.Version == 1 && isFirst[e.Stream] {
			l.FirstByStream[e.Stream] = e
		}
		if isKey[e.Key] {
			l.EventsByKey[e.Key] = append(l.EventsByKey[e.Key], e)
		}
		if !mayBeWithdrawal(e) {
			return nil
		}
		request, err := DecodePayloadAs[domain.WithdrawalRequested](e)
		if isWithdrawal[request.ID] {
			l.WithdrawalByID[request.ID] = e
		}
		return err
	}
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) error { return forEachEvent(rows, isRequested, storeEvent) })
}

func (l *Load) resetResults() {
	l.FirstByStream = make(map[string]*Event, len(l.First))
	l.LastByStream = map[string]*Event{}
	l.EventsByKey = map[string][]*Event{}
	l.WithdrawalByID = map[domain.WithdrawalID]*Event{}
	l.FingerprintByHash = map[Hash]RequestFingerprint{}
}

func (l *Load) queueReads(batch *pgx.Batch) {
	l.resetResults()
	names := hashAll(l.Keys, hashKey)
	for _, id := range l.Withdrawals {
		names = append(names, withdrawalIDList.hashOwner(string(id)))
	}
	if len(l.Last)+len(l.First)+len(names) > 0 {
		l.queueEventQuery(batch, selectLoadSQL, hashAll(l.Last, hashStream), hashAll(l.First, hashStream), names)
	}
	if len(l.Rejections) > 0 {
		l.queueRejections(batch)
	}
	if len(l.Fingerprints) > 0 {
		batch.Queue(`SELECT fingerprint, shard, key, at FROM request_fingerprints WHERE fingerprint = ANY($1)`, l.Fingerprints).Query(func(rows pgx.Rows) error {
			var fingerprint RequestFingerprint
			_, err := pgx.ForEachRow(rows, []any{&fingerprint.Hash, &fingerprint.Shard, &fingerprint.Key, &fingerprint.At}, func() error {
				l.FingerprintByHash[fingerprint.Hash] = fingerprint
				return nil
			})
			return err
		})
	}
}

// Load reads without a lock. shards are those that the load's streams and keys belong to.
func (db *Database) Load(ctx context.Context, shards []int, load *Load) error {
	return db.readConfirmed(ctx, shards, load.queueReads)
}
