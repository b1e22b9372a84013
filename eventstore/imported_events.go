package eventstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The queries in this file need no heads, so they also read an import that has not finished.

// ScanImportedShard calls visit with all events of shard, in order and in batches of bounded size.
func (s *Store) ScanImportedShard(ctx context.Context, shard int, visit func([]*Event) error) error {
	_, err := s.GetShardDatabase(shard).scanStoredChain(ctx, shard, Cursor{}, visit)
	return err
}

// ListReturnedCoupons returns those of claimKeys whose coupon has expired and returned its value to the packet.
func (db *Database) ListReturnedCoupons(ctx context.Context, claimKeys []string) (returnedKeys []string, err error) {
	load := Load{Keys: claimKeys}
	var batch pgx.Batch
	batch.Queue(forceIndexScanSQL)
	load.queueReads(&batch)
	err = db.pool.SendBatch(ctx, &batch).Close()
	for key, events := range load.EventsByKey {
		for _, e := range events {
			if e.Type == (domain.CouponValueReturned{}).Type() {
				returnedKeys = append(returnedKeys, key)
			}
		}
	}
	return returnedKeys, err
}
