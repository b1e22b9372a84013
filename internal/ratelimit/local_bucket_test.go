package ratelimit

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

func TestLocalBucket_MatchesTokenBucketModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		interval := time.Duration(rapid.Int64Range(1, 100).Draw(t, "interval"))
		burst := rapid.Int64Range(1, 10).Draw(t, "burst")
		full := interval * time.Duration(burst)
		var local localBucket
		now, accumulated := time.Duration(0), full // In the model, a token is one interval of accumulated time.
		for _, gap := range rapid.SliceOf(rapid.Int64Range(0, 150)).Draw(t, "gaps") {
			now += time.Duration(gap)
			accumulated = min(full, accumulated+time.Duration(gap))
			expected := max(0, interval-accumulated)
			require.Equal(t, expected, local.take(now, interval, burst, 1))
			if expected == 0 {
				accumulated -= interval
			}
		}
	})
}

func TestFixedWindow_ResetsAtBoundary(t *testing.T) {
	var w fixedWindow
	for i, step := range []struct{ now, wait time.Duration }{
		{1, 0}, {2, 0}, {3, 7}, {10, 0}, {9, 0}, {11, 9}, {55, 0},
	} {
		require.Equal(t, step.wait, w.take(step.now, 10, 2), "step %d", i)
	}
}

func TestRules_DecodeOverDefaults(t *testing.T) {
	rules := DefaultRules()
	require.NoError(t, yaml.Unmarshal([]byte(`
user: {rate: 0.5}
keys: {partner: {off: true}}
routes: {"POST /v1/packets": {rate: 100, burst: 200}}`), &rules))
	require.NoError(t, rules.Validate())
	require.Equal(t, Limit{Rate: 0.5, Burst: 40}, rules.User)
	require.Equal(t, Limit{Off: true}, rules.Keys["partner"])
	require.Equal(t, Limit{Rate: 100, Burst: 200}, rules.Routes["POST /v1/packets"])
}

func TestRules_ValidateNamesCause(t *testing.T) {
	for cause, change := range map[string]func(*Rules){
		"user: rate":         func(r *Rules) { r.User = Limit{} },
		"key: rate":          func(r *Rules) { r.Key.Rate = math.NaN() },
		"route: rate":        func(r *Rules) { r.Route.Rate = math.Inf(1) },
		"24 hours to refill": func(r *Rules) { r.Guess.Rate = 1e-9 },
		`keys["a"]: burst`:   func(r *Rules) { r.Keys = map[string]Limit{"a": {Rate: 1}} },
		`routes["b"]: rate`:  func(r *Rules) { r.Routes = map[string]Limit{"b": {Rate: -1, Burst: 1}} },
	} {
		rules := DefaultRules()
		change(&rules)
		require.ErrorContains(t, rules.Validate(), cause)
	}
}
