package rollback_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

func TestUnwind_RunsEveryUndoOnceInReverse(t *testing.T) {
	ctx, stack := rollback.Begin(t.Context())
	errFirst, errLast := errors.New("disk gone"), errors.New("port stuck")
	var order []int
	rollback.Push(ctx, "first", func() error { order = append(order, 1); return errFirst })
	rollback.Push(ctx, "second", func() error { order = append(order, 2); return nil })
	rollback.Push(ctx, "third", func() error { order = append(order, 3); panic("boom") })
	rollback.Push(ctx, "last", func() error { order = append(order, 4); return errLast })

	err := stack.Unwind()
	require.EqualError(t, err, "last: port stuck\nthird: panic: boom\nfirst: disk gone")
	require.ErrorIs(t, err, errFirst)
	require.ErrorIs(t, err, errLast)
	require.NoError(t, stack.Unwind())
	require.Equal(t, []int{4, 3, 2, 1}, order)
}

func TestPush_UsesInnermostStack(t *testing.T) {
	ctx, outer := rollback.Begin(t.Context())
	ctx, inner := rollback.Begin(ctx)
	rollback.Push(ctx, "step", func() error { return errors.ErrUnsupported })
	require.NoError(t, outer.Unwind())
	require.ErrorIs(t, inner.Unwind(), errors.ErrUnsupported)
	require.Panics(t, func() { rollback.Push(t.Context(), "step", nil) })
}
