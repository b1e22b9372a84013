package domain

import "time"

// Settings are the values that affect money, and so must be the same on every node and in every command.
type Settings struct {
	TimeZone        string   `json:"time_zone"`
	CutOff          string   `json:"cut_off"`
	NonBusinessDays []string `json:"non_business_days"`

	WithdrawalCurrency Currency `json:"withdrawal_currency"`
	FeeRate            FeeRate  `json:"fee_rate"`
	Sweep              bool     `json:"sweep"`

	// Channel pays new batches.
	Channel Channel `json:"channel"`
	// ChannelAddress is the HTTP channel's URL, without anything that may be a credential.
	ChannelAddress string `json:"channel_address"`
	// Provider identifies the payment provider at ChannelAddress by its original address. Only the provider of a
	// batch knows which of its transfers are paid.
	Provider string `json:"provider"`
	// FirstProvider is the provider of batches that were opened before any settings were recorded.
	FirstProvider string `json:"first_provider"`

	// CallsWebhook and CallsIssuer are true if each payout calls that service, which may reject it.
	CallsWebhook bool `json:"calls_webhook"`
	CallsIssuer  bool `json:"calls_issuer"`
	// WebhookDeadlineMillis is how long a payout waits for the webhook's response before it is paid without one. 0
	// disables the timeout.
	WebhookDeadlineMillis int64 `json:"webhook_deadline_ms"`
}

// DefaultSettings returns settings that withdraw CNY by bank file without fees, with the cut-off at midnight in
// China.
func DefaultSettings() Settings {
	return Settings{TimeZone: "Asia/Shanghai", CutOff: "24:00", WithdrawalCurrency: DefaultCurrency, Channel: ChannelFile}
}

// WithdrawalPolicy returns the policy for new withdrawals.
func (s *Settings) WithdrawalPolicy() WithdrawalPolicy {
	return WithdrawalPolicy{s.WithdrawalCurrency, s.FeeRate}
}

// WebhookDeadline returns WebhookDeadlineMillis as a duration.
func (s *Settings) WebhookDeadline() time.Duration {
	return time.Duration(s.WebhookDeadlineMillis) * time.Millisecond
}

// SettingsChanged records a whole new version of the ledger settings. Its stream has no state.
type SettingsChanged struct {
	Settings Settings `json:"settings"`
	Reason   string   `json:"reason"`
}

func (SettingsChanged) Type() string { return "settings.changed" }

func init() {
	registerEvents([]Descriptor{{SettingsChanged{}, SettingsStream, NoKey, Hidden, NoCategory}})
}
