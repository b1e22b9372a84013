package testnode

import (
	"context"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const segmentColumns = `shard, position, event_count, content_bytes, previous_hash, hash, body`

func readSegments(t testing.TB, rows pgx.Rows) []eventstore.Segment {
	t.Helper()
	segments, err := pgx.CollectRows(rows, pgx.RowToStructByPos[eventstore.Segment])
	require.NoError(t, err)
	return segments
}

// CountStoredEvents counts the events in the database at postgresURL that satisfy matches. Unlike a Store, it also
// reads events whose commit is not confirmed.
func CountStoredEvents(t testing.TB, postgresURL string, matches func(*eventstore.Event) bool) (eventCount int) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), postgresURL)
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	rows, _ := conn.Query(t.Context(), `SELECT `+segmentColumns+` FROM segments`)
	for _, segment := range readSegments(t, rows) {
		events, err := segment.Decode()
		require.NoError(t, err)
		for _, e := range events {
			if matches(e) {
				eventCount++
			}
		}
	}
	return eventCount
}

// HasType returns a predicate for the events of eventType.
func HasType(eventType string) func(*eventstore.Event) bool {
	return func(e *eventstore.Event) bool { return e.Type == eventType }
}

// ListSegments returns the stored segments of shard, in order.
func (c *Cluster) ListSegments(shard int) []eventstore.Segment {
	c.t.Helper()
	rows, _ := testenv.GetPool(c.Store.GetShardDatabase(shard)).Query(c.t.Context(),
		`SELECT `+segmentColumns+` FROM segments WHERE shard = $1 ORDER BY position`, shard)
	return readSegments(c.t, rows)
}

// RewriteEvents calls edit for each stored event of shard, and stores the result, bypassing the append-only
// triggers. It deletes the events for which edit returns false. It changes no hash, head or pointer, so the segment
// of an edited event is corrupt unless edit also sets the hash. restore stores the original segments again.
func (c *Cluster) RewriteEvents(shard int, edit func(*eventstore.Event) (keep bool)) (restore func()) {
	c.t.Helper()
	originals := c.ListSegments(shard)
	var rewritten []eventstore.Segment
	for _, segment := range originals {
		events, err := segment.Decode()
		require.NoError(c.t, err)
		rewritten = append(rewritten, encodeEditedEvents(segment.PreviousHash, events, edit)...)
	}
	c.replaceSegments(shard, rewritten)
	return func() { c.replaceSegments(shard, originals) }
}

// encodeEditedEvents returns one segment for each sequence of consecutive events that edit keeps.
func encodeEditedEvents(previousHash eventstore.Hash, events []*eventstore.Event, edit func(*eventstore.Event) bool) (segments []eventstore.Segment) {
	for len(events) > 0 {
		keptCount := slices.IndexFunc(events, func(e *eventstore.Event) bool { return !edit(e) })
		if keptCount < 0 {
			return append(segments, eventstore.EncodeSegment(previousHash, events))
		}
		if keptCount > 0 {
			segments = append(segments, eventstore.EncodeSegment(previousHash, events[:keptCount]))
		}
		previousHash, events = events[keptCount].Hash, events[keptCount+1:]
	}
	return segments
}

func (c *Cluster) replaceSegments(shard int, segments []eventstore.Segment) {
	c.t.Helper()
	var batch pgx.Batch // runs as one transaction
	batch.Queue(`SELECT set_config('session_replication_role', 'replica', true)`)
	batch.Queue(`DELETE FROM segments WHERE shard = $1`, shard)
	for _, s := range segments {
		batch.Queue(`INSERT INTO segments (`+segmentColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			s.Shard, s.Position, s.EventCount, s.ContentBytes, s.PreviousHash[:], s.Hash[:], s.Body)
	}
	ctx := context.Background() // restore can run after the test's own context has ended
	require.NoError(c.t, testenv.GetPool(c.Store.GetShardDatabase(shard)).SendBatch(ctx, &batch).Close())
}
