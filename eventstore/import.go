package eventstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/domain"
)

// importLockKey is an advisory lock key: "hbimport" in ASCII.
const importLockKey = 0x6862696d706f7274

var errNotEmpty = errors.New("it holds events already: import needs an empty database")

// ImportOptions hold the callbacks and the readers of Store.Import.
type ImportOptions struct {
	// Visit receives each event, in the export's order. Store.Import itself makes only the checks of ReadExport.
	Visit func(e *Event, line int64) error
	// OnLoaded runs when all events are in the databases, and before they can be served.
	OnLoaded func(context.Context) error
	// Readers start at the end of the imported log.
	Readers []string
}

// Import restores a full export into databases that hold no events. Until its last statement they have no heads,
// and a flag that Check rejects, so a failed or killed import leaves no ledger and the next import starts from the
// beginning. Every slow or fallible step finishes on all databases before any of them runs that statement.
func (s *Store) Import(ctx context.Context, input io.Reader, options ImportOptions) (*ExportEnd, error) {
	for _, db := range s.databases {
		unlock, err := db.lockForImport(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", db.Name, err)
		}
		defer unlock()
	}
	if err := s.rejectPartialLedger(ctx); err != nil {
		return nil, err
	}
	if err := s.ForEachDatabase(func(db *Database) error { return db.beginImport(ctx) }); err != nil {
		return nil, err
	}
	end, heads, err := s.loadExport(ctx, input, options.Visit)
	if err == nil {
		err = options.OnLoaded(ctx)
	}
	if err == nil {
		err = s.ForEachDatabase(func(db *Database) error { return db.prepareImport(ctx, end) })
	}
	if err != nil {
		// This only frees disk space: the importing flag prevents the rows from being served.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = s.ForEachDatabase(func(db *Database) error { return db.beginImport(ctx) })
		return nil, err
	}
	epoch := nextEpoch(FirstEpoch)
	return end, s.ForEachDatabase(func(db *Database) error {
		return db.endImport(context.WithoutCancel(ctx), heads, options.Readers, epoch)
	})
}

