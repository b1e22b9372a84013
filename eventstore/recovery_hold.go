package eventstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The causes of a hold.
const (
	CauseImported         = "imported"          // the ledger was loaded from an export
	CauseRestored         = "restored"          // the tables are in another cluster or database, or were created again
	CauseTimelineChanged  = "timeline_changed"  // a standby was promoted, or the database was recovered to a point in time
	CausePositionsMissing = "positions_missing" // a node, Redis or Kafka has seen events that the log lacks
)

// ErrHeld rejects outbound money while the ledger is held.
var ErrHeld = domain.ErrUnavailable.WithDetailf(
	`outbound money is held because the ledger may have lost history: run "hongbao recovery status"`)

// A Hold records that a database may have lost acknowledged events. While any database has one, no
// money leaves the ledger, and the shards that it lists reject writes.
type Hold struct {
	Since  time.Time `json:"since"`
	Causes []string  `json:"causes"`
	// PreviousEpoch is the epoch of the history that may have been lost.
	PreviousEpoch int64       `json:"previous_epoch"`
	Shards        []LostRange `json:"shards"`
}

// A LostRange records that events of a shard up to LostThrough were acknowledged and are not in the log.
type LostRange struct {
	Shard        int      `json:"shard"`
	HeadPosition int64    `json:"head_position"` // when the loss was detected
	LostThrough  int64    `json:"lost_through_position"`
	SeenBy       []string `json:"seen_by"`
}

func (h *Hold) findShard(shard int) int {
	if h == nil {
		return -1
	}
	return slices.IndexFunc(h.Shards, func(lost LostRange) bool { return lost.Shard == shard })
}

func appendUnique(list []string, value string) []string {
	if slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}

// addCause starts or extends the state's hold. epoch is the latest epoch of any database.
func (s *databaseState) addCause(cause string, epoch int64) {
	if s.hold == nil {
		s.hold = &Hold{Since: time.Now().UTC(), PreviousEpoch: epoch, Shards: []LostRange{}}
	}
	s.hold.Causes = appendUnique(s.hold.Causes, cause)
}

// holdIfReplaced starts a hold and a new epoch if the database is not the recorded incarnation.
func (s *databaseState) holdIfReplaced() {
	if s.recorded == s.actual {
		return
	}
	cause := CauseTimelineChanged
	if s.recorded.Instance != s.actual.Instance {
		cause = CauseRestored
	}
	s.addCause(cause, s.history.Epoch)
	s.recorded = s.actual
	s.history.Epoch = nextEpoch(s.history.Epoch)
}

// updateState applies change to the locked ledger row, whose epoch it first raises to the store's.
func (db *Database) updateState(ctx context.Context, change func(*databaseState)) (*databaseState, error) {
	state := new(databaseState)
	err := db.runTransaction(ctx, func(tx pgx.Tx) error {
		var batch pgx.Batch
		state.queueRead(&batch, "FOR UPDATE")
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		if latest := db.store.History(); latest.Ledger == state.history.Ledger {
			state.history.Epoch = max(state.history.Epoch, latest.Epoch)
		}
		change(state)
		_, err := tx.Exec(ctx, `UPDATE ledger SET epoch = $1, resumed_epoch = $2, incarnation = $3, hold = $4`,
			state.history.Epoch, state.resumedEpoch, state.recorded, state.hold)
		return err
	})
	return state, err
}

// recordLoss holds the shards of missing, which source saw in epoch. The current epoch never has a
// lost position: otherwise the same evidence would start another hold after the resume.
func (db *Database) recordLoss(ctx context.Context, source string, epoch int64, missing map[int]Cursor) (*databaseState, error) {
	return db.updateState(ctx, func(state *databaseState) {
		maps.DeleteFunc(missing, func(shard int, _ Cursor) bool {
			_, isOwned := state.heads[shard]
			return !isOwned // it has moved since the lookup
		})
		if len(missing) == 0 || epoch < state.resumedEpoch {
			return
		}
		state.holdIfReplaced()
		state.addCause(CausePositionsMissing, state.history.Epoch)
		if epoch >= state.history.Epoch {
			state.history.Epoch = nextEpoch(epoch)
		}
		hold := state.hold
		for _, shard := range slices.Sorted(maps.Keys(missing)) {
			index := hold.findShard(shard)
			if index < 0 {
				index = len(hold.Shards)
				hold.Shards = append(hold.Shards, LostRange{Shard: shard, HeadPosition: state.heads[shard].Position})
			}
			lost := &hold.Shards[index]
			lost.LostThrough = max(lost.LostThrough, missing[shard].Position)
			lost.SeenBy = appendUnique(lost.SeenBy, source)
		}
	})
}

