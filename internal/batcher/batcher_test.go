package batcher

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// A blockingBatcher blocks each batch until it receives a value on finish, which is the batch's result.
type blockingBatcher struct {
	*Batcher[int]
	finish chan error

	batchesMu       sync.Mutex
	executedBatches [][]int
}

func newBlockingBatcher(limits Limits) *blockingBatcher {
	b := &blockingBatcher{finish: make(chan error)}
	b.Batcher = New(limits, func(calls []int) error {
		b.batchesMu.Lock()
		b.executedBatches = append(b.executedBatches, calls)
		b.batchesMu.Unlock()
		return <-b.finish
	})
	return b
}

// startCall returns when the call is queued or running.
func (b *blockingBatcher) startCall(ctx context.Context, call int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- b.Do(ctx, call) }()
	synctest.Wait()
	return result
}

// synctest.Test also fails if a worker goroutine leaks.
func TestDo_BatchesQueuedCallsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBlockingBatcher(Limits{WorkerCount: 1, MaxBatchSize: 3, MaxPending: 4})
		var results []<-chan error
		for i := range 5 {
			results = append(results, b.startCall(t.Context(), i))
		}
		require.ErrorIs(t, b.Do(t.Context(), 5), ErrFull)

		batchErr := errors.New("second batch failed")
		b.finish <- nil
		b.finish <- batchErr
		b.finish <- nil
		for i, expected := range []error{nil, batchErr, batchErr, batchErr, nil} {
			require.Equal(t, expected, <-results[i], "call %d", i)
		}

		later := b.startCall(t.Context(), 6)
		b.finish <- nil
		require.NoError(t, <-later)
		require.Equal(t, [][]int{{0}, {1, 2, 3}, {4}, {6}}, b.executedBatches)
	})
}

func TestDo_WorkerCountLimitsConcurrentBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBlockingBatcher(Limits{WorkerCount: 2, MaxBatchSize: 1, MaxPending: 10})
		for i := range 3 {
			b.startCall(t.Context(), i)
		}
		require.Equal(t, [][]int{{0}, {1}}, b.executedBatches)
		close(b.finish)
		synctest.Wait()
		require.Equal(t, [][]int{{0}, {1}, {2}}, b.executedBatches)
	})
}

func TestDo_CancellationDoesNotAffectOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBlockingBatcher(Limits{WorkerCount: 1, MaxBatchSize: 10, MaxPending: 10})
		b.startCall(t.Context(), 0)
		ctx, cancel := context.WithCancel(t.Context())
		cancelledResult, otherResult := b.startCall(ctx, 1), b.startCall(t.Context(), 2)
		cancel()
		require.ErrorIs(t, <-cancelledResult, context.Canceled)
		close(b.finish)
		require.NoError(t, <-otherResult)
	})
}
