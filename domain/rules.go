package domain

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Currency identifies a unit of account, such as CNY or an app's virtual currency.
type Currency string

// Check rejects a code that no Rules can list because of its length or its encoding.
func (c Currency) Check() error { return CheckName("currency", string(c), 16) }

// DefaultCurrency applies to a request that specifies no currency.
const DefaultCurrency Currency = "CNY"

// BenchCurrency is the currency of load tests. It is never sent to an external service, and it cannot be the
// withdrawal currency because it is not an ISO 4217 code.
const BenchCurrency Currency = "BENCH"

// MaxCount is the maximum number of shares in a packet.
const MaxCount = 1_000_000

// Limits are the risk rules of one currency, in minor units.
type Limits struct {
	MaxShare      int64 `yaml:"max_share,omitempty"`      // largest share; default 20,000
	MaxCount      int64 `yaml:"max_count,omitempty"`      // shares in a packet; default and at most 1,000,000
	MaxAmount     int64 `yaml:"max_amount,omitempty"`     // total of a packet; default no limit
	DailySent     int64 `yaml:"daily_sent,omitempty"`     // amount that one user may send per day; default no limit
	DailyReceived int64 `yaml:"daily_received,omitempty"` // amount that one user may win per day; default no limit
	MaxBalance    int64 `yaml:"max_balance,omitempty"`    // available plus pending that cash winnings may reach; default no limit
}

// Rules are the configuration that an operator may change at run time. A packet keeps the rules that were active
// when it was sent.
type Rules struct {
	Currencies    map[Currency]Limits `yaml:"currencies"`     // default: only CNY
	PauseSending  bool                `yaml:"pause_sending"`  // reject new packets
	PauseClaiming bool                `yaml:"pause_claiming"` // reject new claims
}

// DefaultRules returns rules that allow only CNY, with the default limits.
func DefaultRules() Rules {
	return Rules{Currencies: map[Currency]Limits{DefaultCurrency: {}}}
}

var currencyCodePattern = regexp.MustCompile(`^[A-Z][A-Z0-9_]{1,15}$`)

// Validate returns an error for the first invalid rule that it finds.
func (r Rules) Validate() error {
	if len(r.Currencies) == 0 {
		return fmt.Errorf("currencies: list at least one, such as %s", DefaultCurrency)
	}
	for code, limits := range r.Currencies {
		values := []int64{limits.MaxShare, limits.MaxCount, limits.MaxAmount, limits.DailySent, limits.DailyReceived, limits.MaxBalance}
		switch {
		case !currencyCodePattern.MatchString(string(code)):
			return fmt.Errorf("currencies: %q must be 2 to 16 capital letters, digits or underscores", code)
		case slices.Min(values) < 0 || slices.Max(values) > MaxAmount:
			return fmt.Errorf("currencies.%s: limits must be from 0 (the default) to %d", code, int64(MaxAmount))
		case limits.MaxCount > MaxCount:
			return fmt.Errorf("currencies.%s.max_count: at most %d", code, MaxCount)
		}
	}
	return nil
}

// Check rejects a currency that is not in Currencies.
func (r Rules) Check(currency Currency) error {
	if _, ok := r.Currencies[currency]; ok {
		return nil
	}
	var currencyCodes []string
	for _, code := range slices.Sorted(maps.Keys(r.Currencies)) {
		currencyCodes = append(currencyCodes, string(code))
	}
	return ErrInvalid.WithDetailf("currency must be one of %s", strings.Join(currencyCodes, ", "))
}

// CheckReadable rejects a misspelled currency, which would otherwise read as a zero balance. A currency that was
// removed from Currencies stays readable for an account that has held it.
func (r Rules) CheckReadable(currency Currency, account *AccountState) error {
	if account.GetWallet(currency) != (Wallet{Currency: currency}) {
		return nil
	}
	return r.Check(currency)
}

// GetLimits returns the limits of currency with defaults applied. A currency that was removed from Currencies gets
// the defaults, so that its open packets can still be paid.
func (r Rules) GetLimits(currency Currency) Limits {
	limits := r.Currencies[currency]
	return Limits{
		MaxShare:      cmp.Or(limits.MaxShare, 20_000),
		MaxCount:      cmp.Or(limits.MaxCount, MaxCount),
		MaxAmount:     cmp.Or(limits.MaxAmount, MaxAmount),
		DailySent:     cmp.Or(limits.DailySent, MaxAmount),
		DailyReceived: cmp.Or(limits.DailyReceived, MaxAmount),
		MaxBalance:    cmp.Or(limits.MaxBalance, MaxAmount),
	}
}

// A Day is a calendar date in the deployment's time zone, as the number yyyymmdd.
type Day int32

// GetDay returns the date of t in zone.
func GetDay(t time.Time, zone *time.Location) Day {
	y, m, d := t.In(zone).Date()
	return Day(y*10000 + int(m)*100 + d)
}
