package eventstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// An EventLocation identifies an event, or the segment that ends with it.
type EventLocation struct {
	Shard    int
	Position int64
}

// FindUnreachableEvents returns segments that belong to no hash chain, because their position is outside
// 1 to the shard's head or their shard does not exist. It returns at most one segment for each bound.
func (db *Database) FindUnreachableEvents(ctx context.Context) ([]EventLocation, error) {
	rows, _ := db.pool.Query(ctx, `
		SELECT h.shard, s.position FROM heads h, LATERAL (
			(SELECT position FROM segments WHERE shard = h.shard AND position > h.position ORDER BY position LIMIT 1) UNION ALL
			(SELECT position FROM segments WHERE shard = h.shard AND position < 1 ORDER BY position LIMIT 1)) s
		UNION ALL (SELECT shard, position FROM segments WHERE shard < 0 ORDER BY shard LIMIT 1)
		UNION ALL (SELECT shard, position FROM segments WHERE shard >= $1 ORDER BY shard LIMIT 1)`, domain.Shards)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[EventLocation])
}
