package eventstore

import (
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// RejectionRetention is how long a rejection is replayed for its idempotency key.
const RejectionRetention = 7 * 24 * time.Hour

// A Rejection is the stored result of a keyed command that the ledger's state did not allow.
// It is not an event, and does not advance the shard's head.
type Rejection struct {
	Key         string
	Shard       int
	RequestHash Hash
	Err         domain.Error
	At          time.Time
}

// SaveRejection adds r to the transaction, replacing an expired rejection of the same key.
// It must not follow FlushRows.
func (a *Appender) SaveRejection(r *Rejection) {
	a.sideWrites.Queue(`INSERT INTO rejections (key, shard, request_hash, code, detail, at) VALUES ($1, $2, $3, $4, $5, $6) `+replaceRejectionSQL,
		r.Key, r.Shard, r.RequestHash[:], r.Err.Code, r.Err.Detail, r.At)
}

const replaceRejectionSQL = `ON CONFLICT (key) DO UPDATE
	SET request_hash = excluded.request_hash, code = excluded.code, detail = excluded.detail, at = excluded.at
	WHERE rejections.at < excluded.at`

func (l *Load) queueRejections(batch *pgx.Batch) {
	l.RejectionByKey = map[string]*Rejection{}
	batch.Queue(`SELECT key, shard, request_hash, code, detail, at FROM rejections WHERE key = ANY($1)`, l.Rejections).Query(func(rows pgx.Rows) error {
		var r Rejection
		_, err := pgx.ForEachRow(rows, []any{&r.Key, &r.Shard, &r.RequestHash, &r.Err.Code, &r.Err.Detail, &r.At}, func() error {
			l.RejectionByKey[r.Key] = new(r)
			return nil
		})
		return err
	})
}
