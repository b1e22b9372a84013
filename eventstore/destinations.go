package eventstore

import (
	"context"
	"encoding/json/v2"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The destinations table has the clear values and the salt of each withdrawal.requested and
// destination.saved event from schema 2 on. A row can be deleted without changing the log.

// destinationRows are rows of the destinations table, as stored and not yet verified.
type destinationRows map[domain.DestinationRef]*domain.SaltedDestination

// queueSelect adds the rows of refs to rows when batch runs.
func (rows destinationRows) queueSelect(batch *pgx.Batch, refs []domain.DestinationRef) {
	batch.Queue(`SELECT ref, salt, account, holder FROM destinations WHERE ref = ANY($1)`, refs).Query(func(result pgx.Rows) error {
		var ref domain.DestinationRef
		var row domain.SaltedDestination
		_, err := pgx.ForEachRow(result, []any{&ref, &row.Salt, &row.Account, &row.Holder}, func() error {
			rows[ref] = new(row)
			return nil
		})
		return err
	})
}

// getVerified returns the clear values of ref. ok is false if the row is missing or was changed.
func (rows destinationRows) getVerified(ref domain.DestinationRef) (destination domain.Destination, ok bool) {
	row := rows[ref]
	if row == nil || row.ComputeRef() != ref {
		return domain.Destination{}, false
	}
	return row.Destination, true
}

// getOwnDestinationRef returns the reference of the row that was written with e, or "".
func (e *Event) getOwnDestinationRef() domain.DestinationRef {
	switch payload := e.payload.(type) {
	case domain.WithdrawalRequested:
		return payload.DestinationRef
	case domain.DestinationSaved:
		return payload.DestinationRef
	}
	if e.Type != (domain.WithdrawalRequested{}).Type() && e.Type != (domain.DestinationSaved{}).Type() {
		return ""
	}
	var masked domain.MaskedDestination
	_ = json.Unmarshal(e.Data, &masked) // malformed data references no row, and the audit reports it
	return masked.DestinationRef
}

// queueInsertDestinations stores the Destination of each event that has one.
func queueInsertDestinations(batch *pgx.Batch, events []*Event) {
	var refs, accounts, holders []string
	var shards []int
	var salts [][]byte
	for _, e := range events {
		if e.Destination != nil {
			refs = append(refs, string(e.getOwnDestinationRef()))
			shards = append(shards, e.Shard)
			salts = append(salts, e.Destination.Salt)
			accounts = append(accounts, e.Destination.Account)
			holders = append(holders, e.Destination.Holder)
		}
	}
	if len(refs) > 0 {
		batch.Queue(`INSERT INTO destinations (ref, shard, salt, account, holder)
			SELECT * FROM unnest($1::text[], $2::smallint[], $3::bytea[], $4::text[], $5::text[]) ON CONFLICT DO NOTHING`,
			refs, shards, salts, accounts, holders)
	}
}

// attachDestinations sets the Destination of each event that has a row. run sends the query.
func attachDestinations(events []*Event, run func(queue func(*pgx.Batch)) error) error {
	var refs []domain.DestinationRef
	var owners []*Event
	for _, e := range events {
		if ref := e.getOwnDestinationRef(); ref != "" {
			refs = append(refs, ref)
			owners = append(owners, e)
		}
	}
	if len(refs) == 0 {
		return nil
	}
	rows := destinationRows{}
	if err := run(func(batch *pgx.Batch) { rows.queueSelect(batch, refs) }); err != nil {
		return err
	}
	for i, e := range owners {
		e.Destination = rows[refs[i]]
	}
	return nil
}

// AttachDestinations sets the Destination of each of a shard's events that has a row, without
// verifying it. It follows a shard that has moved to another database.
func (s *Store) AttachDestinations(ctx context.Context, shard int, events []*Event) error {
	return attachDestinations(events, func(queue func(*pgx.Batch)) error {
		err := s.GetShardDatabase(shard).readConfirmed(ctx, []int{shard}, queue)
		if errors.Is(err, ErrShardMoved) {
			_, _ = s.ReadHeads(ctx) // updates the shard's location; the second read reports any error
			err = s.GetShardDatabase(shard).readConfirmed(ctx, []int{shard}, queue)
		}
		return err
	})
}

// ReadWithdrawalDestinations returns the clear destinations of withdrawals on any shards. One that
// was erased, or that does not match its commitment, has no entry.
func (s *Store) ReadWithdrawalDestinations(ctx context.Context, withdrawals ...domain.Withdrawal) (map[domain.WithdrawalID]domain.Destination, error) {
	withdrawalsByDatabase := map[*Database][]domain.Withdrawal{}
	for _, w := range withdrawals {
		db := s.GetShardDatabase(w.ID.Shard())
		withdrawalsByDatabase[db] = append(withdrawalsByDatabase[db], w)
	}
	destinations := make(map[domain.WithdrawalID]domain.Destination, len(withdrawals))
	for db, localWithdrawals := range withdrawalsByDatabase {
		if err := db.readWithdrawalDestinations(ctx, localWithdrawals, destinations); err != nil {
			return nil, err
		}
	}
	return destinations, nil
}

func (db *Database) readWithdrawalDestinations(ctx context.Context, withdrawals []domain.Withdrawal, target map[domain.WithdrawalID]domain.Destination) error {
	var shards []int
	var refs []domain.DestinationRef
	var v1Requests Load
	for _, w := range withdrawals {
		shards = append(shards, w.ID.Shard())
		if w.DestinationRef == "" {
			v1Requests.Withdrawals = append(v1Requests.Withdrawals, w.ID)
		} else {
			refs = append(refs, w.DestinationRef)
		}
	}
	rows := make(destinationRows, len(refs))
	err := db.readConfirmed(ctx, slices.Compact(shards), func(batch *pgx.Batch) {
		rows.queueSelect(batch, refs)
		v1Requests.queueReads(batch)
	})
	if err != nil {
		return err
	}
	for _, w := range withdrawals {
		destination, ok := rows.getVerified(w.DestinationRef)
		if request := v1Requests.WithdrawalByID[w.ID]; request != nil {
			destination, err = request.DecodeV1Destination()
			if err != nil {
				return err
			}
			ok = destination.Account != ""
		}
		if ok {
			target[w.ID] = destination
		}
	}
	return nil
}

// ReadSavedDestinations returns, by stream, the clear destination that each of the given events of
// a DestinationStream saved. One that was removed or erased, or that does not match its
// commitment, has no entry.
func (db *Database) ReadSavedDestinations(ctx context.Context, events ...*Event) (map[string]domain.Destination, error) {
	var shards []int
	refs := make([]domain.DestinationRef, len(events))
	for i, e := range events {
		shards = append(shards, e.Shard)
		refs[i] = e.getOwnDestinationRef()
	}
	rows := destinationRows{}
	if err := db.readConfirmed(ctx, shards, func(batch *pgx.Batch) { rows.queueSelect(batch, refs) }); err != nil {
		return nil, err
	}
	destinations := make(map[string]domain.Destination, len(events))
	for i, e := range events {
		destination, ok := rows.getVerified(refs[i])
		if refs[i] == "" {
			var err error
			destination, err = e.DecodeV1Destination()
			if err != nil {
				return nil, err
			}
			ok = destination.Account != ""
		}
		if ok {
			destinations[e.Stream] = destination
		}
	}
	return destinations, nil
}

// ReadDestination returns the clear values of ref on shard. ok is false if they were erased, or
// do not match the commitment.
func (s *Store) ReadDestination(ctx context.Context, shard int, ref domain.DestinationRef) (destination domain.Destination, ok bool, err error) {
	rows := destinationRows{}
	err = s.GetShardDatabase(shard).readConfirmed(ctx, []int{shard}, func(batch *pgx.Batch) { rows.queueSelect(batch, []domain.DestinationRef{ref}) })
	destination, ok = rows.getVerified(ref)
	return destination, ok, err
}
