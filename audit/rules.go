package audit

import (
	"cmp"
	"encoding/json/v2"
	"reflect"

	"github.com/hongbao-ledger/hongbao/domain"
)

// An eventRule describes how the audit checks one event type. It restates the stream and the key of the
// domain.Descriptor, so that the audit detects a wrong descriptor.
type eventRule struct {
	stream streamKind
	key    *keyKind // default noKey
	// The event moves its amount from one ledger account to another. Neither is set if it moves no money.
	from, to LedgerAccount
	// step is the saga step that the event executes or, if isCompensation is set, compensates.
	step           domain.Step
	isCompensation bool

	// Set by registerRule.
	decode func(*decodedEvent) error
	check  func(*shardState, *decodedEvent) *Violation
}

type streamKind uint8

const (
	accountStream streamKind = iota
	packetStream
	operatorStream
	destinationStream
	settlementStream
	batchStream
	batchPartStream
	settingsStream
)

// eventRules has one entry for each event type. The file that checks an event registers its rule.
var eventRules = map[string]*eventRule{}

func init() {
	registerRule(checkNothing[domain.OperatorActed], eventRule{stream: operatorStream}, nil)
	registerRule(checkNothing[domain.SettingsChanged], eventRule{stream: settingsStream}, nil)
}

// checkNothing is the check of an event that moves no money and has no state.
func checkNothing[E domain.Event](*shardState, *decodedEvent, *E) *Violation { return nil }

// registerRule adds the rule of the event type E. extract, if not nil, sets the fields of the decodedEvent that
// neither rule nor extractSubject provides.
func registerRule[E domain.Event](check func(*shardState, *decodedEvent, *E) *Violation, rule eventRule, extract func(*decodedEvent, *E)) {
	rule.key = cmp.Or(rule.key, noKey)
	rule.decode = func(event *decodedEvent) error {
		payload := new(E)
		if err := json.Unmarshal(event.currentData, payload); err != nil {
			return err
		}
		event.payload, event.from, event.to = payload, rule.from, rule.to
		event.extractSubject()
		if extract != nil {
			extract(event, payload)
		}
		return nil
	}
	rule.check = func(s *shardState, event *decodedEvent) *Violation { return check(s, event, event.payload.(*E)) }
	eventRules[(*new(E)).Type()] = &rule
}

// extractSubject sets the packet, withdrawal, user and amount from the payload's first field, if it has them.
func (event *decodedEvent) extractSubject() {
	switch first := reflect.ValueOf(event.payload).Elem().Field(0).Addr().Interface().(type) {
	case *domain.Share:
		event.setSubject(*first)
	case *domain.UserID:
		event.setSubject(domain.Share{User: *first})
	case *domain.Withdrawal:
		event.setSubject(domain.Share{User: first.User, Currency: first.Currency, Amount: first.Amount})
		event.withdrawalID = first.ID
	}
}

func (event *decodedEvent) setSubject(share domain.Share) {
	event.share, event.owner = share, share.User
}
