package rules

import (
	"cmp"
	"context"

	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// String returns the document in canonical form, independent of its comments and key order.
func (d *Document) String() string {
	text, _ := yaml.Marshal(d) // every value was decoded from YAML
	return string(text)
}

// ParseRecorded reads the rules that the ledger has recorded, which are the defaults if it has none.
// The base's own currencies are not added.
func (b Base) ParseRecorded(recorded string) (*Document, error) {
	b.Currencies = nil
	return b.Parse([]byte(cmp.Or(recorded, string(Empty))))
}

// Record makes a source's document, with the base's currencies, the ledger's rules. With a nil source,
// it only adds those currencies to the recorded rules. A change is one event, however many nodes see it.
func (b Base) Record(ctx context.Context, service *commands.Service, source []byte) error {
	return service.RecordControlAction(ctx, commands.Metadata{Actor: eventstore.RulesActor}, func(ledger eventstore.Configuration) (*commands.ControlAction, error) {
		text := source
		if text == nil {
			text = []byte(cmp.Or(ledger.Rules, string(Empty)))
		}
		document, err := b.Parse(text)
		if err != nil {
			return nil, err
		}
		if recorded, err := b.ParseRecorded(ledger.Rules); err == nil && recorded.String() == document.String() {
			return nil, nil
		}
		return &commands.ControlAction{OperatorActed: domain.OperatorActed{
			Action: "rules.changed", Target: "rules", Reason: "a node read rules that differ from the last recorded", Details: document.String(),
		}}, nil
	})
}
