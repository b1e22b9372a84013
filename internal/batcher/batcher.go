// Package batcher combines concurrent calls into one round trip. It never waits for a batch to fill: a call that
// arrives while every worker is busy joins the next batch.
package batcher

import (
	"context"
	"errors"
	"sync"
)

// ErrFull means that Limits.MaxPending calls are already queued.
var ErrFull = errors.New("too many calls are waiting")

// Limits configure the concurrency and the queue of a Batcher.
type Limits struct {
	WorkerCount  int // maximum number of concurrent batches
	MaxBatchSize int // maximum number of calls in one batch
	MaxPending   int // maximum number of queued calls
}

// A Batcher runs calls of type T in batches. It has no goroutine while it is idle.
type Batcher[T any] struct {
	limits Limits
	run    func([]T) error

	mu           sync.Mutex
	batches      []*batch[T]
	pendingCount int
	workerCount  int
}

type batch[T any] struct {
	calls []T
	err   error
	done  chan struct{}
}

// New returns a Batcher that executes each batch with run. A call is usually a pointer, to which run writes the
// result. A batch outlives a caller whose context is cancelled, so run must set its own timeout.
func New[T any](limits Limits, run func(calls []T) error) *Batcher[T] {
	return &Batcher[T]{limits: limits, run: run}
}

// Do adds call to the next batch and returns that batch's error. After an error the caller must not read the
// call's result, because the batch may still be writing it.
func (b *Batcher[T]) Do(ctx context.Context, call T) error {
	b.mu.Lock()
	if b.pendingCount >= b.limits.MaxPending {
		b.mu.Unlock()
		return ErrFull
	}
	if n := len(b.batches); n == 0 || len(b.batches[n-1].calls) >= b.limits.MaxBatchSize {
		b.batches = append(b.batches, &batch[T]{done: make(chan struct{})})
	}
	current := b.batches[len(b.batches)-1]
	current.calls = append(current.calls, call)
	b.pendingCount++
	if b.workerCount < b.limits.WorkerCount {
		b.workerCount++
		go b.runWorker()
	}
	b.mu.Unlock()

	select {
	case <-current.done:
		return current.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Batcher[T]) runWorker() {
	for {
		b.mu.Lock()
		if len(b.batches) == 0 {
			b.workerCount--
			b.mu.Unlock()
			return
		}
		current := b.batches[0]
		b.batches = b.batches[1:]
		b.pendingCount -= len(current.calls)
		b.mu.Unlock()

		current.err = b.run(current.calls)
		close(current.done)
	}
}
