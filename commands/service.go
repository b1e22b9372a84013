// Package commands is the only write path. Each shard is assigned to a committer, which has a queue. A committer
// dequeues a batch, locks the heads of its shards, decides each command in order against cached aggregates, and
// commits the batch in one transaction (group commit). No caller gets a decision before that commit, and every
// decision, including a rejection, is based on state that was validated under the lock.
package commands

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Config configures a Service. The zero value is valid.
type Config struct {
	// CommitterCount is the number of concurrent transactions on each database. More committers produce smaller
	// batches, which cost more per command. Default: 1 if RunsSagas, and otherwise half the CPUs, up to 8.
	CommitterCount int
	// RunsSagas is true if this node executes payouts. A batch of them locks nearly all shards of a database, so
	// committers could not work concurrently, and each would have to read the others' events.
	RunsSagas bool
	// QueueCapacity is the maximum number of pending commands per committer and priority class. Further commands
	// fail with domain.ErrOverloaded. Default 16,384.
	QueueCapacity int
	// BeforeBatch, if set, runs before each transaction, and may change the settings and the rules.
	BeforeBatch func(context.Context)
	// ClockShift is added to the database's clock, to test time-dependent behaviour. Default none.
	ClockShift func() time.Duration
	// Log defaults to slog.Default.
	Log *slog.Logger
	// Metrics, if set, registers the committers' metrics.
	Metrics prometheus.Registerer
}

// A Service runs commands. It is safe for concurrent use.
type Service struct {
	store             *eventstore.Store
	config            Config
	rules             atomic.Pointer[domain.Rules]
	settings          atomic.Pointer[activeSettings]
	committers        map[*eventstore.Database][]*committer
	runningCommitters sync.WaitGroup
	burstDetector     burstDetector
	metrics           metrics

	accounts *accountReader
}

// New starts a Service under the default rules and settings, with days in UTC.
func New(store *eventstore.Store, config Config) *Service {
	defaultCommitterCount := min(max(runtime.GOMAXPROCS(0)/2, 1), 8)
	if config.RunsSagas {
		defaultCommitterCount = 1
	}
	config.CommitterCount = cmp.Or(config.CommitterCount, defaultCommitterCount)
	config.QueueCapacity = cmp.Or(config.QueueCapacity, 16384)
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &Service{store: store, config: config, committers: map[*eventstore.Database][]*committer{}, metrics: newMetrics(config.Metrics)}
	s.accounts = newAccountReader(store, config.Log)
	s.SetRules(domain.DefaultRules())
	s.settings.Store(&activeSettings{domain.DefaultSettings(), time.UTC})
	for _, db := range store.Databases() {
		for range config.CommitterCount {
			committer := newCommitter(s, db)
			s.committers[db] = append(s.committers[db], committer)
			s.runningCommitters.Go(committer.run)
		}
	}
	return s
}

// SetRules activates rules, which must be valid, from the next batch on.
func (s *Service) SetRules(rules domain.Rules) { s.rules.Store(&rules) }

// Rules returns the active rules.
func (s *Service) Rules() domain.Rules { return *s.rules.Load() }

// Close completes the queued commands, rejects new ones, and returns when the committers have stopped.
func (s *Service) Close() {
	for _, committers := range s.committers {
		for _, committer := range committers {
			committer.queue.close()
		}
	}
	s.runningCommitters.Wait()
}

// Metadata identifies the caller of a command. It is stored in the command's events.
type Metadata struct {
	Actor string
	Trace string // W3C trace id
}

// A CommitResult locates a command's result in the event log.
type CommitResult struct {
	Shard    int
	Position int64 // a reader at or after this position sees the command's effects
	Replayed bool  // an earlier request had executed the command
}

// A command declares the state that its decision needs. The committer loads that state, then calls decide.
type command struct {
	metadata Metadata
	shard    int

	user         domain.UserID            // the account to load, if any
	packet       domain.PacketID          // the packet to load, if any
	needsSender  bool                     // load the account of the packet's sender
	stream       string                   // a stream without state to load, if any
	key          string                   // the history to load, if any; with a packet, one of its claims
	fingerprint  *eventstore.Hash         // the request fingerprint, which the committer resolves to key
	isBackground bool                     // saga work, which has low priority during a burst
	isControl    bool                     // configures the whole ledger: it may write other tables, and runs on a held shard
	decide       func(*transaction) error // must not return an error after it has recorded an event

	// companion, if set, declares more state for decide, on another shard of the same database.
	companion *command

	request           *idempotentRequest  // set by executeOnce
	needsWithdrawalID bool                // the committer must set withdrawalID before decide runs
	withdrawalID      domain.WithdrawalID // derived from key, and owned by no other key

	jobIndex int // set by executeJobs
	ctx      context.Context
	done     *sync.WaitGroup
	entries  commandEntries
	result   CommitResult
	err      error // if set before execute, the command is not queued
}

// execute enqueues commands in order and returns when all are complete. It waits even after ctx ends, a wait that
// batchTimeout bounds. A command whose ctx ends while it is queued is dropped.
func (s *Service) execute(ctx context.Context, commands ...*command) {
	var done sync.WaitGroup
	toNotify := make([]*committer, 0, 8)
	for _, c := range commands {
		if c.err == nil {
			c.err = cmp.Or(domain.CheckName("actor", c.metadata.Actor, 256), domain.CheckText("trace id", c.metadata.Trace, 32))
		}
		if c.err == nil && !c.isBackground {
			c.err = s.accounts.checkUserIDs(ctx, "user_id", c.user)
		}
		if c.err != nil {
			continue
		}
		c.ctx, c.done = ctx, &done
		done.Add(1)
		committer := s.committers[s.store.GetShardDatabase(c.shard)][c.shard%s.config.CommitterCount]
		needsNotification, err := committer.queue.enqueue(c)
		if err != nil {
			c.complete(err)
		} else if needsNotification {
			toNotify = append(toNotify, committer)
		}
	}
	// Notifying the committers last lets commands that were submitted together share a batch.
	for _, committer := range toNotify {
		committer.queue.notify()
	}
	done.Wait()
}

func (s *Service) executeOne(ctx context.Context, c *command) (CommitResult, error) {
	s.execute(ctx, c)
	return c.result, c.err
}

func (c *command) complete(err error) {
	c.err = err
	c.done.Done()
}
