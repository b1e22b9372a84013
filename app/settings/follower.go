package settings

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	pollInterval = 500 * time.Millisecond
	pollTimeout  = 2 * time.Second
	// PropagationDelay is how long a change takes to reach the nodes that can reach Postgres.
	PropagationDelay = 2 * pollInterval
	// maxPollAge is exceeded only by a process that was paused.
	maxPollAge = 2 * (pollInterval + pollTimeout)
)

// A Follower applies each configuration that the ledger records to a node.
type Follower struct {
	store *eventstore.Store
	apply func(eventstore.Configuration) error

	lastPollStart atomic.Pointer[time.Time]

	mutex     sync.Mutex
	current   eventstore.Configuration
	hasCopies bool
}

// NewFollower returns a Follower that calls apply, never concurrently, with each new configuration.
func NewFollower(store *eventstore.Store, apply func(eventstore.Configuration) error) *Follower {
	return &Follower{store: store, apply: apply}
}

// LoadForStartup reads the configuration from the log, or from a copy while the log's database is down.
func LoadForStartup(ctx context.Context, store *eventstore.Store) (eventstore.Configuration, error) {
	configuration, err := store.LoadConfiguration(ctx, eventstore.Configuration{})
	if err == nil {
		return configuration, nil
	}
	configuration, copyErr := store.LoadConfigurationCopy(ctx)
	if copyErr != nil {
		return configuration, errors.Join(err, copyErr)
	}
	return configuration, nil
}

// Start applies the first configuration.
func (f *Follower) Start(configuration eventstore.Configuration) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.current = configuration
	f.lastPollStart.Store(new(time.Now()))
	return f.apply(configuration)
}

// Run polls the ledger until ctx ends.
func (f *Follower) Run(ctx context.Context, log *slog.Logger) {
	pollErrors := loop.ThrottledErrorLogger{Log: log, Message: "cannot follow the ledger's settings and rules; the previous values remain in effect"}
	for {
		pollErrors.LogError(ctx, f.Poll(ctx))
		if !loop.SleepContext(ctx, pollInterval, nil) {
			return
		}
	}
}

// PollIfStale keeps a process that has been paused from executing commands with a stale configuration.
func (f *Follower) PollIfStale(ctx context.Context) {
	if last := f.lastPollStart.Load(); last != nil && time.Since(*last) > maxPollAge {
		_ = f.Poll(ctx) // Run reports a persistent error
	}
}

// Poll applies the ledger's configuration if it has changed.
func (f *Follower) Poll(ctx context.Context) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	defer f.lastPollStart.Store(new(time.Now()))
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	next, err := f.store.LoadConfiguration(ctx, f.current)
	if err != nil || next.SettingsVersion == 0 { // a log from before the first settings has none to follow
		return err
	}
	if next.Epoch != f.current.Epoch || next.SettingsVersion != f.current.SettingsVersion || next.Rules != f.current.Rules {
		if err := f.apply(next); err != nil {
			return err
		}
		f.hasCopies = false
	}
	f.current = next
	if !f.hasCopies {
		err = f.store.SaveConfigurationCopies(ctx, next)
		f.hasCopies = err == nil
	}
	return err
}
