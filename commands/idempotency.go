package commands

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ErrRejectionReplayed is wrapped together with a rejection that an earlier request stored under the same key.
var ErrRejectionReplayed = errors.New("the stored rejection was replayed")

// storedRejectionErrors are the rejections that depend on the ledger's state or rules. Unless they are stored, a
// delayed duplicate of the request could succeed after its caller has received a failure.
var storedRejectionErrors = []*domain.Error{domain.ErrInsufficientFunds, domain.ErrAccountFrozen, domain.ErrLimitExceeded, domain.ErrInvalid}

// An idempotentCommand is a command on one account that takes effect at most once per idempotency key. F is the
// type of the event that it records under the key.
type idempotentCommand[F domain.Event] struct {
	operation string // with user, the scope of the key
	user      domain.UserID
	key       string // as sent by the caller, quoted or unquoted
	keyPolicy keyPolicy
	// requestHash is the eventstore.HashRequest of the request.
	requestHash eventstore.Hash

	stream            string // an additional stream to load, if any
	needsWithdrawalID bool
	// replayOnly, if set, is the result unless the key is in the log. It is never stored.
	replayOnly error

	// matches reports whether recorded, the event stored under the key, is the result of this request. secret is
	// the recorded event's secret, if it has one.
	matches func(recorded F, secret []byte) bool
	// decide records the event, or returns an error and records nothing.
	decide func(t *transaction) (F, error)
}

// executeOnce runs cmd. If its key has a recorded event or a stored rejection, executeOnce replays that instead.
func executeOnce[F domain.Event](ctx context.Context, s *Service, metadata Metadata, cmd idempotentCommand[F]) (F, CommitResult, error) {
	key, err := parseIdempotencyKey(cmd.key, cmd.keyPolicy)
	c := command{err: err, metadata: metadata, shard: cmd.user.Shard(), user: cmd.user, stream: cmd.stream, needsWithdrawalID: cmd.needsWithdrawalID}
	c.request = &idempotentRequest{hash: cmd.requestHash}
	if key.bare == AutoKey {
		c.fingerprint = &c.request.hash
	} else if key.bare != "" {
		c.key = eventstore.FormatRequestKey(cmd.operation, cmd.user, key.bare)
	}
	if key.quoted != "" {
		c.request.quotedKey = eventstore.FormatRequestKey(cmd.operation, cmd.user, key.quoted)
		c.request.quotedFirst = key.quoted == cmd.key
	}
	cmd.replayOnly = cmp.Or(key.replayOnly, cmd.replayOnly)
	return executeDecision(ctx, s, c, cmd.replayOrDecide)
}

// An idempotentRequest is the part of a command that executeOnce adds.
type idempotentRequest struct {
	hash eventstore.Hash
	// quotedKey is the business key of the quoted spelling, which earlier releases stored as it was sent.
	quotedKey   string
	quotedFirst bool // the caller used that spelling
}

func (cmd *idempotentCommand[F]) replayOrDecide(t *transaction) (event F, err error) {
	// The request of a lost withdrawal was accepted once, and only its key can release the reservation. Stored
	// rejections therefore do not apply, and it can be retried until the lost deposits have been repeated.
	if key := t.command.entries.key; key != nil && key.history.AwaitsRepeat() {
		return cmd.decide(t)
	}
	if recorded := t.findRecordedKey(); recorded != nil {
		event, ok := domain.FindEvent[F](recorded.history)
		if !ok || !cmd.matches(event, recorded.secret) {
			return event, errKeyReused
		}
		t.markReplayed()
		return event, nil
	}
	if err := cmp.Or(t.replayRejection(), cmd.replayOnly); err != nil {
		return event, err
	}
	event, err = cmd.decide(t)
	if err != nil {
		return event, t.storeRejection(err)
	}
	return event, nil
}

// findRecordedKey returns the spelling of the command's key that has events, or nil. If both have,
// it returns the one that the caller used.
func (t *transaction) findRecordedKey() *cacheEntry {
	entries := t.command.entries
	spellings := [...]*cacheEntry{entries.key, entries.quotedKey}
	if t.command.request.quotedFirst {
		slices.Reverse(spellings[:])
	}
	for _, e := range spellings {
		if e != nil && len(e.history) > 0 {
			return e
		}
	}
	return nil
}

// replayRejection returns the result for a key with an unexpired rejection, and otherwise nil.
func (t *transaction) replayRejection() error {
	rejection := t.committer.lookups.rejections[t.command.key]
	switch {
	case rejection == nil, t.now.Sub(rejection.At) >= eventstore.RejectionRetention:
		return nil
	case rejection.RequestHash != t.command.request.hash:
		return errKeyReused
	}
	t.markReplayed()
	return rejection.Err.WithCause(ErrRejectionReplayed)
}

// storeRejection stores err under the command's explicit key if it is one of storedRejectionErrors, and returns
// the error for the caller.
func (t *transaction) storeRejection(err error) error {
	c := t.command
	domainErr, ok := errors.AsType[*domain.Error](err)
	if !ok || !c.hasExplicitKey() || !slices.ContainsFunc(storedRejectionErrors, func(stored *domain.Error) bool { return domainErr.Is(stored) }) {
		return err
	}
	domainErr = domainErr.WithDetailf("%s; this result is stored with the Idempotency-Key, so use a new key to try again", domainErr.Detail)
	rejection := &eventstore.Rejection{Key: c.key, Shard: c.shard, RequestHash: c.request.hash, Err: *domainErr, At: t.now}
	t.committer.appender.SaveRejection(rejection)
	t.committer.lookups.rejections[c.key] = rejection
	return domainErr
}

func (c *command) hasExplicitKey() bool {
	return c.request != nil && c.fingerprint == nil && c.key != ""
}
