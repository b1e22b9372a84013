// Package settings keeps every node and command on the settings and rules that the ledger has recorded.
// A process never decides by its own flags: they must agree with the ledger, or be applied to it.
package settings

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// The flags whose settings need more than a comparison.
const (
	ChannelFlag    = "channel"
	ChannelURLFlag = "channel-url"
	WebhookURLFlag = "webhook-url"
	IssuerURLFlag  = "issuer-url"
)

// A field is one ledger setting, named by its flag.
type field struct {
	flag    string
	pointer func(*domain.Settings) any
}

var fields = []field{
	{"time-zone", func(s *domain.Settings) any { return &s.TimeZone }},
	{"cut-off", func(s *domain.Settings) any { return &s.CutOff }},
	{"non-business-days", func(s *domain.Settings) any { return &s.NonBusinessDays }},
	{"withdrawal-currency", func(s *domain.Settings) any { return &s.WithdrawalCurrency }},
	{"fee-basis-points", func(s *domain.Settings) any { return &s.FeeRate.BasisPoints }},
	{"fee-min", func(s *domain.Settings) any { return &s.FeeRate.Min }},
	{"fee-max", func(s *domain.Settings) any { return &s.FeeRate.Max }},
	{"fee-channel-share", func(s *domain.Settings) any { return &s.FeeRate.ChannelShare }},
	{"sweep", func(s *domain.Settings) any { return &s.Sweep }},
	{ChannelFlag, func(s *domain.Settings) any { return &s.Channel }},
	{ChannelURLFlag, func(s *domain.Settings) any { return &s.ChannelAddress }},
	{WebhookURLFlag, func(s *domain.Settings) any { return &s.CallsWebhook }},
	{IssuerURLFlag, func(s *domain.Settings) any { return &s.CallsIssuer }},
	{"webhook-deadline", func(s *domain.Settings) any { return &s.WebhookDeadlineMillis }},
}

func (f field) value(settings *domain.Settings) reflect.Value {
	return reflect.ValueOf(f.pointer(settings)).Elem()
}

// format returns the canonical text of the field's value.
func (f field) format(settings *domain.Settings) string {
	text := fmt.Sprint(f.value(settings))
	switch f.pointer(settings) {
	case &settings.CallsWebhook, &settings.CallsIssuer:
		text = map[bool]string{true: "set"}[f.value(settings).Bool()]
	case &settings.WebhookDeadlineMillis:
		text = map[bool]string{true: settings.WebhookDeadline().String()}[settings.WebhookDeadlineMillis != 0]
	case &settings.NonBusinessDays:
		days := strings.Fields(strings.ToLower(strings.Join(settings.NonBusinessDays, " ")))
		slices.Sort(days)
		text = strings.Join(slices.Compact(days), ",")
	}
	if text == "" {
		return "none"
	}
	return text
}

// ListFlags lists the flags that are ledger settings.
func ListFlags() []string {
	flags := make([]string, len(fields))
	for i, f := range fields {
		flags[i] = f.flag
	}
	return flags
}

// Format returns the value of each setting by its flag.
func Format(settings domain.Settings) map[string]string {
	values := map[string]string{}
	for _, f := range fields {
		values[f.flag] = f.format(&settings)
	}
	return values
}

// A Request is the ledger settings that a process was given.
type Request struct {
	Values domain.Settings
	// Explicit lists the flags that were set. The other values are ignored.
	Explicit []string
	// IsSameProvider declares that a new channel address reaches the same provider as the recorded one.
	IsSameProvider bool
	// Provider, if set, identifies the provider of a new channel address instead.
	Provider string
}

// Check returns an error that names each explicit value which differs from the recorded one.
func (r Request) Check(recorded domain.Settings) error {
	var mismatches []error
	for _, f := range fields {
		actual, expected := f.format(&r.Values), f.format(&recorded)
		if slices.Contains(r.Explicit, f.flag) && actual != expected {
			mismatches = append(mismatches, fmt.Errorf("--%s is %s here, but %s in the ledger's settings", f.flag, actual, expected))
		}
	}
	if len(mismatches) == 0 {
		return nil
	}
	return fmt.Errorf("%w: use the ledger's value, or change it with \"hongbao settings apply\"", errors.Join(mismatches...))
}

// Merge returns recorded with the explicit values.
func (r Request) Merge(recorded domain.Settings) (domain.Settings, error) {
	merged := recorded
	for _, f := range fields {
		if slices.Contains(r.Explicit, f.flag) {
			f.value(&merged).Set(f.value(&r.Values))
		}
	}
	hasAddress := merged.ChannelAddress != ""
	if !slices.Contains(r.Explicit, ChannelFlag) && hasAddress != (recorded.ChannelAddress != "") {
		merged.Channel = map[bool]domain.Channel{true: domain.ChannelHTTP, false: domain.ChannelFile}[hasAddress]
	}
	// Without an address, the provider stays on record, so that a later address can be declared to be its.
	if hasAddress && merged.ChannelAddress != recorded.ChannelAddress && (!r.IsSameProvider || merged.Provider == "") {
		merged.Provider = cmp.Or(r.Provider, merged.ChannelAddress)
	}
	if merged.FirstProvider == "" {
		merged.FirstProvider = merged.Provider
	}
	if merged.Channel == domain.ChannelHTTP && !hasAddress {
		return merged, errors.New("set --channel-url, or --channel file")
	}
	return merged, Validate(merged)
}

// Validate returns an error for the first setting that is invalid in isolation.
func Validate(settings domain.Settings) error {
	if settings.WebhookDeadlineMillis < 0 {
		return errors.New("--webhook-deadline must not be negative")
	}
	if settings.TimeZone == "Local" {
		return errors.New("--time-zone must specify a zone, such as Asia/Shanghai: Local can differ between nodes")
	}
	zone, err := time.LoadLocation(settings.TimeZone)
	if err != nil {
		return fmt.Errorf("--time-zone: %w", err)
	}
	_, err = settlement.NewConfig(&settings, zone)
	return err
}

// FormatChannelAddress returns a channel's URL in the form that is recorded. A query may be a credential, and
// may also select the merchant, so it is replaced by a digest. Text that is not a URL is replaced by its digest.
func FormatChannelAddress(channelURL string) string {
	if channelURL == "" {
		return ""
	}
	digest := func(text string) string { return fmt.Sprintf("sha256:%.8x", sha256.Sum256([]byte(text))) }
	parsed, err := url.Parse(channelURL)
	if err != nil {
		return digest(channelURL)
	}
	address := url.URL{Scheme: parsed.Scheme, Host: strings.ToLower(parsed.Host), Path: strings.TrimSuffix(parsed.Path, "/")}
	if parsed.RawQuery != "" {
		address.RawQuery = digest(parsed.RawQuery)
	}
	return address.String()
}
