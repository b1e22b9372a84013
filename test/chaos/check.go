package chaos

import (
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// runChecks waits for the recovered deployment to quiesce without intervention, and then runs every check.
func (r *run) runChecks(ctx context.Context) error {
	r.report.Requests, r.report.UnknownOutcomes = int(r.recorder.requestCount.Load()), int(r.recorder.unknownOutcomeCount.Load())
	r.waitUntil(ctx, checkKafka, func() error { return r.verifyKafkaDelivery(ctx) })
	r.waitUntil(ctx, checkSagas, func() error { return r.verifySagasEnded(ctx) })
	r.waitUntil(ctx, checkReadModels, func() error { return r.verifyModelsCaughtUp(ctx) })
	f, err := r.readFinalState(ctx)
	if err != nil {
		return err
	}
	for e := range r.log.all {
		r.report.Events[e.Type]++
	}
	for _, transfer := range r.bank.ListTransfers() {
		r.report.Transfers[transfer.Status]++
	}
	r.checkResponses()
	r.checkReadModels(f)
	allOps := slices.Concat(r.recorder.earlierOps, r.recorder.ops)
	r.checkMoney(f, allOps)
	checkPayments(r.report, allOps, r.bank.groupTransfersByDestination())
	if !r.NoWebhooks {
		if err := r.checkExternalServices(ctx); err != nil {
			return err
		}
	}
	for _, args := range verificationCommands {
		if err := r.runCommand(ctx, args...); err != nil {
			r.report.recordViolation(checkVerificationCommands, "%v", err)
		}
	}
	return errors.Join(r.checkLogs(), ctx.Err())
}

// checkResponses checks the responses of the current epoch against its log, which must be complete.
func (r *run) checkResponses() {
	r.checkExactlyOnce()
	r.checkFrozenClaims()
	r.checkReads()
	r.checkLinearizable()
}

var verificationCommands = [][]string{{"audit", "verify"}, {"replay", "--check"}}

// groupBySubject groups the ops that may have an effect by that effect.
func groupBySubject(ops []*op) map[string][]*op {
	bySubject := map[string][]*op{}
	for _, o := range ops {
		if o.subject != "" {
			bySubject[o.subject] = append(bySubject[o.subject], o)
		}
	}
	return bySubject
}

// checkExactlyOnce verifies the log against the responses: each acknowledged command appears exactly once and
// matches its response, and no other command appears unless its outcome was unknown.
func (r *run) checkExactlyOnce() {
	requested := groupBySubject(r.recorder.ops)
	for subject, effects := range r.log.effectsBySubject {
		if len(effects) > 1 {
			r.report.recordViolation(checkExactlyOnce, "%s is in the log %d times", subject, len(effects))
		}
		if !r.log.isInherited(effects[0]) && !slices.ContainsFunc(requested[subject], func(o *op) bool { return o.isSuccess() || o.outcomeUnknown }) {
			r.report.recordViolation(checkExactlyOnce, "%s is in the log, but its client received %v", subject, requested[subject])
		}
	}
	for subject, ops := range requested {
		effects, firstExecutionCount := r.log.effectsBySubject[subject], 0
		isInherited := len(effects) > 0 && r.log.isInherited(effects[0])
		if isInherited {
			firstExecutionCount++
		}
		for _, o := range ops {
			switch {
			case o.kind == opReuse && o.isDefinite() && o.code != domain.ErrKeyReused.Code:
				r.report.recordViolation(checkExactlyOnce, "%s", o)
			case o.isStoredRejection() && len(effects) > 0:
				r.report.recordViolation(checkExactlyOnce, "%s was rejected, but the log has %s", o, effects[0].Data)
			case !o.isSuccess():
			case len(effects) == 0:
				r.report.recordViolation(checkExactlyOnce, "%s is not in the log", o)
			case !o.matchesEvent(effects[0]):
				r.report.recordViolation(checkExactlyOnce, "%s returned %+v, but the log has %s", o, o.result, effects[0].Data)
			case o.isFirstExecution():
				firstExecutionCount++
			}
		}
		if firstExecutionCount > 1 {
			r.report.recordViolation(checkExactlyOnce, "%s was reported as a first execution %d times", subject, firstExecutionCount)
		}
		if !isInherited && slices.ContainsFunc(ops, (*op).isSuccess) {
			r.report.Acknowledged[ops[0].kind]++
		}
	}
	for _, o := range r.recorder.ops {
		if o.code != "" {
			r.report.Rejections[o.code]++
		}
	}
}

// isFirstExecution reports whether the response shows that the command had not been executed before.
func (o *op) isFirstExecution() bool { return o.status == http.StatusCreated && !o.isReplayed }

// matchesEvent reports whether the response agrees with the command's event.
func (o *op) matchesEvent(e *logEntry) bool {
	if e.Position > o.token[e.Shard] {
		return false
	}
	v := &o.result
	switch event := e.payload.(type) {
	case domain.Deposited:
		return event.User == o.user && event.Amount == o.amount && event.Amount == v.Amount && event.Available == v.Available
	case domain.PacketSent:
		return event.Sender == o.user && event.Amount == o.amount && string(event.Packet) == v.ID
	case domain.WithdrawalRequested:
		return event.User == o.user && event.Amount == o.amount && string(event.ID) == v.ID
	case domain.Frozen:
		return o.kind == opFreeze && event.User == o.user
	case domain.Unfrozen:
		return o.kind == opUnfreeze && event.User == o.user
	case domain.ShareClaimed:
		return event.Amount == v.Amount && event.Draw == v.Draw
	case domain.CouponRedeemed:
		return event.Reference == v.Reference && event.Reference == o.body.(object)["reference"]
	}
	return true
}

// checkReads verifies that each read returned a state that the log had at or after its token.
func (r *run) checkReads() {
	for _, o := range r.recorder.ops {
		stream, shard := eventstore.FormatPacketStream(o.packet), o.packet.Shard()
		if o.kind == opReadAccount {
			stream, shard = eventstore.FormatAccountStream(o.user), o.user.Shard()
		}
		if o.readToken == nil || !o.isDefinite() || o.code == domain.ErrRateLimited.Code {
			continue
		}
		states, isValid := r.log.listEventsSince(stream, o.readToken[shard]), false
		switch {
		case !o.isSuccess():
		case o.kind == opReadClaim:
			claims := r.getClaimsAt(o.packet, o.readToken[shard])
			isValid = claims[o.user] == o.result.getVisibleClaim() || r.getClaimsAt(o.packet, math.MaxInt64)[o.user] == o.result.getVisibleClaim()
		case o.result.getVisibleState() == visibleState{} && (len(states) == 0 || states[0].Position > o.readToken[shard]):
			isValid = true // an account that was not used yet
		default:
			isValid = slices.ContainsFunc(states, func(e *logEntry) bool {
				state, _ := e.decodeVisibleState()
				return state == o.result.getVisibleState() && e.At.Before(o.returnedAt.Add(clockTolerance))
			})
		}
		if !isValid {
			r.report.recordViolation(checkReads, "%s returned %+v %s, which matches no state at or after position %d", o, o.result.getVisibleState(), o.result.Status, o.readToken[shard])
		}
	}
}

type visibleClaim struct {
	Amount, Draw int64
	Status       string
}

func (v *responseBody) getVisibleClaim() visibleClaim {
	return visibleClaim{v.Amount, v.Draw, v.Status}
}

// getClaimsAt returns a packet's claims as they were at a position of its shard.
func (r *run) getClaimsAt(id domain.PacketID, position int64) map[domain.UserID]visibleClaim {
	claims := map[domain.UserID]visibleClaim{}
	for _, e := range r.log.streams[eventstore.FormatPacketStream(id)] {
		if c, ok := domain.DeriveClaim(e.payload); ok && e.Position <= position {
			claims[c.User] = visibleClaim{c.Amount, c.Draw, string(c.Status)}
		}
	}
	return claims
}

func (r *run) checkReadModels(f *finalState) {
	compareWithLog := func(stream string, v responseBody) {
		var last visibleState
		if events := r.log.streams[stream]; len(events) > 0 {
			last, _ = events[len(events)-1].decodeVisibleState()
		}
		if last != v.getVisibleState() {
			r.report.recordViolation(checkReadModels, "%s is %+v in the API, but %+v in the log", stream, v.getVisibleState(), last)
		}
	}
	for user, v := range f.accounts {
		compareWithLog(eventstore.FormatAccountStream(user), v)
	}
	for id, v := range f.packets {
		compareWithLog(eventstore.FormatPacketStream(id), v)
		listed := map[domain.UserID]visibleClaim{}
		for _, claim := range v.Items {
			listed[claim.User] = claim.getVisibleClaim()
		}
		if logged := r.getClaimsAt(id, math.MaxInt64); !maps.Equal(listed, logged) {
			r.report.recordViolation(checkReadModels, "the claims of %s are %v in the API, but %v in the log", id, listed, logged)
		}
	}
}

// checkMoney computes every balance from the clients' deposits and debits, the claims that the API lists and
// the transfers that the channel paid. The log only determines whether a command of unknown outcome took
// effect. A lost command was repeated, so the last epoch's responses determine its outcome.
func (r *run) checkMoney(f *finalState, allOps []*op) {
	expectedBalances := map[domain.UserID]int64{}
	requested, requestedInLastEpoch := groupBySubject(allOps), groupBySubject(r.recorder.ops)
	r.checkChannel(requested, expectedBalances)
	for subject, ops := range requested {
		o, effects := ops[0], r.log.effectsBySubject[subject]
		if len(effects) == 0 && !slices.ContainsFunc(requestedInLastEpoch[subject], (*op).isSuccess) {
			continue
		}
		switch {
		case o.kind == opDeposit:
			expectedBalances[o.user] += o.amount
		case o.kind == opSend && len(effects) > 0:
			r.checkPacketShares(o.body.(*sendRequest), f.packets[effects[0].payload.(domain.PacketSent).Packet], expectedBalances)
		}
	}
	for user, v := range f.accounts {
		if v.getVisibleState() != (visibleState{Available: expectedBalances[user]}) || v.Available < 0 {
			r.report.recordViolation(checkMoney, "%s has %+v, expected %d available and no other balance", user, v.getVisibleState(), expectedBalances[user])
		}
	}
}

func (r *run) checkPacketShares(s *sendRequest, packet responseBody, expectedBalances map[domain.UserID]int64) {
	var shareCount, paidAmount int64
	for _, claim := range packet.Items {
		if claim.Status == string(domain.Reversed) {
			continue
		}
		shareCount, paidAmount = shareCount+1, paidAmount+claim.Amount
		r.report.Paid[s.variant]++
		switch {
		case s.Prize == domain.Cash:
			expectedBalances[claim.User] += claim.Amount
		case len(r.log.effectsBySubject[formatShareSubject(opRedeem, claim.Packet, claim.User)]) == 0:
			expectedBalances[s.Sender] += claim.Amount // the coupon has expired
		}
	}
	expectedBalances[s.Sender] -= paidAmount
	if shareCount > s.Count || paidAmount > s.Amount {
		r.report.recordViolation(checkOversell, "%s has amount %d and count %d, but paid %d in %d shares", packet.ID, s.Amount, s.Count, paidAmount, shareCount)
	}
	if paidAmount+packet.RefundedAmount != s.Amount {
		r.report.recordViolation(checkMoney, "%s has amount %d, but paid %d and refunded %d", packet.ID, s.Amount, paidAmount, packet.RefundedAmount)
	}
}

// checkExternalServices verifies each payout against the responses of the app and the issuer, and that every webhook
// was delivered to the app or dead-lettered.
func (r *run) checkExternalServices(ctx context.Context) error {
	isDeadLettered := map[string]bool{}
	for _, db := range r.store.Databases() {
		var keys []string
		err := retryWithTimeout(ctx, harnessTimeout, func() error {
			return testenv.GetPool(db).QueryRow(ctx, `SELECT array(SELECT key FROM tasks WHERE state = 'parked')`).Scan(&keys)
		})
		if err != nil {
			return err
		}
		for _, key := range keys {
			isDeadLettered[key[strings.IndexByte(key, '/')+1:]] = true
		}
	}
	services := r.services
	isAnnounced := func(message string, e *logEntry) bool {
		id := formatMessageID(message, e.ID)
		return services.hasReceivedID(id) || isDeadLettered[id]
	}
	claimIDs, lostClaimIDs, lostPayoutSteps := r.log.indexClaims()
	services.checkMessageIDs(lostClaimIDs)
	// A message's id derives from its claim's event, so a message about a lost claim does not count for a new one.
	hasReceived := func(messageType string, share domain.Share) bool {
		return services.hasReceivedID(formatMessageID(messageType, claimIDs[eventstore.FormatClaimKey(share.Packet, share.User)]))
	}
	// Steps of a payout that were lost may have issued or revoked a coupon, and then been decided differently.
	hasLostSteps := func(share domain.Share) bool {
		return lostPayoutSteps[eventstore.FormatPayoutKey(share.Packet, share.User)] || lostPayoutSteps[eventstore.FormatClaimKey(share.Packet, share.User)]
	}
	for e := range r.log.all {
		isValid := true
		switch event := e.payload.(type) {
		case domain.ClaimPaid:
			isPastDeadline := e.At.Sub(event.ClaimedAt) >= webhookDeadline
			isValid = hasReceived(messageIssue, event.Share) && !services.shouldReject(messageIssue, event.Packet, event.User) &&
				(!hasReceived(messageRevoke, event.Share) || hasLostSteps(event.Share)) &&
				(isPastDeadline || hasReceived(messageNotify, event.Share) && !services.shouldReject(messageNotify, event.Packet, event.User))
		case domain.ClaimReversed:
			isValid = isAnnounced("claim_reversed", e) &&
				(!hasReceived(messageIssue, event.Share) || hasReceived(messageRevoke, event.Share) || hasLostSteps(event.Share)) &&
				(event.Step != domain.StepCoupon || services.shouldReject(messageIssue, event.Packet, event.User)) &&
				(event.Step != domain.StepNotify || services.shouldReject(messageNotify, event.Packet, event.User))
		case domain.PacketFinished:
			isValid = isAnnounced("packet_finished", e)
		case domain.WithdrawalPaid:
			isValid = isAnnounced("withdrawal_paid", e)
		case domain.WithdrawalFailed:
			isValid = isAnnounced("withdrawal_failed", e)
		case domain.Refunded:
			isValid = isAnnounced("packet_refunded", e)
		}
		if !isValid {
			r.report.recordViolation(checkExternalServices, "%s %s does not match the requests and responses of the app and the issuer", e.Type, e.Data)
		}
	}
	return nil
}

// forbiddenLogPattern matches log lines that no fault may cause. A unique index violation leaves the event
// log correct, but proves a bug in the code before the append.
var forbiddenLogPattern = regexp.MustCompile(`(?m)^.*(panic|fatal error|DATA RACE|deadlock detected|unique constraint \\"(event_pointers|segments)_).*$`)

// invalidCursorPattern is expected only in a run that has lost history.
var invalidCursorPattern = regexp.MustCompile(`(?m)^.*cursor matches no event in the log.*$`)

func (r *run) checkLogs() error {
	paths, _ := filepath.Glob(filepath.Join(r.nodes[0].dir, "node*.log")) // fails only for a bad pattern
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		lines := forbiddenLogPattern.FindAll(text, -1)
		if r.report.LostEvents == 0 {
			lines = append(lines, invalidCursorPattern.FindAll(text, -1)...)
		}
		for _, line := range lines {
			r.report.recordViolation(checkNodes, "%s: %.400s", filepath.Base(path), line)
		}
	}
	return nil
}
