package sagas

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/webhook"
	"github.com/hongbao-ledger/hongbao/sagas/taskqueue"
)

// An externalService is a service that can reject a payout step.
type externalService struct {
	kind      string // of the tasks that call it
	isEnabled func(*domain.Settings) bool
	// execute returns the service's rejection reason, if any. An error means that the outcome is unknown.
	execute    func(*Manager, context.Context, *payout) (rejectionReason string, err error)
	compensate func(*Manager, context.Context, *payout) error
}

var (
	issuerService = &externalService{KindIssuer, func(s *domain.Settings) bool { return s.CallsIssuer }, (*Manager).issueCoupon, (*Manager).revokeCoupon}
	appService    = &externalService{KindNotify, func(s *domain.Settings) bool { return s.CallsWebhook }, (*Manager).notifyApp, nil}
)

// requiresService reports whether p must call service. Benchmark payouts never do, because a service that ignored
// the currency would pay them in real money.
func (m *Manager) requiresService(service *externalService, p *payout) bool {
	if service == issuerService && p.HasCalledIssuer {
		return true
	}
	return service != nil && service.isEnabled(m.commands.Settings()) && p.Claim.Currency != domain.BenchCurrency
}

// requireWorker returns errNeedsWorker unless one of service's own workers runs p, so that a slow service occupies
// no other service's slots.
func (p *payout) requireWorker(service *externalService) error {
	if p.task != nil && p.task.Kind == service.kind {
		return nil
	}
	p.requiredKind = service.kind
	return errNeedsWorker
}

var (
	errNoIssuer  = errors.New("this node has no --issuer-url")
	errNoWebhook = errors.New("this node has no --webhook-url")
)

// resumePayout continues a payout that was stored as a task.
func (m *Manager) resumePayout(ctx context.Context, task *taskqueue.Task, p payout) error {
	p.task, p.trace = task, task.Trace
	p.HasCalledIssuer = p.HasCalledIssuer || task.Kind == KindIssuer
	m.executePayouts(ctx, &p)
	if !errors.Is(p.err, errNeedsWorker) {
		return p.err
	}
	payload, err := json.Marshal(&p)
	if err != nil {
		return err
	}
	return taskqueue.ReassignError{Kind: p.requiredKind, Payload: string(payload)}
}

// formatMessageID derives the id from the event that causes the message, so it is stable across retries.
func formatMessageID(messageType, eventID string) string {
	return "msg_" + strings.ReplaceAll(messageType, ".", "_") + "_" + eventID
}

func (p *payout) buildMessage(messageType string) (webhook.Message, error) {
	data, err := json.Marshal(&p.Claim)
	return webhook.Message{ID: formatMessageID(messageType, p.ID), Type: messageType, Timestamp: p.Claim.ClaimedAt, Data: data}, err
}

func (m *Manager) callIssuer(ctx context.Context, p *payout, messageType string) error {
	if m.config.Issuer == nil {
		return errNoIssuer
	}
	message, err := p.buildMessage(messageType)
	if err != nil {
		return err
	}
	return m.sendMessage(ctx, m.config.Issuer, message, p.trace)
}

// sendMessage reserves a quarter of the task's lease for recording the outcome, regardless of the call's timeout.
func (m *Manager) sendMessage(ctx context.Context, endpoint *webhook.Endpoint, message webhook.Message, trace string) error {
	ctx, cancel := context.WithTimeout(ctx, m.config.LeaseDuration*3/4)
	defer cancel()
	return retryNetwork(ctx, func() error { return endpoint.Send(ctx, message, trace) })
}

// issueCoupon has no deadline, because only the issuer knows whether the coupon exists.
func (m *Manager) issueCoupon(ctx context.Context, p *payout) (rejectionReason string, err error) {
	err = m.callIssuer(ctx, p, "coupon.issue")
	if errors.Is(err, webhook.ErrRejected) {
		return domain.ReasonIssuerRefused, nil
	}
	return "", err
}

