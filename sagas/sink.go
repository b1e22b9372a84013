package sagas

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

// Reader names the sagas' cursors.
const Reader = "sagas"

// Payouts run in batches, so that their steps share transactions. Several batches run concurrently, so that the
// node and Postgres are both busy.
const (
	maxConcurrentPayouts = 2048
	payoutBatchSize      = 512
)

// A taskFactory returns the task that an event requires, or nil.
type taskFactory func(*Manager, *eventstore.Event) (*taskqueue.Task, error)

var taskFactories = map[string]taskFactory{
	domain.PacketSent{}.Type():     newPacketExpiryTask,
	domain.WinnerNotified{}.Type(): newCouponExpiryTask,
	domain.ClaimReversed{}.Type():  newWebhookTaskFactory("claim.reversed"),
	domain.PacketFinished{}.Type(): newWebhookTaskFactory("packet.finished"),
	domain.Refunded{}.Type():       newWebhookTaskFactory("packet.refunded"),

	domain.WithdrawalBatched{}.Type(): newTransferTask,
	domain.WithdrawalPaid{}.Type():    newWebhookTaskFactory("withdrawal.paid"),
	domain.WithdrawalFailed{}.Type():  newWebhookTaskFactory("withdrawal.failed"),
}

// ReadCursors implements bus.Sink.
func (m *Manager) ReadCursors(ctx context.Context) (map[int]eventstore.Cursor, error) {
	return m.store.ReadCursors(ctx, Reader)
}

// Reset implements bus.Sink.
func (m *Manager) Reset(ctx context.Context, shards []int) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var errs []error
	for _, shard := range shards {
		errs = append(errs, m.store.DeleteCursor(ctx, Reader, shard))
	}
	return errors.Join(errs...)
}

// Apply runs each claim's payout until it ends or would have to wait. It then stores a task for all remaining
// work, in one transaction with the cursors.
func (m *Manager) Apply(ctx context.Context, batches []*bus.EventBatch) {
	tasks := map[int][]*taskqueue.Task{}
	var payouts []*payout
	for _, batch := range batches {
		for _, e := range batch.Events {
			if e.Type == (domain.ShareClaimed{}).Type() {
				p, err := decodePayout(e)
				batch.Err = errors.Join(batch.Err, err)
				if err == nil {
					payouts = append(payouts, p)
				}
			} else if newTask, ok := taskFactories[e.Type]; ok {
				task, err := newTask(m, e)
				batch.Err = errors.Join(batch.Err, err)
				if task != nil {
					tasks[batch.Shard] = append(tasks[batch.Shard], task)
				}
			}
		}
	}
	for _, task := range m.startPayouts(ctx, payouts) {
		tasks[task.Shard] = append(tasks[task.Shard], task)
	}

	// Progress is stored even when the node is stopping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	batchesByDatabase := map[*eventstore.Database][]*bus.EventBatch{}
	for _, batch := range batches {
		if db := m.store.GetShardDatabase(batch.Shard); batch.Err == nil {
			batchesByDatabase[db] = append(batchesByDatabase[db], batch)
		}
	}
	_ = m.store.ForEachDatabase(func(db *eventstore.Database) error {
		if batches := batchesByDatabase[db]; len(batches) > 0 {
			err := m.storeProgress(ctx, db, batches, tasks)
			for _, batch := range batches {
				batch.Err = err
			}
		}
		return nil
	})
}

// startPayouts runs payouts, and returns a task for each unfinished one.
func (m *Manager) startPayouts(ctx context.Context, payouts []*payout) []*taskqueue.Task {
	var running errgroup.Group
	running.SetLimit(maxConcurrentPayouts / payoutBatchSize)
	for batch := range slices.Chunk(payouts, payoutBatchSize) {
		running.Go(func() error {
			m.executePayouts(ctx, batch...)
			return nil
		})
	}
	_ = running.Wait()
	var tasks []*taskqueue.Task
	for _, p := range payouts {
		if p.err != nil {
			tasks = append(tasks, p.toTask())
		}
	}
	return tasks
}

func decodePayout(e *eventstore.Event) (*payout, error) {
	claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](e)
	return &payout{Claim: claim, ID: e.ID.String(), trace: e.Trace}, err
}

func (p *payout) toTask() *taskqueue.Task {
	task := taskqueue.NewTask(KindPayout, string(p.Claim.Packet)+"/"+string(p.Claim.User), p.Claim.Packet.Shard(), p.trace, p)
	task.Kind = cmp.Or(p.requiredKind, KindPayout)
	if p.err != nil && !errors.Is(p.err, errNeedsWorker) {
		task.Cause = p.err.Error()
	}
	return task
}

func (m *Manager) storeProgress(ctx context.Context, db *eventstore.Database, batches []*bus.EventBatch, tasks map[int][]*taskqueue.Task) error {
	advance := eventstore.CursorAdvance{Reader: Reader, From: map[int]int64{}, To: map[int]eventstore.Cursor{}}
	var newTasks []*taskqueue.Task
	for _, batch := range batches {
		advance.From[batch.Shard] = batch.From.Position
		advance.To[batch.Shard] = batch.To()
		newTasks = append(newTasks, tasks[batch.Shard]...)
	}
	// A crash that loses this commit loses the cursors and the tasks together. The next batch then
	// starts after the stored cursor and is rejected, so the consumer delivers the lost events again.
	err := m.queue.InsertAndAdvance(ctx, db, newTasks, advance)
	if errors.Is(err, eventstore.ErrCursorBehind) {
		return bus.ErrCursorMoved
	}
	return err
}
