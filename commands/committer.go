package commands

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/panics"
)

// batchTimeout bounds one transaction. It is long enough for the locks of a stalled node to be released.
const batchTimeout = 5 * time.Second

// batchDelayPerShard lets the next batch grow after one that wrote to many shards. Each shard costs a lock, a
// segment and a head update, however few events it gets.
const batchDelayPerShard = 150 * time.Microsecond

var errShardMoving = domain.ErrUnavailable.WithDetailf("the shard is moving to another database; nothing was changed")

var errShardHeld = domain.ErrUnavailable.WithDetailf("the shard has lost acknowledged events, and takes no writes until an operator resumes it; nothing was changed")

// A committer group-commits the commands of its shards, one batch at a time.
type committer struct {
	*Service
	db        *eventstore.Database
	queue     commandQueue
	cache     *cache
	lookups   lookups
	appender  *eventstore.Appender
	isFailing bool // the previous batch failed, and the error was logged
}

func newCommitter(s *Service, db *eventstore.Database) *committer {
	return &committer{
		Service: s, db: db, cache: newCache(), lookups: newLookups(), appender: db.NewAppender(),
		queue: commandQueue{capacity: s.config.QueueCapacity, ready: make(chan struct{}, 1), burstDetector: &s.burstDetector},
	}
}

func (c *committer) run() {
	var batch []*command
	for {
		batch = c.queue.dequeueBatch(batch[:0])
		if len(batch) == 0 {
			return
		}
		_, shards := listParts(batch)
		start, hasBackground := time.Now(), batch[len(batch)-1].isBackground
		c.processBatch(batch)
		clear(batch)
		if hasBackground {
			c.burstDetector.skipInterval(start, time.Now())
		}
		c.queue.waitForBatch(time.Duration(len(shards)-1) * batchDelayPerShard)
	}
}

// processBatch completes every command of batch with a result or an error.
func (c *committer) processBatch(batch []*command) {
	batch = slices.DeleteFunc(batch, func(cmd *command) bool {
		isCanceled := cmd.ctx.Err() != nil
		if isCanceled {
			cmd.complete(domain.ErrUnavailable.WithDetailf("the request was abandoned; nothing was changed"))
		}
		return isCanceled
	})
	for len(batch) > 0 {
		err := c.commitBatch(batch)
		if err == nil {
			c.isFailing = false
			for _, cmd := range batch {
				cmd.complete(cmd.err)
			}
			return
		}
		c.cache.invalidateAll()
		if eventstore.IsCorruptSegment(err) && len(batch) > 1 { // only the commands that need the segment must fail
			c.processBatch(slices.Clone(batch[:len(batch)/2]))
			batch = batch[len(batch)/2:]
			continue
		}
		panicErr, isPanic := errors.AsType[*panicError](err)
		if !isPanic {
			c.failBatch(batch, err)
			return
		}
		// Retry the batch without the command that panicked.
		c.metrics.panics.Inc()
		panicErr.cause.Log(c.config.Log, "a decision panicked")
		batch = slices.DeleteFunc(batch, func(cmd *command) bool { return cmd == panicErr.command })
		panicErr.command.complete(panicErr)
	}
}

func (c *committer) failBatch(batch []*command, err error) {
	c.metrics.batchFailures.Inc()
	if !c.isFailing {
		c.config.Log.Error("cannot append", "labels.database", c.db.Name, "error.message", err.Error())
	}
	c.isFailing = true
	var domainErr error = domain.ErrOutcomeUnknown
	if eventstore.IsCorruptSegment(err) {
		domainErr = domain.ErrUnavailable.WithCause(err)
	} else if !errors.Is(err, eventstore.ErrUnconfirmed) {
		// Commands that were queued during the transaction would fail in the same way, so they fail now.
		domainErr = domain.ErrUnavailable
		batch = c.queue.dequeueAll(batch)
		if cause, ok := errors.AsType[*domain.Error](err); ok {
			domainErr = cause
		}
	}
	for _, cmd := range batch {
		cmd.complete(domainErr)
	}
}