// revokeCoupon cannot be rejected: it is retried until the issuer confirms it.
func (m *Manager) revokeCoupon(ctx context.Context, p *payout) error {
	return m.callIssuer(ctx, p, "coupon.revoke")
}

// sendWebhook sends a task's message to the app. A failure after the deadline is a taskqueue.PermanentError.
func (m *Manager) sendWebhook(ctx context.Context, task *taskqueue.Task, message webhook.Message) error {
	isOverdue := m.isOverdue(task)
	var err error
	if endpoint := m.config.Webhook; endpoint == nil {
		err = errNoWebhook
		isOverdue = isOverdue && task.Kind != KindNotify // the app was never called, so it has not missed the deadline
	} else if err = endpoint.CheckAvailability(); err == nil || !isOverdue {
		// Overdue tasks skip an endpoint that is known to be down, instead of each waiting for a timeout.
		err = m.sendMessage(ctx, endpoint, message, task.Trace)
	}
	if err != nil && isOverdue && !errors.Is(err, webhook.ErrRejected) {
		return taskqueue.PermanentError{Err: err}
	}
	return err
}

// defaultWebhookDeadline is how long an informational message is retried if the ledger sets no deadline.
const defaultWebhookDeadline = 5 * time.Minute

// getDeadline returns how long a task's message is tried before it is parked, or 0 if there is no limit.
func (m *Manager) getDeadline(task *taskqueue.Task) time.Duration {
	deadline := m.commands.Settings().WebhookDeadline()
	if task.Kind == KindNotify {
		return deadline
	}
	return cmp.Or(deadline, defaultWebhookDeadline)
}

func (m *Manager) isOverdue(task *taskqueue.Task) bool {
	deadline := m.getDeadline(task)
	return deadline > 0 && task.Age >= deadline
}

// notifyApp treats a missing response as acceptance only after a deadline that the operator has set.
func (m *Manager) notifyApp(ctx context.Context, p *payout) (rejectionReason string, err error) {
	message, err := p.buildMessage("payout.notify")
	if err != nil {
		return "", err
	}
	err = m.sendWebhook(ctx, p.task, message)
	if errors.Is(err, webhook.ErrRejected) {
		return domain.ReasonAppRejected, nil
	}
	if _, isPermanent := errors.AsType[taskqueue.PermanentError](err); !isPermanent {
		return "", err
	}
	parked := newWebhookTask(p.task.Shard, p.trace, message)
	parked.State = eventstore.TaskParked
	parked.Cause = err.Error()
	return "", m.queue.Enqueue(ctx, parked)
}

func newWebhookTask(shard int, trace string, message webhook.Message) *taskqueue.Task {
	return taskqueue.NewTask(KindWebhook, message.ID, shard, trace, message)
}

// newWebhookTaskFactory returns a taskFactory that sends an event to the app as a message of messageType.
func newWebhookTaskFactory(messageType string) taskFactory {
	return func(m *Manager, e *eventstore.Event) (*taskqueue.Task, error) {
		if !m.commands.Settings().CallsWebhook {
			return nil, nil
		}
		var payload struct {
			Currency domain.Currency `json:"currency"`
		}
		if err := json.Unmarshal(e.Data, &payload); err != nil || payload.Currency == domain.BenchCurrency {
			return nil, err
		}
		data, _, err := e.Upcast() // masks the destination of a schema 1 event
		if err != nil {
			return nil, err
		}
		return newWebhookTask(e.Shard, e.Trace, webhook.Message{
			ID: formatMessageID(messageType, e.ID.String()), Type: messageType, Timestamp: e.At, Data: data,
		}), nil
	}
}

// deliverWebhook sends an informational message, for which a rejection also counts as delivery.
func (m *Manager) deliverWebhook(ctx context.Context, task *taskqueue.Task, message webhook.Message) error {
	if err := m.sendWebhook(ctx, task, message); !errors.Is(err, webhook.ErrRejected) {
		return err
	}
	return nil
}
