package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/rules"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/internal/reload"
)

const recordRulesTimeout = 5 * time.Second

// RulesBase returns the defaults with which this node parses its rules.
func (c *Config) RulesBase() rules.Base {
	base := rules.Base{Currencies: c.Currencies, RateLimits: ratelimit.DefaultRules(), Routes: app.ListOperationNames()}
	if c.RateLimits != nil {
		base.RateLimits = *c.RateLimits
	}
	return base
}

// rulesState is the ledger's rules, and the document of the node's own source.
type rulesState struct {
	changed chan struct{}

	mutex    sync.Mutex
	recorded domain.Rules
	source   []byte
	// sourceVersion counts the source's changes. recordedVersion is the last that the ledger has, in recordedIn.
	sourceVersion, recordedVersion int
	recordedIn                     eventstore.HistoryID
	// unrecorded is the source's rules until the ledger has them. Only its pause switches apply,
	// because a pause matters most when something is broken.
	unrecorded domain.Rules
}

// updateRules changes the state under its lock, and applies the result.
func (n *Node) updateRules(change func(*rulesState)) {
	state := &n.rules
	state.mutex.Lock()
	defer state.mutex.Unlock()
	change(state)
	enforced := state.recorded
	enforced.PauseSending = enforced.PauseSending || state.unrecorded.PauseSending
	enforced.PauseClaiming = enforced.PauseClaiming || state.unrecorded.PauseClaiming
	n.Commands.SetRules(enforced)
}

func (n *Node) applyRecordedRules(recorded string) error {
	document, err := n.config.RulesBase().ParseRecorded(recorded)
	if err == nil && n.limiter != nil {
		err = n.limiter.SetRules(document.RateLimits)
	}
	if err != nil {
		return fmt.Errorf("the ledger's rules: %w", err)
	}
	n.updateRules(func(state *rulesState) { state.recorded = document.Rules })
	return nil
}

func (n *Node) startLimiter(ctx context.Context) (err error) {
	c := &n.config
	if !c.hasRole(API) {
		return nil
	}
	namespace := c.Namespace + ":" + n.Store.LedgerID().String()
	n.limiter, err = ratelimit.New(n.Redis.Client, c.RulesBase().RateLimits, ratelimit.Options{Namespace: namespace, Log: c.Log, Registerer: n.Metrics})
	if err == nil {
		onClose(ctx, "limiter", n.limiter.Close)
	}
	return err
}

// watchRulesSource reads the node's own rules. A node that cannot read its source does not start.
func (n *Node) watchRulesSource(ctx context.Context) error {
	c := &n.config
	n.rules.changed = make(chan struct{}, 1)
	switch {
	case !c.hasRole(API) && !c.hasRole(Sagas):
		return nil
	case c.Rules == "" && c.AppliesSettings:
		return n.acceptRules(rules.Empty)
	case c.Rules == "" && len(c.Currencies) > 0:
		n.updateRules(func(state *rulesState) { state.sourceVersion++ })
		return nil
	case c.Rules == "":
		return nil
	}
	watcher, err := reload.Watch(context.WithoutCancel(ctx), c.Rules, n.acceptRules, reload.Options{
		Redis: n.Redis.Client, Interval: c.RulesInterval, Log: c.Log, Registerer: n.Metrics,
	})
	if err != nil {
		return fmt.Errorf("--rules: %w", err)
	}
	onClose(ctx, "rules", watcher.Close)
	return nil
}

func (n *Node) acceptRules(source []byte) error {
	document, err := n.config.RulesBase().Parse(source)
	if err != nil {
		return err
	}
	n.updateRules(func(state *rulesState) {
		state.source, state.unrecorded = source, document.Rules
		state.sourceVersion++
	})
	select {
	case n.rules.changed <- struct{}{}:
	default:
	}
	return nil
}

// recordRules records the source's latest document, unless the ledger's current history already contains it.
func (n *Node) recordRules(ctx context.Context) error {
	state, history := &n.rules, n.Store.History()
	state.mutex.Lock()
	source, version := state.source, state.sourceVersion
	isRecorded := version == 0 || version == state.recordedVersion && history == state.recordedIn
	state.mutex.Unlock()
	if isRecorded {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recordRulesTimeout)
	defer cancel()
	if err := n.config.RulesBase().Record(ctx, n.Commands, source); err != nil {
		return err
	}
	if err := n.follower.Poll(ctx); err != nil {
		n.config.Log.Debug("the recorded rules apply from the next poll", "error.message", err.Error())
	}
	n.updateRules(func(state *rulesState) {
		state.recordedVersion, state.recordedIn = version, history
		if version == state.sourceVersion {
			state.unrecorded = domain.Rules{}
		}
	})
	return nil
}

func (n *Node) runRulesRecorder(ctx context.Context) {
	recordErrors := loop.ThrottledErrorLogger{Log: n.config.Log, Message: "cannot record the change of rules yet; only its pause switches apply"}
	for loop.SleepContext(ctx, time.Second, n.rules.changed) {
		recordErrors.LogError(ctx, n.recordRules(ctx))
	}
}
