package app

import (
	"cmp"
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// estimatedItemBytes is reserved for each item of a page or a batch before the response is built.
	estimatedItemBytes = 256
)

// A PageRequest selects one page of a list.
type PageRequest struct {
	// Cursor is the NextCursor of the previous page, or empty for the first page.
	Cursor string
	// Limit is the maximum item count. 0 means defaultPageSize.
	Limit int
}

// A Page is one page of a list. NextCursor is nil on the last page.
type Page[T any] struct {
	Items      []T     `json:"items"`
	NextCursor *string `json:"next_cursor"`
}

func newPage[T any](items []T, nextCursor string, err error) (Page[T], error) {
	return Page[T]{items, nilIfZero(nextCursor)}, err
}

func nilIfZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// checkOptionalNumber accepts 1 to maxValue, and 0, which means that the parameter is absent.
func checkOptionalNumber(name string, value, maxValue int) error {
	if value < 0 || value > maxValue {
		return domain.ErrInvalid.WithDetailf("%s must be from 1 to %d", name, maxValue)
	}
	return nil
}

// reservePage returns the page size. It reserves memory for the page, so that an overloaded node
// rejects the request before it reads anything.
func (c *Call) reservePage(page PageRequest) (limit int, err error) {
	if err := checkOptionalNumber("limit", page.Limit, maxPageSize); err != nil {
		return 0, err
	}
	limit = cmp.Or(page.Limit, defaultPageSize)
	return limit, c.Reservation.Grow(limit * estimatedItemBytes)
}

// admitPage is admitCall followed by reservePage.
func (s *Service) admitPage(ctx context.Context, call *Call, operation *Operation, target object, page PageRequest) (limit int, err error) {
	if err := s.admitCall(ctx, call, operation, target); err != nil {
		return 0, err
	}
	return call.reservePage(page)
}
