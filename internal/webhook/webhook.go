// Package webhook makes signed calls to the app's services, by the Standard Webhooks scheme.
// It distinguishes three outcomes: accepted, explicitly rejected, and unknown.
package webhook

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/hongbao-ledger/hongbao/internal/trace"
)

// ErrRejected is an explicit rejection: status 422 with the JSON body {"code": "rejected"}.
var ErrRejected = errors.New("rejected by the receiver")

// A Message is one call. Its id is the same on every attempt.
type Message struct {
	ID        string         `json:"id"`
	Type      string         `json:"type"`
	Timestamp time.Time      `json:"timestamp"`
	Data      jsontext.Value `json:"data"`
}

// An Endpoint is one URL with its signing secret.
type Endpoint struct {
	url    string
	signer *standard.Webhook
	client *http.Client

	mu           sync.Mutex
	failureCount int // consecutive calls with an unknown outcome
	failedAt     time.Time
	lastErr      error
}

// After unavailableThreshold consecutive unknown outcomes, an endpoint counts as unavailable until
// unavailableDuration after the last one.
const (
	unavailableThreshold = 64
	unavailableDuration  = 10 * time.Second
)

// CheckAvailability returns the latest error while the endpoint counts as unavailable, and otherwise nil.
func (e *Endpoint) CheckAvailability() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failureCount < unavailableThreshold || time.Since(e.failedAt) > unavailableDuration {
		return nil
	}
	return e.lastErr
}

func (e *Endpoint) recordResult(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil || errors.Is(err, ErrRejected) {
		e.failureCount = 0
	} else {
		e.failureCount++
		e.failedAt = time.Now()
		e.lastErr = err
	}
}

// New returns an Endpoint whose calls time out after timeout.
func New(rawURL, secret string, timeout time.Duration) (*Endpoint, error) {
	if u, err := url.Parse(rawURL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL must start with http:// or https:// and name a host")
	}
	signer, err := standard.NewWebhook(secret)
	if err != nil || len(strings.TrimPrefix(secret, "whsec_")) < 32 {
		return nil, errors.New(`the secret must be whsec_ and 24 or more random bytes in base64: echo "whsec_$(openssl rand -base64 32)"`)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost, transport.DisableCompression = 1024, 1024, true
	// A call that times out leaves its HTTP/2 connection in use. Only a ping shows that it is dead.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: timeout, PingTimeout: timeout}
	return &Endpoint{url: rawURL, signer: signer, client: &http.Client{
		Transport: transport, Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close closes idle connections.
func (e *Endpoint) Close() { e.client.CloseIdleConnections() }

// Send returns nil for any 2xx response and ErrRejected for an explicit rejection. After any other error
// the receiver may or may not have acted.
func (e *Endpoint) Send(ctx context.Context, message Message, traceID string) (err error) {
	defer func() { e.recordResult(err) }()
	status, responseBody, err := e.Call(ctx, message, traceID)
	if err != nil || status/100 == 2 {
		return err
	}
	var problem struct {
		Code string `json:"code"`
	}
	if status == http.StatusUnprocessableEntity && json.Unmarshal(responseBody, &problem) == nil && problem.Code == "rejected" {
		return ErrRejected
	}
	return fmt.Errorf("the receiver returned HTTP status %d", status)
}

// Call makes one signed request and returns the status and the first 64 KiB of the response body.
func (e *Endpoint) Call(ctx context.Context, message Message, traceID string) (status int, responseBody []byte, err error) {
	body, err := json.Marshal(&message)
	if err != nil {
		return 0, nil, err
	}
	now := time.Now()
	signature, err := e.signer.Sign(message.ID, now, body)
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"Webhook-Id":        {message.ID},
		"Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		"Webhook-Signature": {signature},
		"Traceparent":       {trace.FormatTraceparent(traceID)},
	}
	response, err := e.client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the URL may contain a token
	}
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, err = io.ReadAll(io.LimitReader(response.Body, 64<<10))
	return response.StatusCode, responseBody, err
}
