// Package rollback undoes a multi-step operation in reverse order. The context carries the stack, so a step
// registers its undo function next to the code that requires it. Every undo function runs once, even if others
// fail.
package rollback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Stack holds the undo functions of completed steps. It is safe for concurrent use.
type Stack struct {
	mu    sync.Mutex
	steps []step
}

type step struct {
	name string
	undo func() error
}

type contextKey struct{}

// Begin returns an empty stack and a context that carries it. The new stack
// shadows any that ctx already had.
func Begin(ctx context.Context) (context.Context, *Stack) {
	s := new(Stack)
	return context.WithValue(ctx, contextKey{}, s), s
}

// Push adds undo to the stack in ctx; name labels its error. It panics without
// a stack, because dropping an undo silently would leak what it releases.
func Push(ctx context.Context, name string, undo func() error) {
	s, ok := ctx.Value(contextKey{}).(*Stack)
	if !ok {
		panic("rollback: Push on a context that did not come from Begin")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, step{name, undo})
}

// Unwind empties the stack, runs its undo functions in reverse and joins their errors.
func (s *Stack) Unwind() error {
	s.mu.Lock()
	steps := s.steps
	s.steps = nil
	s.mu.Unlock()

	var errs []error
	for _, st := range slices.Backward(steps) {
		if err := st.runUndo(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", st.name, err))
		}
	}
	return errors.Join(errs...)
}

func (st step) runUndo() (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return st.undo()
}
