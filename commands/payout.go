package commands

import (
	"context"
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// SagaActor is the actor of events that the service records without a caller's request.
const SagaActor = "saga"

// A PayoutAction is a step, a compensation or a terminal action of a payout. Each takes effect at most once per
// claim: a retry returns the recorded outcome.
type PayoutAction struct {
	step       domain.Step // set for the four steps, which can be rejected
	isOnPacket bool        // otherwise on the winner's account
	mayRefund  bool        // may refund the sender, whose account must then be loaded
	decide     func(t *transaction, step *PayoutStep, p *domain.Packet) (domain.Event, error)
}

// The actions of a payout.
var (
	Reserve = &PayoutAction{step: domain.StepReserve, decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return t.account().ReserveQuota(step.Claim, t.rules.GetLimits(step.Claim.Currency), t.today()), nil
	}}
	Deduct = &PayoutAction{step: domain.StepDeduct, isOnPacket: true, decide: func(t *transaction, _ *PayoutStep, p *domain.Packet) (domain.Event, error) {
		return p.DeductShare(t.history())
	}}
	Issue = &PayoutAction{step: domain.StepCoupon, decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return t.account().IssueCoupon(step.Claim, t.history(), t.rules.GetLimits(step.Claim.Currency), step.RejectionReason)
	}}
	Notify = &PayoutAction{step: domain.StepNotify, decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.NotifyWinner(step.Claim, t.history(), step.RejectionReason, t.now)
	}}

	Release = &PayoutAction{decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.ReleaseQuota(step.Claim, t.history())
	}}
	Restore = &PayoutAction{isOnPacket: true, decide: func(t *transaction, _ *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.RestoreShare(t.history())
	}}
	Revoke = &PayoutAction{decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.RevokeCoupon(step.Claim, t.history())
	}}
	NotifyFailure = &PayoutAction{decide: func(t *transaction, step *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.NotifyFailure(step.Claim, t.history(), *step.Failure)
	}}

	Pay = &PayoutAction{isOnPacket: true, decide: func(t *transaction, _ *PayoutStep, _ *domain.Packet) (domain.Event, error) {
		return domain.PayClaim(t.history())
	}}
	Reverse = &PayoutAction{isOnPacket: true, mayRefund: true, decide: func(t *transaction, step *PayoutStep, p *domain.Packet) (domain.Event, error) {
		return p.ReverseClaim(t.history(), *step.Failure)
	}}
)

// A PayoutStep is the next actions of one claim's payout.
type PayoutStep struct {
	// Claim must be a committed event.
	Claim domain.ShareClaimed
	Trace string
	// Actions run in order until one is rejected, and as far as one transaction can take them.
	Actions []*PayoutAction
	// RejectionReason is set if an external service rejected the first action.
	RejectionReason string
	// Failure is the reason for compensating the payout. NotifyFailure and Reverse require it.
	Failure *domain.Failure
	// IsReadOnly reads the outcomes of the actions without executing them.
	IsReadOnly bool
}

// A StepOutcome is the recorded result of a PayoutStep.
type StepOutcome struct {
	CompletedCount int             // of the actions that have succeeded, now or earlier
	Failure        *domain.Failure // set if the next action was rejected
}

// IsDecided reports whether the first action has a recorded result.
func (o StepOutcome) IsDecided() bool { return o.CompletedCount > 0 || o.Failure != nil }

// ExecutePayoutStep executes step. After an error the outcome is unknown, and a retry is safe.
func (s *Service) ExecutePayoutStep(ctx context.Context, step *PayoutStep) (StepOutcome, error) {
	result := s.ExecutePayoutSteps(ctx, []PayoutStep{*step})[0]
	return result.Value, result.Err
}

// ExecutePayoutSteps is the batch form of ExecutePayoutStep. If the packet and the winner are in one database, all
// actions of a step share a transaction. Otherwise a step ends before its first action on the other aggregate.
func (s *Service) ExecutePayoutSteps(ctx context.Context, steps []PayoutStep) []Result[StepOutcome] {
	jobs := make([]job[PayoutStep], len(steps))
	companions := make([]command, len(steps))
	for i, step := range steps {
		isOnPacket := step.Actions[0].isOnPacket
		otherIndex := slices.IndexFunc(step.Actions, func(a *PayoutAction) bool { return a.isOnPacket != isOnPacket })
		if otherIndex >= 0 && s.store.GetShardDatabase(step.Claim.Packet.Shard()) != s.store.GetShardDatabase(step.Claim.User.Shard()) {
			step.Actions = step.Actions[:otherIndex]
			otherIndex = -1
		}
		if otherIndex < 0 {
			jobs[i] = job[PayoutStep]{step.newCommand(isOnPacket), step}
			continue
		}
		// The packet's committer runs the step, because it has cached the packet and its claims.
		jobs[i] = job[PayoutStep]{step.newCommand(true), step}
		companions[i] = step.newCommand(false)
		jobs[i].companion = &companions[i]
	}
	return executeJobs(ctx, s, jobs, decidePayoutStep)
}

// newCommand declares the state that the step needs on the packet's shard, or on the winner's.
func (step *PayoutStep) newCommand(isOnPacket bool) command {
	c := command{metadata: Metadata{SagaActor, step.Trace}, isBackground: true}
	id, user := step.Claim.Packet, step.Claim.User
	if isOnPacket {
		c.shard, c.packet, c.key = id.Shard(), id, eventstore.FormatClaimKey(id, user)
		c.needsSender = slices.ContainsFunc(step.Actions, func(a *PayoutAction) bool { return a.mayRefund })
	} else {
		c.shard, c.user, c.key = user.Shard(), user, eventstore.FormatPayoutKey(id, user)
	}
	return c
}

func decidePayoutStep(t *transaction, input *PayoutStep) (outcome StepOutcome, err error) {
	step := input
	primary := t.command
	for _, action := range step.Actions {
		if primary.companion != nil && !action.isOnPacket {
			t.begin(primary.companion)
		} else {
			t.begin(primary)
		}
		failure, isDecided := action.getOutcome(t)
		if !isDecided && step.IsReadOnly {
			break
		}
		if !isDecided {
			err = action.recordEvent(t, step)
			failure, _ = action.getOutcome(t)
		}
		if err != nil || failure != nil {
			outcome.Failure = failure
			break
		}
		outcome.CompletedCount++
		if step.RejectionReason != "" {
			step = new(*step) // input must not change, because a batch can be decided twice
			step.RejectionReason = ""
		}
	}
	if outcome.CompletedCount > 0 {
		err = nil // the recorded events must commit, and the next step repeats the failed action
	}
	return outcome, err
}

func (a *PayoutAction) getOutcome(t *transaction) (failure *domain.Failure, isDecided bool) {
	if a.step == "" {
		return nil, false
	}
	return t.history().GetOutcome(a.step)
}

func (a *PayoutAction) recordEvent(t *transaction, step *PayoutStep) (err error) {
	var packet *domain.Packet
	if a.isOnPacket {
		if packet, err = t.packet(); err != nil {
			return err
		}
	}
	event, err := a.decide(t, step, packet)
	if err == nil {
		t.record(event)
	}
	return err
}
