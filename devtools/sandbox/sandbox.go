// Package sandbox is a payment channel that moves no real money, for "hongbao dev" and tests. It
// listens on loopback only, implements the HTTP channel's contract, and can inject failures.
package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// A Mode is what the sandbox does with a transfer that has no outcome yet.
type Mode string

// The modes.
const (
	Pay            Mode = "pay"
	Fail           Mode = "fail"
	Stall          Mode = "stall"            // respond "processing" until the mode changes
	PayThenTimeOut Mode = "pay-then-timeout" // pay, and never respond to that call
	Down           Mode = "down"             // respond with 500 and do nothing
)

// Modes lists them all.
var Modes = []Mode{Pay, Fail, Stall, PayThenTimeOut, Down}

// The statuses of a transfer.
const (
	statusPaid       = "paid"
	statusFailed     = "failed"
	statusProcessing = "processing"
)

// A Transfer is the sandbox's record of one transfer.
type Transfer struct {
	Number      string `json:"transfer_no"`
	Status      string `json:"status"`
	Amount      int64  `json:"amount,omitzero"`
	Currency    string `json:"currency,omitzero"`
	Fee         int64  `json:"channel_fee,omitzero"`
	Destination string `json:"destination,omitzero"`
	Reference   string `json:"reference,omitzero"`
	Reason      string `json:"reason,omitzero"`

	// Orders and Queries count the create and query calls for it that this process has received.
	Orders  int `json:"-"`
	Queries int `json:"-"`
}

// A Channel is a running sandbox.
type Channel struct {
	// URL and Secret are the --channel-url and --channel-secret that reach it.
	URL, Secret string

	server   *http.Server
	verifier *standard.Webhook

	mu        sync.Mutex
	modes     map[string]Mode // by destination; "" is for all others
	transfers map[string]Transfer
	journal   *os.File
}

// Start starts a sandbox that pays. It persists its transfers in the file at journalPath.
func Start(ctx context.Context, journalPath, secret string) (_ *Channel, err error) {
	c := &Channel{Secret: secret, modes: map[string]Mode{"": Pay}, transfers: map[string]Transfer{}}
	if c.verifier, err = standard.NewWebhook(secret); err != nil {
		return nil, errors.New("the sandbox's secret must be whsec_ and base64")
	}
	if c.journal, err = os.OpenFile(journalPath, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	if err := c.loadJournal(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", journalPath, err), c.journal.Close())
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, c.journal.Close())
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{$}", c.serveCall)
	mux.HandleFunc("POST /mode", c.requireSecret(c.serveMode))
	mux.HandleFunc("POST /statement", c.requireSecret(c.serveStatement))
	c.URL = "http://" + listener.Addr().String()
	c.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = c.server.Serve(listener) }() // it ends with Close
	return c, nil
}

// loadJournal reads the journal, and drops a last line that a crash truncated.
func (c *Channel) loadJournal() error {
	text, err := io.ReadAll(c.journal)
	if err != nil {
		return err
	}
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	for line := range bytes.Lines(text) {
		var t Transfer
		if err := json.Unmarshal(line, &t); err != nil {
			return err
		}
		c.transfers[t.Number] = t
	}
	return c.journal.Truncate(int64(len(text)))
}

// Close stops the sandbox.
func (c *Channel) Close() error { return errors.Join(c.server.Close(), c.journal.Close()) }

// SetMode sets the mode for one destination. The destination "" sets it for all.
func (c *Channel) SetMode(destination string, mode Mode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if destination == "" {
		clear(c.modes)
	}
	c.modes[destination] = mode
}

// ListTransfers returns all transfers, in order of transfer number.
func (c *Channel) ListTransfers() []Transfer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.transfers), func(a, b Transfer) int { return cmp.Compare(a.Number, b.Number) })
}

func (c *Channel) serveCall(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Type string   `json:"type"`
		Data Transfer `json:"data"`
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, 64<<10))
	if err != nil || c.verifier.Verify(body, r.Header) != nil {
		http.Error(w, "the signature is wrong", http.StatusUnauthorized)
		return
	}
	if json.Unmarshal(body, &call) != nil || call.Data.Number == "" || call.Type != "transfer.create" && call.Type != "transfer.query" {
		http.Error(w, "this is neither a transfer nor a query", http.StatusBadRequest)
		return
	}
	switch transfer, omitResponse, err := c.handleTransfer(call.Data, call.Type == "transfer.create"); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	case omitResponse:
		<-r.Context().Done()
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.MarshalWrite(w, &transfer) // A caller that has disconnected retries.
	}
}

// handleTransfer executes a create or a query call. Only the first create call for a transfer number takes effect,
// and its outcome is final.
func (c *Channel) handleTransfer(requested Transfer, isCreate bool) (t Transfer, omitResponse bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, exists := c.transfers[requested.Number]
	if !exists {
		t = requested
		t.Status = statusProcessing
	}
	mode := cmp.Or(c.modes[t.Destination], c.modes[""])
	switch {
	case mode == Down:
		return t, false, errors.New("system error")
	case isCreate:
		t.Orders++
	case exists:
		t.Queries++
	default:
		return Transfer{Number: requested.Number, Status: "not_found"}, false, nil
	}
	isCompleting := t.Status == statusProcessing && mode != Stall
	if isCompleting && mode == Fail {
		t.Status, t.Reason = statusFailed, "the sandbox simulated a failure"
	} else if isCompleting {
		t.Status, t.Reference = statusPaid, "sandbox-"+t.Number
	}
	if isCompleting || !exists {
		line, _ := json.Marshal(&t) // its text came from JSON
		if _, err := c.journal.Write(append(line, '\n')); err != nil {
			return t, false, err
		}
	}
	c.transfers[t.Number] = t
	return t, isCompleting && mode == PayThenTimeOut, nil
}