// commitBatch decides and commits batch. It uses batchTimeout, not any caller's deadline.
func (c *committer) commitBatch(batch []*command) error {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	if c.config.BeforeBatch != nil {
		c.config.BeforeBatch(ctx)
	}
	start := time.Now()
	parts, shards := listParts(batch)
	appender := c.appender
	c.lookups.reset()
	request := c.planLoad(parts)
	if err := appender.Begin(ctx, shards, &request.Load); err != nil {
		return err
	}
	defer appender.End(ctx)
	if c.config.ClockShift != nil {
		appender.ShiftClock(c.config.ClockShift())
	}
	if err := c.catchUp(ctx, shards); err != nil {
		return err
	}
	// Loaded data can require another load (a packet its sender's account, a fingerprint its key), and
	// catchUp can have invalidated entries.
	for {
		c.cache.storeResults(request, appender.Now)
		c.lookups.addResults(&request.Load)
		request = c.planLoad(parts)
		if request.IsEmpty() {
			break
		}
		if err := appender.Load(ctx, &request.Load); err != nil {
			return err
		}
	}

	if err := c.decideCommands(batch); err != nil {
		return err
	}
	if err := appender.Commit(ctx); err != nil {
		return err
	}
	hasMovedShard := false
	for _, shard := range shards {
		head, isLocal := appender.Head(shard)
		hasMovedShard = hasMovedShard || !isLocal
		c.cache.advanceHead(shard, head.Cursor)
	}
	c.cache.enforceLimits()
	if hasMovedShard {
		_, _ = c.store.ReadHeads(ctx) // refreshes the shard map for the callers' retry
	}
	c.metrics.batchSize.Observe(float64(len(batch)))
	c.metrics.batchDuration.Observe(time.Since(start).Seconds())
	return nil
}

// listParts returns the commands of batch with their companions, and the shards of all these.
func listParts(batch []*command) (parts []*command, shards []int) {
	parts = make([]*command, 0, 2*len(batch))
	var isListed [domain.Shards]bool
	for _, cmd := range batch {
		for part := cmd; part != nil; part = part.companion {
			parts = append(parts, part)
			if !isListed[part.shard] {
				isListed[part.shard] = true
				shards = append(shards, part.shard)
			}
		}
	}
	return parts, shards
}

// planLoad returns a request for the data that batch needs and that is not loaded yet.
func (c *committer) planLoad(batch []*command) *loadRequest {
	missing := c.cache.findMissing(batch)
	c.lookups.addMissing(&missing.Load, batch, c.store)
	return missing
}

func (c *committer) decideCommands(batch []*command) error {
	t := transaction{committer: c, rules: c.Rules()}
	for _, cmd := range batch {
		t.begin(cmd)
		cmd.result = CommitResult{Shard: cmd.shard}
		cmd.err = c.checkPreconditions(cmd)
		if cmd.err == nil {
			if caught := panics.Catch(func() { cmd.err = cmd.decide(&t) }); caught != nil {
				return &panicError{cmd, caught}
			}
		}
		head, _ := c.appender.Head(cmd.shard)
		cmd.result.Position = head.Position
	}
	return nil
}

// checkPreconditions returns the error that prevents cmd from being decided, or nil.
func (c *committer) checkPreconditions(cmd *command) error {
	if _, isLocal := c.appender.Head(cmd.shard); !isLocal {
		return errShardMoving
	}
	if c.appender.IsHeld(cmd.shard) && !cmd.isControl {
		return errShardHeld
	}
	if err := cmd.entries.firstErr(); err != nil || cmd.companion == nil {
		return err
	}
	return c.checkPreconditions(cmd.companion)
}

// A panicError is a panic that was recovered from a command's decide function.
type panicError struct {
	command *command
	cause   *panics.Error
}

func (p *panicError) Error() string { return p.cause.Error() }
