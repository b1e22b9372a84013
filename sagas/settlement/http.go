package settlement

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
)

// HTTPChannel is the Channel that makes signed HTTP calls.
type HTTPChannel struct {
	Endpoint *webhook.Endpoint
	// Rate is the limit of calls per second over all nodes. It must be positive.
	Rate float64
	// Store holds the state of the rate limit.
	Store *eventstore.Store
}

// Transfer implements Channel.
func (h *HTTPChannel) Transfer(ctx context.Context, w domain.Withdrawal, destination domain.Destination, trace string) (domain.TransferResult, error) {
	order := struct {
		Transfer domain.WithdrawalID `json:"transfer_no"`
		Amount   int64               `json:"amount"`
		Currency domain.Currency     `json:"currency"`
		Fee      int64               `json:"channel_fee"`
		domain.Destination
	}{w.ID, w.Net, w.Currency, w.ChannelFee, destination}
	return h.callChannel(ctx, w, trace, webhook.Message{ID: "msg_transfer_" + string(w.ID), Type: "transfer.create", Timestamp: w.RequestedAt}, &order)
}

// Query implements Channel. Each query has a unique id, so that no response comes from a cache.
func (h *HTTPChannel) Query(ctx context.Context, w domain.Withdrawal, trace string) (domain.TransferResult, error) {
	message := webhook.Message{ID: "msg_query_" + rand.Text(), Type: "transfer.query", Timestamp: time.Now().UTC()}
	return h.callChannel(ctx, w, trace, message, map[string]any{"transfer_no": w.ID})
}

func (h *HTTPChannel) callChannel(ctx context.Context, w domain.Withdrawal, trace string, message webhook.Message, data any) (result domain.TransferResult, err error) {
	if message.Data, err = json.Marshal(data); err != nil {
		return result, err
	}
	if err := h.waitForSlot(ctx); err != nil {
		return result, err
	}
	status, body, err := h.Endpoint.Call(ctx, message, trace)
	if err != nil {
		return result, err
	}
	return parseTransferResponse(w, status, body)
}

// parseTransferResponse returns a result only for a 200 response that names this transfer and has the status paid
// or failed.
func parseTransferResponse(w domain.Withdrawal, status int, body []byte) (result domain.TransferResult, err error) {
	var response struct {
		Transfer  domain.WithdrawalID `json:"transfer_no"`
		Status    string              `json:"status"`
		Amount    *int64              `json:"amount"`
		Reference string              `json:"reference"`
		Reason    string              `json:"reason"`
	}
	switch {
	case status != http.StatusOK:
		return result, fmt.Errorf("the channel responded with HTTP status %d", status)
	case json.Unmarshal(body, &response) != nil:
		return result, errors.New("the channel's response body is not a valid transfer object")
	case response.Transfer != w.ID:
		return result, fmt.Errorf("the channel's response names another transfer_no: %q", sanitizeText(string(response.Transfer)))
	case response.Status == "not_found":
		return result, ErrTransferNotFound
	case response.Status != "paid" && response.Status != "failed":
		return result, fmt.Errorf("the channel reports the status %q", sanitizeText(response.Status))
	case response.Status == "paid" && response.Amount != nil && *response.Amount != w.Net:
		return result, fmt.Errorf("the channel reports a paid amount of %d, expected %d", *response.Amount, w.Net)
	}
	return newTransferResult(domain.ChannelHTTP, response.Status == "paid", response.Reference, response.Reason), nil
}

// waitForSlot reserves the next free slot of the rate limit and sleeps until it starts. The limit is
// stored in Postgres so that it also holds while Redis is down.
func (h *HTTPChannel) waitForSlot(ctx context.Context) error {
	interval := time.Duration(float64(time.Second) / h.Rate)
	maxDelay := time.Minute
	if deadline, ok := ctx.Deadline(); ok {
		maxDelay = time.Until(deadline) / 2 // the other half is for the call
	}
	delay, err := h.Store.ReserveChannelSlot(ctx, interval, maxDelay)
	if err != nil {
		return err
	}
	loop.SleepContext(ctx, delay, nil)
	return ctx.Err()
}
