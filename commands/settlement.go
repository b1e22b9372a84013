package commands

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ErrVersionConflict means that a stream has changed since the caller read it. The caller must reload it and
// retry.
var ErrVersionConflict = errors.New("version conflict: a concurrent writer changed the stream after it was read")

// checkVersion returns ErrVersionConflict unless the command's additional stream is at expectedVersion.
func (t *transaction) checkVersion(expectedVersion int64) error {
	if t.command.entries.stream.version != expectedVersion {
		return ErrVersionConflict
	}
	return nil
}

// readShardTimes waits for the open transactions of every shard, and returns the result of getTime for each.
func (s *Service) readShardTimes(ctx context.Context, getTime func(*transaction) time.Time) ([]Result[time.Time], error) {
	jobs := make([]job[struct{}], domain.Shards)
	for shard := range jobs {
		jobs[shard].command = command{metadata: Metadata{Actor: SagaActor}, shard: shard}
	}
	results := executeJobs(ctx, s, jobs, func(t *transaction, _ *struct{}) (time.Time, error) { return getTime(t), nil })
	return results, findFirstError(results)
}

// ReadLedgerTime returns the ledger's time, which determines the daily cut-off. It waits for the open transactions
// of every shard, so all events before that time are committed, and no later event will have an earlier timestamp.
func (s *Service) ReadLedgerTime(ctx context.Context) (time.Time, error) {
	results, err := s.readShardTimes(ctx, func(t *transaction) time.Time { return t.now })
	return slices.MinFunc(results, func(a, b Result[time.Time]) int { return a.Value.Compare(b.Value) }).Value, err
}

// ReadWatermarks waits for the transactions that are open, and returns the time of each shard's last event.
func (s *Service) ReadWatermarks(ctx context.Context) (watermarks domain.ShardWatermarks, err error) {
	results, err := s.readShardTimes(ctx, func(t *transaction) time.Time {
		head, _ := t.committer.appender.Head(t.command.shard)
		return head.At
	})
	for shard, result := range results {
		watermarks[shard] = result.Value.UnixMicro()
	}
	return watermarks, err
}

// AdvanceSettlement appends event to the settlement stream, whose state at version is state. It returns
// ErrVersionConflict if the stream is at another version.
func (s *Service) AdvanceSettlement(ctx context.Context, metadata Metadata, version int64, state domain.Settlement, event domain.Event) error {
	state.Apply(event)
	c := &command{metadata: metadata, shard: eventstore.SettlementShard, stream: eventstore.SettlementStream, decide: func(t *transaction) error {
		if err := t.checkVersion(version); err != nil {
			return err
		}
		t.recordWithState(event, &state)
		return nil
	}}
	switch e := event.(type) {
	case domain.BatchOpened:
		c.key = eventstore.FormatBatchKey(e.Batch)
	case domain.BatchSealed:
		c.key = eventstore.FormatBatchKey(e.Batch)
	}
	_, err := s.executeOne(ctx, c)
	return err
}

// FillBatch adds withdrawals of one shard to an open batch, except those in an earlier batch. It returns those
// that are in this batch, including any that another call added.
func (s *Service) FillBatch(ctx context.Context, metadata Metadata, batch *domain.BatchOpened, shard int, withdrawals []domain.Withdrawal) ([]domain.Withdrawal, error) {
	stream := eventstore.FormatBatchPartStream(batch.Batch, shard)
	jobs := make([]job[domain.Withdrawal], len(withdrawals))
	for i, w := range withdrawals {
		jobs[i] = job[domain.Withdrawal]{command{metadata: metadata, shard: shard, stream: stream, key: eventstore.FormatTransferKey(w.ID), isBackground: true}, w}
	}
	results := executeJobs(ctx, s, jobs, func(t *transaction, w *domain.Withdrawal) (bool, error) {
		event, isIncluded := batch.AddWithdrawal(*w, t.history())
		t.record(event)
		return isIncluded, nil
	})
	if err := findFirstError(results); err != nil {
		return nil, err
	}
	included := make([]domain.Withdrawal, 0, len(withdrawals))
	for i, w := range withdrawals {
		if results[i].Value {
			included = append(included, w)
		}
	}
	return included, nil
}

// RecordExport records the export of a bank file. It returns ErrVersionConflict unless the batch's stream is at
// version.
func (s *Service) RecordExport(ctx context.Context, metadata Metadata, version int64, event domain.BatchExported) error {
	_, err := s.executeOne(ctx, &command{metadata: metadata, shard: eventstore.SettlementShard, stream: eventstore.FormatBatchStream(event.Batch), decide: func(t *transaction) error {
		if err := t.checkVersion(version); err != nil {
			return err
		}
		t.record(event)
		return nil
	}})
	return err
}

// AppendBatchEvent appends event, such as a reconciliation, to the stream of batch id.
func (s *Service) AppendBatchEvent(ctx context.Context, metadata Metadata, id domain.BatchID, event domain.Event) error {
	_, err := s.executeOne(ctx, &command{metadata: metadata, shard: eventstore.SettlementShard, stream: eventstore.FormatBatchStream(id), decide: func(t *transaction) error {
		t.record(event)
		return nil
	}})
	return err
}

// Winnings are a user's cash winnings of one day, with the saved destination and the Version of its stream.
type Winnings struct {
	User        domain.UserID
	Amount      int64
	Destination domain.Destination
	Version     int64
}

// SweepWinnings withdraws each user's winnings of day, at most once. If a destination has changed since it was
// read, that user is skipped and the error is ErrVersionConflict.
func (s *Service) SweepWinnings(ctx context.Context, metadata Metadata, day domain.Day, winnings []Winnings) error {
	type sweep struct {
		Winnings
		salted *domain.SaltedDestination
		masked domain.MaskedDestination
	}
	jobs := make([]job[sweep], len(winnings))
	for i, w := range winnings {
		salted := saltDestination(w.Destination)
		jobs[i].input = sweep{w, salted, salted.MaskWithRef()}
		jobs[i].command = command{
			metadata: metadata, shard: w.User.Shard(), user: w.User, isBackground: true, needsWithdrawalID: true,
			stream: eventstore.FormatDestinationStream(w.User), key: eventstore.FormatSweepKey(w.User, day),
		}
	}
	return findFirstError(executeJobs(ctx, s, jobs, func(t *transaction, input *sweep) (isSwept bool, _ error) {
		if len(t.history()) > 0 && !t.history().AwaitsRepeat() {
			return false, nil
		}
		if err := t.checkVersion(input.Version); err != nil {
			return false, err
		}
		event, isSwept := t.account().Sweep(t.history(), t.command.withdrawalID, day, input.Amount, input.masked, t.committer.Settings().WithdrawalPolicy(), t.now)
		if isSwept {
			t.destination = input.salted
			t.record(event)
		}
		return isSwept, nil
	}))
}
