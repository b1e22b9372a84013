package app

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// The audit use cases read the log, never Redis.

// A TimelineRequest selects a page of a timeline.
type TimelineRequest struct {
	PageRequest
	// At, if set, is the instant at which the timeline ends, in a form that audit.ParseInstant accepts.
	At *string
}

// Zone returns the ledger's time zone.
func (s *Service) Zone() *time.Location { return s.deps.Commands.Zone() }

// AuditPacket returns a packet's timeline. If user is set, it has only the entries of that user.
func (s *Service) AuditPacket(ctx context.Context, call *Call, packet domain.PacketID, user *domain.UserID, r TimelineRequest) (*audit.Timeline[audit.PacketState], error) {
	if err := s.admitCall(ctx, call, OpAuditPacket, keysOnly); err != nil {
		return nil, err
	}
	query, err := s.parseTimelineRequest(call, r)
	if user != nil {
		query.User = *user
		err = cmp.Or(err, user.Check("user_id"))
	}
	if err := cmp.Or(packet.Check("packet id"), err); err != nil {
		return nil, err
	}
	timeline, err := audit.ReadPacketTimeline(ctx, s.deps.Store, packet, query)
	return timeline, wrapAuditError(err)
}

// AuditAccount returns an account's timeline.
func (s *Service) AuditAccount(ctx context.Context, call *Call, user domain.UserID, isNewestFirst bool, r TimelineRequest) (*audit.Timeline[audit.AccountState], error) {
	if err := s.admitCall(ctx, call, OpAuditAccount, keysOnly); err != nil {
		return nil, err
	}
	query, err := s.parseTimelineRequest(call, r)
	if err := cmp.Or(user.Check("user_id"), err); err != nil {
		return nil, err
	}
	query.Newest = isNewestFirst
	timeline, err := audit.ReadAccountTimeline(ctx, s.deps.Store, user, query)
	return timeline, wrapAuditError(err)
}

func (s *Service) parseTimelineRequest(call *Call, r TimelineRequest) (query audit.Query, err error) {
	if r.At != nil {
		query.At, err = audit.ParseInstant(*r.At, s.Zone())
		if err != nil {
			return query, domain.ErrInvalid.WithDetailf("at %v (in a URL, + is %%2B)", err)
		}
	}
	if r.Cursor != "" {
		query.After, err = strconv.ParseInt(r.Cursor, 10, 64)
		if err != nil || query.After < 1 {
			return query, domain.ErrInvalid.WithDetailf("cursor must be a next_cursor of the same list")
		}
	}
	query.Limit, err = call.reservePage(r.PageRequest)
	return query, err
}

// GetLastVerification returns the last stored verification report, or nil if there is none.
func (s *Service) GetLastVerification(ctx context.Context, call *Call) (jsontext.Value, error) {
	if err := s.admitCall(ctx, call, OpGetLastVerification, keysOnly); err != nil {
		return nil, err
	}
	report, err := audit.ReadLastReport(ctx, s.deps.Store)
	return report, wrapAuditError(err)
}

// wrapAuditError marks a database error as unavailable. It does not change a domain error or a violation.
func wrapAuditError(err error) error {
	_, isDomainError := errors.AsType[*domain.Error](err)
	_, isViolation := errors.AsType[*audit.Violation](err)
	if isDomainError || isViolation {
		return err
	}
	return queries.WrapStoreError(err)
}
