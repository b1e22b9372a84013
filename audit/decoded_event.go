package audit

import (
	"cmp"
	"crypto/sha256"
	"strconv"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A decodedEvent is an event with all the data that can be derived without the preceding events.
type decodedEvent struct {
	*eventstore.Event
	line            int64
	isHashVerified  bool // its hash was verified against the previous event's hash
	decodeViolation *Violation

	// The event's data and state, upcast to the current schema.
	currentData, currentAfter []byte
	// v1Destination is the clear destination in a schema 1 event, which upcasting masks.
	v1Destination domain.Destination

	rule         *eventRule
	payload      any // a pointer to the domain type
	share        domain.Share
	serial       int64         // the number in share.Packet
	owner        domain.UserID // the user whose account stream contains the event
	withdrawalID domain.WithdrawalID
	batchName    string // the batch in the event's stream or key
	rejectedStep domain.Step
	reason       string // shown in timelines
	from, to     LedgerAccount
	// The parts of the amount that are posted to the fee accounts instead of to.
	platformFee, channelFee int64

	// The state that the event is applied to.
	account *account
	packet  *packet
	saga    *saga
}

// attachLocation sets the violation's location to this event, unless it already has one.
func (event *decodedEvent) attachLocation(violation *Violation) *Violation {
	if violation.Position == 0 {
		violation.Shard, violation.Position, violation.Line, violation.Type, violation.Stream, violation.At = event.Shard, event.Position, event.line, event.Type, event.Stream, event.At
	}
	return violation
}

func (event *decodedEvent) decode() *Violation {
	event.rule = eventRules[event.Type]
	if event.rule == nil || event.Schema < 1 || event.Schema > eventstore.GetCurrentSchema(event.Type) {
		return newViolationf(RuleFormat, "this build does not support the event type with schema version %d", event.Schema)
	}
	var err error
	event.currentData, event.currentAfter, err = event.Upcast()
	if err == nil {
		err = event.rule.decode(event)
	}
	if err != nil {
		return newViolationf(RuleFormat, "data: %v", err)
	}
	if id := event.share.Packet; id != "" || event.rule.stream == packetStream || event.rule.key == claimKey || event.rule.key == payoutKey {
		event.serial = parseSerial("RP_", string(id))
		if event.serial == 0 {
			return newViolationf(RuleFormat, "%q is not a valid packet id", id)
		}
	}
	switch amount := event.share.Amount; {
	case amount < 0 || amount > domain.MaxAmount, amount == 0 && event.from != noLedgerAccount && !event.rule.isCompensation:
		return newViolationf(RuleFormat, "the amount %d is out of range", amount)
	case event.Secret != nil && event.rule.key != sendKey:
		return newViolationf(RuleFormat, "only a packet's first event has a secret")
	}
	return cmp.Or(event.checkNames(), event.checkDestination())
}

func (event *decodedEvent) checkNames() *Violation {
	packet, user := string(event.share.Packet), string(event.share.User)
	shard, prefix, name := event.Shard, "operator/", ""
	switch event.rule.stream {
	case accountStream:
		shard, prefix, name = computeUserShard(event.owner), "account/", string(event.owner)
	case packetStream:
		shard, prefix, name = int(event.serial%domain.Shards), "packet/", packet
	case operatorStream:
		name = strconv.Itoa(shard)
	case destinationStream:
		shard, prefix, name = computeUserShard(event.owner), "destination/", user
	case settlementStream:
		shard, prefix = settlementShard, "settlement/days"
	case settingsStream:
		shard, prefix = settlementShard, "ledger/settings"
	case batchStream:
		shard, prefix, name = settlementShard, "batch/", event.batchName
	case batchPartStream:
		shard, prefix, name = computeUserShard(event.owner), "batch/", event.batchName
	}
	switch {
	case shard != event.Shard:
		return newViolationf(RuleName, "the event belongs on shard %d", shard)
	case !equalsConcat(event.Stream, prefix, name):
		return newViolationf(RuleName, "the event belongs on the stream %q", prefix+name)
	case !event.rule.key.isValid(event):
		return newViolationf(RuleName, "%q is not the business key of this event", event.Key)
	}
	return nil
}

// equalsConcat reports whether text equals the concatenation of parts, without allocating.
func equalsConcat(text string, parts ...string) (ok bool) {
	for _, part := range parts {
		if text, ok = strings.CutPrefix(text, part); !ok {
			return false
		}
	}
	return text == ""
}

func computeUserShard(user domain.UserID) int {
	return int(sha256.Sum256([]byte(user))[0]) % domain.Shards
}

// parseSerial returns the numeric part of an id in canonical form, or 0.
func parseSerial(prefix, id string) int64 {
	digits, ok := strings.CutPrefix(id, prefix)
	n, err := strconv.ParseInt(digits, 10, 64)
	if !ok || err != nil || digits[0] < '1' {
		return 0
	}
	return n
}
