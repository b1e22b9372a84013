package sagas

import (
	"context"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

const purgeBatchSize = 10_000

// Purge deletes the fingerprints of "Idempotency-Key: auto" and the done tasks that are older than
// retention, and the expired rejections. Each batch commits separately and skips locked rows, so a
// purge is safe to cancel or to run concurrently.
func (m *Manager) Purge(ctx context.Context, retention time.Duration) error {
	return m.store.ForEachDatabase(func(db *eventstore.Database) error {
		for _, target := range eventstore.ListPurgeTargets() {
			for rowCount := int64(purgeBatchSize); rowCount == purgeBatchSize; {
				err := retry(ctx, databaseBackoff, maxDatabaseAttempts, func() (err error) {
					rowCount, err = db.DeleteExpiredRows(ctx, target, retention, purgeBatchSize)
					return err
				}, func(error) bool { return true })
				if err != nil {
					return fmt.Errorf("purge %s: %w", target.Table(), err)
				}
				m.metrics.purgedRows.WithLabelValues(target.Table()).Add(float64(rowCount))
			}
		}
		return nil
	})
}
