package eventstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
)

// A Placement gives one Postgres database and the shards that it holds.
type Placement struct {
	URL    string
	Shards []int
}

// NewSingleDatabaseMap assigns every shard to one database.
func NewSingleDatabaseMap(url string) []Placement {
	all := make([]int, domain.Shards)
	for i := range all {
		all[i] = i
	}
	return []Placement{{URL: url, Shards: all}}
}

// A Store is the log, over one or several databases.
type Store struct {
	// OnConversionProgress receives the number of events that a migration has just converted to segments, and the
	// number that it has just added to its total. It may be called concurrently.
	OnConversionProgress func(convertedCount, discoveredCount int64)

	databases           []*Database
	configuredDatabases [domain.Shards]*Database                // by shard, as configured in the shard map
	currentDatabases    [domain.Shards]atomic.Pointer[Database] // by shard, as last observed

	nodeOptions  atomic.Pointer[ServerOptions] // set by Prepare
	confirmed    confirmedCursors
	history      atomic.Pointer[HistoryID]
	historyMutex sync.Mutex // serializes writers of history
}

// A Database holds some shards: their events, and the cursors and tasks that belong to them.
type Database struct {
	// Name is the host, port and database, for messages. It holds no credentials.
	Name string

	pool           *pgxpool.Pool
	store          *Store
	committed      chan struct{}
	isUnresponsive atomic.Bool
	isUnchecked    atomic.Bool // it was down at the node's start

	barriers           *batcher.Batcher[serverID]
	cancelledWaitCount atomic.Int64

	state           atomic.Pointer[databaseState] // the last reading that was compared with the confirmed cursors
	failover        atomic.Pointer[failover]      // set from a promotion until it is accepted
	stateLock       *semaphore.Weighted           // held by refreshState
	verifiedHistory HistoryID                     // the history of the confirmed cursors; guarded by stateLock
}

// Open prepares connections; it makes none yet. Call Migrate or Check before use.
func Open(placements []Placement) (*Store, error) {
	s := &Store{OnConversionProgress: func(int64, int64) {}}
	if err := s.openDatabases(placements); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) openDatabases(placements []Placement) error {
	for i, p := range placements {
		config, err := parsePoolConfig(p.URL)
		if err != nil {
			return fmt.Errorf("database %d: %w", i+1, err)
		}
		c := config.ConnConfig
		db := &Database{Name: fmt.Sprintf("%s:%d/%s", c.Host, c.Port, c.Database), store: s, committed: make(chan struct{}, 1)}
		config.BeforeConnect = func(ctx context.Context, _ *pgx.ConnConfig) error {
			return cmp.Or(db.rejectIfUnresponsive(), db.rejectIfUnchecked(ctx))
		}
		config.PrepareConn = db.prepareConnection
		db.barriers = db.newBarrierBatcher()
		db.stateLock = semaphore.NewWeighted(1)
		c.OnNotice, c.OnPgError = db.countCancelledWait, shouldKeepConnection
		if c.ValidateConnect == nil { // the URL has no target_session_attrs
			c.ValidateConnect = s.validateConnection
		}
		if db.pool, err = pgxpool.NewWithConfig(context.Background(), config); err != nil {
			return err
		}
		s.databases = append(s.databases, db)
		for _, shard := range p.Shards {
			if shard < 0 || shard >= domain.Shards {
				return fmt.Errorf("shard map: there is no shard %d; shards are 0 to %d", shard, domain.Shards-1)
			}
			s.configuredDatabases[shard] = db
			if s.currentDatabases[shard].Swap(db) != nil {
				return fmt.Errorf("shard map: shard %d is placed twice", shard)
			}
		}
	}
	for shard := range s.currentDatabases {
		if s.GetShardDatabase(shard) == nil {
			return fmt.Errorf("shard map: shard %d has no database", shard)
		}
	}
	return nil
}

// shouldKeepConnection returns false for a server that has become read-only, so that the pool reconnects and
// resolves the host name again.
func shouldKeepConnection(_ *pgconn.PgConn, err *pgconn.PgError) bool {
	return err.SeverityUnlocalized != "FATAL" && err.Code != readOnlyTransaction
}

// validateConnection prevents a node from connecting to a standby. Read-only CLI commands may use one.
func (s *Store) validateConnection(ctx context.Context, conn *pgconn.PgConn) error {
	if s.nodeOptions.Load() == nil {
		return nil
	}
	return pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn)
}

func parsePoolConfig(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message can quote the URL, including the password.
		return nil, errors.New("the Postgres URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded")
	}
	config.MaxConns = max(config.MaxConns, 16)
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 2 * time.Second
	}
	if config.ConnConfig.RuntimeParams["application_name"] == "" {
		config.ConnConfig.RuntimeParams["application_name"] = "hongbao"
	}
	return config, nil
}

// Close ends every connection.
func (s *Store) Close() {
	for _, db := range s.databases {
		db.pool.Close()
	}
}

// Databases lists the databases in the order of the shard map. The first also holds what
// belongs to no shard.
func (s *Store) Databases() []*Database { return s.databases }

// GetShardDatabase returns the database that holds shard.
func (s *Store) GetShardDatabase(shard int) *Database { return s.currentDatabases[shard].Load() }

// Shards lists the shards that the database holds, in order.
func (db *Database) Shards() []int {
	var shards []int
	for shard := range domain.Shards {
		if db.store.GetShardDatabase(shard) == db {
			shards = append(shards, shard)
		}
	}
	return shards
}

// URL returns the database's URL, including its credentials.
func (db *Database) URL() string { return db.pool.Config().ConnString() }

// ConnectionRequestCount is how often this process has waited for one of the database's pooled connections.
func (db *Database) ConnectionRequestCount() int64 {
	stat := db.pool.Stat()
	return stat.AcquireCount() + stat.CanceledAcquireCount()
}

// Ping checks that the database responds on a pooled connection.
func (db *Database) Ping(ctx context.Context) error { return db.pool.Ping(ctx) }

// Committed wakes one waiter after this process has appended to the database.
func (db *Database) Committed() <-chan struct{} { return db.committed }

// ForEachDatabase calls operation on all databases concurrently, so that a slow or unreachable one delays no
// other, and joins the errors.
func (s *Store) ForEachDatabase(operation func(*Database) error) error {
	errs := make([]error, len(s.databases))
	var wg sync.WaitGroup
	for i, db := range s.databases {
		wg.Go(func() {
			if err := operation(db); err != nil {
				errs[i] = fmt.Errorf("%s: %w", db.Name, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
