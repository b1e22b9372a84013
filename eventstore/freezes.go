package eventstore

import (
	"context"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Freeze locates one account.frozen event.
type Freeze struct {
	Shard  int
	Cursor Cursor
	User   domain.UserID
}

var selectFreezesSQL = selectLocatedSegments(`SELECT location FROM unnest($1::uuid[], $2::bigint[]) c(name, position), LATERAL (
	SELECT location FROM event_pointers WHERE name = c.name AND ordinal >= c.position ORDER BY ordinal LIMIT $3) p`)

// ListFreezes returns up to limit account.frozen events of each of shards, in position order.
// A shard's events start at cursors[shard], inclusive, so that the caller can verify its hash.
func (db *Database) ListFreezes(ctx context.Context, shards []int, cursors *[domain.Shards]Cursor, limit int) ([]Freeze, error) {
	lists, positions := make(nameArray, len(shards)), make([]int64, len(shards))
	for i, shard := range shards {
		lists[i], positions[i] = freezeList.hashShard(shard), cursors[shard].Position
	}
	var freezes []Freeze
	var countByShard [domain.Shards]int
	isListed := func(e *Event) bool {
		return e.Type == domain.Frozen{}.Type() && e.Position >= cursors[e.Shard].Position
	}
	err := db.visitEvents(ctx, shards, isListed, func(e *Event) error {
		countByShard[e.Shard]++
		if countByShard[e.Shard] <= limit {
			freezes = append(freezes, Freeze{e.Shard, e.Cursor(), domain.UserID(strings.TrimPrefix(e.Stream, AccountPrefix))})
		}
		return nil
	}, selectFreezesSQL, lists, positions, limit)
	return freezes, err
}