// IsEvidence reports whether a position of history, if the log lacks it, proves a loss. A later epoch
// of a ledger that is not held belongs to a restored copy that runs beside it.
func (db *Database) IsEvidence(history HistoryID) bool {
	state := db.state.Load()
	current := db.store.History()
	if state == nil || state.importing || history.Ledger != current.Ledger {
		return false
	}
	return history.Epoch == current.Epoch || db.store.IsHeld() && history.Epoch >= state.resumedEpoch
}

// ReportPositions compares positions that source, such as "redis", has seen in history with the log,
// and holds the shards where the log lacks them.
func (s *Store) ReportPositions(ctx context.Context, source string, history HistoryID, cursors map[int]Cursor) error {
	var databases []*Database
	for _, db := range s.databases {
		if db.IsEvidence(history) {
			databases = append(databases, db)
		}
	}
	if len(databases) == 0 {
		return nil
	}
	isPresent, err := s.VerifyCursors(ctx, cursors)
	for _, db := range databases {
		missing := map[int]Cursor{}
		for shard, present := range isPresent {
			if !present && cursors[shard].Position > 0 && s.GetShardDatabase(shard) == db {
				missing[shard] = cursors[shard]
			}
		}
		if len(missing) > 0 {
			_, recordErr := db.recordLoss(ctx, source, history.Epoch, missing)
			err = errors.Join(err, recordErr, db.refreshState(ctx))
		}
	}
	return err
}

// DetectLostHistory reads the state of every database, and records a hold for each that was replaced.
func (s *Store) DetectLostHistory(ctx context.Context) error {
	return s.ForEachDatabase(func(db *Database) error { return db.detectLostHistory(ctx) })
}

func (db *Database) detectLostHistory(ctx context.Context) error {
	if err := db.refreshState(ctx); err != nil {
		return err
	}
	state := db.state.Load()
	failover := db.failover.Load()
	var change func(*databaseState)
	switch {
	case state.importing, state.actual.Timeline == "":
		return nil
	case failover != nil && time.Since(failover.detectedAt) < failoverGracePeriod:
		return nil
	case failover != nil:
		change = failover.accept
	case state.recorded != state.actual, state.history.Epoch < db.store.Epoch():
		change = (*databaseState).holdIfReplaced
	default:
		return nil
	}
	if _, err := db.updateState(ctx, change); err != nil {
		return err
	}
	db.failover.CompareAndSwap(failover, nil)
	return db.refreshState(ctx)
}

// accept ends a failover in which no process has found a position missing. That includes a hold which
// a process recorded only because it had not seen the previous primary.
func (f *failover) accept(state *databaseState) {
	isLossless := state.hold == nil || slices.Equal(state.hold.Causes, []string{CauseTimelineChanged})
	if state.actual == f.to && isLossless {
		state.recorded, state.hold = state.actual, nil
	}
}

// IsHeld reports whether any database was held when its state was last read.
func (s *Store) IsHeld() bool {
	return slices.ContainsFunc(s.databases, func(db *Database) bool {
		state := db.state.Load()
		return state != nil && state.isHeld()
	})
}

// GetHolds returns the recorded hold of each database that had one when its state was last read.
func (s *Store) GetHolds() map[*Database]*Hold {
	holds := map[*Database]*Hold{}
	for _, db := range s.databases {
		if state := db.state.Load(); state != nil && state.hold != nil {
			holds[db] = state.hold
		}
	}
	return holds
}

// maxStateAge is how old a reading of a database's state may be when money leaves. A replaced server
// is noticed sooner, by the write that precedes every payment.
const maxStateAge = 100 * time.Millisecond

// CheckOutbound returns ErrHeld unless money may leave the ledger. For a database that is down, the
// last known state counts; one that this process has never reached is an error.
func (s *Store) CheckOutbound(ctx context.Context) error {
	err := s.ForEachDatabase(func(db *Database) error {
		state := db.state.Load()
		if state != nil && time.Since(state.readAt) < maxStateAge {
			return nil
		}
		if err := db.refreshState(ctx); err != nil && state == nil {
			return err
		}
		return nil
	})
	if err != nil {
		return domain.ErrUnavailable.WithCause(fmt.Errorf("cannot check for a recovery hold: %w", err))
	}
	if s.IsHeld() {
		return ErrHeld
	}
	return nil
}

// ReleaseHolds ends every hold, and accepts the loss of all that earlier epochs had and the log lacks.
func (s *Store) ReleaseHolds(ctx context.Context) error {
	return s.ForEachDatabase(func(db *Database) error {
		_, err := db.updateState(ctx, func(state *databaseState) {
			state.hold, state.resumedEpoch = nil, state.history.Epoch
		})
		return errors.Join(err, db.refreshState(ctx))
	})
}
