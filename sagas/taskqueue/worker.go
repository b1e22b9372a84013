package taskqueue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	pollInterval = 250 * time.Millisecond
	// leaseBatchDelay lets free slots and due tasks accumulate, so that a busy worker leases in batches.
	leaseBatchDelay     = 5 * time.Millisecond
	maxFullScanInterval = 5 * time.Second
)

// A worker runs the due tasks of one kind on one database.
type worker struct {
	queue  *Queue
	db     *eventstore.Database
	kind   string
	config KindConfig

	wakeups      chan struct{}
	runningCount atomic.Int64
	results      *batcher.Batcher[attemptResult]

	// Until a vacuum, every finished task leaves dead entries at the front of the index. A scan
	// therefore starts at minDueAt, near the end of the previous scan. A periodic full scan finds the
	// tasks that were inserted below minDueAt, and its interval grows with its duration.
	minDueAt, nextFullScanAt time.Time
}

// An attemptResult is the change that an attempt makes to its task's row.
type attemptResult struct {
	eventstore.TaskUpdate
	reassignment ReassignError // if its Kind is set, it replaces the update
}

func newWorker(queue *Queue, db *eventstore.Database, kind string) *worker {
	w := &worker{queue: queue, db: db, kind: kind, config: queue.config.Kinds[kind], wakeups: make(chan struct{}, 1)}
	w.config.Concurrency = min(cmp.Or(w.config.Concurrency, maxConcurrency), maxConcurrency)
	w.results = batcher.New(batcher.Limits{WorkerCount: 1, MaxBatchSize: maxBatchSize, MaxPending: maxConcurrency}, w.storeResults)
	return w
}

func (w *worker) wake() {
	select {
	case w.wakeups <- struct{}{}:
	default:
	}
}

func (w *worker) run(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	errorLogger := loop.ThrottledErrorLogger{Log: w.queue.config.Log, Message: "cannot lease " + w.kind + " tasks"}
	for ctx.Err() == nil {
		freeSlots := w.config.Concurrency - int(w.runningCount.Load())
		tasks, err := w.leaseTasks(ctx, freeSlots)
		errorLogger.LogError(ctx, err)
		w.runningCount.Add(int64(len(tasks)))
		for _, task := range tasks {
			attempts.Go(func() {
				defer w.runningCount.Add(-1)
				w.runAttempt(ctx, task)
			})
		}
		if loop.SleepContext(ctx, leaseBatchDelay, nil) && len(tasks) < freeSlots {
			loop.SleepContext(ctx, pollInterval, w.wakeups)
		}
	}
}

func (w *worker) leaseTasks(ctx context.Context, limit int) ([]*Task, error) {
	if limit == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	request := eventstore.TaskLeaseRequest{Kind: w.kind, Limit: limit, MinDueAt: w.minDueAt, Duration: w.queue.config.LeaseDuration}
	start := time.Now()
	isFullScan := start.After(w.nextFullScanAt)
	if isFullScan {
		request.MinDueAt = time.Time{}
	}
	result, err := w.db.LeaseTasks(ctx, request)
	if isFullScan {
		w.nextFullScanAt = time.Now().Add(min(max(20*time.Since(start), pollInterval), maxFullScanInterval))
	}
	if err != nil {
		return nil, err
	}
	// A task's due time is the start of its transaction, but the task is visible only after the commit.
	w.minDueAt = result.ScannedThrough.Add(-pollInterval)
	tasks := make([]*Task, len(result.Tasks))
	for i, leased := range result.Tasks {
		tasks[i] = &Task{
			Key: leased.Key, Shard: leased.Shard, Kind: w.kind, Trace: leased.Trace, State: eventstore.TaskWaiting,
			Attempts: leased.Attempts, Cause: leased.Cause, Age: leased.Age, Payload: leased.Payload,
		}
	}
	return tasks, nil
}

func (w *worker) runAttempt(ctx context.Context, task *Task) {
	leaseCtx, cancel := context.WithTimeout(ctx, w.queue.config.LeaseDuration)
	defer cancel()
	err := w.config.Handle(leaseCtx, task)
	result := attemptResult{TaskUpdate: eventstore.TaskUpdate{Key: task.Key, State: eventstore.TaskWaiting}}
	reassignment, isReassigned := errors.AsType[ReassignError](err)
	_, isPermanent := errors.AsType[PermanentError](err)
	switch {
	case err == nil:
		result.State = eventstore.TaskDone
	case isReassigned:
		result.reassignment = reassignment
	case ctx.Err() != nil: // this node is stopping, so another may lease the task immediately
		result.Cause = task.Cause
	case isPermanent:
		result.State = eventstore.TaskParked
		result.Cause = eventstore.SanitizeText(err.Error(), maxCauseBytes)
	default:
		result.Cause = eventstore.SanitizeText(err.Error(), maxCauseBytes)
		result.Delay = w.queue.config.ComputeRetryDelay(task)
	}
	w.queue.attemptCounts.WithLabelValues(w.kind, result.State).Inc()
	// If the result is not stored, the lease expires and the task runs again.
	err = w.results.Do(context.WithoutCancel(ctx), result)
	if err == nil && isReassigned {
		w.queue.workers[w.db][reassignment.Kind].wake()
	}
}

func (w *worker) storeResults(results []attemptResult) error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	var changes eventstore.TaskChanges
	for _, result := range results {
		switch {
		case result.State == eventstore.TaskDone && w.config.DeleteWhenDone:
			changes.DeletedKeys = append(changes.DeletedKeys, result.Key)
		case result.reassignment.Kind != "":
			changes.Reassignments = append(changes.Reassignments,
				eventstore.TaskReassignment{Key: result.Key, Kind: result.reassignment.Kind, Payload: result.reassignment.Payload})
		default:
			changes.Updates = append(changes.Updates, result.TaskUpdate)
		}
	}
	return w.db.ApplyTaskChanges(ctx, changes)
}
