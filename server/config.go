package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/app/loadshed"
	"github.com/hongbao-ledger/hongbao/app/rules"
	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
)

// The roles of a node.
const (
	API         = "api"
	Relay       = "relay"
	Projections = "projections"
	Sagas       = "sagas"
)

// Roles lists all roles.
var Roles = []string{API, Relay, Projections, Sagas}

// Config describes a node. The flags of "hongbao serve" give each field's meaning and default.
type Config struct {
	Listen, AdminListen string
	GRPCListen          string
	Roles               []string
	APIKey              string
	Playground          bool

	// Tokens, if set, lets end users call. TLS, if set, encrypts the API.
	Tokens                    *auth.Tokens
	TLS                       *tls.Config
	ReadTimeout, WriteTimeout time.Duration

	Rules      string
	Currencies []string
	// RulesInterval is reload.Options.Interval.
	RulesInterval time.Duration
	// RateLimits apply unless the rules override them. Default ratelimit.DefaultRules.
	RateLimits *ratelimit.Rules

	Postgres      []eventstore.Placement
	ServerOptions eventstore.ServerOptions
	RedisURL      string
	Kafka         bus.Kafka
	Namespace     string

	// Settings are checked against the ledger's. The URLs of Webhook, Issuer and Settlement complete them.
	Settings settings.Request
	// AppliesSettings makes the node replace the ledger's settings and rules with its own, as "hongbao dev" does.
	AppliesSettings bool

	Checkpoints Checkpoints

	Webhook, Issuer Endpoint
	WebhookTimeout  time.Duration
	TaskLease       time.Duration
	Purge           Purge

	LoadShedding loadshed.Config
	TicketTTL    time.Duration

	MaxStreams      int
	StreamHeartbeat time.Duration

	Settlement Settlement

	// StallTimeout is bus.ConsumerConfig.StallTimeout.
	StallTimeout time.Duration
	// ClockShift is commands.Config.ClockShift.
	ClockShift func() time.Duration

	Log *slog.Logger
}

// An Endpoint is an external service that receives signed requests. An empty URL disables it.
type Endpoint struct{ URL, Secret string }

func (c *Config) hasRole(role string) bool { return slices.Contains(c.Roles, role) }

var namespacePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckNamespace rejects a name that is not safe in a Redis key pattern and a Kafka topic.
func CheckNamespace(name string) error {
	if !namespacePattern.MatchString(name) {
		return errors.New("--namespace must be 1 to 64 letters, digits, hyphens or underscores")
	}
	return nil
}

// Validate returns an error for the first setting that is missing or invalid.
func (c *Config) Validate() error {
	if err := c.Checkpoints.validate(); err != nil {
		return err
	}
	if len(c.Roles) == 0 {
		return fmt.Errorf("--roles must list at least one of %s", strings.Join(Roles, ", "))
	}
	for _, role := range c.Roles {
		if !slices.Contains(Roles, role) {
			return fmt.Errorf("--roles: %q is not one of %s", role, strings.Join(Roles, ", "))
		}
	}
	if c.hasRole(Relay) || c.hasRole(Projections) || c.hasRole(Sagas) {
		if err := c.Kafka.Validate(); err != nil {
			return fmt.Errorf("--kafka-brokers: %w", err)
		}
	}
	if err := c.LoadShedding.Validate(); err != nil {
		return fmt.Errorf("--degrade-*: %w", err)
	}
	if _, err := c.RulesBase().Parse(rules.Empty); err != nil {
		return fmt.Errorf("--%w", err) // only the currencies can be invalid
	}
	if err := c.validateSettlement(); err != nil {
		return err
	}
	switch {
	case strings.TrimSpace(c.APIKey) != c.APIKey:
		return errors.New("--api-key must not start or end with whitespace, which HTTP strips from headers")
	case c.MaxStreams < 0 || c.StreamHeartbeat < 0:
		return errors.New("--max-streams and --stream-heartbeat must not be negative")
	case c.RedisURL == "":
		return errors.New("set --redis-url")
	case c.WebhookTimeout < 0 || c.TaskLease < 0 || c.TicketTTL < 0 || c.ReadTimeout < 0 || c.WriteTimeout < 0:
		return errors.New("a duration must not be negative")
	}
	return errors.Join(CheckNamespace(c.Namespace), c.Purge.validate())
}

// FormatTopic is the Kafka topic of a deployment's events.
func FormatTopic(namespace string) string { return namespace + ".events" }
