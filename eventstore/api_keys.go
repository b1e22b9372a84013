package eventstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// An APIKey holds the metadata and the hash of an API key. The key itself is never stored.
type APIKey struct {
	Name      string     `json:"name"`
	Role      string     `json:"role"`
	CreatedAt time.Time  `json:"created_at"`
	RevokedAt *time.Time `json:"revoked_at"`
	Hash      []byte     `json:"-"`
}

// A key is written together with its event, in the database of ControlShard, and then copied to the
// others. Keys are never deleted and a revocation is final, so the copies merge in any order.
func (key *APIKey) queueUpsert(batch *pgx.Batch) {
	batch.Queue(`INSERT INTO api_keys AS stored (name, role, hash, created_at, revoked_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (name) DO UPDATE SET revoked_at = coalesce(stored.revoked_at, excluded.revoked_at)`,
		key.Name, key.Role, key.Hash, key.CreatedAt, key.RevokedAt)
}

// SaveAPIKey adds a new or a revoked key to the transaction.
func (a *Appender) SaveAPIKey(key APIKey) { key.queueUpsert(&a.sideWrites) }

// ListAPIKeys returns the keys of all reachable databases, including revoked keys, oldest first. It also copies
// missing keys and revocations to those databases. It fails only if no database is reachable.
func (s *Store) ListAPIKeys(ctx context.Context) ([]APIKey, error) {
	var mutex sync.Mutex
	merged := map[string]APIKey{}
	isRevoked := map[*Database]map[string]bool{}
	err := s.ForEachDatabase(func(db *Database) error {
		keys, err := db.readAPIKeys(ctx)
		if err != nil {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		isRevoked[db] = map[string]bool{}
		for _, key := range keys {
			isRevoked[db][key.Name] = key.RevokedAt != nil
			if merged[key.Name].RevokedAt == nil {
				merged[key.Name] = key
			}
		}
		return nil
	})
	if len(isRevoked) == 0 {
		return nil, err
	}
	for db, stored := range isRevoked {
		var batch pgx.Batch
		for name, key := range merged {
			if revoked, exists := stored[name]; !exists || !revoked && key.RevokedAt != nil {
				key.queueUpsert(&batch)
			}
		}
		if batch.Len() > 0 {
			_ = db.pool.SendBatch(ctx, &batch).Close() // the next call repeats it
		}
	}
	return slices.SortedFunc(maps.Values(merged), func(a, b APIKey) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.Name, b.Name))
	}), nil
}

func (db *Database) readAPIKeys(ctx context.Context) ([]APIKey, error) {
	rows, _ := db.pool.Query(ctx, `SELECT name, role, created_at, revoked_at, hash FROM api_keys`)
	keys, err := pgx.CollectRows(rows, pgx.RowToStructByPos[APIKey])
	for i := range keys {
		keys[i].CreatedAt = keys[i].CreatedAt.UTC()
		if revokedAt := keys[i].RevokedAt; revokedAt != nil {
			*revokedAt = revokedAt.UTC()
		}
	}
	return keys, err
}
