package chaos

import (
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// checkFrozenClaims checks that a claim got account_frozen only if the account could have been
// frozen during the request: after a freeze, and before the next unfreeze was acknowledged.
func (r *run) checkFrozenClaims() {
	acknowledgedAt := map[string]time.Time{} // by trace id
	for _, o := range r.recorder.ops {
		if o.kind == opUnfreeze && o.isSuccess() && acknowledgedAt[o.trace].IsZero() {
			acknowledgedAt[o.trace] = o.returnedAt
		}
	}
	for _, o := range r.recorder.ops {
		if o.kind != opClaim || o.code != domain.ErrAccountFrozen.Code {
			continue
		}
		mayBeFrozen := false
		for _, e := range r.log.streams[eventstore.FormatAccountStream(o.user)] {
			switch e.payload.(type) {
			case domain.Frozen:
				mayBeFrozen = mayBeFrozen || e.At.Before(o.returnedAt.Add(clockTolerance))
			case domain.Unfrozen:
				at, isAcknowledged := acknowledgedAt[e.Trace]
				if r.log.isInherited(e) || isAcknowledged && at.Before(o.calledAt) {
					mayBeFrozen = false
				}
			}
		}
		if !mayBeFrozen {
			r.report.recordViolation(checkLinearizable, "%s, but the account was not frozen during the request", o)
		}
	}
}
