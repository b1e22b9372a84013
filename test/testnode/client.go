package testnode

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const consistencyHeader = "Consistency-Token"

// A Client calls one node over HTTP. It is safe for concurrent use.
type Client struct {
	T                   testing.TB
	BaseURL, MetricsURL string // URLs of the two listeners
	Key                 string

	disablesRetries bool
}

// WithCredential returns a copy of c that authenticates with key, an API key or a token.
func (c Client) WithCredential(key string) Client {
	c.Key = key
	return c
}

// M is a JSON object.
type M map[string]any

// GetInt returns an integer field without loss of precision. It panics if the field has another type.
func (m M) GetInt(field string) int64 {
	n, err := m[field].(json.Number).Int64()
	if err != nil {
		panic(err)
	}
	return n
}

// GetString returns a string, or "" if the field is missing or null.
func (m M) GetString(field string) string {
	text, _ := m[field].(string)
	return text
}

// GetObject returns an object, or nil.
func (m M) GetObject(field string) M {
	object, _ := m[field].(map[string]any)
	return object
}

// GetList returns an array of objects.
func (m M) GetList(field string) (items []M) {
	for _, item := range m[field].([]any) {
		items = append(items, item.(map[string]any))
	}
	return items
}

// A Response has its body as text and, if that is a JSON object, decoded.
type Response struct {
	M
	Status int
	Header http.Header
	Body   string
	// HadUnknownOutcome is true if an earlier attempt of the request may have committed.
	HadUnknownOutcome bool
}

// GetConsistencyHeader returns the header that makes a read observe the command of this response.
func (r *Response) GetConsistencyHeader() []string {
	return []string{consistencyHeader, r.Header.Get(consistencyHeader)}
}

// HTTPClient is the client that sends all requests.
var HTTPClient = &http.Client{Timeout: testenv.WaitTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// Do sends a request. body is nil, a string that is sent verbatim, or a value that is encoded as JSON. headers
// alternates names and values. A transport error fails the test and returns a Response with status 0. A
// request that has a transient failure is repeated, unless the client comes from WithoutRetries.
func (c Client) Do(method, path string, body any, headers ...string) *Response {
	c.T.Helper()
	if c.disablesRetries {
		return c.sendOnce(method, path, body, headers)
	}
	return c.sendWithRetries(method, path, body, headers)
}

func (c Client) sendOnce(method, path string, body any, headers []string) *Response {
	c.T.Helper()
	r, err := c.TryRequest(method, path, body, headers...)
	if !assert.NoError(c.T, err) {
		return &Response{}
	}
	return r
}

func encodeBody(body any) (string, error) {
	if text, isRaw := body.(string); isRaw || body == nil {
		return text, nil
	}
	encoded, err := json.Marshal(body)
	return string(encoded), err
}

// TryRequest is like Do, but sends the request once, and returns a transport error instead of failing the test.
func (c Client) TryRequest(method, path string, body any, headers ...string) (*Response, error) {
	c.T.Helper()
	text, err := encodeBody(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(context.Background(), method, c.BaseURL+path, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := HTTPClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	responseBody, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	r := &Response{Status: response.StatusCode, Header: response.Header, Body: string(responseBody)}
	decoder := json.NewDecoder(bytes.NewReader(responseBody))
	decoder.UseNumber()
	_ = decoder.Decode(&r.M) // not every body is JSON; validateResponse checks those that must be
	assert.NoError(c.T, validateResponse(request, r), "%s %s returned %d %s", method, path, r.Status, r.Body)
	return r, nil
}

// Get sends a GET request with Do.
func (c Client) Get(path string, headers ...string) *Response {
	c.T.Helper()
	return c.Do(http.MethodGet, path, nil, headers...)
}

// Post sends a POST request with Do.
func (c Client) Post(path string, body any, headers ...string) *Response {
	c.T.Helper()
	return c.Do(http.MethodPost, path, body, headers...)
}

// LoadOpenAPISpec returns the parsed and validated openapi.yaml.
var LoadOpenAPISpec = sync.OnceValue(func() *openapi3.T {
	spec, err := openapi3.NewLoader().LoadFromData(api.OpenAPI)
	if err == nil {
		err = spec.Validate(context.Background())
	}
	if err != nil {
		panic(err)
	}
	return spec
})

var getSpecRouter = sync.OnceValues(func() (routers.Router, error) { return gorillamux.NewRouter(LoadOpenAPISpec()) })

// validateResponse checks r against openapi.yaml. Under /v1, a route that is not in that file must return a 4xx
// status.
func validateResponse(request *http.Request, r *Response) error {
	router, err := getSpecRouter()
	if err != nil {
		return err
	}
	route, params, err := router.FindRoute(request)
	if err != nil {
		if r.Status/100 == 4 || !strings.HasPrefix(request.URL.Path, "/v1/") {
			return nil
		}
		return err
	}
	return openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, PathParams: params, Route: route},
		Status:                 r.Status, Header: r.Header, Body: io.NopCloser(strings.NewReader(r.Body)),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	})
}

// SumMetric sums the samples whose line on /metrics starts with prefix, such as `name` or `name{label="x"`.
func (c Client) SumMetric(prefix string) (sum float64) {
	c.T.Helper()
	found := false
	for line := range strings.Lines(Client{T: c.T, BaseURL: c.MetricsURL}.Get("/metrics").Body) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			require.NoError(c.T, err)
			sum, found = sum+value, true
		}
	}
	require.True(c.T, found, "no metric starts with %s", prefix)
	return sum
}
