package webhook

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

var (
	testSecret  = "whsec_" + strings.Repeat("a", 32)
	testMessage = Message{ID: "msg_1", Type: "payout.notify", Timestamp: time.Unix(0, 0).UTC(), Data: []byte(`{"user_id":"小明"}`)}
)

func startEndpoint(t *testing.T, timeout time.Duration, handler http.HandlerFunc) *Endpoint {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	endpoint, err := New(server.URL+"/hook?token=private", testSecret, timeout)
	require.NoError(t, err)
	t.Cleanup(endpoint.Close)
	return endpoint
}

func TestSend_SignatureVerifiesWithStandardWebhooks(t *testing.T) {
	t.Parallel()
	verifier, err := standard.NewWebhook(testSecret)
	require.NoError(t, err)
	otherVerifier, err := standard.NewWebhook("whsec_" + strings.Repeat("b", 32))
	require.NoError(t, err)
	traceID := strings.Repeat("1", 32)
	require.NoError(t, startEndpoint(t, time.Minute, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"id":"msg_1","type":"payout.notify","timestamp":"1970-01-01T00:00:00Z","data":{"user_id":"小明"}}`, string(body))
		assert.NoError(t, verifier.Verify(body, r.Header), "an old message is signed with the time of its attempt")
		assert.Error(t, otherVerifier.Verify(body, r.Header))
		assert.Contains(t, r.Header.Get("traceparent"), traceID)
	}).Send(t.Context(), testMessage, traceID))
}

func TestSend_OnlyRejectedCodeIsRejection(t *testing.T) {
	t.Parallel()
	const rejectionBody = `{"code": "rejected", "detail": "fraud"}`
	for _, c := range []struct {
		status              int
		body, expectedError string
	}{
		{200, rejectionBody, ""}, {204, "", ""}, {422, rejectionBody, ErrRejected.Error()},
		{422, "", "returned HTTP status 422"}, {422, `{"code":"invalid"}`, "returned HTTP status 422"}, {422, "rejected", "returned HTTP status 422"},
		{307, rejectionBody, "returned HTTP status 307"}, {400, rejectionBody, "returned HTTP status 400"}, {404, rejectionBody, "returned HTTP status 404"}, {500, rejectionBody, "returned HTTP status 500"},
	} {
		err := startEndpoint(t, time.Minute, func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "/hook", r.URL.Path, "a redirect was followed")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}).Send(t.Context(), testMessage, "")
		if c.expectedError == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.expectedError)
		}
	}
}

func TestSend_TimeoutIsUnknownAndOmitsURL(t *testing.T) {
	t.Parallel()
	err := startEndpoint(t, 10*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}).Send(t.Context(), testMessage, "")
	require.Error(t, err)
	require.NotErrorIs(t, err, ErrRejected)
	require.NotContains(t, err.Error(), "private")
}

func TestSend_ReplacesDeadHTTP2Connection(t *testing.T) {
	t.Parallel()
	url, roots, kill := testenv.StartHTTP2Server(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, 2, r.ProtoMajor) }))
	endpoint, err := New(url, testSecret, 500*time.Millisecond)
	require.NoError(t, err)
	defer endpoint.Close()
	endpoint.client.Transport.(*http.Transport).TLSClientConfig.RootCAs = roots

	tryDelivery := func() bool { return endpoint.Send(t.Context(), testMessage, "") == nil }
	testenv.WaitUntil(t, "a delivery", tryDelivery)
	kill()
	testenv.WaitUntil(t, "a delivery on a new connection", tryDelivery)
}

func TestNew_RejectsInvalidURLAndSecret(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"", "127.0.0.1/hook", "ftp://127.0.0.1", "http://"} {
		_, err := New(url, testSecret, time.Second)
		require.ErrorContains(t, err, "the URL must")
	}
	for _, weak := range []string{"", "whsec_c2hvcnQ=", strings.Repeat("!", 40)} {
		_, err := New("http://127.0.0.1", weak, time.Second)
		require.ErrorContains(t, err, "the secret must")
	}
}
