package app

import (
	"cmp"
	"context"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// A HistoryRequest selects a page of a user's or a group's history.
type HistoryRequest struct {
	PageRequest
	Year int // 0 means all years
}

func (c *Call) reserveHistoryPage(r HistoryRequest) (queries.Selection, error) {
	limit, err := c.reservePage(r.PageRequest)
	return queries.Selection{Cursor: r.Cursor, Limit: limit, Year: r.Year}, cmp.Or(err, checkOptionalNumber("year", r.Year, queries.LastYear))
}

// admitHistoryPage is admitCall followed by reserveHistoryPage.
func (s *Service) admitHistoryPage(ctx context.Context, call *Call, operation *Operation, target object, r HistoryRequest) (queries.Selection, error) {
	if err := s.admitCall(ctx, call, operation, target); err != nil {
		return queries.Selection{}, err
	}
	return call.reserveHistoryPage(r)
}

// ListSentPackets returns the packets that user sent.
func (s *Service) ListSentPackets(ctx context.Context, call *Call, user domain.UserID, r HistoryRequest) (page Page[*Packet], err error) {
	selection, err := s.admitHistoryPage(ctx, call, OpListSentPackets, newUserObject(user), r)
	if err != nil {
		return page, err
	}
	return call.newPacketPage(s.deps.History.ListSent(ctx, user, selection))
}

// ListGroupPackets returns the packets that were sent to group.
func (s *Service) ListGroupPackets(ctx context.Context, call *Call, group string, r HistoryRequest) (page Page[*Packet], err error) {
	selection, err := s.admitHistoryPage(ctx, call, OpListGroupPackets, newGroupObject(group), r)
	if err != nil {
		return page, err
	}
	return call.newPacketPage(s.deps.History.ListGroupPackets(ctx, group, selection))
}

// newPacketPage omits the packets that the caller may not read, and redacts the others.
func (c *Call) newPacketPage(states []domain.PacketState, nextCursor string, err error) (Page[*Packet], error) {
	var packets []*Packet
	now := time.Now()
	for i := range states {
		if c.caller.AuthorizePacketRead(&states[i].Sent.PacketSpec) == nil {
			packets = append(packets, newPacket(c.caller.RedactPacket(&states[i]), now))
		}
	}
	return newPage(packets, nextCursor, err)
}

// ListReceived returns the shares that user received.
func (s *Service) ListReceived(ctx context.Context, call *Call, user domain.UserID, r HistoryRequest) (page Page[queries.Activity], err error) {
	selection, err := s.admitHistoryPage(ctx, call, OpListReceived, newUserObject(user), r)
	if err != nil {
		return page, err
	}
	return newPage(s.deps.History.ListReceived(ctx, user, selection))
}

// ListInbox returns user's notifications.
func (s *Service) ListInbox(ctx context.Context, call *Call, user domain.UserID, r HistoryRequest) (page Page[queries.Activity], err error) {
	selection, err := s.admitHistoryPage(ctx, call, OpListInbox, newUserObject(user), r)
	if err != nil {
		return page, err
	}
	return newPage(s.deps.History.ListInbox(ctx, user, selection))
}

// ListStatement returns an account's statement entries. An empty currency selects all currencies.
func (s *Service) ListStatement(ctx context.Context, call *Call, account AccountRequest, r HistoryRequest) (page Page[queries.StatementEntry], err error) {
	if err := s.admitCall(ctx, call, OpListStatement, newUserObject(account.User)); err != nil {
		return page, err
	}
	if account.Currency != "" {
		if err := s.checkCurrency(ctx, account); err != nil {
			return page, err
		}
	}
	selection, err := call.reserveHistoryPage(r)
	if err != nil {
		return page, err
	}
	return newPage(s.deps.History.ListStatement(ctx, account.User, account.Currency, selection))
}

// GetTotals returns an account's totals for year, or for all years if it is 0. An empty currency
// means domain.DefaultCurrency.
func (s *Service) GetTotals(ctx context.Context, call *Call, account AccountRequest, year int) (totals queries.Totals, err error) {
	if err := s.admitCall(ctx, call, OpGetTotals, newUserObject(account.User)); err != nil {
		return totals, err
	}
	account.Currency = cmp.Or(account.Currency, domain.DefaultCurrency)
	if err := cmp.Or(checkOptionalNumber("year", year, queries.LastYear), s.checkCurrency(ctx, account)); err != nil {
		return totals, err
	}
	return s.deps.History.GetTotals(ctx, account.User, account.Currency, year)
}
