// This package tests the consumers of the log on running nodes: payouts, timers, webhooks and projections.
package sagas_test

import (
	"context"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type M = testnode.M

func TestMain(m *testing.M) { testenv.Main(m) }

const secret = "whsec_dGhpcyBzZWNyZXQgaXMgZm9yIHRlc3RzIG9ubHku"

// Responses of a mockService other than HTTP status codes.
const (
	reject = -1
	hang   = -2
)

// A call is a request with a valid signature.
type call struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	Data struct {
		domain.Share
		Reason string `json:"reason"`
	} `json:"data"`
	body string
}

// A mockService acts as the app or the issuer. Its default response is 204.
type mockService struct {
	server.Endpoint

	mu        sync.Mutex
	calls     []call
	responses map[string][]int
}

func newMockService(t *testing.T) *mockService {
	s := &mockService{responses: map[string][]int{}}
	verifier, err := standard.NewWebhook(secret)
	require.NoError(t, err)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the caller has disconnected
		}
		c := call{body: string(body)}
		assert.NoError(t, verifier.Verify(body, r.Header))
		assert.NoError(t, json.Unmarshal(body, &c))
		assert.Equal(t, c.ID, r.Header.Get("webhook-id"))
		switch response := s.recordCall(c); response {
		case hang:
			<-r.Context().Done()
		case reject:
			http.Error(w, `{"code":"rejected"}`, http.StatusUnprocessableEntity)
		default:
			w.WriteHeader(response)
		}
	}))
	t.Cleanup(receiver.Close)
	s.Endpoint = server.Endpoint{URL: receiver.URL, Secret: secret}
	return s
}

// setResponses sets the responses to one type of message about one user, or about any other user if user is "".
// The last response repeats.
func (s *mockService) setResponses(messageType, user string, responses ...int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.responses[messageType+" "+user] = responses
}

func (s *mockService) recordCall(c call) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, c)
	for _, key := range []string{c.Type + " " + string(c.Data.User), c.Type + " "} {
		if responses := s.responses[key]; len(responses) > 0 {
			s.responses[key] = responses[min(1, len(responses)-1):]
			return responses[0]
		}
	}
	return http.StatusNoContent
}

// listCalls returns the calls of one type about one packet.
func (s *mockService) listCalls(messageType, packet string) []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c call) bool { return c.Type != messageType || string(c.Data.Packet) != packet })
}

func (s *mockService) waitForCalls(t *testing.T, messageType, packet string, n int) (calls []call) {
	t.Helper()
	testenv.WaitUntil(t, messageType, func() bool {
		calls = s.listCalls(messageType, packet)
		return len(calls) >= n
	})
	return calls
}

func requireSameMessage(t *testing.T, calls []call) {
	t.Helper()
	require.Greater(t, len(calls), 1)
	for _, c := range calls {
		require.Equal(t, calls[0].body, c.body)
	}
}

// A fixture is a cluster with an app and an issuer.
type fixture struct {
	*testnode.Cluster
	app, issuer *mockService
}

func newFixture(t *testing.T) *fixture {
	w := &fixture{testnode.New(t), newMockService(t), newMockService(t)}
	w.Config.Webhook = w.app.Endpoint
	w.Config.Issuer = w.issuer.Endpoint
	w.Config.WebhookTimeout = time.Minute
	return w
}

// newSubtestClient returns the node's client, bound to a subtest.
func newSubtestClient(t *testing.T, n *testnode.Node) testnode.Client {
	c := n.Client
	c.T = t
	return c
}

func formatTaskPath(id string) string { return "/v1/sagas/" + url.PathEscape(id) }

func formatPayoutID(packet, user string) string { return "payout/" + packet + "/" + user }

func waitForTaskState(c testnode.Client, id, state string) *testnode.Response {
	c.T.Helper()
	return c.WaitForResponse(formatTaskPath(id), func(m M) bool { return m.GetString("state") == state })
}

func executeSQL(t *testing.T, db *eventstore.Database, sql string, args ...any) {
	t.Helper()
	_, err := testenv.GetPool(db).Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func countRows(t *testing.T, db *eventstore.Database, from string, args ...any) (n int) {
	t.Helper()
	require.NoError(t, testenv.GetPool(db).QueryRow(context.Background(), `SELECT count(*) FROM `+from, args...).Scan(&n))
	return n
}

// ageTasks makes the tasks about a packet due, and increases their age by duration.
func (w *fixture) ageTasks(t *testing.T, packet string, duration time.Duration) {
	t.Helper()
	executeSQL(t, w.Store.GetShardDatabase(0), `UPDATE tasks SET tried_since = tried_since - $2::interval, created_at = created_at - $2::interval, due_at = now()
		WHERE key IN (SELECT key FROM tasks WHERE state = 'waiting' AND kind <> 'packet_expiry' AND strpos(payload, $1) > 0 ORDER BY key FOR UPDATE)`, packet, duration)
}

var paidSaga = []string{"share.claimed", "quota.reserved", "share.deducted", "coupon.issued", "payout.notified", "claim.paid"}
