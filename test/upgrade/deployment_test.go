package upgrade_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const (
	adminKey      = "upgrade-test-admin-key"
	signingSecret = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	rulesDocument = "currencies: {CNY: {max_share: 52000, daily_received: 900000}, COIN: {}}\n"

	// The generator settles in earlierZone, whose date is always before ledgerZone's. A day is swept
	// only once, so this leaves a day to sweep even when the test runs right after the generator.
	ledgerZone  = "Etc/GMT-14"
	earlierZone = "Etc/GMT+12"
)

// An object is a decoded JSON object. The scenario's amounts are exact as float64.
type object = map[string]any

// A deployment runs one hongbao binary on its own servers.
type deployment struct {
	t            *testing.T
	binary       string
	env          []string
	databaseURLs []string
	services     *mockServices
	baseURL      string // of the API node
}

func newDeployment(t *testing.T, binary string, databaseCount int) *deployment {
	d := &deployment{t: t, binary: binary, services: startMockServices(t)}
	for range databaseCount {
		d.databaseURLs = append(d.databaseURLs, testenv.CreateDatabase(t))
	}
	broker := testenv.StartKafka(t)
	d.env = []string{
		"HONGBAO_POSTGRES_URL=" + d.databaseURLs[0], "HONGBAO_REDIS_URL=" + testenv.StartRedis(t),
		"HONGBAO_KAFKA_BROKERS=" + strings.Join(broker.Brokers, ","),
		"HONGBAO_KAFKA_USER=" + broker.User, "HONGBAO_KAFKA_PASSWORD=" + broker.Password,
		"HONGBAO_NAMESPACE=t" + rand.Text()[:10], "HONGBAO_API_KEY=" + adminKey,
		"HONGBAO_WEBHOOK_URL=" + d.services.url + "/webhook", "HONGBAO_WEBHOOK_SECRET=" + signingSecret,
		"HONGBAO_ISSUER_URL=" + d.services.url + "/issuer", "HONGBAO_ISSUER_SECRET=" + signingSecret,
		"HONGBAO_CHANNEL_URL=" + d.services.url + "/channel", "HONGBAO_CHANNEL_SECRET=" + signingSecret,
		"HONGBAO_FEE_BASIS_POINTS=60", "HONGBAO_FEE_MIN=10", "HONGBAO_FEE_CHANNEL_SHARE=5000",
		"HONGBAO_TIME_ZONE=" + ledgerZone, "HONGBAO_SWEEP=true", "HONGBAO_SETTLE_EVERY=0",
	}
	if databaseCount == 2 {
		d.env = append(d.env, "HONGBAO_SHARD_MAP=32-63="+d.databaseURLs[1])
	}
	return d
}

func (d *deployment) startCommand(args ...string) *testnode.Process {
	return testnode.SpawnProgram(d.t, d.binary, d.env, args...)
}

// runCommand returns the standard output of a command that must succeed.
func (d *deployment) runCommand(args ...string) string {
	d.t.Helper()
	return d.startCommand(args...).RequireExitCode(0)
}

// startNode runs "serve" with roles, and returns a function that stops it.
func (d *deployment) startNode(roles string, flags ...string) (stop func()) {
	process := d.startCommand(slices.Concat([]string{"serve", "--roles", roles}, testnode.EphemeralPortFlags, flags)...)
	d.t.Cleanup(func() {
		if d.t.Failed() {
			d.t.Logf("log of the node with roles %s:\n%s", roles, &process.Stderr)
		}
	})
	baseURL := process.WaitUntilReady().BaseURL
	if strings.Contains(roles, "api") {
		d.baseURL = baseURL
	}
	return func() { process.Signal(syscall.SIGTERM).RequireExitCode(0) }
}

type request struct {
	Method         string `json:"method"`
	Path           string `json:"path"`
	IdempotencyKey string `json:"idempotency_key,omitzero"`
	Body           object `json:"body,omitzero"`
}

type response struct {
	Status     int    `json:"status"`
	IsReplayed bool   `json:"is_replayed,omitzero"`
	Body       object `json:"body"`
}

type exchange struct {
	Request  request  `json:"request"`
	Response response `json:"response"`
}

// sendRequest repeats r after a transient failure.
func (d *deployment) sendRequest(apiKey string, r request) (result response) {
	testenv.RetryWhile(func() bool {
		result = d.sendRequestOnce(apiKey, r)
		return result.Status == http.StatusServiceUnavailable && testenv.IsTransientFailure(fmt.Sprint(result.Body["detail"]))
	})
	return result
}

func (d *deployment) sendRequestOnce(apiKey string, r request) response {
	var body io.Reader
	if r.Body != nil {
		body = strings.NewReader(encodeJSON(d.t, r.Body))
	}
	httpRequest, err := http.NewRequestWithContext(d.t.Context(), r.Method, d.baseURL+r.Path, body)
	require.NoError(d.t, err)
	httpRequest.Header.Set("Authorization", "Bearer "+apiKey)
	if r.IdempotencyKey != "" {
		httpRequest.Header.Set("Idempotency-Key", r.IdempotencyKey)
	}
	httpResponse, err := http.DefaultClient.Do(httpRequest)
	require.NoError(d.t, err)
	defer func() { _ = httpResponse.Body.Close() }()
	text, err := io.ReadAll(httpResponse.Body)
	require.NoError(d.t, err)
	result := response{Status: httpResponse.StatusCode, IsReplayed: httpResponse.Header.Get("Idempotent-Replayed") == "true"}
	if len(text) > 0 {
		result.Body = decodeJSON[object](d.t, string(text))
	}
	return result
}

// requireSuccess sends r with the admin key, and returns the body of its 2xx response.
func (d *deployment) requireSuccess(r request) object {
	d.t.Helper()
	result := d.sendRequest(adminKey, r)
	require.Equal(d.t, 2, result.Status/100, "%+v: %+v", r, result)
	return result.Body
}

// waitForField reads path until field has the expected value.
func (d *deployment) waitForField(path, field string, expected any) {
	d.t.Helper()
	expectedJSON := encodeJSON(d.t, expected)
	testenv.WaitUntil(d.t, path+" to have "+field+" "+expectedJSON, func() bool {
		return encodeJSON(d.t, d.sendRequest(adminKey, newGetRequest(path)).Body[field]) == expectedJSON
	})
}

// listTasks returns the stuck and dead-lettered tasks.
func (d *deployment) listTasks() []task {
	return decodeJSON[[]task](d.t, encodeJSON(d.t, d.requireSuccess(newGetRequest("/v1/sagas"))["items"]))
}

func newGetRequest(path string) request { return request{Method: http.MethodGet, Path: path} }

func newPostRequest(path, idempotencyKey string, body object) request {
	return request{Method: http.MethodPost, Path: path, IdempotencyKey: idempotencyKey, Body: body}
}

func formatAccountPath(user string) string { return "/v1/accounts/" + url.PathEscape(user) }

func formatClaimPath(packetID, user string) string {
	return "/v1/packets/" + packetID + "/claims/" + url.PathEscape(user)
}

func formatWithdrawalPath(withdrawal object) string {
	return formatAccountPath(withdrawal["user_id"].(string)) + "/withdrawals/" + withdrawal["id"].(string)
}
