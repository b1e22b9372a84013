package audit

import (
	"fmt"
	"maps"
	"math/big"
	"math/bits"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A LedgerAccount is an account of the double-entry journal, such as all users' available balances.
type LedgerAccount uint8

// All money originates in Deposits, and is in exactly one of the other ledger accounts.
const (
	noLedgerAccount LedgerAccount = iota
	Deposits
	Available   // in accounts, free to spend
	Packets     // unclaimed, or claimed and not yet deducted
	InFlight    // between a packet and an account
	Pending     // in accounts, with the payout still running
	Coupons     // in accounts, as unspent coupons
	Redeemed    // redeemed coupons
	Withdrawing // requested, and neither paid nor failed
	Withdrawn   // paid out, after fees
	PlatformFees
	ChannelFees
	ledgerAccountCount
)

var ledgerAccountNames = [ledgerAccountCount]string{
	"", "deposits", "available", "packets", "in_flight", "pending", "coupons", "redeemed", "withdrawing", "withdrawn", "platform_fees", "channel_fees",
}

func (ledgerAccount LedgerAccount) String() string { return ledgerAccountNames[ledgerAccount] }

// MarshalText returns the ledger account's name.
func (ledgerAccount LedgerAccount) MarshalText() ([]byte, error) {
	return []byte(ledgerAccount.String()), nil
}

// An int128 accumulates balances: each fits in 53 bits, but the sum of many can overflow 64.
type int128 struct {
	high int64
	low  uint64
}

func (s *int128) add(n int64) {
	low, carry := bits.Add64(s.low, uint64(n), 0)
	s.high += n>>63 + int64(carry)
	s.low = low
}

func (s int128) toBigInt() *big.Int {
	n := big.NewInt(s.high)
	return n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(s.low))
}

type (
	ledgerSums     [ledgerAccountCount]int128
	sumsByCurrency map[domain.Currency]*ledgerSums
)

func (t sumsByCurrency) getOrCreate(currency domain.Currency) *ledgerSums {
	if t[currency] == nil {
		t[currency] = new(ledgerSums)
	}
	return t[currency]
}

// A journal posts each amount twice, out of one ledger account and into another, and aggregates by day.
type journal struct {
	zone *time.Location // if nil, all events are aggregated as one day
	days map[string]*dailyTurnover

	currentDay *dailyTurnover
	start, end time.Time // the interval in which currentDay is known to apply
}

type dailyTurnover struct{ in, out sumsByCurrency }

func newJournal(zone *time.Location) *journal {
	return &journal{zone: zone, days: map[string]*dailyTurnover{}}
}

func (b *journal) postEvent(event *decodedEvent) {
	if event.from == noLedgerAccount {
		return
	}
	if b.currentDay == nil || b.zone != nil && (event.At.Before(b.start) || !event.At.Before(b.end)) {
		b.selectDay(event.At)
	}
	out := b.currentDay.out
	if event.from == Deposits { // Deposits increases together with the ledger account that it funds
		out = b.currentDay.in
	}
	out.getOrCreate(event.share.Currency)[event.from].add(event.share.Amount)
	in := b.currentDay.in.getOrCreate(event.share.Currency)
	in[event.to].add(event.share.Amount - event.platformFee - event.channelFee)
	in[PlatformFees].add(event.platformFee)
	in[ChannelFees].add(event.channelFee)
}

func (b *journal) selectDay(at time.Time) {
	var date string
	if b.zone != nil {
		// In every zone a day starts on a whole minute, even if daylight saving skips midnight.
		date = at.In(b.zone).Format(time.DateOnly)
		b.start = at.Truncate(time.Minute)
		b.end = b.start.Add(time.Minute)
	}
	if b.days[date] == nil {
		b.days[date] = &dailyTurnover{sumsByCurrency{}, sumsByCurrency{}}
	}
	b.currentDay = b.days[date]
}

// A Row is one ledger account on one day. Closing is Opening + In - Out.
type Row struct {
	Date          string          `json:"date"`
	Currency      domain.Currency `json:"currency"`
	LedgerAccount LedgerAccount   `json:"holding"`
	Opening       *big.Int        `json:"opening"`
	In            *big.Int        `json:"in"`
	Out           *big.Int        `json:"out"`
	Closing       *big.Int        `json:"closing"`
}

// ComputeTrialBalance returns the rows of each date from first to last, with days in Options.Zone. On every day, Opening
// and Closing of Deposits equal the sums over the other ledger accounts.
func (r *Report) ComputeTrialBalance(first, last time.Time) []Row {
	var dates []string
	y, m, d := first.Date()
	for day := time.Date(y, m, d, 0, 0, 0, 0, time.UTC); day.Format(time.DateOnly) <= last.Format(time.DateOnly) && day.Year() <= 9999; day = day.AddDate(0, 0, 1) {
		dates = append(dates, day.Format(time.DateOnly))
	}
	return r.journal.computeRows(dates)
}

// computeRows returns the rows of dates, which must be consecutive.
func (b *journal) computeRows(dates []string) (rows []Row) {
	balances := map[domain.Currency]*[ledgerAccountCount]big.Int{}
	for _, day := range b.days {
		for currency := range day.in {
			balances[currency] = new([ledgerAccountCount]big.Int)
		}
	}
	currencies := slices.Sorted(maps.Keys(balances))
	applyDay := func(date string) (rows []Row) {
		day := b.days[date]
		if day == nil {
			day = &dailyTurnover{sumsByCurrency{}, sumsByCurrency{}}
		}
		for _, currency := range currencies {
			for ledgerAccount := Deposits; ledgerAccount < ledgerAccountCount; ledgerAccount++ {
				balance, in, out := &balances[currency][ledgerAccount], day.in.getOrCreate(currency)[ledgerAccount].toBigInt(), day.out.getOrCreate(currency)[ledgerAccount].toBigInt()
				opening := new(big.Int).Set(balance)
				balance.Sub(balance.Add(balance, in), out)
				rows = append(rows, Row{date, currency, ledgerAccount, opening, in, out, new(big.Int).Set(balance)})
			}
		}
		return rows
	}
	for date := range b.days {
		if len(dates) > 0 && date < dates[0] {
			applyDay(date)
		}
	}
	for _, date := range dates {
		rows = append(rows, applyDay(date)...)
	}
	return rows
}

// A Total is the balance of one ledger account in one currency.
type Total struct {
	Currency      domain.Currency `json:"currency"`
	LedgerAccount LedgerAccount   `json:"holding"`
	Amount        *big.Int        `json:"amount"`
}

// reconcileBalances compares the journal, which balances by construction, with the final states of accounts,
// packets and payouts.
func (b *journal) reconcileBalances(stateTotals sumsByCurrency) (balanceTotals []Total, violation *Violation) {
	const afterAll = "the end" // sorts after every date
	for _, row := range b.computeRows([]string{afterAll}) {
		if found := stateTotals.getOrCreate(row.Currency)[row.LedgerAccount].toBigInt(); found.Cmp(row.Closing) != 0 {
			return nil, &Violation{Rule: RuleConservation, Detail: fmt.Sprintf("%s %q was posted to %s, but the final states sum to %s", row.Closing, row.Currency, row.LedgerAccount, found)}
		}
		balanceTotals = append(balanceTotals, Total{row.Currency, row.LedgerAccount, row.Closing})
	}
	return balanceTotals, nil
}
