package recovery

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	pollInterval    = 500 * time.Millisecond
	pollTimeout     = 2 * time.Second
	evidenceTimeout = 30 * time.Second
	// evidenceRetryInterval applies while Redis or Kafka is down.
	evidenceRetryInterval = 5 * time.Second
)

// A Monitor detects lost history on a running node.
type Monitor struct {
	sources  Sources
	commands *commands.Service
	log      *slog.Logger
	// checkedHistory is the last history whose evidence was read without an error.
	checkedHistory eventstore.HistoryID
	// reservedHistory is the last history during whose hold this node has reserved the lost withdrawals.
	reservedHistory eventstore.HistoryID
}

// NewMonitor returns a Monitor, and registers the metrics of the hold.
func NewMonitor(sources Sources, service *commands.Service, log *slog.Logger, registry prometheus.Registerer) *Monitor {
	metrics := promauto.With(registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hongbao_recovery_hold", Help: "1 while outbound money is held because the ledger may have lost history.",
	}, func() float64 {
		if sources.Store.IsHeld() {
			return 1
		}
		return 0
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hongbao_recovery_held_shards", Help: "Shards that take no writes because they have lost acknowledged events.",
	}, func() float64 { return float64(len(summarizeHolds(sources.Store).Shards)) })
	return &Monitor{sources: sources, commands: service, log: log}
}

// CheckAtStartup records a hold before the node serves or pays. It fails only if a restored database
// has not been given its own epoch, because the node would then share Redis keys with the original.
func (m *Monitor) CheckAtStartup(ctx context.Context) error {
	store := m.sources.Store
	if err := store.DetectLostHistory(ctx); err != nil && store.IsHeld() && len(store.GetHolds()) == 0 {
		return err
	}
	_ = m.checkEvidence(ctx, pollTimeout) // a node starts without Redis or Kafka, and Run tries again
	return nil
}

// Run watches until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { m.watchEvidence(ctx) })

	store := m.sources.Store
	pollErrors := loop.ThrottledErrorLogger{Log: m.log, Message: "cannot check the databases for lost history"}
	for wasHeld := false; loop.SleepContext(ctx, pollInterval, nil); {
		pollErrors.LogError(ctx, pollDatabases(ctx, store))
		status := summarizeHolds(store)
		isHeld := len(status.Databases) > 0
		if isHeld && !wasHeld {
			m.log.Error(`the ledger may have lost history, so outbound money is held: run "hongbao recovery status"`,
				"labels.causes", status.Causes, "labels.databases", status.Databases)
		} else if wasHeld && !isHeld {
			m.log.Info("the recovery hold has ended")
		}
		wasHeld = isHeld
	}
}

// pollDatabases also confirms the heads, which makes this node a witness of the other nodes' commits.
func pollDatabases(ctx context.Context, store *eventstore.Store) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	detectErr := store.DetectLostHistory(ctx)
	_, confirmErr := store.ReadConfirmedHeads(ctx)
	if errors.Is(confirmErr, eventstore.ErrShardMoved) {
		return detectErr
	}
	return errors.Join(detectErr, confirmErr)
}

func (m *Monitor) watchEvidence(ctx context.Context) {
	evidenceErrors := loop.ThrottledErrorLogger{Log: m.log, Message: "cannot look for lost history in Redis or Kafka yet"}
	for interval := pollInterval; loop.SleepContext(ctx, interval, nil); {
		interval = pollInterval
		err := errors.Join(m.checkEvidence(ctx, evidenceTimeout), m.reserveLostWithdrawals(ctx))
		if evidenceErrors.LogError(ctx, err) {
			interval = evidenceRetryInterval
		}
	}
}

// checkEvidence reads Redis and Kafka once for each history. From then on, the consumers compare what they receive.
func (m *Monitor) checkEvidence(ctx context.Context, timeout time.Duration) error {
	history := m.sources.Store.History()
	if history == m.checkedHistory {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := m.sources.checkEvidence(ctx, heldTailRecordCount)
	if err == nil {
		m.checkedHistory = history
	}
	return err
}

// reserveLostWithdrawals runs once for each hold, so that the money is reserved even if "recovery resume" is run
// without Kafka. It reads the whole topic, and therefore has no timeout.
func (m *Monitor) reserveLostWithdrawals(ctx context.Context) error {
	history := m.sources.Store.History()
	if m.sources.Kafka == nil || len(m.sources.Store.GetHolds()) == 0 || history == m.reservedHistory {
		return nil
	}
	_, err := m.sources.reserveLostWithdrawals(ctx, m.commands, commands.Metadata{Actor: "recovery"})
	if err == nil {
		m.reservedHistory = history
	}
	return err
}

// ReportKafkaPositions is a bus.ConsumerConfig.OnUnknownPositions.
func (m *Monitor) ReportKafkaPositions(ctx context.Context, epoch int64, cursors map[int]eventstore.Cursor) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	store := m.sources.Store
	if err := store.ReportPositions(ctx, "kafka", eventstore.HistoryID{Ledger: store.LedgerID(), Epoch: epoch}, cursors); err != nil {
		m.log.Warn("cannot record that Kafka has positions which the log lacks", "error.message", err.Error())
	}
}