// lockForImport excludes other imports, migrates the schema, and verifies that the database holds no ledger.
func (db *Database) lockForImport(ctx context.Context) (unlock func(), err error) {
	tx, err := db.pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = tx.Rollback(context.WithoutCancel(ctx)) }
	// The short wait is for the connection of an import that was killed just now.
	_, err = tx.Exec(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = 0;
		SELECT pg_advisory_xact_lock(%d)`, int64(importLockKey)))
	if getSQLState(err) == lockNotAvailable {
		err = errors.New("another import is running")
	}
	if err == nil {
		err = db.migrate(ctx)
	}
	if err == nil {
		err = pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error { return checkEmpty(ctx, tx) })
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// rejectPartialLedger rejects databases that are empty only because their ledger's events are in other databases.
func (s *Store) rejectPartialLedger(ctx context.Context) error {
	var member *Database
	shards := 0
	for _, db := range s.databases {
		var importing bool
		var heads int
		err := db.pool.QueryRow(ctx, `SELECT importing, (SELECT count(*) FROM heads) FROM ledger`).Scan(&importing, &heads)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
		case err != nil, importing:
			return err
		default:
			member, shards = db, shards+heads
		}
	}
	if member != nil && shards < domain.Shards {
		return fmt.Errorf("%s is part of a ledger with other databases: import needs an empty database", member.Name)
	}
	return nil
}

// checkEmpty ignores the settings and rules that a node records when it first starts.
func checkEmpty(ctx context.Context, tx pgx.Tx) error {
	const maxConfigurationSegments = 1000
	segmentCount := 0
	rows, _ := tx.Query(ctx, `SELECT `+segmentColumns+` FROM segments WHERE NOT EXISTS (SELECT FROM ledger WHERE importing) LIMIT $1`, maxConfigurationSegments)
	return forEachSegment(rows, func(s *Segment) error {
		segmentCount++
		events, err := s.decodeMatching(nil, func(e *Event) bool { return e.Stream != SettingsStream && e.Actor != RulesActor })
		if err != nil || len(events) > 0 || segmentCount == maxConfigurationSegments {
			return errNotEmpty
		}
		return nil
	})
}

func (db *Database) beginImport(ctx context.Context) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// Without heads, a node that is running on the empty ledger can append no more.
		if _, err := tx.Exec(ctx, `DELETE FROM heads`); err != nil {
			return err
		}
		if err := checkEmpty(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `
			INSERT INTO ledger (id, initialized, importing) VALUES (gen_random_uuid(), true, true)
				ON CONFLICT (only_row) DO UPDATE SET initialized = true, importing = true;
			ALTER TABLE segments DISABLE TRIGGER append_only; ALTER TABLE event_pointers DISABLE TRIGGER append_only;
			TRUNCATE segments, event_pointers;
			ALTER TABLE segments ENABLE TRIGGER append_only; ALTER TABLE event_pointers ENABLE TRIGGER append_only;
			DELETE FROM tasks; DELETE FROM request_fingerprints; DELETE FROM rejections; DELETE FROM destinations;
			DELETE FROM outgoing_shard_moves; DELETE FROM incoming_shard_moves`)
		return err
	})
}

// An importBatch is consecutive lines of an export that belong to one database.
type importBatch struct {
	db                  *Database
	events              []*Event
	previousHashes      []Hash
	byteCount           int
	firstLine, lastLine int64
}

// loadExport stores events concurrently with reading the later ones. It returns the head of each shard that has any.
func (s *Store) loadExport(ctx context.Context, input io.Reader, visit func(*Event, int64) error) (*ExportEnd, map[int]Head, error) {
	inserts, ctx := errgroup.WithContext(ctx)
	inserts.SetLimit(2)
	heads := map[int]Head{}
	batch := new(importBatch)
	startInsert := func(batch *importBatch) {
		inserts.Go(func() error { return batch.insert(ctx) })
	}
	end, err := ReadExport(ctx, input, func(e *Event, line int64) error {
		if db := s.GetShardDatabase(e.Shard); batch.byteCount >= bulkInsertBytes || db != batch.db {
			startInsert(batch)
			batch = &importBatch{db: db, firstLine: line}
		}
		batch.events = append(batch.events, e)
		batch.previousHashes = append(batch.previousHashes, heads[e.Shard].Hash)
		batch.byteCount += e.countFieldBytes()
		batch.lastLine = line
		heads[e.Shard] = Head{e.Cursor(), e.At}
		return visit(e, line)
	})
	if err == nil {
		startInsert(batch)
	}
	if insertErr := inserts.Wait(); insertErr != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return nil, nil, insertErr
	}
	return end, heads, err
}

// insert uses one transaction, so the count of events in prepareImport also proves that the other rows are stored.
func (b *importBatch) insert(ctx context.Context) error {
	if len(b.events) == 0 {
		return nil
	}
	var segments segmentBatch
	for i, e := range b.events {
		segments.addEvent(e, b.previousHashes[i])
	}
	var statements pgx.Batch
	segments.queueInsert(&statements)
	queueInsertDestinations(&statements, b.events)
	err := queueRecentFingerprints(&statements, b.events)
	if err == nil {
		err = b.db.pool.SendBatch(ctx, &statements).Close()
	}
	if err != nil {
		return fmt.Errorf("store lines %d to %d in %s: %w", b.firstLine, b.lastLine, b.db.Name, err)
	}
	return nil
}

// prepareImport flushes the events to disk, and verifies their count.
func (db *Database) prepareImport(ctx context.Context, end *ExportEnd) error {
	var expected, actual int64
	for _, shard := range db.Shards() {
		expected += end.Heads[shard].Position
	}
	var batch pgx.Batch
	batch.Queue(`SELECT ` + durableCommitSQL)
	// A failover during the import can have lost rows that were confirmed.
	batch.Queue(`UPDATE ledger SET id = $1 RETURNING (SELECT coalesce(sum(event_count), 0) FROM segments)`, end.Ledger).
		QueryRow(func(row pgx.Row) error { return row.Scan(&actual) })
	if err := db.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if actual != expected {
		return fmt.Errorf("it holds %d of its %d events: import again", actual, expected)
	}
	return nil
}

// endImport writes the heads and clears the importing flag, which makes the database a ledger.
func (db *Database) endImport(ctx context.Context, heads map[int]Head, readers []string, epoch int64) error {
	shards := db.Shards()
	cursors := map[int]Cursor{}
	for _, shard := range shards {
		cursors[shard] = heads[shard].Cursor
	}
	// The export may be older than the ledger's last payments.
	hold := Hold{Since: time.Now().UTC(), Causes: []string{CauseImported}, PreviousEpoch: FirstEpoch, Shards: []LostRange{}}
	return db.runDurableBatch(ctx, func(b *pgx.Batch) {
		b.Queue(`INSERT INTO heads (shard) SELECT unnest($1::smallint[])`, shards)
		queueUpdateHeads(b, heads)
		for _, reader := range readers {
			queueAdvance(b, CursorAdvance{Reader: reader, To: cursors})
		}
		b.Queue(`UPDATE ledger SET importing = false, incarnation = current_incarnation(), epoch = $1, resumed_epoch = 0, hold = $2,
			configuration_copy = NULL`, epoch, &hold)
	})
}
