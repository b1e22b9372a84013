package rules_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/rules"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
)

var base = rules.Base{RateLimits: ratelimit.DefaultRules(), Routes: app.ListOperationNames()}

func TestParse_KeepsDefaultCurrencyWithBenchCurrency(t *testing.T) {
	for document, hasCNY := range map[string]bool{"{}": true, "currencies: {BENCH: }": true, "currencies: {COIN: }": false} {
		d, err := rules.Base{Currencies: []string{"BENCH"}, RateLimits: base.RateLimits}.Parse([]byte(document))
		require.NoError(t, err)
		require.NoError(t, d.Check("BENCH"))
		require.Equal(t, hasCNY, d.Check("CNY") == nil, document)
	}
}

func TestParse_MergesDocumentWithDefaults(t *testing.T) {
	d, err := base.Parse(rules.Empty)
	require.NoError(t, err)
	require.Equal(t, &rules.Document{Rules: domain.DefaultRules(), RateLimits: ratelimit.DefaultRules()}, d)

	withFlag := base
	withFlag.Currencies = []string{"CNY", "GEM"}
	d, err = withFlag.Parse([]byte("\ufeffcurrencies:\r\n  CNY: {max_share: 52_000}\r\n  COIN:\r\nrate_limits:\r\n  user: {rate: 0.5}\r\n  guess: {off: true}\r\n"))
	require.NoError(t, err)
	require.Equal(t, map[domain.Currency]domain.Limits{"CNY": {MaxShare: 52000}, "COIN": {}, "GEM": {}}, d.Currencies)
	require.Equal(t, ratelimit.Limit{Rate: 0.5, Burst: 40}, d.RateLimits.User)
	require.True(t, d.RateLimits.Guess.Off)

	// What the log records can be put back as a rules file.
	reparsed, err := base.Parse([]byte(d.String()))
	require.NoError(t, err)
	require.Equal(t, d, reparsed)
}

func TestParse_RejectsInvalidDocumentWithCause(t *testing.T) {
	for document, cause := range map[string]string{
		"pause_claimng: true":                      `line 1: "pause_claimng" is not a known key`,
		"currencies:\n  CNY:\n    maxshare: 5":     `line 3: "maxshare" is not a known key`,
		"pause_sending: maybe":                     "the value `maybe` must be true or false",
		"currencies: [CNY]":                        "must be a mapping",
		"currencies: {cny: }":                      `"cny" must be 2 to 16 capital letters`,
		"currencies: {CNY: {max_share: 200.00}}":   "max_share must be an integer, not 200.00",
		"currencies: {CNY: {max_share: 0200}}":     "without a leading zero",
		"currencies: {CNY: {max_share: 20,000}}":   `"000" is not a known key`,
		"currencies: {CNY: {daily_sent: 0}}":       "daily_sent must be 1 or more",
		"currencies: {CNY: {daily_sent: }}":        "daily_sent must be 1 or more",
		"currencies: {CNY: {daily_sent: -1}}":      "currencies.CNY: limits must be",
		"currencies: {CNY: {max_count: 2000000}}":  "max_count: at most",
		"pause_sending: true\npause_sending: no":   "already defined",
		"{}\n---\npause_sending: true":             "one YAML document",
		"# pause_sending: true":                    "contains no rules",
		"---":                                      "contains no rules",
		"currencies:\n\tCNY:":                      "line 2 is indented with a tab",
		"currencies: {CNY: {max_share: \"5\"}}":    "without quotes",
		"a: [":                                     "yaml: line 1",
		"rate_limits: {user: {rate: 0}}":           "rate_limits: user: rate must be above 0",
		"rate_limits: {user: {burst: 1.5}}":        "burst must be an integer",
		"rate_limits: {keys: {shop: {rate: 5}}}":   `keys["shop"]: burst must be`,
		"rate_limits: {routes: {POST /v1/pack: }}": `"POST /v1/pack" is not a route; there are: GET /v1/accounts/{user_id}, `,
		"#" + strings.Repeat("x", 200<<10):         "over 128 KiB",
	} {
		_, err := base.Parse([]byte(document))
		require.ErrorContains(t, err, cause, "%.60s", document)
	}
}

func TestParse_AcceptsDocumentedExamples(t *testing.T) {
	page, err := os.ReadFile("../../docs/operating/rules.md")
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		_, err := base.Parse(example[1])
		require.NoError(t, err)
	}
}
