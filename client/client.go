// Package client calls a hongbao deployment. It imports no server package.
//
// Every call is idempotent, so a Client retries automatically, on another node if it has one, until it gets a
// definitive response or Config.Patience has elapsed. Reads see the Client's own earlier writes. An error that
// matches ErrOutcomeUnknown is the only one after which money may have moved.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// Config describes a Client. URLs and Key are required.
type Config struct {
	// URLs are the nodes, or one load balancer. Calls use them round-robin, and skip a node that has recently
	// failed.
	URLs []string
	// Key is an API key or an end user's token.
	Key string
	// Patience is the retry timeout: no attempt begins later than this after the start of a call. Default 30 s; a
	// negative value disables retries.
	Patience time.Duration
	// AttemptTimeout is the timeout of one attempt on one node. Default 10 s.
	AttemptTimeout time.Duration
	// StreamSilence is the idle timeout of a stream, which reconnects if no data or heartbeat arrives within it.
	// Default 45 s.
	StreamSilence time.Duration
	// AllowStale disables consistency tokens. Reads may then be stale, and put less load on Postgres.
	AllowStale bool
	// HTTP defaults to a client that keeps 256 connections to each node and follows no redirect.
	HTTP *http.Client
}

// A Client is safe for concurrent use. Create one and share it.
type Client struct {
	config            Config
	nodes             nodePool
	observedPositions shardPositions
}

