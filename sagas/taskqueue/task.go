package taskqueue

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	// InitialBackoff is the retry delay after a task's first failure, before jitter.
	InitialBackoff = time.Second
	// MaxBackoff is the upper bound of the retry delay, before jitter.
	MaxBackoff = time.Minute

	maxCauseBytes = 1000
)

// A Task is work that waits for a due time or an external service. It may run more than once.
type Task struct {
	Key      string // the initial kind and the business key; a second task with the same key is dropped
	Shard    int
	Kind     string
	Trace    string
	State    string
	DueAt    time.Time // zero means immediately
	Attempts int
	Cause    string        // the error of the last failed attempt
	Age      time.Duration // since the task was inserted, reassigned or reset, on the database's clock
	// Payload is the value to store as JSON. In a leased task it is that JSON, as a []byte.
	Payload any
}

// NewTask returns a waiting task that is due immediately.
func NewTask(kind, businessKey string, shard int, trace string, payload any) *Task {
	return &Task{Key: kind + "/" + businessKey, Shard: shard, Kind: kind, Trace: trace, State: eventstore.TaskWaiting, Payload: payload}
}

func encodeTasks(tasks []*Task) ([]eventstore.NewTask, error) {
	rows := make([]eventstore.NewTask, len(tasks))
	for i, task := range tasks {
		payload, err := json.Marshal(task.Payload)
		if err != nil {
			return nil, err
		}
		rows[i] = eventstore.NewTask{
			Key: task.Key, Shard: task.Shard, Kind: task.Kind, Payload: string(payload), Trace: task.Trace,
			State: task.State, Cause: eventstore.SanitizeText(task.Cause, maxCauseBytes), DueAt: task.DueAt,
		}
	}
	return rows, nil
}

// A Handler makes one attempt, and returns nil when the task is done. Every error except a
// PermanentError or a ReassignError schedules a retry. The queue does not recover from panics.
type Handler func(context.Context, *Task) error

// NewJSONHandler returns a Handler that decodes the task's payload for handle.
func NewJSONHandler[P any](handle func(context.Context, *Task, P) error) Handler {
	return func(ctx context.Context, task *Task) error {
		var payload P
		if err := json.Unmarshal(task.Payload.([]byte), &payload); err != nil {
			return fmt.Errorf("read the task's payload: %w", err)
		}
		return handle(ctx, task, payload)
	}
}

// A PermanentError parks (dead-letters) the task: it runs again only when an operator retries it.
type PermanentError struct{ Err error }

func (e PermanentError) Error() string { return e.Err.Error() }

// A ReassignError passes the task to the workers of another kind, with a new JSON payload.
type ReassignError struct{ Kind, Payload string }

func (e ReassignError) Error() string { return "task reassigned to kind " + e.Kind }

// ComputeBackoff returns a retry delay that doubles with each attempt, from InitialBackoff up to the
// lower of maxDelay and MaxBackoff, plus up to 20% of jitter.
func ComputeBackoff(attempts int, maxDelay time.Duration) time.Duration {
	delay := min(InitialBackoff<<min(max(attempts-1, 0), 10), MaxBackoff, maxDelay)
	return delay + rand.N(delay/5+1)
}
