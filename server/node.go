// Package server wires the components into a running node. It shuts them down in an order that loses
// no work: stop listening, complete the accepted requests, stop the workers, disconnect.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/singleflight"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/recovery"
	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/internal/schedule"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/sagas"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// A Node is one process of a deployment.
type Node struct {
	// URL and AdminURL are the addresses of its listeners.
	URL, AdminURL string
	// GRPCAddress is empty unless it serves gRPC.
	GRPCAddress string

	Store    *eventstore.Store
	Redis    projections.Redis
	Commands *commands.Service
	Sagas    *sagas.Manager
	Jobs     *schedule.Scheduler
	Metrics  *prometheus.Registry

	Settlement *settlement.Service
	// App is nil unless the node has the api role.
	App *app.Service

	webhook, issuer, channel *webhook.Endpoint // nil without a URL

	config        Config
	monitor       *recovery.Monitor
	follower      *settings.Follower
	rules         rulesState
	limiter       *ratelimit.Limiter
	shutdownSteps *rollback.Stack
	failures      chan error
	stopping      atomic.Bool
	pings         singleflight.Group
}

// Start migrates the schema and starts the node's roles. ctx bounds only the start. If the start
// fails, nothing is left running. Redis and Kafka need not be up.
func Start(ctx context.Context, config Config) (*Node, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Kafka.Topic = FormatTopic(config.Namespace)
	n := &Node{config: config, Metrics: prometheus.NewRegistry(), failures: make(chan error, 1)}
	n.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	ctx, n.shutdownSteps = rollback.Begin(ctx)
	for _, step := range []func(context.Context) error{
		n.connectStores,
		n.openEndpoints,
		n.startRecovery,
		n.startLimiter,
		n.startSettings,
		n.startSettlement,
		n.startSagas,
		n.startPurge,
		n.startBus,
		n.startCheckpoints,
		n.startListeners,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, n.shutdownSteps.Unwind())
		}
	}
	return n, nil
}

// Failed delivers an error if a listener stops unexpectedly.
func (n *Node) Failed() <-chan error { return n.failures }

// reportFailure reports the first listener that stops unexpectedly.
func (n *Node) reportFailure(err error) {
	select {
	case n.failures <- err:
	default:
	}
}

// Close completes the accepted requests, then stops the node. It is idempotent.
func (n *Node) Close() error {
	n.stopping.Store(true)
	return n.shutdownSteps.Unwind()
}

// onClose adds a step that cannot fail to the shutdown.
func onClose(ctx context.Context, name string, stop func()) {
	rollback.Push(ctx, name, func() error { stop(); return nil })
}

// startWorkers runs each worker in a goroutine, and adds a shutdown step that cancels and awaits them.
func startWorkers(ctx context.Context, name string, workers ...func(context.Context)) {
	workerContext, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, run := range workers {
		wg.Go(func() { run(workerContext) })
	}
	onClose(ctx, name, func() { cancel(); wg.Wait() })
}

func (n *Node) connectStores(ctx context.Context) (err error) {
	c := &n.config
	n.Store, err = eventstore.Open(c.Postgres)
	if err != nil {
		return err
	}
	onClose(ctx, "postgres", n.Store.Close)
	n.Store.OnConversionProgress = eventstore.ThrottleConversionProgress(func(convertedCount, totalCount int64) {
		cmp.Or(c.Log, slog.Default()).Info("converting events to segments", "labels.converted_events", convertedCount, "labels.total_events", totalCount)
	})
	if err := n.Store.Prepare(ctx, c.ServerOptions); err != nil {
		return err
	}
	startWorkers(ctx, "databases", func(ctx context.Context) { n.Store.MonitorDatabases(ctx, c.Log) })
	client, err := redisx.Open(c.RedisURL)
	if err != nil {
		return fmt.Errorf("--redis-url: %w", err)
	}
	rollback.Push(ctx, "redis", client.Close)
	n.Redis = projections.Redis{Client: client, Namespace: c.Namespace, Store: n.Store}
	n.Jobs = schedule.New(client, c.Namespace, c.Log, n.Metrics)
	n.Jobs.KeyPrefix = n.Redis.KeyPrefix

	n.follower = settings.NewFollower(n.Store, n.applyConfiguration)
	n.Commands = commands.New(n.Store, commands.Config{RunsSagas: c.hasRole(Sagas), BeforeBatch: n.follower.PollIfStale, ClockShift: c.ClockShift, Log: c.Log, Metrics: n.Metrics})
	onClose(ctx, "commands", n.Commands.Close)
	return nil
}

