package sagas

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

// payoutSteps define the payout saga. When a step is rejected, the earlier steps are compensated in reverse order.
var payoutSteps = []payoutStep{
	{action: commands.Reserve, compensation: commands.Release},
	{action: commands.Deduct, compensation: commands.Restore},
	{action: commands.Issue, compensation: commands.Revoke, service: issuerService},
	{action: commands.Notify, service: appService},
}

type payoutStep struct {
	action, compensation *commands.PayoutAction
	service              *externalService // an external service that can reject the step, if it is configured
}

// A payoutPlan is the remaining actions of a payout. services has, at the same index, the service that must be
// called before the action, or nil.
type payoutPlan struct {
	actions  []*commands.PayoutAction
	services []*externalService
}

func (plan *payoutPlan) add(action *commands.PayoutAction, service *externalService) {
	plan.actions = append(plan.actions, action)
	plan.services = append(plan.services, service)
}

func (plan payoutPlan) skip(actionCount int) payoutPlan {
	return payoutPlan{plan.actions[actionCount:], plan.services[actionCount:]}
}

// paymentPlan is the plan of a payout whose steps all succeed.
var paymentPlan = func() (plan payoutPlan) {
	for _, step := range payoutSteps {
		plan.add(step.action, step.service)
	}
	plan.add(commands.Pay, nil)
	return plan
}()

// planCompensation returns the plan of a payout whose step at rejectedIndex was rejected.
func planCompensation(rejectedIndex int) (plan payoutPlan) {
	for _, step := range slices.Backward(payoutSteps[:rejectedIndex]) {
		plan.add(step.compensation, step.service)
	}
	plan.add(commands.NotifyFailure, nil)
	plan.add(commands.Reverse, nil)
	return plan
}

// A payout is one claim's saga. As a task's payload it is only a hint of where to resume; the log is
// authoritative.
type payout struct {
	Claim          domain.ShareClaimed `json:"claim"`
	ID             string              `json:"id"`   // of the claim's event; message ids derive from it
	CompletedSteps int                 `json:"done"` // steps known to be done
	// HasCalledIssuer also applies on a node without an issuer, because the coupon may have to be revoked.
	HasCalledIssuer bool `json:"asked_issuer,omitzero"`

	trace        string
	task         *taskqueue.Task // nil while the consumer runs the payout, which then calls no external service
	requiredKind string          // the kind of worker that must continue, after errNeedsWorker

	plan    payoutPlan
	failure *domain.Failure // set once a step is rejected
	err     error           // why the payout stopped before its end
}

func (p *payout) isRunning() bool { return p.err == nil && len(p.plan.actions) > 0 }

var errNeedsWorker = errors.New("waiting for an external service")

// executePayouts runs payouts together, so that they share transactions, until each has ended or has an err. A
// payout with an err must be run again.
func (m *Manager) executePayouts(ctx context.Context, payouts ...*payout) {
	for _, p := range payouts {
		p.plan = paymentPlan.skip(p.CompletedSteps)
	}
	err := m.runWithRecovery(func() error {
		for slices.ContainsFunc(payouts, (*payout).isRunning) {
			m.executeNextActions(ctx, payouts)
		}
		return nil
	})
	for _, p := range payouts {
		if p.isRunning() {
			p.err = err
		}
	}
}

// executeNextActions sends one command for each running payout.
func (m *Manager) executeNextActions(ctx context.Context, payouts []*payout) {
	running, steps := make([]*payout, 0, len(payouts)), make([]commands.PayoutStep, 0, len(payouts))
	for _, p := range payouts {
		if !p.isRunning() {
			continue
		}
		step := p.newCommand(m.listLocalActions(p))
		step.RejectionReason, p.err = m.callService(ctx, p)
		if p.err == nil {
			running = append(running, p)
			steps = append(steps, step)
		}
	}
	for i, result := range m.executeWithRetries(ctx, steps) {
		running[i].err = result.Err
		if result.Err == nil {
			m.advancePayout(ctx, running[i], result.Value)
		}
	}
}

func (p *payout) newCommand(actions []*commands.PayoutAction) commands.PayoutStep {
	return commands.PayoutStep{Claim: p.Claim, Trace: p.trace, Actions: actions, Failure: p.failure}
}

// listLocalActions returns the next action of p, and those after it that need no external service.
func (m *Manager) listLocalActions(p *payout) []*commands.PayoutAction {
	count := 1
	for count < len(p.plan.actions) && !m.requiresService(p.plan.services[count], p) {
		count++
	}
	return p.plan.actions[:count]
}

// callService makes the external call that must precede the next action of p, if there is one.
func (m *Manager) callService(ctx context.Context, p *payout) (rejectionReason string, err error) {
	service := p.plan.services[0]
	switch {
	case p.failure != nil:
		return "", m.compensateExternal(ctx, p, service)
	case !m.requiresService(service, p):
		return "", nil
	case p.task == nil:
		return "", p.requireWorker(service)
	}
	lookup := p.newCommand(p.plan.actions[:1])
	lookup.IsReadOnly = true
	recorded := m.executeWithRetries(ctx, []commands.PayoutStep{lookup})[0]
	if recorded.Err != nil || recorded.Value.IsDecided() {
		return "", recorded.Err
	}
	if err := p.requireWorker(service); err != nil {
		return "", err
	}
	return service.execute(m, ctx, p)
}

func (m *Manager) compensateExternal(ctx context.Context, p *payout, service *externalService) error {
	if !m.requiresService(service, p) || service.compensate == nil {
		return nil
	}
	if err := p.requireWorker(service); err != nil {
		return err
	}
	return service.compensate(m, ctx, p)
}

// advancePayout applies the outcome of a command to the plan of p.
func (m *Manager) advancePayout(ctx context.Context, p *payout, outcome commands.StepOutcome) {
	p.plan = p.plan.skip(outcome.CompletedCount)
	if p.failure == nil {
		p.CompletedSteps = min(p.CompletedSteps+outcome.CompletedCount, len(payoutSteps))
	}
	switch seconds := time.Since(p.Claim.ClaimedAt).Seconds(); {
	case outcome.Failure != nil:
		p.failure = outcome.Failure
		p.plan = planCompensation(p.CompletedSteps)
		// The external service may have accepted the step before the ledger rejected it.
		p.err = m.compensateExternal(ctx, p, payoutSteps[p.CompletedSteps].service)
	case p.isRunning():
	case p.failure == nil:
		m.metrics.paidDuration.Observe(seconds)
	default:
		m.metrics.reversedDuration.Observe(seconds)
		m.metrics.compensations.WithLabelValues(string(p.failure.Step), p.failure.Reason).Inc()
	}
}
