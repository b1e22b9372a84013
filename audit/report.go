package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A Rule names a kind of check.
type Rule string

// The rules.
const (
	RuleFile         Rule = "file"         // an export is complete and in order
	RulePosition     Rule = "position"     // positions, versions and times increase, the first two without gaps
	RuleChain        Rule = "chain"        // each hash is computed from the event and the previous hash
	RulePointer      Rule = "pointer"      // the stored pointers are exactly those that the segments require
	RuleCheckpoint   Rule = "checkpoint"   // the log contains the heads that a checkpoint signed
	RuleFormat       Rule = "format"       // the event has a known type and is well formed
	RuleName         Rule = "name"         // shard, stream and key match the event's data
	RuleState        Rule = "state"        // the stored state equals the state recomputed from the stream
	RuleAccount      Rule = "account"      // an account is never overdrawn, and is not used while frozen
	RulePacket       Rule = "packet"       // a packet pays at most its amount, according to its spec
	RuleDraw         Rule = "draw"         // seeds match their hashes, and shares their seeds
	RuleSaga         Rule = "saga"         // one claim per user, steps in a valid order, and both sides consistent
	RuleWithdrawal   Rule = "withdrawal"   // a withdrawal ends once, with unchanged fees
	RuleTransaction  Rule = "transaction"  // events that commit together are all present
	RuleConservation Rule = "conservation" // deposits equal the sum of all other ledger accounts
)

// A Violation is an event that breaks a rule, or a position at which an event is missing.
type Violation struct {
	Rule     Rule      `json:"rule"`
	Detail   string    `json:"detail"`
	Shard    int       `json:"shard"`
	Position int64     `json:"position"` // 0 if the violation is not attributable to one event
	Line     int64     `json:"line,omitzero"`
	Type     string    `json:"type,omitzero"`
	Stream   string    `json:"stream,omitzero"`
	At       time.Time `json:"at,omitzero"`
}

func newViolationf(rule Rule, format string, args ...any) *Violation {
	return &Violation{Rule: rule, Detail: fmt.Sprintf(format, args...)}
}

// withLocation sets the violation's location, for a violation that is not at the event being checked.
func (violation *Violation) withLocation(shard int, position int64) *Violation {
	violation.Shard, violation.Position = shard, position
	return violation
}

func (violation *Violation) Error() string {
	var b strings.Builder
	if violation.Line > 0 {
		fmt.Fprintf(&b, "line %d: ", violation.Line)
	}
	if violation.Rule != RuleConservation && violation.Rule != RuleFile {
		fmt.Fprintf(&b, "shard %d position %d", violation.Shard, violation.Position)
		if violation.Stream != "" {
			fmt.Fprintf(&b, " (%q on %q)", violation.Type, violation.Stream)
		}
		b.WriteString(": ")
	}
	fmt.Fprintf(&b, "%s: %s", violation.Rule, violation.Detail)
	return b.String()
}

// A Report is the result of a verification. After a violation, its counts are partial and it has no totals.
type Report struct {
	OK bool `json:"ok"`
	// Violations has at most one for each shard. The first is the earliest: by line in a file, else by time.
	Violations []*Violation `json:"faults"`
	StartedAt  time.Time    `json:"started_at"`
	FinishedAt time.Time    `json:"finished_at"`

	Events   int64 `json:"events"`
	Accounts int64 `json:"accounts"`
	Packets  int64 `json:"packets"`
	Claims   int64 `json:"claims"`
	// InFlight counts claims whose payout had not ended.
	InFlight int64 `json:"claims_in_flight"`
	// DeferredSteps counts steps whose cause, in another database, was committed after that database's heads were read.
	DeferredSteps int64 `json:"steps_past_cut"`
	Draws         int64 `json:"draws_checked"`
	// UnverifiedDraws counts the draws of unfinished packets whose secret is not in the source.
	UnverifiedDraws int64 `json:"draws_sealed"`
	Checkpoints     int   `json:"checkpoints"`
	// SignedUntil is the creation time of the newest checkpoint.
	SignedUntil time.Time `json:"signed_until,omitzero"`
	Totals      []Total   `json:"totals"`

	journal *journal
}

// Err returns the first *Violation, or nil.
func (r *Report) Err() error {
	if len(r.Violations) == 0 {
		return nil
	}
	return r.Violations[0]
}

func (r *Report) addViolation(violation *Violation) {
	if len(r.Violations) < domain.Shards {
		r.Violations = append(r.Violations, violation)
		r.sortViolations()
	}
}

// sortViolations sorts by line or time. Violations with neither, which are those of missing events, come last.
func (r *Report) sortViolations() {
	rank := func(violation *Violation) int64 {
		if violation.Line == 0 && !violation.At.IsZero() {
			return violation.At.UnixMicro()
		}
		return cmp.Or(violation.Line, 1<<62)
	}
	slices.SortStableFunc(r.Violations, func(a, b *Violation) int { return cmp.Compare(rank(a), rank(b)) })
}
