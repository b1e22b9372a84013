// Package taskqueue runs durable background tasks that are stored beside their shard's events.
// It guarantees that each task runs at least once: a worker leases a task, and the task becomes due
// again if the worker records no result. Any number of nodes may run the same queue. The package
// knows no business rule; the caller supplies a handler for each kind of task.
package taskqueue

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/batcher"
)

const (
	maxConcurrency = 512 // tasks of one kind, on one database
	maxBatchSize   = 512 // tasks or results in one statement
	queryTimeout   = 5 * time.Second
)

// KindConfig describes one kind of task. Each kind has its own workers, so a slow kind delays no other.
type KindConfig struct {
	Handle Handler
	// Concurrency is how many tasks a node runs concurrently for each database. The default and maximum is 512.
	Concurrency int
	// DeleteWhenDone deletes the row of a finished task. Otherwise the row stays until the purge, and
	// deduplicates later tasks with the same key.
	DeleteWhenDone bool
}

// Config describes a Queue. Only Metrics is optional.
type Config struct {
	// Kinds must contain every kind that is inserted as immediately due, or named in a ReassignError.
	Kinds map[string]KindConfig
	// LeaseDuration is the timeout of one attempt, after which another worker may lease the task.
	LeaseDuration time.Duration
	// ComputeRetryDelay returns the delay after a failed attempt.
	ComputeRetryDelay func(*Task) time.Duration
	Log               *slog.Logger
	Metrics           prometheus.Registerer
}

// A Queue inserts tasks and runs their workers.
type Queue struct {
	store         *eventstore.Store
	config        Config
	attemptCounts *prometheus.CounterVec
	workers       map[*eventstore.Database]map[string]*worker
	inserters     map[*eventstore.Database]*batcher.Batcher[*Task]
}

// New returns a Queue. Its workers start with Run.
func New(store *eventstore.Store, config Config) *Queue {
	q := &Queue{
		store: store, config: config,
		attemptCounts: promauto.With(config.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_task_attempts_total", Help: "Attempts at tasks, by the resulting task state.",
		}, []string{"kind", "state"}),
		workers:   map[*eventstore.Database]map[string]*worker{},
		inserters: map[*eventstore.Database]*batcher.Batcher[*Task]{},
	}
	for _, db := range store.Databases() {
		q.inserters[db] = batcher.New(batcher.Limits{WorkerCount: 1, MaxBatchSize: maxBatchSize, MaxPending: 4 * maxBatchSize},
			func(tasks []*Task) error { return q.insertAndCheckShards(db, tasks) })
		q.workers[db] = map[string]*worker{}
		for kind := range config.Kinds {
			q.workers[db][kind] = newWorker(q, db, kind)
		}
	}
	return q
}

// Run executes due tasks until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, workers := range q.workers {
		for _, w := range workers {
			wg.Go(func() { w.run(ctx) })
		}
	}
	wg.Wait()
}

// Enqueue stores one task durably. Concurrent callers share one connection, so that a burst of them
// cannot exhaust the pool that commands use.
func (q *Queue) Enqueue(ctx context.Context, task *Task) error {
	return q.inserters[q.store.GetShardDatabase(task.Shard)].Do(ctx, task)
}

// insertAndCheckShards fails if a task's shard has left db, because the move may have missed the task.
func (q *Queue) insertAndCheckShards(db *eventstore.Database, tasks []*Task) error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	if err := q.Insert(ctx, db, tasks); err != nil {
		return err
	}
	heads, err := db.ReadHeads(ctx)
	for _, task := range tasks {
		if _, isOwned := heads[task.Shard]; !isOwned {
			return cmp.Or(err, eventstore.ErrShardMoved)
		}
	}
	return nil
}

// Insert stores tasks in db in one transaction, and wakes their workers.
func (q *Queue) Insert(ctx context.Context, db *eventstore.Database, tasks []*Task) error {
	rows, err := encodeTasks(tasks)
	if err != nil {
		return err
	}
	if err := db.InsertTasks(ctx, rows); err != nil {
		return err
	}
	q.wakeWorkers(db, tasks)
	return nil
}

// InsertAndAdvance is Insert in one transaction with advance. See eventstore.Database.InsertTasksAndAdvance.
func (q *Queue) InsertAndAdvance(ctx context.Context, db *eventstore.Database, tasks []*Task, advance eventstore.CursorAdvance) error {
	rows, err := encodeTasks(tasks)
	if err != nil {
		return err
	}
	if err := db.InsertTasksAndAdvance(ctx, rows, advance); err != nil {
		return err
	}
	q.wakeWorkers(db, tasks)
	return nil
}

// wakeWorkers signals each worker that has an immediately due task, once.
func (q *Queue) wakeWorkers(db *eventstore.Database, tasks []*Task) {
	dueKinds := map[string]bool{}
	for _, task := range tasks {
		if task.DueAt.IsZero() {
			dueKinds[task.Kind] = true
		}
	}
	for kind := range dueKinds {
		q.workers[db][kind].wake()
	}
}
