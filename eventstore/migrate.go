package eventstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// GetSchemaVersion is the version that Migrate brings a database to.
func GetSchemaVersion() int64 {
	files, _ := fs.Glob(migrations, "migrations/*.sql") // the pattern is well formed
	version, _ := goose.NumericComponent(path.Base(slices.Max(files)))
	return version
}

// migrationLockKey is an advisory lock key: "hongbao" in ASCII.
const migrationLockKey = 0x686f6e6762616f

// Migrate updates every database's schema, initializes the ledger if there is none, and runs Check. Any number of
// nodes may call it concurrently.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.ForEachDatabase(func(db *Database) error { return s.ignoreOutage(db.migrate(ctx)) }); err != nil {
		return err
	}
	if err := s.ignoreOutage(s.initializeLedger(ctx)); err != nil {
		return err
	}
	return s.Check(ctx)
}

func (db *Database) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(db.pool), files)
	if err != nil {
		return err
	}
	defer func() { _ = provider.Close() }()
	// A start with a current schema takes no lock, so a node that stalls here blocks no other node.
	var currentVersion int64
	var isConverting bool
	err = db.pool.QueryRow(ctx, `SELECT max(version_id), `+isConvertingSQL+` FROM `+goose.DefaultTablename).Scan(&currentVersion, &isConverting)
	if err == nil && currentVersion == GetSchemaVersion() && !isConverting {
		return nil
	}
	// The lock is held by a transaction, not a session, so that it works through PgBouncer.
	return pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
		// A conversion can take hours, during which this transaction is idle or waits for the lock.
		_, err := tx.Exec(ctx, `SELECT set_config(name, '0', true) FROM pg_settings
			WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout', 'statement_timeout', 'lock_timeout')`)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, migrationLockKey); err != nil {
			return err
		}
		if _, err := provider.Up(ctx); err != nil {
			return err
		}
		currentVersion, supportedVersion, err := provider.GetVersions(ctx)
		if err != nil {
			return err
		}
		if currentVersion > supportedVersion {
			return fmt.Errorf("the schema is at version %d and this build supports %d: upgrade hongbao", currentVersion, supportedVersion)
		}
		return db.convertEvents(ctx)
	})
}

// initializeLedger creates a new ledger's id and heads. A database that joins an initialized ledger gets no heads.
func (s *Store) initializeLedger(ctx context.Context) error {
	id := uuid.New()
	isInitialized := false
	for _, db := range s.databases {
		var isDatabaseInitialized bool
		err := db.pool.QueryRow(ctx, `SELECT id, initialized FROM ledger`).Scan(&id, &isDatabaseInitialized)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return fmt.Errorf("%s: %w", db.Name, err)
		}
		isInitialized = isInitialized || isDatabaseInitialized
	}
	for i, db := range s.databases {
		_, err := db.pool.Exec(ctx, `
			WITH joined AS (INSERT INTO ledger (id, initialized) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING initialized)
			INSERT INTO heads (shard) SELECT unnest($3::smallint[]) FROM joined WHERE NOT initialized`, id, isInitialized, db.Shards())
		if err == nil && i == 0 { // among concurrently starting nodes, the id in the first database wins
			err = db.pool.QueryRow(ctx, `SELECT id FROM ledger`).Scan(&id)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", db.Name, err)
		}
	}
	return s.ForEachDatabase(func(db *Database) error {
		_, err := db.pool.Exec(ctx, `UPDATE ledger SET initialized = true WHERE NOT initialized`)
		return err
	})
}
