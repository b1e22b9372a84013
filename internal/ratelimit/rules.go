package ratelimit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	maxRate           = 10_000_000
	maxBurst          = 1_000_000_000
	maxRefillDuration = 24 * time.Hour // bounds the TTL of a key in Redis
)

// A Limit is one token bucket for the whole cluster. The zero Limit is invalid, so that a
// missing rule never means "unlimited".
type Limit struct {
	Rate  float64 `yaml:"rate"`          // tokens per second; may be a fraction
	Burst int64   `yaml:"burst"`         // tokens in a full bucket
	Off   bool    `yaml:"off,omitempty"` // no limit; Rate and Burst are ignored
}

// Rules are all limits. Decode a document over DefaultRules, so that it need only name changes.
type Rules struct {
	Route  Limit            `yaml:"route"`            // each route template that is not in Routes
	Routes map[string]Limit `yaml:"routes,omitempty"` // by the route as it is passed to Allow
	Key    Limit            `yaml:"key"`              // each API key that is not in Keys
	Keys   map[string]Limit `yaml:"keys,omitempty"`   // by the key's name
	User   Limit            `yaml:"user"`             // each user's claims and grabs, and all requests with their own token
	Guess  Limit            `yaml:"guess"`            // wrong passphrases of one user for one packet

	UserBytes Limit `yaml:"user_bytes"` // bytes of the packets sent with one user's own token
}

// DefaultRules limits a user to 20 requests per second with a burst of 40, and to 5 wrong passphrases for a packet
// and then one every 50 seconds. A user's token may send a burst of 4 MiB, and then 1 KiB per second. The route
// and key limits are far above any legitimate peak.
func DefaultRules() Rules {
	highLimit := Limit{Rate: 1_000_000, Burst: 2_000_000}
	return Rules{
		Route:     highLimit,
		Key:       highLimit,
		User:      Limit{Rate: 20, Burst: 40},
		Guess:     Limit{Rate: 0.02, Burst: 5},
		UserBytes: Limit{Rate: 1 << 10, Burst: 4 << 20},
	}
}

// Validate reports every invalid limit, with the cause.
func (r Rules) Validate() error {
	errs := []error{
		r.Route.validate("route"), r.Key.validate("key"), r.User.validate("user"), r.Guess.validate("guess"),
		r.UserBytes.validate("user_bytes"),
	}
	validateAll := func(field string, limits map[string]Limit) {
		for _, name := range slices.Sorted(maps.Keys(limits)) {
			errs = append(errs, limits[name].validate(fmt.Sprintf("%s[%q]", field, name)))
		}
	}
	validateAll("routes", r.Routes)
	validateAll("keys", r.Keys)
	return errors.Join(errs...)
}

func (l Limit) validate(name string) error {
	switch {
	case l.Off:
		return nil
	case !(l.Rate > 0 && l.Rate <= maxRate): // also catches NaN
		return fmt.Errorf("%s: rate must be above 0 and at most %d, not %v", name, maxRate, l.Rate)
	case l.Burst < 1 || l.Burst > maxBurst:
		return fmt.Errorf("%s: burst must be from 1 to %d, not %d", name, maxBurst, l.Burst)
	case float64(l.Burst)/l.Rate > maxRefillDuration.Seconds():
		return fmt.Errorf("%s: a burst of %d at rate %v takes over %v hours to refill", name, l.Burst, l.Rate, maxRefillDuration.Hours())
	}
	return nil
}

// getInterval returns the time between two tokens.
func (l Limit) getInterval() time.Duration { return time.Duration(float64(time.Second) / l.Rate) }
