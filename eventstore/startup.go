package eventstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ServerOptions relax the checks of a Postgres server.
type ServerOptions struct {
	// HasDurableStorage declares that the storage keeps whole writes through a power loss without fsync and full_page_writes.
	HasDurableStorage bool
}

// CheckServers rejects a Postgres that is too old, has the wrong encoding, or would lose commits in a crash.
func (s *Store) CheckServers(ctx context.Context, options ServerOptions) error {
	return s.ForEachDatabase(func(db *Database) error { return db.checkServer(ctx, options) })
}

// Appends turn synchronous_commit on for themselves, but migrations, parked messages and redrives rely on its default.
func (db *Database) checkServer(ctx context.Context, options ServerOptions) error {
	var version int
	var hasFsync, hasFullPageWrites, isAsynchronous bool
	var serverEncoding, clientEncoding string
	err := db.pool.QueryRow(ctx, `SELECT current_setting('server_version_num')::int,
		current_setting('fsync')::bool, current_setting('full_page_writes')::bool, current_setting('synchronous_commit') = 'off',
		current_setting('server_encoding'), current_setting('client_encoding')`).
		Scan(&version, &hasFsync, &hasFullPageWrites, &isAsynchronous, &serverEncoding, &clientEncoding)
	const advice = "turn it on, or set --postgres-durable-storage if the storage is durable without it"
	lossless := []string{"UTF8", "SQL_ASCII"} // the hash chain covers the exact bytes of UTF-8 text
	switch {
	case err != nil:
		return err
	case version < 140000:
		return fmt.Errorf("version %d of Postgres is too old: use 14 or newer", version/10000)
	case !slices.Contains(lossless, serverEncoding):
		return fmt.Errorf("the database's encoding is %s, which would reject or change users' text: create it with ENCODING 'UTF8'", serverEncoding)
	case !slices.Contains(lossless, clientEncoding):
		return fmt.Errorf("client_encoding is %s, which would change users' text: set it to UTF8 for this user", clientEncoding)
	case !hasFsync && !options.HasDurableStorage:
		return errors.New("fsync is off, so a crash would lose acknowledged claims: " + advice)
	case !hasFullPageWrites && !options.HasDurableStorage:
		return errors.New("full_page_writes is off, so a crash could corrupt the log: " + advice)
	case isAsynchronous:
		return errors.New("synchronous_commit is off, so a crash would lose the last commits: turn it on, at least for this user")
	}
	return nil
}

var errUnchecked = errors.New("the database was down when this node started, and has not passed the startup checks yet")

// Prepare is CheckServers and Migrate for a node, which starts if at least one database is up. The
// others are not used until MonitorDatabases has run the same steps on them.
func (s *Store) Prepare(ctx context.Context, options ServerOptions) error {
	s.nodeOptions.Store(&options)
	checkErrors := make([]error, len(s.databases))
	err := s.ForEachDatabase(func(db *Database) error {
		err := db.checkServer(ctx, options)
		db.isUnchecked.Store(isOutage(err))
		checkErrors[slices.Index(s.databases, db)] = s.ignoreOutage(err)
		return err
	})
	isAnyUp := slices.ContainsFunc(s.databases, func(db *Database) bool { return !db.isUnchecked.Load() })
	if !isAnyUp || errors.Join(checkErrors...) != nil {
		return err
	}
	return s.Migrate(ctx)
}

// isOutage distinguishes a server that is down from one that rejects the user or lacks the database.
func isOutage(err error) bool {
	_, isConnectError := errors.AsType[*pgconn.ConnectError](err)
	isRejected := strings.HasPrefix(getSQLState(err), invalidAuthorizationClass) || getSQLState(err) == invalidDatabaseName
	return isConnectError && !isRejected || errors.Is(err, errUnchecked) || errors.Is(err, ErrDatabaseUnresponsive)
}

// ignoreOutage lets a node's store pass its startup checks without a database that is down.
func (s *Store) ignoreOutage(err error) error {
	if s.nodeOptions.Load() != nil && isOutage(err) {
		return nil
	}
	return err
}

// checkingKey marks the context of the startup checks of one database, which may use it while it is unchecked.
type checkingKey struct{}

func (db *Database) rejectIfUnchecked(ctx context.Context) error {
	if db.isUnchecked.Load() && ctx.Value(checkingKey{}) != db {
		return errUnchecked
	}
	return nil
}

func (db *Database) prepareConnection(ctx context.Context, _ *pgx.Conn) (bool, error) {
	return true, db.rejectIfUnchecked(ctx)
}

// finishStartup runs the startup steps on a database that was down at the node's start.
func (db *Database) finishStartup(ctx context.Context) error {
	ctx = context.WithValue(ctx, checkingKey{}, db)
	if err := db.checkServer(ctx, *db.store.nodeOptions.Load()); err != nil {
		return err
	}
	if err := db.store.Migrate(ctx); err != nil {
		return err
	}
	if db.state.Load() == nil {
		return errors.New("the database went down again during the startup checks")
	}
	db.isUnchecked.Store(false)
	return nil
}
