package api

import (
	"context"
	"net/url"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	consistencyTokenHeader = "Consistency-Token"
	idempotencyKeyHeader   = "Idempotency-Key"
	replayedHeader         = "Idempotent-Replayed"
)

// An exchange is one HTTP request and its response.
type exchange struct {
	gin           *gin.Context
	call          app.Call
	query         url.Values // nil if the URL has no query
	hasUnreadBody bool       // the request was rejected before its body was read
}

func (x *exchange) context() context.Context { return x.gin.Request.Context() }

// getHeader returns the first value of a header. name must be in canonical form.
func (x *exchange) getHeader(name string) string {
	if values := x.gin.Request.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (x *exchange) getPathParam(name string) string {
	value, _ := url.PathUnescape(x.gin.Param(name)) // net/http rejects a path that does not decode
	return value
}

func (x *exchange) userID() domain.UserID     { return domain.UserID(x.getPathParam("user_id")) }
func (x *exchange) packetID() domain.PacketID { return domain.PacketID(x.getPathParam("id")) }
func (x *exchange) batchID() domain.BatchID   { return domain.BatchID(x.getPathParam("batch_id")) }

func (x *exchange) consistencyToken() string {
	return strings.Join(x.gin.Request.Header[consistencyTokenHeader], ",")
}

func (x *exchange) newAccountCommand() app.AccountCommand {
	return app.AccountCommand{User: x.userID(), IdempotencyKey: x.getHeader(idempotencyKeyHeader)}
}

func (x *exchange) newAccountRequest(defaultCurrency domain.Currency) app.AccountRequest {
	currency := domain.Currency(x.getQueryValue("currency", string(defaultCurrency)))
	return app.AccountRequest{User: x.userID(), Currency: currency, ConsistencyToken: x.consistencyToken()}
}

func (x *exchange) newPacketRequest() app.PacketRequest {
	return app.PacketRequest{Packet: x.packetID(), ConsistencyToken: x.consistencyToken()}
}

func (x *exchange) newPageRequest() app.PageRequest {
	return app.PageRequest{Cursor: x.query.Get("cursor"), Limit: x.parseNumber("limit")}
}

func (x *exchange) newHistoryRequest() app.HistoryRequest {
	return app.HistoryRequest{PageRequest: x.newPageRequest(), Year: x.parseNumber("year")}
}