// New validates config and returns a Client. It makes no request.
func New(config Config) (*Client, error) {
	switch {
	case len(config.URLs) == 0:
		return nil, errors.New("hongbao: Config.URLs is empty")
	case config.Key == "" || !isValidHeaderValue(config.Key):
		return nil, errors.New("hongbao: Config.Key is empty, or has a control character or a space at an end")
	case config.AttemptTimeout < 0 || config.StreamSilence < 0:
		return nil, errors.New("hongbao: a timeout must not be negative")
	}
	config.Patience = cmp.Or(config.Patience, 30*time.Second)
	config.AttemptTimeout = cmp.Or(config.AttemptTimeout, 10*time.Second)
	config.StreamSilence = cmp.Or(config.StreamSilence, 45*time.Second)
	if config.HTTP == nil {
		config.HTTP = &http.Client{
			Transport: &http.Transport{
				Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 256, IdleConnTimeout: 90 * time.Second,
				// An attempt's timeout ends neither its TLS handshake nor its HTTP/2 connection, which may be
				// dead.
				TLSHandshakeTimeout: config.AttemptTimeout,
				HTTP2:               &http.HTTP2Config{SendPingTimeout: config.AttemptTimeout, PingTimeout: config.AttemptTimeout},
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
	c := &Client{config: config}
	for i, base := range config.URLs {
		u, err := url.Parse(base)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(base, "?#") {
			return nil, fmt.Errorf("hongbao: Config.URLs[%d] must look like https://host:port", i)
		}
		c.nodes.all = append(c.nodes.all, &node{url: strings.TrimRight(base, "/")})
	}
	return c, nil
}

// isValidHeaderValue reports whether value would reach the server unchanged in an HTTP header.
func isValidHeaderValue(value string) bool {
	return strings.Trim(value, " ") == value && !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f })
}

// maxResponseBytes is far above the size of the largest page.
const maxResponseBytes = 64 << 20

// A request is one call, the same in every attempt.
type request struct {
	method, path   string
	body           any
	idempotencyKey string // empty if the call needs none
	isReadOnly     bool   // the call has no side effects, regardless of its method
	lastEventID    string
}

// responseMetadata is the status and the replay header of the last attempt's response.
type responseMetadata struct {
	status   int
	replayed bool
}

// formatPath escapes ids into the %s of format.
func formatPath(format string, ids ...string) string {
	escaped := make([]any, len(ids))
	for i, id := range ids {
		escaped[i] = url.PathEscape(id)
	}
	return fmt.Sprintf(format, escaped...)
}

func doRequest[T any](ctx context.Context, c *Client, r request) (*T, responseMetadata, error) {
	var result *T
	var meta responseMetadata
	r.isReadOnly = r.isReadOnly || r.method == http.MethodGet
	err := c.retry(ctx, &r, func(n *node) (err error) {
		result = new(T)
		meta, err = c.attemptRequest(ctx, n, &r, result)
		return err
	})
	if err != nil {
		return nil, responseMetadata{}, err
	}
	return result, meta, nil
}

func doJSON[T any](ctx context.Context, c *Client, method, path string, body any) (*T, error) {
	result, _, err := doRequest[T](ctx, c, request{method: method, path: path, body: body})
	return result, err
}

func getJSON[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return doJSON[T](ctx, c, http.MethodGet, path, nil)
}

// attemptRequest makes one attempt.
func (c *Client) attemptRequest(ctx context.Context, n *node, r *request, result any) (responseMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.AttemptTimeout)
	defer cancel()
	response, err := c.sendRequest(ctx, n, r)
	if err != nil {
		return responseMetadata{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err == nil && response.StatusCode != http.StatusNoContent {
		err = json.Unmarshal(body, result)
	}
	if err != nil {
		return responseMetadata{}, newNoResponseError(err)
	}
	_ = c.Observe(response.Header.Get(tokenHeader)) // The command succeeded even if its token is invalid.
	return responseMetadata{response.StatusCode, response.Header.Get("Idempotent-Replayed") == "true"}, nil
}

// sendRequest returns a 2xx response or an *Error.
func (c *Client) sendRequest(ctx context.Context, n *node, r *request) (*http.Response, error) {
	var body []byte
	if r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, newInvalidRequestError(err)
		}
	}
	// net/http retries a request automatically if a reused connection breaks. In that case neither a failed dial
	// nor an error response proves that the request had no effect.
	var connections atomic.Int32
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connections.Add(1) }})
	httpRequest, err := http.NewRequestWithContext(ctx, r.method, n.url+r.path, bytes.NewReader(body))
	if err != nil {
		return nil, newInvalidRequestError(err)
	}
	headers := map[string]string{"Authorization": "Bearer " + c.config.Key, "Idempotency-Key": r.idempotencyKey, "Last-Event-ID": r.lastEventID}
	if body != nil {
		headers["Content-Type"] = "application/json"
	}
	if r.method == http.MethodGet && !c.config.AllowStale {
		headers[tokenHeader] = c.ConsistencyToken()
	}
	for name, value := range headers {
		if !isValidHeaderValue(value) {
			return nil, newInvalidRequestError(fmt.Errorf("%s has a control character, or a space at an end", name))
		}
		if value != "" {
			httpRequest.Header.Set(name, value)
		}
	}
	response, err := c.config.HTTP.Do(httpRequest)
	if err != nil {
		e := newNoResponseError(err)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			e.isOutcomeUnknown = connections.Load() > 0
		}
		return nil, e
	}
	if response.StatusCode/100 != 2 {
		defer func() { _ = response.Body.Close() }()
		e := parseErrorResponse(response)
		e.isOutcomeUnknown = e.isOutcomeUnknown || connections.Load() > 1
		return nil, e
	}
	return response, nil
}

// newIdempotentPost returns a POST request with the idempotency key key, or with a random one if key is empty.
func newIdempotentPost(path, key string, body any) request {
	return request{method: http.MethodPost, path: path, body: body, idempotencyKey: cmp.Or(key, rand.Text())}
}

// writeOnce makes a call with a random idempotency key that all its attempts share, so that a
// delayed attempt cannot overwrite a later call.
func writeOnce(ctx context.Context, c *Client, method, path string, body any) error {
	_, _, err := doRequest[struct{}](ctx, c, request{method: method, path: path, body: body, idempotencyKey: rand.Text()})
	return err
}

// appendQuery appends the parameters that have a non-empty value to path. They are given as name, value, ...
func appendQuery(path string, parameters ...string) string {
	values := url.Values{}
	for i := 0; i < len(parameters); i += 2 {
		if parameters[i+1] != "" {
			values.Set(parameters[i], parameters[i+1])
		}
	}
	if len(values) == 0 {
		return path
	}
	return path + "?" + values.Encode()
}