// openEndpoints runs before the settings are recorded, so that a first node with a wrong URL or secret records none.
func (n *Node) openEndpoints(ctx context.Context) error {
	c := &n.config
	var webhookErr, issuerErr, channelErr error
	timeout := cmp.Or(c.WebhookTimeout, 3*time.Second)
	n.webhook, webhookErr = openEndpoint(ctx, "webhook", c.Webhook, timeout)
	n.issuer, issuerErr = openEndpoint(ctx, "issuer", c.Issuer, timeout)
	n.channel, channelErr = openEndpoint(ctx, "channel", c.Settlement.Endpoint, cmp.Or(c.Settlement.Timeout, DefaultChannelTimeout))
	return errors.Join(webhookErr, issuerErr, channelErr)
}

func (n *Node) startSagas(ctx context.Context) error {
	c := &n.config
	config := sagas.Config{Webhook: n.webhook, Issuer: n.issuer, LeaseDuration: c.TaskLease, Log: c.Log, Metrics: n.Metrics}
	if n.channel != nil {
		rate := cmp.Or(c.Settlement.Rate, DefaultChannelRate)
		config.Channel = &settlement.HTTPChannel{Endpoint: n.channel, Rate: rate, Store: n.Store}
		config.ChannelAddress = settings.FormatChannelAddress(c.Settlement.Endpoint.URL)
		config.TransferConcurrency = int(math.Ceil(rate))
	}
	n.Sagas = sagas.New(n.Store, n.Commands, config)
	if c.hasRole(Sagas) {
		startWorkers(ctx, "tasks", n.Sagas.Run)
	}
	return nil
}

func openEndpoint(ctx context.Context, name string, e Endpoint, timeout time.Duration) (*webhook.Endpoint, error) {
	if e.URL == "" {
		return nil, nil
	}
	endpoint, err := webhook.New(e.URL, e.Secret, timeout)
	if err != nil {
		return nil, fmt.Errorf("--%s-url and --%s-secret: %w", name, name, err)
	}
	onClose(ctx, name, endpoint.Close)
	return endpoint, nil
}

func (n *Node) startBus(ctx context.Context) error {
	c, metrics, decodeCache := &n.config, bus.NewMetrics(n.Metrics), new(bus.DecodeCache)
	var workers []func(context.Context)
	consume := func(name string, sinks ...bus.Sink) {
		workers = append(workers, bus.NewConsumer(n.Store, bus.ConsumerConfig{
			Name: name, Kafka: c.Kafka, Sinks: sinks, StallTimeout: c.StallTimeout, DecodeCache: decodeCache, Log: c.Log, Metrics: metrics,
			OnUnknownPositions: n.monitor.ReportKafkaPositions,
		}).Run)
	}
	if c.hasRole(Relay) {
		workers = append(workers, func(ctx context.Context) { bus.RunRelay(ctx, n.Store, c.Kafka, decodeCache, c.Log) })
	}
	if c.hasRole(Projections) {
		consume(Projections, n.Redis.NewSinks()...)
	}
	if c.hasRole(Sagas) {
		consume(Sagas, n.Sagas)
	}
	startWorkers(ctx, "bus", workers...)
	return nil
}
