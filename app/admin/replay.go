package admin

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/projections"
)

// OpenReadModels returns the ledger's read models. It first detects a restored database, so that such a database
// gets its own Redis keys before any are read or written.
func (l *Ledger) OpenReadModels(ctx context.Context, client redis.UniversalClient, namespace string) (projections.Redis, error) {
	return projections.Redis{Client: client, Namespace: namespace, Store: l.Store}, l.Store.DetectLostHistory(ctx)
}

// Replay rebuilds models into a new generation of readModels.
func (l *Ledger) Replay(ctx context.Context, readModels projections.Redis, models []*projections.Model, reason string, onProgress ProgressFunc) (*projections.RebuildResult, error) {
	if err := readModels.Client.Ping(ctx).Err(); err != nil {
		return nil, fmt.Errorf("connect to Redis: %w", err)
	}
	var names []string
	for _, model := range models {
		names = append(names, model.Name)
	}
	if err := l.recordAction(ctx, "replay", strings.Join(names, ","), reason); err != nil {
		return nil, err
	}
	return readModels.Rebuild(ctx, l.Store, models, onProgress)
}
