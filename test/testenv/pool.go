package testenv

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

var pools sync.Map // by URL

// GetPool returns connections to db that are separate from the product's, for SQL that inspects or corrupts its
// tables. Idle connections close by themselves, so the caller must not close the pool.
func GetPool(db interface{ URL() string }) *pgxpool.Pool {
	newPool := sync.OnceValue(func() *pgxpool.Pool {
		config, _ := pgxpool.ParseConfig(db.URL()) // eventstore.Open has parsed the URL
		config.MaxConnIdleTime = time.Second
		config.HealthCheckPeriod = time.Second
		config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true } // tests restart servers
		pool, _ := pgxpool.NewWithConfig(context.Background(), config)                           // makes no connection yet
		return pool
	})
	getPool, _ := pools.LoadOrStore(db.URL(), newPool)
	return getPool.(func() *pgxpool.Pool)()
}
