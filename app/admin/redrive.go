package admin

import (
	"context"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/sagas"
)

// A redrive is appended to the log before it is executed, so every redrive is recorded.
const (
	redriveAction    = "saga.retry"
	redriveBatchSize = 10_000
	redriveTimeout   = 5 * time.Second
)

// RetryResult holds the number of redriven items, and whether more may be parked.
type RetryResult struct {
	Retried int64 `json:"retried"`
	More    bool  `json:"more"`
}

// RetryTask makes one task due immediately, with a new deadline. A parked Kafka record is only deleted, because
// consumers have read its events, if any, from the log.
func (l *Ledger) RetryTask(ctx context.Context, id, reason string) (RetryResult, error) {
	info, err := queries.GetTask(ctx, l.Store, id)
	if err != nil {
		return RetryResult{}, err
	}
	if info.State == eventstore.TaskWaiting && (info.Kind == sagas.KindPacketExpiry || info.Kind == sagas.KindCouponExpiry) && info.Attempts == 0 {
		return RetryResult{}, domain.ErrInvalid.WithDetailf("the timer has not failed; it runs when it is due")
	}
	if _, err := l.Commands.RecordOperatorAction(ctx, l.Metadata, info.Shard, domain.OperatorActed{Action: redriveAction, Target: id, Reason: reason}); err != nil {
		return RetryResult{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, redriveTimeout)
	defer cancel()
	switch claimed := info.FindEvent(domain.ShareClaimed{}); {
	case info.Kind == eventstore.DeadLetterKind:
		err = l.Store.DeleteDeadLetter(ctx, id)
	case strings.HasPrefix(id, sagas.KindPayout+"/") && claimed != nil:
		err = sagas.RecreatePayoutTask(ctx, l.Store, claimed)
	default:
		err = l.Store.GetShardDatabase(info.Shard).ResetTask(ctx, id)
	}
	return RetryResult{Retried: 1}, queries.WrapStoreError(err)
}

// RetryParked redrives up to redriveBatchSize parked tasks on each database, and deletes all parked Kafka records.
func (l *Ledger) RetryParked(ctx context.Context, reason string) (result RetryResult, err error) {
	if _, err := l.Commands.RecordOperatorAction(ctx, l.Metadata, 0, domain.OperatorActed{Action: redriveAction, Target: eventstore.TaskParked, Reason: reason}); err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*redriveTimeout)
	defer cancel()
	for _, db := range l.Store.Databases() {
		taskCount, err := db.ResetParkedTasks(ctx, redriveBatchSize)
		if err != nil {
			return result, queries.WrapStoreError(err)
		}
		result.Retried += taskCount
		result.More = result.More || taskCount == redriveBatchSize
	}
	deadLetterCount, err := l.Store.DeleteDeadLetters(ctx)
	result.Retried += deadLetterCount
	return result, queries.WrapStoreError(err)
}

// RetryAllParked repeats RetryParked until no task is parked.
func (l *Ledger) RetryAllParked(ctx context.Context, reason string) (total RetryResult, err error) {
	for {
		result, err := l.RetryParked(ctx, reason)
		total.Retried += result.Retried
		if err != nil || !result.More {
			return total, err
		}
	}
}
