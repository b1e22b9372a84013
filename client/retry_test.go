package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/client"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// A mockServer sends its responses in order, and then repeats the last.
type mockServer struct {
	url      string
	mu       sync.Mutex
	requests []recordedRequest
}

type recordedRequest struct {
	http.Header
	body string
	at   time.Time
}

func startMockServer(t *testing.T, responses ...http.HandlerFunc) *mockServer {
	s := &mockServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		respond := responses[min(len(s.requests), len(responses)-1)]
		s.requests = append(s.requests, recordedRequest{r.Header, string(body), time.Now()})
		s.mu.Unlock()
		respond(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *mockServer) listRequests() []recordedRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func respondWith(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func respondWithProblem(status int, code, retryAfter string) http.HandlerFunc {
	return respondWith(status, fmt.Sprintf(`{"code":%q}`, code), "Content-Type", "application/problem+json", "Retry-After", retryAfter)
}

func blockUntilCancelled(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

var depositRequest = client.DepositRequest{UserID: "a", Amount: 1}

func TestRetry_KeepsKeyAndHonorsRetryAfter(t *testing.T) {
	t.Parallel()
	s := startMockServer(t, respondWithProblem(429, "rate_limited", "1"), respondWith(502, "<html>"), respondWith(201, `{"amou`), respondWith(201, `{"amount":1}`))
	require.EqualValues(t, 1, must(newClient(s.url).Deposit(t.Context(), depositRequest)).Amount)
	requests := s.listRequests()
	require.Len(t, requests, 4)
	require.GreaterOrEqual(t, requests[1].at.Sub(requests[0].at), time.Second)
	require.NotEmpty(t, requests[0].Get("Idempotency-Key"))
	require.Equal(t, requests[0].Get("Idempotency-Key"), requests[3].Get("Idempotency-Key"))
}

func TestError_DistinguishesUnknownOutcome(t *testing.T) {
	t.Parallel()
	gatewayTimeout, longRetryAfter := respondWith(504, ""), respondWithProblem(503, "overloaded", "3600")
	for name, c := range map[string]struct {
		responses   []http.HandlerFunc
		expectedErr error
	}{
		"a rejection":                           {[]http.HandlerFunc{respondWithProblem(422, "limit_exceeded", "")}, client.ErrLimitExceeded},
		"Retry-After exceeds the retry timeout": {[]http.HandlerFunc{longRetryAfter}, client.ErrOverloaded},
		"an internal error":                     {[]http.HandlerFunc{respondWithProblem(500, "internal", "")}, client.ErrOutcomeUnknown},
		"a redirect":                            {[]http.HandlerFunc{respondWith(307, "", "Location", "/elsewhere")}, client.ErrInternal},
		"lost, then overloaded":                 {[]http.HandlerFunc{gatewayTimeout, longRetryAfter}, client.ErrOutcomeUnknown},
		"lost, then a revoked key":              {[]http.HandlerFunc{gatewayTimeout, respondWithProblem(401, "unauthenticated", "")}, client.ErrOutcomeUnknown},
		"lost, then a truncated body":           {[]http.HandlerFunc{gatewayTimeout, respondWithProblem(400, "invalid_request", "")}, client.ErrOutcomeUnknown},
		"lost, then a node without the API":     {[]http.HandlerFunc{gatewayTimeout, respondWithProblem(404, "not_found", "")}, client.ErrOutcomeUnknown},
		"lost, then a definitive rejection":     {[]http.HandlerFunc{gatewayTimeout, respondWithProblem(422, "limit_exceeded", "")}, client.ErrLimitExceeded},
	} {
		s := startMockServer(t, c.responses...)
		_, err := newClient(s.url).Deposit(t.Context(), depositRequest)
		require.ErrorIs(t, err, c.expectedErr, name)
		require.Len(t, s.listRequests(), len(c.responses), name)
		e, _ := errors.AsType[*client.Error](err)
		require.Equal(t, s.listRequests()[0].Get("Idempotency-Key"), e.IdempotencyKey, name)
	}

	_, err := newClient(startMockServer(t, gatewayTimeout, longRetryAfter).url).Account(t.Context(), "a", "")
	require.ErrorIs(t, err, client.ErrOverloaded, "a read moves nothing")

	unreachableClient := must(client.New(client.Config{URLs: []string{"http://127.0.0.1:" + testenv.ReservePorts(t, 1)[0]}, Key: "k", Patience: -1}))
	_, err = unreachableClient.Deposit(t.Context(), depositRequest)
	require.ErrorIs(t, err, client.ErrUnavailable, "nothing was sent")
	_, err = unreachableClient.Deposit(t.Context(), client.DepositRequest{IdempotencyKey: "a\nb"})
	require.ErrorIs(t, err, client.ErrInvalidRequest)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = newClient(startMockServer(t, func(w http.ResponseWriter, r *http.Request) { cancel(); blockUntilCancelled(w, r) }).url).Deposit(ctx, depositRequest)
	require.ErrorIs(t, err, client.ErrOutcomeUnknown)
	require.ErrorIs(t, err, context.Canceled)
}

func TestError_NodeCrashDuringRequestIsUnknown(t *testing.T) {
	t.Parallel()
	var server *httptest.Server
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_ = server.Listener.Close()
			panic(http.ErrAbortHandler)
		}
		respondWith(200, `{}`)(w, r)
	}))
	server.Start()
	defer server.Close()
	c := must(client.New(client.Config{URLs: []string{server.URL}, Key: "k", Patience: -1}))
	must(c.Account(t.Context(), "a", "")) // leaves a connection to reuse
	_, err := c.Deposit(t.Context(), depositRequest)
	require.ErrorIs(t, err, client.ErrOutcomeUnknown)
}

