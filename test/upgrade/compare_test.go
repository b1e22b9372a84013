package upgrade_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// assertSameResponse repeats a recorded request. The response may have gained fields.
func (d *deployment) assertSameResponse(recorded exchange) {
	d.t.Helper()
	path := recorded.Request.Path
	expected := recorded.Response
	actual := d.sendRequest(adminKey, recorded.Request)
	c := comparison{masksDestinations: strings.HasPrefix(path, "/v1/audit/") || strings.HasPrefix(path, "/v1/batches/")}
	if !strings.Contains(path, "?at=") {
		c.now = time.Now()
	}
	if expected.Status >= 400 {
		expected.Body = object{"code": expected.Body["code"]} // the detail text may change
	}
	actual.Body, _ = c.normalizeValue(expected.Body, actual.Body).(object)
	assert.Equal(d.t, encodeJSON(d.t, expected), encodeJSON(d.t, actual), "%s %s", recorded.Request.Method, path)
}

// A comparison lists the differences that are allowed between a recorded and a current response.
type comparison struct {
	masksDestinations bool
	now               time.Time // zero if the response describes a fixed instant
}

// normalizeValue returns actual without the allowed differences from expected.
func (c comparison) normalizeValue(expected, actual any) any {
	switch actual := actual.(type) {
	case object:
		if expected, ok := expected.(object); ok {
			return c.normalizeObject(expected, actual)
		}
	case []any:
		if expected, ok := expected.([]any); ok && len(expected) == len(actual) {
			for i := range actual {
				actual[i] = c.normalizeValue(expected[i], actual[i])
			}
		}
	}
	return actual
}

func (c comparison) normalizeObject(expected, actual object) object {
	normalized := object{}
	for field, expectedValue := range expected {
		actualValue, exists := actual[field]
		switch {
		case c.masksDestinations && (field == "destination" || field == "holder_name"),
			c.masksDestinations && field == "request_hash" && expected["destination"] != nil, // it covers the destination
			field == "status" && actualValue == "expired" && c.hasExpiredSinceRecording(expected):
			normalized[field] = expectedValue
		case exists:
			normalized[field] = c.normalizeValue(expectedValue, actualValue)
		}
	}
	return normalized
}

// hasExpiredSinceRecording reports whether recorded is an open packet or an active coupon whose expiry has passed.
func (c comparison) hasExpiredSinceRecording(recorded object) bool {
	text, _ := recorded["expires_at"].(string)
	expiresAt, err := time.Parse(time.RFC3339, text)
	return err == nil && expiresAt.Before(c.now) && (recorded["status"] == "open" || recorded["status"] == "active")
}

func TestComparison_AllowsOnlyListedDifferences(t *testing.T) {
	c := comparison{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	for _, test := range []struct {
		recorded, current string
		isAllowed         bool
	}{
		{`{"items":[{"amount":1}]}`, `{"items":[{"amount":1,"debt":0}]}`, true},
		{`{"items":[{"amount":1}]}`, `{"items":[{"amount":2}]}`, false},
		{`{"items":[{"amount":1}]}`, `{"items":[{"amount":1},{"amount":1}]}`, false},
		{`{"seed":null}`, `{}`, false},
		{`{"destination":"6222"}`, `{"destination":"****"}`, false},
		{`{"status":"open","expires_at":"2029-01-01T00:00:00.5Z"}`, `{"status":"expired","expires_at":"2029-01-01T00:00:00.5Z"}`, true},
		{`{"status":"active","expires_at":"2029-01-01T00:00:00Z"}`, `{"status":"expired","expires_at":"2029-01-01T00:00:00Z"}`, true},
		{`{"status":"open","expires_at":"2031-01-01T00:00:00Z"}`, `{"status":"expired","expires_at":"2031-01-01T00:00:00Z"}`, false},
		{`{"status":"redeemed","expires_at":"2029-01-01T00:00:00Z"}`, `{"status":"expired","expires_at":"2029-01-01T00:00:00Z"}`, false},
	} {
		recorded := decodeJSON[object](t, test.recorded)
		normalized := c.normalizeValue(recorded, decodeJSON[object](t, test.current))
		assert.Equal(t, test.isAllowed, assert.ObjectsAreEqual(recorded, normalized), "%s and %s", test.recorded, test.current)
	}
}
