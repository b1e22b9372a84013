package app

import (
	"context"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/queries"
)

// A TaskListRequest selects a page of saga tasks. An empty State or Kind does not filter.
type TaskListRequest struct {
	PageRequest
	State, Kind string
}

// ListTasks returns a page of saga tasks.
func (s *Service) ListTasks(ctx context.Context, call *Call, r TaskListRequest) (page Page[*queries.TaskInfo], err error) {
	limit, err := s.admitPage(ctx, call, OpListTasks, keysOnly, r.PageRequest)
	if err != nil {
		return page, err
	}
	return newPage(queries.ListTasks(ctx, s.deps.Store, queries.TaskFilter{State: r.State, Kind: r.Kind, Cursor: r.Cursor, Limit: limit}))
}

// GetTask returns a saga task.
func (s *Service) GetTask(ctx context.Context, call *Call, id string) (*queries.TaskInfo, error) {
	if err := s.admitCall(ctx, call, OpGetTask, keysOnly); err != nil {
		return nil, err
	}
	return queries.GetTask(ctx, s.deps.Store, id)
}

// RetryTask retries one saga task.
func (s *Service) RetryTask(ctx context.Context, call *Call, id, reason string) (result admin.RetryResult, err error) {
	if err := s.admitCall(ctx, call, OpRetryTask, keysOnly); err != nil {
		return result, err
	}
	return s.newAdminLedger(call).RetryTask(ctx, id, reason)
}

// RetryParkedTasks retries every dead-lettered task.
func (s *Service) RetryParkedTasks(ctx context.Context, call *Call, reason string) (result admin.RetryResult, err error) {
	if err := s.admitCall(ctx, call, OpRetryParkedTasks, keysOnly); err != nil {
		return result, err
	}
	return s.newAdminLedger(call).RetryParked(ctx, reason)
}

func (s *Service) newAdminLedger(call *Call) *admin.Ledger {
	return &admin.Ledger{Store: s.deps.Store, Commands: s.deps.Commands, Metadata: call.metadata()}
}
