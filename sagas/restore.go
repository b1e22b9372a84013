package sagas

import (
	"context"
	"encoding/json/v2"
	"maps"
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

const restoreBatchSize = 2000

// A recoveryRule recreates the tasks of work that one event starts, and that a later event on the same shard ends.
type recoveryRule struct {
	startEvent domain.Event
	endEvents  []domain.Event
	getWorkID  func(*eventstore.Event) string
	newTask    taskFactory
}

func getKey(e *eventstore.Event) string    { return e.Key }
func getStream(e *eventstore.Event) string { return e.Stream }

// recoveryRules cover all work that a log can leave open. They omit informational webhooks, because
// the log does not record which were delivered, and a restore must not send them all again.
var recoveryRules = []recoveryRule{
	{domain.ShareClaimed{}, []domain.Event{domain.ClaimPaid{}, domain.ClaimReversed{}}, getKey, newPayoutTask},
	{domain.PacketSent{}, []domain.Event{domain.PacketClosed{}, domain.PacketFinished{}}, getStream, newPacketExpiryTask},
	{domain.WinnerNotified{}, []domain.Event{domain.CouponRedeemed{}}, getKey, newCouponExpiryTask},
	{domain.WithdrawalBatched{}, []domain.Event{domain.WithdrawalPaid{}, domain.WithdrawalFailed{}}, getKey, newTransferTask},
}

func newPayoutTask(_ *Manager, e *eventstore.Event) (*taskqueue.Task, error) {
	p, err := decodePayout(e)
	return p.toTask(), err
}

// RestoreOpenTasks stores a task for all work that an imported log leaves open, and returns the counts
// by kind. The sagas' cursors can then start at the end of the log. It runs no task.
func RestoreOpenTasks(ctx context.Context, store *eventstore.Store) (map[string]int64, error) {
	m := New(store, nil, Config{})
	counts := map[string]int64{}
	for shard := range domain.Shards {
		tasks, err := m.findOpenTasks(ctx, shard)
		if err != nil {
			return nil, err
		}
		for batch := range slices.Chunk(tasks, restoreBatchSize) {
			openTasks, err := m.removeReturnedCoupons(ctx, batch)
			if err != nil {
				return nil, err
			}
			for _, task := range openTasks {
				counts[task.Kind]++
			}
			if err := m.queue.Insert(ctx, store.GetShardDatabase(shard), openTasks); err != nil {
				return nil, err
			}
		}
	}
	return counts, nil
}

// findOpenTasks reads a shard, and returns the tasks of the work that no event has ended.
func (m *Manager) findOpenTasks(ctx context.Context, shard int) ([]*taskqueue.Task, error) {
	taskByWorkID := map[string]*taskqueue.Task{}
	// Expired coupons are checked during the scan, because their number grows with the length of the log.
	var expiredCoupons, unreturnedCoupons []*taskqueue.Task
	err := m.store.ScanImportedShard(ctx, shard, func(events []*eventstore.Event) error {
		if len(expiredCoupons) >= restoreBatchSize {
			tasks, err := m.removeReturnedCoupons(ctx, expiredCoupons)
			if err != nil {
				return err
			}
			unreturnedCoupons = append(unreturnedCoupons, tasks...)
			expiredCoupons = nil
		}
		for _, e := range events {
			if task := taskByWorkID[e.Key]; task != nil && e.Type == (domain.CouponExpired{}).Type() {
				expiredCoupons = append(expiredCoupons, task)
				delete(taskByWorkID, e.Key)
			}
			for _, rule := range recoveryRules {
				if slices.ContainsFunc(rule.endEvents, func(end domain.Event) bool { return end.Type() == e.Type }) {
					delete(taskByWorkID, rule.getWorkID(e))
				}
				if e.Type != rule.startEvent.Type() {
					continue
				}
				task, err := rule.newTask(m, e)
				if err != nil {
					return err
				}
				if task != nil {
					taskByWorkID[rule.getWorkID(e)] = task
				}
			}
		}
		return nil
	})
	return slices.AppendSeq(slices.Concat(expiredCoupons, unreturnedCoupons), maps.Values(taskByWorkID)), err
}

// removeReturnedCoupons drops the coupon expiries that have finished. Their final event is on the
// packet's shard, which may be in another database.
func (m *Manager) removeReturnedCoupons(ctx context.Context, tasks []*taskqueue.Task) ([]*taskqueue.Task, error) {
	taskByKey := map[string]*taskqueue.Task{}
	keysByDatabase := map[*eventstore.Database][]string{}
	for _, task := range tasks {
		if share, ok := task.Payload.(domain.Share); ok && task.Kind == KindCouponExpiry {
			key := eventstore.FormatClaimKey(share.Packet, share.User)
			db := m.store.GetShardDatabase(share.Packet.Shard())
			taskByKey[key] = task
			keysByDatabase[db] = append(keysByDatabase[db], key)
		}
	}
	for db, keys := range keysByDatabase {
		returnedKeys, err := db.ListReturnedCoupons(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, key := range returnedKeys {
			taskByKey[key].State = eventstore.TaskDone
		}
	}
	return slices.DeleteFunc(tasks, func(task *taskqueue.Task) bool { return task.State == eventstore.TaskDone }), nil
}

// RecreatePayoutTask rebuilds a payout's task from its share.claimed event, whether its row is wrong or missing.
func RecreatePayoutTask(ctx context.Context, store *eventstore.Store, claimed *eventstore.Event) error {
	p, err := decodePayout(claimed)
	if err != nil {
		return err
	}
	payload, err := json.Marshal(p)
	if err != nil {
		return err
	}
	task := p.toTask()
	return store.GetShardDatabase(task.Shard).UpsertTask(ctx,
		eventstore.NewTask{Key: task.Key, Shard: task.Shard, Kind: task.Kind, Payload: string(payload), Trace: task.Trace})
}