func TestError_TransportRetryIsUnknown(t *testing.T) {
	t.Parallel()
	abortConnection := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	s := startMockServer(t, respondWith(200, `{}`), abortConnection, respondWithProblem(503, "overloaded", ""))
	c := must(client.New(client.Config{URLs: []string{s.url}, Key: "k", Patience: -1}))
	must(c.Account(t.Context(), "a", "")) // leaves a connection to reuse
	_, err := c.Deposit(t.Context(), depositRequest)
	require.ErrorIs(t, err, client.ErrOutcomeUnknown)
}

func TestRetry_SkipsUnresponsiveNode(t *testing.T) {
	t.Parallel()
	stalledServer, healthyServer := startMockServer(t, blockUntilCancelled), startMockServer(t, respondWith(201, `{}`))
	c := must(client.New(client.Config{URLs: []string{healthyServer.url, stalledServer.url}, Key: "k", AttemptTimeout: time.Second}))
	testenv.WaitUntil(t, "a call to reach the silent node", func() bool { // an attempt can time out before it is sent
		must(c.Deposit(t.Context(), depositRequest))
		return len(stalledServer.listRequests()) > 0
	})
	for range 20 {
		must(c.Deposit(t.Context(), depositRequest))
	}
	require.Less(t, len(stalledServer.listRequests()), 10)
}

func TestRetry_ReplacesDeadHTTP2Connection(t *testing.T) {
	t.Parallel()
	url, roots, kill := testenv.StartHTTP2Server(t, respondWith(201, `{}`))
	c := must(client.New(client.Config{URLs: []string{url}, Key: "k", AttemptTimeout: 500 * time.Millisecond, Patience: 2 * time.Minute}))
	c.Transport().CloseIdleConnections() // makes its own TLS settings, with HTTP/2
	c.Transport().TLSClientConfig.RootCAs = roots

	must(c.Deposit(t.Context(), depositRequest))
	kill()
	_, err := c.Deposit(t.Context(), depositRequest)
	require.NoError(t, err)
}

func TestAttemptTimeout_EndsTLSHandshake(t *testing.T) {
	t.Parallel()
	stalledListener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer func() { _ = stalledListener.Close() }()
	c := must(client.New(client.Config{URLs: []string{"https://" + stalledListener.Addr().String()}, Key: "k", AttemptTimeout: 5 * time.Second, Patience: -1}))
	_, err := c.Account(t.Context(), "a", "")
	require.ErrorIs(t, err, client.ErrUnavailable)
	conn := must(stalledListener.Accept())
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.Copy(io.Discard, conn)
	require.NoError(t, err, "the client must close the connection")
}

