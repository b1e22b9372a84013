package api

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
)

func (s *Server) auditPacket(x *exchange) error {
	request, format, err := x.parseTimelineQuery()
	if err != nil {
		return err
	}
	timeline, err := s.app.AuditPacket(x.context(), &x.call, x.packetID(), (*domain.UserID)(x.findQueryValue("user_id")), request)
	if err != nil {
		return err
	}
	return writeTimeline(x, format, s.app.Zone(), timeline)
}

func (s *Server) auditAccount(x *exchange) error {
	order := x.getQueryValue("order", "oldest")
	if order != "oldest" && order != "newest" {
		return domain.ErrInvalid.WithDetailf("order must be oldest or newest")
	}
	request, format, err := x.parseTimelineQuery()
	if err != nil {
		return err
	}
	timeline, err := s.app.AuditAccount(x.context(), &x.call, x.userID(), order == "newest", request)
	if err != nil {
		return err
	}
	return writeTimeline(x, format, s.app.Zone(), timeline)
}

func (x *exchange) parseTimelineQuery() (request app.TimelineRequest, format audit.Format, err error) {
	format = audit.Format(x.getQueryValue("format", string(audit.JSON)))
	if format != audit.JSON && format != audit.CSV {
		return request, format, domain.ErrInvalid.WithDetailf("format must be json or csv")
	}
	return app.TimelineRequest{PageRequest: x.newPageRequest(), At: x.findQueryValue("at")}, format, nil
}

func writeTimeline[S audit.State](x *exchange, format audit.Format, zone *time.Location, timeline *audit.Timeline[S]) error {
	page := app.Page[audit.TimelineEntry]{Items: timeline.Entries}
	if timeline.Next != 0 {
		page.NextCursor = new(strconv.FormatInt(timeline.Next, 10))
	}
	if format == audit.JSON {
		return x.writeResult(&struct {
			At    time.Time `json:"at"`
			State S         `json:"state"`
			app.Page[audit.TimelineEntry]
		}{timeline.At, timeline.State, page}, nil)
	}
	var body bytes.Buffer
	if err := audit.WriteTimeline(&body, audit.CSV, zone, timeline, nil); err != nil {
		return err
	}
	if page.NextCursor != nil {
		x.gin.Header("Next-Cursor", *page.NextCursor)
	}
	return x.writeBytes(http.StatusOK, []string{"text/csv; charset=utf-8"}, body.Bytes())
}
