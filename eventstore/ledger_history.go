package eventstore

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	// failoverGracePeriod lets every running node report missing positions before one accepts a failover.
	failoverGracePeriod = 2 * time.Second
	// maxFailoverDuration is how old a process's view of the previous primary may be to accept a failover.
	maxFailoverDuration = 10 * time.Minute

	// FirstEpoch is the epoch of a ledger that has never lost history.
	FirstEpoch = 1
)

var errServerChanged = errors.New("the database server has changed during the operation")

// A HistoryID names one history of a ledger. A restored copy gets another epoch than its original.
type HistoryID struct {
	Ledger uuid.UUID
	Epoch  int64
}

// History returns the ledger's current history. It is valid after Check or Migrate.
func (s *Store) History() HistoryID {
	if history := s.history.Load(); history != nil {
		return *history
	}
	return HistoryID{}
}

// LedgerID returns the ledger's id, which a restore and an import preserve.
func (s *Store) LedgerID() uuid.UUID { return s.History().Ledger }

// Epoch returns the epoch of the ledger's current history.
func (s *Store) Epoch() int64 { return s.History().Epoch }

// updateHistory sets the store's history to the latest one that any database has recorded.
func (s *Store) updateHistory(state *databaseState) {
	s.historyMutex.Lock()
	defer s.historyMutex.Unlock()
	latest := state.history
	for _, db := range s.databases {
		if other := db.state.Load(); other != nil && other.history.Ledger == latest.Ledger {
			latest.Epoch = max(latest.Epoch, other.history.Epoch)
		}
	}
	s.history.Store(&latest)
}

// nextEpoch increments the upper bits and randomizes the lower 32, so that two restored copies differ.
func nextEpoch(epoch int64) int64 {
	return (epoch>>32+1)<<32 | int64(rand.Uint32())
}

// confirmedCursors holds the last durable position of each shard that this process has seen. A log
// that lacks one of them has lost history.
type confirmedCursors struct {
	mutex   sync.Mutex
	cursors [domain.Shards]Cursor
}

func (c *confirmedCursors) covers(heads map[int]Head) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for shard, head := range heads {
		if head.Position > c.cursors[shard].Position {
			return false
		}
	}
	return true
}

// get returns the confirmed cursors of the shards in heads.
func (c *confirmedCursors) get(heads map[int]Head) map[int]Cursor {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	cursors := make(map[int]Cursor, len(heads))
	for shard := range heads {
		cursors[shard] = c.cursors[shard]
	}
	return cursors
}

// recordConfirmed advances the confirmed cursors, unless the heads came from a server that has been replaced.
func (db *Database) recordConfirmed(server serverID, heads map[int]Head) {
	confirmed := &db.store.confirmed
	confirmed.mutex.Lock()
	defer confirmed.mutex.Unlock()
	if !db.isVerifiedServer(server) {
		return
	}
	for shard, head := range heads {
		if head.Position > confirmed.cursors[shard].Position {
			confirmed.cursors[shard] = head.Cursor
		}
	}
}

// An incarnation identifies a physical instance of a database. Timeline is empty on a standby.
type incarnation struct {
	Instance string `json:"instance"`
	Timeline string `json:"timeline"`
}

// A databaseState is one reading of a database's ledger row and heads.
type databaseState struct {
	readAt           time.Time
	server           serverInfo
	history          HistoryID
	resumedEpoch     int64
	recorded, actual incarnation
	hold             *Hold
	importing        bool
	heads            map[int]Head
}

func (s *databaseState) isHeld() bool {
	return s.hold != nil || s.recorded != s.actual || s.importing
}

func (s *databaseState) queueRead(batch *pgx.Batch, lockClause string) {
	s.readAt = time.Now()
	s.heads = map[int]Head{}
	batch.Queue(`SELECT ` + serverColumns + `, id, epoch, resumed_epoch, incarnation, current_incarnation(), hold, importing FROM ledger ` + lockClause).
		QueryRow(func(row pgx.Row) error {
			return s.server.scan(row, &s.history.Ledger, &s.history.Epoch, &s.resumedEpoch, &s.recorded, &s.actual, &s.hold, &s.importing)
		})
	batch.Queue(`SELECT shard, position, hash, at FROM heads`).Query(func(rows pgx.Rows) error { return scanHeads(rows, s.heads) })
}

func (db *Database) readState(ctx context.Context) (*databaseState, error) {
	state := new(databaseState)
	var batch pgx.Batch
	state.queueRead(&batch, "")
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return new(databaseState), err
	}
	return state, nil
}

func (db *Database) isVerifiedServer(id serverID) bool {
	state := db.state.Load()
	return state != nil && state.server.id == id
}

// verifyServer keeps this process from using a restarted or replaced server before it has compared
// that server's log with the positions that it had confirmed.
func (db *Database) verifyServer(ctx context.Context, id serverID) error {
	if db.isVerifiedServer(id) {
		return nil
	}
	if err := db.refreshState(ctx); err != nil {
		return err
	}
	if !db.isVerifiedServer(id) {
		return errServerChanged
	}
	return nil
}

// refreshState reads the database's state, and records a hold if its log lacks a confirmed position.
func (db *Database) refreshState(ctx context.Context) error {
	if err := db.stateLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer db.stateLock.Release(1)
	previous := db.state.Load()
	previousHistory := db.verifiedHistory
	state, err := db.readState(ctx)
	if err != nil {
		return err
	}
	isSameHistory := previous != nil && previous.server.id == state.server.id && previous.history == state.history && !previous.importing
	var missing map[int]Cursor
	if previous != nil && !isSameHistory && !state.importing {
		if missing, err = db.findMissing(ctx, db.store.confirmed.get(state.heads)); err != nil {
			return err
		}
	}
	isLossNew := len(missing) > 0 && previousHistory.Ledger == state.history.Ledger && previousHistory.Epoch >= state.resumedEpoch
	if isLossNew {
		if state, err = db.recordLoss(ctx, "node", previousHistory.Epoch, missing); err != nil {
			return err
		}
	}
	db.trackFailover(previous, state)

	confirmed := &db.store.confirmed
	confirmed.mutex.Lock()
	for shard := range maps.Keys(missing) {
		confirmed.cursors[shard] = Cursor{}
	}
	db.state.Store(state)
	confirmed.mutex.Unlock()
	db.store.updateHistory(state)
	if !state.importing {
		db.verifiedHistory = db.store.History()
	}
	return nil
}

// A failover is a promotion that this process saw replace a primary with a synchronous standby.
type failover struct {
	to         incarnation
	detectedAt time.Time
}

func (db *Database) trackFailover(previous, state *databaseState) {
	if previous == nil || previous.actual == state.actual {
		return
	}
	isFailover := previous.actual.Instance == state.actual.Instance && previous.server.hasSynchronousStandby &&
		!previous.isHeld() && state.readAt.Sub(previous.readAt) < maxFailoverDuration
	if isFailover {
		db.failover.Store(&failover{state.actual, state.readAt})
	} else {
		db.failover.Store(nil)
	}
}

// findMissing returns the cursors that the database's events do not match.
func (db *Database) findMissing(ctx context.Context, cursors map[int]Cursor) (map[int]Cursor, error) {
	var batch pgx.Batch
	batch.Queue(forceIndexScanSQL)
	isPresent := queuePositionLookup(&batch, cursors)
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	missing := maps.Clone(cursors)
	maps.DeleteFunc(missing, func(shard int, _ Cursor) bool { return isPresent[shard] })
	return missing, nil
}