func TestConsistencyToken_ReadsSendHighestPositions(t *testing.T) {
	t.Parallel()
	s := startMockServer(t, respondWith(201, `{}`, "Consistency-Token", "7.20"), respondWith(201, `{}`, "Consistency-Token", "7.3,63.1"), respondWith(200, `{}`))
	c, other := newClient(s.url), must(client.New(client.Config{URLs: []string{s.url}, Key: "k", AllowStale: true}))
	must(c.Deposit(t.Context(), depositRequest))
	must(c.Deposit(t.Context(), depositRequest))
	must(c.Account(t.Context(), "a", ""))
	require.Equal(t, "7.20,63.1", s.listRequests()[2].Get("Consistency-Token"))

	require.NoError(t, other.Observe(c.ConsistencyToken()))
	require.Error(t, other.Observe("64.1"))
	require.Equal(t, "7.20,63.1", other.ConsistencyToken())
	must(other.Account(t.Context(), "a", ""))
	require.Empty(t, s.listRequests()[3].Get("Consistency-Token"))
}

func TestClaimBatch_RetriesOnlyPendingItems(t *testing.T) {
	t.Parallel()
	s := startMockServer(t,
		respondWith(200, `{"results":[{"status":201,"claim":{"amount":1}},{"error":{"code":"overloaded"}},
			{"error":{"code":"rate_limited","retry_after":9}},{"error":{"code":"outcome_unknown"}}]}`),
		respondWith(200, `{"results":[{"status":201,"claim":{"amount":2}},{"error":{"code":"rate_limited"}}]}`))
	results := newClient(s.url).ClaimBatch(t.Context(), []client.ClaimRequest{{UserID: "a"}, {UserID: "b"}, {UserID: "c"}, {UserID: "d"}})
	require.JSONEq(t, `{"claims":[{"user_id":"b"},{"user_id":"d"}]}`, s.listRequests()[1].body)
	require.Equal(t, []client.BatchResult{{Claim: &client.Claim{Amount: 1}}, {Claim: &client.Claim{Amount: 2}}}, results[:2])
	require.ErrorIs(t, results[2].Err, client.ErrRateLimited)
	require.ErrorIs(t, results[3].Err, client.ErrOutcomeUnknown)
}

func TestStream_ResumesAfterTruncationAndIdleTimeout(t *testing.T) {
	t.Parallel()
	formatReady := func(id int) string { return fmt.Sprintf("id: %d\nevent: ready\ndata: {}\n\n", id) }
	formatEvent := func(id int, name string) string {
		return fmt.Sprintf(": heartbeat\n\nid: %d\nevent: %s\ndata: {\"id\":\"%d\"}\n", id, name, id)
	}
	s := startMockServer(t, respondWith(200, formatReady(4)+formatEvent(5, "share.claimed")), func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, formatReady(4)+formatEvent(5, "share.claimed")+"\n")
		w.(http.Flusher).Flush()
		blockUntilCancelled(w, r)
	}, respondWith(200, formatReady(5)+formatEvent(8, "packet.finished")+"\n"))
	c := must(client.New(client.Config{URLs: []string{s.url}, Key: "k", StreamSilence: 5 * time.Second}))
	var ids, resumeIDs []string
	for update, err := range must(c.WatchPacket(t.Context(), "RP_1", client.FromNow)).All() {
		ids = append(ids, must(update, err).ID)
	}
	for _, r := range s.listRequests() {
		resumeIDs = append(resumeIDs, r.Get("Last-Event-ID"))
	}
	require.Equal(t, []string{"5", "8"}, ids)
	require.Equal(t, []string{"", "4", "5"}, resumeIDs)
}

func TestNew_ValidatesConfig(t *testing.T) {
	t.Parallel()
	for _, config := range []client.Config{
		{Key: "k"}, {URLs: []string{"http://127.0.0.1"}}, {URLs: []string{"http://127.0.0.1"}, Key: "secret\n"},
		{URLs: []string{"127.0.0.1:8080"}, Key: "k"}, {URLs: []string{"http://user:secret@127.0.0.1"}, Key: "k"},
	} {
		_, err := client.New(config)
		require.ErrorContains(t, err, "Config.")
		require.NotContains(t, err.Error(), "secret")
	}
}
