// Package testnode provides an isolated deployment for each test: in-process nodes or the real binary, on real
// servers. Every response is validated against openapi.yaml, and every test that creates a Cluster ends with an
// audit that verifies that money is conserved.
package testnode

import (
	"crypto/rand"
	"log/slog"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// AdminKey is the key that every node is started with.
const AdminKey = "test-admin-key"

// A Cluster is one ledger with its Redis and Kafka. It starts with no nodes.
type Cluster struct {
	// Config is the configuration that StartNode passes to each node.
	Config server.Config
	// Store is the test's own connection to the log.
	Store *eventstore.Store

	t          testing.TB
	clockShift atomic.Int64
}

// New returns an empty, migrated ledger.
func New(t testing.TB) *Cluster {
	t.Helper()
	return NewOnDatabases(t, eventstore.NewSingleDatabaseMap(testenv.CreateDatabase(t)))
}

// NewOnDatabases returns an empty, migrated ledger on the given databases.
func NewOnDatabases(t testing.TB, postgres []eventstore.Placement) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Config: startServers(t, postgres)}
	c.Config.ClockShift = func() time.Duration { return time.Duration(c.clockShift.Load()) }
	c.Config.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	c.Config.LoadShedding.RecoveryDelay = time.Millisecond // a test that has restored Redis need not wait for L2 to end
	// A loaded machine must not trigger load shedding level 3 or time out a webhook. A test of either sets its own value.
	c.Config.LoadShedding.Lag, c.Config.WebhookTimeout = time.Hour, time.Minute
	// Tests send requests faster than the per-user limit allows. A test of that limit sets RateLimits to nil.
	c.Config.RateLimits = new(ratelimit.DefaultRules())
	c.Config.RateLimits.User.Off = true
	var err error
	c.Store, err = eventstore.Open(postgres)
	require.NoError(t, err)
	t.Cleanup(c.Store.Close)
	require.NoError(t, c.Store.Migrate(t.Context()))
	t.Cleanup(c.VerifyAudit)
	return c
}

// startServers starts Redis and Kafka, and returns the configuration of a node that uses them.
func startServers(t testing.TB, postgres []eventstore.Placement) server.Config {
	t.Helper()
	broker := testenv.StartKafka(t)
	namespace := "t" + rand.Text()[:10]
	return server.Config{
		Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Roles: server.Roles, APIKey: AdminKey,
		Postgres: postgres, RedisURL: testenv.StartRedis(t), Namespace: namespace,
		Settings: settings.Request{Values: domain.DefaultSettings()}, AppliesSettings: true,
		Kafka: bus.Kafka{Brokers: broker.Brokers, User: broker.User, Password: broker.Password, Topic: server.FormatTopic(namespace)},
	}
}

// LoadZone returns the time zone of the cluster's settings.
func (c *Cluster) LoadZone() *time.Location {
	c.t.Helper()
	zone, err := time.LoadLocation(c.Config.Settings.Values.TimeZone)
	require.NoError(c.t, err)
	return zone
}

// ApplySettings changes the ledger's settings and the cluster's config, and waits until nodes have applied them.
func (c *Cluster) ApplySettings(modify func(*domain.Settings), nodes ...*Node) {
	c.t.Helper()
	modify(&c.Config.Settings.Values)
	service := commands.New(c.Store, commands.Config{})
	defer service.Close()
	applied, err := testenv.RetryForValue(func() (settings.Change, error) {
		return settings.Apply(c.t.Context(), c.Store, service, commands.Metadata{Actor: "test"}, c.Config.SettingsRequest(), "test")
	})
	require.NoError(c.t, err)
	for _, n := range nodes {
		testenv.WaitUntil(c.t, "the node to apply the settings", func() bool {
			return maps.Equal(settings.Format(*n.Commands.Settings()), settings.Format(applied.After))
		})
	}
}

// A Node is a running node and a client for it.
type Node struct {
	*server.Node
	Client
}

// StartNode starts a node with a copy of the cluster's config, modified by options. The node stops when the test
// ends.
func (c *Cluster) StartNode(options ...func(*server.Config)) *Node {
	c.t.Helper()
	config := c.Config
	for _, modify := range options {
		modify(&config)
	}
	started, err := testenv.RetryForValue(func() (*server.Node, error) {
		return server.Start(c.t.Context(), config)
	})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { require.NoError(c.t, started.Close()) })
	return &Node{started, Client{T: c.t, BaseURL: started.URL, MetricsURL: started.AdminURL, Key: AdminKey}}
}

// WithRoles returns a StartNode option that sets the node's roles.
func WithRoles(roles ...string) func(*server.Config) {
	return func(c *server.Config) { c.Roles = roles }
}

// AdvanceClock advances every node's command clock by duration, and makes the timers in that interval due.
func (c *Cluster) AdvanceClock(duration time.Duration) {
	c.t.Helper()
	totalShift := time.Duration(c.clockShift.Add(int64(duration)))
	require.NoError(c.t, c.Store.ForEachDatabase(func(db *eventstore.Database) error {
		_, err := testenv.GetPool(db).Exec(c.t.Context(), `UPDATE tasks SET due_at = now() WHERE state = 'waiting' AND due_at <= now() + $1::interval`, totalShift)
		return err
	}))
}
