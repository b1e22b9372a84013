package eventstore

import (
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// appendSettingsSQL makes the commit durable, and makes Postgres end a transaction whose node has stalled. The
// settings are local to the transaction, so that they work through PgBouncer.
const appendSettingsSQL = forceIndexScanSQL + `,
	set_config('lock_timeout', '2s', true),
	set_config('idle_in_transaction_session_timeout', '3s', true), ` + durableCommitSQL

// ErrUnconfirmed marks a commit that may or may not have happened.
var ErrUnconfirmed = errors.New("the commit was not confirmed")

// An Appender writes batches of events to one database, one transaction at a time.
// It is not safe for concurrent use.
type Appender struct {
	db     *Database
	random *rand.ChaCha8
	idSeed [idSeedBytes]byte

	conn     *pgxpool.Conn
	server   serverInfo
	hold     *Hold
	clock    time.Time
	heads    map[int]Head
	advanced map[int]Head // the heads of the shards that have new events
	segments segmentBatch

	sideWrites      pgx.Batch // fingerprints, rejections and API keys
	withDestination []*Event
}

// NewAppender returns an Appender with no transaction open.
func (db *Database) NewAppender() *Appender {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // documented never to fail
	return &Appender{db: db, random: rand.NewChaCha8(seed), heads: map[int]Head{}, advanced: map[int]Head{}}
}

// Begin locks the heads of shards, in shard order, and runs load under those locks, all in one
// round trip. Unless it fails, End must follow.
func (a *Appender) Begin(ctx context.Context, shards []int, load *Load) error {
	// A pooled connection that Postgres has closed fails immediately, so the second attempt uses a new one.
	for attempt := 0; ; attempt++ {
		conn, err := a.db.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		a.conn = conn
		if err = a.lockHeads(ctx, shards, load); err == nil {
			return nil
		}
		wasClosed := conn.Conn().IsClosed() && ctx.Err() == nil
		a.End(ctx)
		switch {
		case attempt > 1, attempt > 0 && !errors.Is(err, errServerChanged):
			return err
		case errors.Is(err, errServerChanged):
			if err := a.db.verifyServer(ctx, a.server.id); err != nil {
				return err
			}
		case wasClosed:
			a.db.pool.Reset()
		case getSQLState(err) == lockNotAvailable:
			if terminateErr := a.db.terminateStalledSessions(ctx); terminateErr != nil {
				return errors.Join(err, terminateErr)
			}
		default:
			return err
		}
	}
}

func (a *Appender) lockHeads(ctx context.Context, shards []int, load *Load) error {
	clear(a.heads)
	clear(a.advanced)
	a.segments.reset()
	a.sideWrites = pgx.Batch{}
	a.withDestination = nil

	var batch pgx.Batch
	batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	batch.Queue(appendSettingsSQL)
	batch.Queue(`SELECT shard, position, hash, at FROM heads WHERE shard = ANY($1) ORDER BY shard FOR NO KEY UPDATE`, shards).
		Query(func(rows pgx.Rows) error { return scanHeads(rows, a.heads) })
	batch.Queue(`SELECT ` + serverColumns + `, clock_timestamp(), hold FROM ledger`).
		QueryRow(func(row pgx.Row) error { return a.server.scan(row, &a.clock, &a.hold) })
	load.queueReads(&batch)
	sentAt := readNodeClock()
	if err := a.conn.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if !a.db.isVerifiedServer(a.server.id) {
		return errServerChanged
	}
	return checkClock(a.clock, sentAt, readNodeClock())
}

// IsHeld reports whether a shard has lost acknowledged events, and therefore must reject writes.
func (a *Appender) IsHeld(shard int) bool { return a.hold.findShard(shard) >= 0 }

// Head returns a locked shard's head. ok is false if the shard has left this database.
func (a *Appender) Head(shard int) (head Head, ok bool) {
	head, ok = a.heads[shard]
	return head, ok
}

// ShiftClock adds offset to this transaction's clock.
func (a *Appender) ShiftClock(offset time.Duration) {
	a.clock = a.clock.Add(offset).Truncate(time.Microsecond)
}

// Now is the time of the shard's next event: the database's clock, so that nodes need not agree
// on the time, but always later than the shard's last event.
func (a *Appender) Now(shard int) time.Time {
	if next := a.heads[shard].At.Add(time.Microsecond); next.After(a.clock) {
		return next
	}
	return a.clock.UTC()
}

// Load runs an additional read under the locks.
func (a *Appender) Load(ctx context.Context, load *Load) error {
	var batch pgx.Batch
	load.queueReads(&batch)
	return a.conn.SendBatch(ctx, &batch).Close()
}

// ReadNext is Database.Read under the locks.
func (a *Appender) ReadNext(ctx context.Context, after map[int]int64, limit int) (map[int][]*Event, error) {
	events := map[int][]*Event{}
	var batch pgx.Batch
	queueReadNext(&batch, after, limit, events)
	return events, a.conn.SendBatch(ctx, &batch).Close()
}

// Append gives e its position, id, time and hash, and adds it to the transaction.
// e must not be changed afterwards.
func (a *Appender) Append(e *Event) {
	if size := e.countFieldBytes(); size > MaxExportLineBytes { // it could be committed, but neither read nor imported
		panic(fmt.Sprintf("a %s event has %d bytes, above the limit of %d", e.Type, size, MaxExportLineBytes))
	}
	head := a.heads[e.Shard]
	e.Position = head.Position + 1
	e.At = a.Now(e.Shard)
	a.clock = a.clock.Add(time.Microsecond) // orders the events of different shards
	encoder := a.segments.getEncoder(e, head.Hash, a.drawIDSeed)
	e.ID = deriveEventID(encoder.idSeed, len(encoder.events))
	e.Hash = e.ComputeHash(head.Hash)
	encoder.add(e)
	a.heads[e.Shard] = Head{e.Cursor(), e.At}
	a.advanced[e.Shard] = a.heads[e.Shard]
	if e.Destination != nil {
		a.withDestination = append(a.withDestination, e)
	}
}

func (a *Appender) drawIDSeed() []byte {
	_, _ = a.random.Read(a.idSeed[:]) // documented never to fail
	return a.idSeed[:]
}

// SaveFingerprint adds a fingerprint to the transaction.
func (a *Appender) SaveFingerprint(t RequestFingerprint) { queueUpsertFingerprint(&a.sideWrites, t) }

// Commit writes the events, advances the heads and commits, in one round trip. If there are no events, it confirms
// the rows that replays and rejections were decided from.
func (a *Appender) Commit(ctx context.Context) error {
	statements := &a.sideWrites
	queueInsertDestinations(statements, a.withDestination)
	switch {
	case len(a.advanced) > 0:
		a.segments.queueInsert(statements)
		queueUpdateHeads(statements, a.advanced)
	case statements.Len() > 0 || a.server.hasSynchronousStandby:
		statements.Queue(writeWALSQL)
	default:
		return nil
	}
	statements.Queue(`COMMIT`)
	if err := a.db.runCommit(func() error { return a.conn.SendBatch(ctx, statements).Close() }); err != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	a.db.recordConfirmed(a.server.id, a.heads)
	if len(a.advanced) == 0 {
		return nil
	}
	select {
	case a.db.committed <- struct{}{}:
	default:
	}
	return nil
}

// End releases the locks, rolling back whatever was not committed.
func (a *Appender) End(ctx context.Context) {
	if pg := a.conn.Conn().PgConn(); !pg.IsClosed() && pg.TxStatus() != 'I' {
		_, _ = a.conn.Exec(ctx, `ROLLBACK`) // the pool closes a connection that is still in a transaction
	}
	a.conn.Release()
	a.conn = nil
}
