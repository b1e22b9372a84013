package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// MoveAction names a move in its operator event.
const MoveAction = "shard.move"

// A Database is one entry of the shard map, with the shards that it actually holds.
type Database struct {
	Number int    `json:"number"` // its index in the map, starting at 1
	Name   string `json:"name"`
	Shards []int  `json:"shards"`
	Events int64  `json:"events"`
	// Arriving are the shards whose move to this database is unfinished.
	Arriving []int `json:"arriving"`
}

// ListDatabases queries each database for its shards.
func (l *Ledger) ListDatabases(ctx context.Context) ([]Database, error) {
	moveTargets, err := l.Store.ListUnfinishedMoves(ctx)
	if err != nil {
		return nil, err
	}
	var databases []Database
	for i, db := range l.Store.Databases() {
		heads, err := db.ReadHeads(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", db.Name, err)
		}
		d := Database{Number: i + 1, Name: db.Name, Shards: slices.Sorted(maps.Keys(heads))}
		for shard := range domain.Shards {
			d.Events += heads[shard].Position
			if moveTargets[shard] == db {
				d.Arriving = append(d.Arriving, shard)
			}
		}
		databases = append(databases, d)
	}
	return databases, nil
}

var errRecorded = errors.New("the move is already recorded")

// MoveShard runs m, whose Shard, To and Progress are set, and records it as an operator action. A finished move
// is recorded exactly once, however often it was started.
func (l *Ledger) MoveShard(ctx context.Context, m *eventstore.ShardMove, reason string) error {
	m.Readers = []string{bus.RelayReader} // a running relay creates cursors only when it connects
	m.Record = func(ctx context.Context, m *eventstore.ShardMove) error {
		heads, err := m.To.ReadHeads(ctx)
		if err != nil {
			return err
		}
		stream, id := eventstore.FormatOperatorStream(m.Shard), []byte(m.ID.String())
		switch err := l.Store.Scan(ctx, m.Shard, m.Head.Position, heads[m.Shard].Position, func(events []*eventstore.Event) error {
			if slices.ContainsFunc(events, func(e *eventstore.Event) bool { return e.Stream == stream && bytes.Contains(e.Data, id) }) {
				return errRecorded
			}
			return nil
		}); {
		case errors.Is(err, errRecorded):
			return nil
		case err != nil:
			return err
		}
		_, err = l.Commands.RecordOperatorAction(ctx, l.Metadata, m.Shard, domain.OperatorActed{
			Action: MoveAction, Target: fmt.Sprint("shard ", m.Shard), Reason: reason,
			Details: fmt.Sprintf("move %s from %s to %s after position %d", id, m.From.Name, m.To.Name, m.Head.Position),
		})
		return err
	}
	return m.Run(ctx)
}
