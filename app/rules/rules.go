// Package rules parses the document that an operator may change while the service runs:
// currencies with their risk limits, the pause switches, and rate limits. A document is accepted
// whole or rejected with the cause; nothing in it is rounded or ignored.
package rules

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/internal/yamlfile"
)

// maxDocumentBytes keeps the event that records a document well within one Kafka record.
const maxDocumentBytes = 128 << 10

// A Document is all the rules.
type Document struct {
	domain.Rules `yaml:",inline"`
	RateLimits   ratelimit.Rules `yaml:"rate_limits"`
}

// A Base holds the defaults and the valid names for parsing a document.
type Base struct {
	// Currencies are enabled in addition to those that a document lists. If both have only BENCH, CNY is added.
	Currencies []string
	// RateLimits apply unless a document overrides them.
	RateLimits ratelimit.Rules
	// Routes are the names that rate_limits.routes may use.
	Routes []string
}

// Empty is the document that changes nothing.
var Empty = []byte("{}")

// Parse reads a YAML document.
func (b Base) Parse(text []byte) (*Document, error) {
	d := &Document{RateLimits: b.RateLimits}
	d.RateLimits.Routes, d.RateLimits.Keys = maps.Clone(d.RateLimits.Routes), maps.Clone(d.RateLimits.Keys)
	if err := decodeDocument(text, d); err != nil {
		return nil, err
	}
	if d.Currencies == nil {
		d.Currencies = map[domain.Currency]domain.Limits{}
	}
	for _, code := range b.Currencies {
		if _, isListed := d.Currencies[domain.Currency(code)]; !isListed {
			d.Currencies[domain.Currency(code)] = domain.Limits{}
		}
	}
	// Enabling the benchmark currency must not disable CNY.
	if _, hasBench := d.Currencies[domain.BenchCurrency]; len(d.Currencies) == 0 || hasBench && len(d.Currencies) == 1 {
		maps.Copy(d.Currencies, domain.DefaultRules().Currencies)
	}
	for route := range d.RateLimits.Routes {
		if !slices.Contains(b.Routes, route) {
			return nil, fmt.Errorf("rate_limits.routes: %q is not a route; there are: %s", route, strings.Join(b.Routes, ", "))
		}
	}
	if err := d.RateLimits.Validate(); err != nil {
		return nil, fmt.Errorf("rate_limits: %w", err)
	}
	if err := d.Validate(); err != nil {
		return nil, err
	}
	return d, nil
}

// These patterns rewrite the YAML library's errors, which name Go types, for an operator.
var (
	unknownFieldPattern = regexp.MustCompile(`field (.*) not found in type \S+`)
	typeMismatchPattern = regexp.MustCompile(`cannot unmarshal !!\w+ (.*)into (\S+)`)
	typeDescriptions    = map[string]string{"int64": "an integer", "float64": "a number", "bool": "true or false"}
)

func decodeDocument(text []byte, d *Document) error {
	if len(text) > maxDocumentBytes {
		return errors.New("the rules are over 128 KiB")
	}
	tree, err := yamlfile.Parse(text)
	if err != nil {
		return err
	}
	if tree == nil {
		// A file that was truncated after its first comment must not lift a pause.
		return errors.New("the document contains no rules; write {} for the defaults")
	}
	if err := checkNumbers("", tree); err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(d)
	if typeErr, ok := errors.AsType[*yaml.TypeError](err); ok {
		for i, message := range typeErr.Errors {
			if m := typeMismatchPattern.FindStringSubmatch(message); m != nil {
				expected := typeDescriptions[m[2]]
				if expected == "" {
					expected = "a mapping"
				}
				message = strings.Replace(message, m[0], "the value "+m[1]+"must be "+expected, 1)
			}
			typeErr.Errors[i] = unknownFieldPattern.ReplaceAllString(message, `"$1" is not a known key here`)
		}
		return errors.New(strings.Join(typeErr.Errors, "; "))
	}
	return err
}

// checkNumbers rejects values that the library would silently misread: it truncates 200.50 to 200,
// parses 0200 as octal, and lets 0 or null mean "no limit".
func checkNumbers(key string, n *yaml.Node) error {
	if n.Alias != nil && n.Alias.Kind == yaml.ScalarNode {
		n = n.Alias
	}
	isLimit := strings.HasPrefix(key, "max_") || strings.HasPrefix(key, "daily_")
	digits := strings.TrimLeft(n.Value, "+-")
	switch {
	case n.Tag == "!!float" && key != "rate":
		return fmt.Errorf("line %d: %s must be an integer, not %s; amounts are in minor units", n.Line, key, n.Value)
	case isLimit && n.Tag == "!!str" && n.Style != 0:
		return fmt.Errorf("line %d: %s must be an integer, without quotes", n.Line, key)
	case n.Tag == "!!int" && len(digits) > 1 && digits[0] == '0':
		return fmt.Errorf("line %d: write %s without a leading zero", n.Line, key)
	case isLimit && (n.Tag == "!!null" || n.Tag == "!!int" && digits == "0"):
		return fmt.Errorf("line %d: %s must be 1 or more; omit it for the default", n.Line, key)
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			key = child.Value
		} else if err := checkNumbers(key, child); err != nil {
			return err
		}
	}
	return nil
}
