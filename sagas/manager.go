// Package sagas runs the processes that events start: each claim's payout, expiry timers, webhooks
// and channel transfers. The log is the only authoritative state. The outcome of every step is an
// event that is decided once, so a saga can be rerun from its start, on any number of nodes
// concurrently, with the same result.
package sagas

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

const queryTimeout = 5 * time.Second

// Config describes a Manager. The zero value is valid.
type Config struct {
	// Webhook, if set, is the app's endpoint for the notify step and for informational webhooks.
	Webhook *webhook.Endpoint
	// Issuer, if set, is an external service that issues and revokes each winner's coupon.
	Issuer *webhook.Endpoint
	// LeaseDuration is how long a task stays assigned to the worker that leased it. Default 20 seconds.
	LeaseDuration time.Duration
	// Channel, if set, pays the batches of the HTTP channel.
	Channel settlement.Channel
	// TransferConcurrency is the number of concurrent calls to Channel for each database. Set it to about
	// the channel's rate limit per second, so that few calls wait for a slot. Default 1.
	TransferConcurrency int
	// ChannelAddress is compared with the ledger's setting before each call to Channel.
	ChannelAddress string
	// Log defaults to slog.Default.
	Log *slog.Logger
	// Metrics, if set, registers the sagas' metrics.
	Metrics prometheus.Registerer
}

// A Manager is the process manager: a bus.Sink that starts sagas, and the handlers of their tasks.
type Manager struct {
	store    *eventstore.Store
	commands *commands.Service
	config   Config
	metrics  metrics
	queue    *taskqueue.Queue
}

// New returns a Manager. Its task workers start with Run.
func New(store *eventstore.Store, service *commands.Service, config Config) *Manager {
	config.LeaseDuration = cmp.Or(config.LeaseDuration, 20*time.Second)
	config.Log = cmp.Or(config.Log, slog.Default())
	m := &Manager{store: store, commands: service, config: config, metrics: newMetrics(config.Metrics)}
	if config.Metrics != nil {
		config.Metrics.MustRegister(&taskCollector{store: store})
	}
	m.queue = m.newQueue(m.describeKinds())
	return m
}

// Task kinds.
const (
	KindPayout       = "payout"        // a payout that failed on a ledger command
	KindIssuer       = "payout_issuer" // a payout that waits for the issuer
	KindNotify       = "payout_notify" // a payout that waits for the app
	KindWebhook      = "webhook"
	KindPacketExpiry = "packet_expiry"
	KindCouponExpiry = "coupon_expiry"
	KindTransfer     = "transfer" // a withdrawal that waits for the payment channel
)

var (
	payoutKinds = []string{KindPayout, KindIssuer, KindNotify}
	// TaskKinds derives from the handlers, so that every kind is listed and counted when it is stuck.
	TaskKinds = slices.Sorted(maps.Keys(new(Manager).describeKinds()))
)

func (m *Manager) describeKinds() map[string]taskqueue.KindConfig {
	// The row of a finished payout is deleted: the log prevents a second payment, and a done row could
	// only block an unfinished payout. Other rows stay, so that a redelivered event sends no second message.
	payoutConfig := taskqueue.KindConfig{Handle: taskqueue.NewJSONHandler(m.resumePayout), DeleteWhenDone: true}
	return map[string]taskqueue.KindConfig{
		KindPayout:       payoutConfig,
		KindIssuer:       payoutConfig,
		KindNotify:       payoutConfig,
		KindWebhook:      {Handle: taskqueue.NewJSONHandler(m.deliverWebhook)},
		KindPacketExpiry: {Handle: taskqueue.NewJSONHandler(m.expirePacket)},
		KindCouponExpiry: {Handle: taskqueue.NewJSONHandler(m.expireCoupon)},
		KindTransfer:     {Handle: taskqueue.NewJSONHandler(m.executeTransfer), Concurrency: max(m.config.TransferConcurrency, 1)},
	}
}

// newQueue returns a queue in which a handler's panic counts as a failed attempt.
func (m *Manager) newQueue(kinds map[string]taskqueue.KindConfig) *taskqueue.Queue {
	recoveringKinds := map[string]taskqueue.KindConfig{}
	for kind, config := range kinds {
		handle := config.Handle
		config.Handle = func(ctx context.Context, task *taskqueue.Task) error {
			return m.runWithRecovery(func() error { return handle(ctx, task) })
		}
		recoveringKinds[kind] = config
	}
	return taskqueue.New(m.store, taskqueue.Config{
		Kinds: recoveringKinds, LeaseDuration: m.config.LeaseDuration, ComputeRetryDelay: m.computeRetryDelay,
		Log: m.config.Log, Metrics: m.config.Metrics,
	})
}

// Run executes due tasks until ctx ends.
func (m *Manager) Run(ctx context.Context) { m.queue.Run(ctx) }

func newCommandMetadata(task *taskqueue.Task) commands.Metadata {
	return commands.Metadata{Actor: commands.SagaActor, Trace: task.Trace}
}
