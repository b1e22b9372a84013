package domain

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
)

// MaxWithdrawal bounds one withdrawal, so that fees and a batch's sums stay exact.
const MaxWithdrawal = 1_000_000_000_000

// A WithdrawalID is "WD_" and a positive 63-bit number. It is also the transfer number at the channel.
type WithdrawalID string

const withdrawalPrefix = "WD_"

// DeriveWithdrawalID returns the id of the withdrawal with businessKey on shard, so that the same
// request gets the same transfer number after a restore or an import. attempt starts at 0, and
// increases while the id belongs to another withdrawal.
func DeriveWithdrawalID(ledger uuid.UUID, businessKey string, attempt uint32, shard int) WithdrawalID {
	message := binary.BigEndian.AppendUint32(append(ledger[:], businessKey...), attempt)
	sum := sha256.Sum256(message)
	// Bit 62 is always set, which keeps these numbers apart from the time-based ones of schema 1.
	number := 1<<62 | binary.BigEndian.Uint64(sum[:])>>8<<6 | uint64(shard)
	return WithdrawalID(withdrawalPrefix + strconv.FormatUint(number, 10))
}

// Serial returns the numeric part of the id. ok is false if the id is malformed.
func (id WithdrawalID) Serial() (n int64, ok bool) { return ParseSerial(withdrawalPrefix, string(id)) }

// Shard is the shard of the withdrawal and of its user.
func (id WithdrawalID) Shard() int {
	n, _ := id.Serial()
	return int(n % Shards)
}

// GetSerialTime returns the time that a Serial encodes.
func GetSerialTime(serial int64) time.Time {
	return time.UnixMicro(serialEpoch.UnixMicro() + (serial>>16)*1000 + (serial>>6)&1023).UTC()
}

// A WithdrawalPolicy defines the currency and the fee of withdrawals.
type WithdrawalPolicy struct {
	Currency Currency // the only currency that the channel pays
	FeeRate  FeeRate
}

// Withdraw returns the event that subtracts amount from the available balance and fixes its fees. history is
// that of the request's key. If it has a WithdrawalLost, the request must repeat that withdrawal, and may spend
// reserved money.
func (a *Account) Withdraw(history History, id WithdrawalID, currency Currency, amount int64, destination MaskedDestination, policy WithdrawalPolicy, now time.Time) (WithdrawalRequested, error) {
	wallet := a.state.GetWallet(currency)
	lost, repeatsLost := FindEvent[WithdrawalLost](history)
	if repeatsLost {
		wallet.Reserved = 0
	}
	platformFee, channelFee := policy.FeeRate.Split(min(amount, MaxWithdrawal))
	switch {
	case repeatsLost && lost != WithdrawalLost{id, a.user, currency, amount}:
		return WithdrawalRequested{}, ErrKeyReused.WithDetailf("the idempotency key was used for the lost withdrawal %s of %d %s: repeat that request", lost.ID, lost.Amount, lost.Currency)
	case currency != policy.Currency:
		return WithdrawalRequested{}, ErrInvalid.WithDetailf("currency must be %s: no other can be withdrawn", policy.Currency)
	case a.state.Frozen:
		return WithdrawalRequested{}, ErrAccountFrozen
	case amount > wallet.spendable():
		return WithdrawalRequested{}, wallet.newInsufficientFundsError(amount)
	case amount > MaxWithdrawal:
		return WithdrawalRequested{}, ErrLimitExceeded.WithDetailf("amount is more than %d, the maximum for one withdrawal", int64(MaxWithdrawal))
	case amount <= platformFee+channelFee:
		return WithdrawalRequested{}, ErrLimitExceeded.WithDetailf("amount must be more than its fee of %d", platformFee+channelFee)
	}
	return WithdrawalRequested{Rate: policy.FeeRate, RepeatsLost: repeatsLost, Withdrawal: Withdrawal{
		ID: id, User: a.user, Currency: currency, MaskedDestination: destination, RequestedAt: now,
		Amount: amount, Net: amount - platformFee - channelFee, PlatformFee: platformFee, ChannelFee: channelFee,
	}}, nil
}

// Sweep withdraws the winnings of day, limited to the spendable balance. The repeat of a lost sweep withdraws the
// lost amount instead, because the channel may have paid it. ok is false if Withdraw rejects the amount; the
// winnings then stay in the balance.
func (a *Account) Sweep(history History, id WithdrawalID, day Day, winnings int64, destination MaskedDestination, policy WithdrawalPolicy, now time.Time) (event WithdrawalRequested, ok bool) {
	amount := min(winnings, a.state.GetWallet(policy.Currency).spendable(), MaxWithdrawal)
	if lost, isLost := FindEvent[WithdrawalLost](history); isLost {
		amount = lost.Amount
	}
	event, err := a.Withdraw(history, id, policy.Currency, amount, destination, policy, now)
	event.Sweep = day
	return event, err == nil
}

// AwaitsRepeat reports whether history, which is that of a request's key, has a lost withdrawal and no repeat of it.
func (history History) AwaitsRepeat() bool {
	return hasEvent[WithdrawalLost](history) && !hasEvent[WithdrawalRequested](history)
}

// WithdrawalStatus is the lifecycle state of a withdrawal.
type WithdrawalStatus string

// A withdrawal is pending until it is in a batch, and processing until its channel has reported a result.
const (
	WithdrawalIsPending    WithdrawalStatus = "pending"
	WithdrawalIsProcessing WithdrawalStatus = "processing"
	WithdrawalIsPaid       WithdrawalStatus = "paid"
	WithdrawalIsFailed     WithdrawalStatus = "failed"
)

// A WithdrawalState is the read model of a withdrawal.
type WithdrawalState struct {
	Withdrawal
	Status    WithdrawalStatus `json:"status"`
	Batch     BatchID          `json:"batch_id,omitzero"`
	Channel   Channel          `json:"channel,omitzero"`
	Provider  string           `json:"provider,omitzero"`
	Reference string           `json:"reference,omitzero"`
	Reason    string           `json:"reason,omitzero"`
}

// GetWithdrawal returns the state of w. h must be the history of its transfer number.
func (history History) GetWithdrawal(w Withdrawal) WithdrawalState {
	s := WithdrawalState{Withdrawal: w, Status: WithdrawalIsPending}
	if batched, ok := FindEvent[WithdrawalBatched](history); ok {
		s.Status, s.Batch, s.Channel, s.Provider = WithdrawalIsProcessing, batched.Batch, batched.Channel, batched.Provider
	}
	if paid, ok := FindEvent[WithdrawalPaid](history); ok {
		s.Status, s.Reference = WithdrawalIsPaid, paid.Reference
	} else if failed, ok := FindEvent[WithdrawalFailed](history); ok {
		s.Status, s.Reason = WithdrawalIsFailed, failed.Reason
	}
	return s
}

// CheckProvider rejects an open withdrawal whose batch is bound to another provider than that of
// settings. That provider would not know the transfer number, and would pay it again.
func (s *WithdrawalState) CheckProvider(settings *Settings) error {
	provider := cmp.Or(s.Provider, settings.FirstProvider)
	if s.Status != WithdrawalIsProcessing || provider == settings.Provider {
		return nil
	}
	return fmt.Errorf(`batch %s is bound to provider %q, but the ledger's provider is %q: set --channel-url back to the batch's provider. `+
		`If that provider has a new address, then change to it with "hongbao settings apply --same-provider"`, s.Batch, provider, settings.Provider)
}

// SubmitWithdrawal records that the HTTP channel is about to be called. The event is nil if the submission is
// already recorded, in which case the channel may have been called before.
func SubmitWithdrawal(history History) (Event, error) {
	batched, ok := FindEvent[WithdrawalBatched](history)
	switch {
	case !ok, batched.Channel != ChannelHTTP:
		return nil, ErrWrongChannel
	case hasEvent[WithdrawalSubmitted](history):
		return nil, nil
	}
	return WithdrawalSubmitted{batched.Withdrawal, batched.Batch}, nil
}

// A TransferResult is a channel's final result for a transfer.
type TransferResult struct {
	Channel Channel
	Paid    bool
	Detail  string // the channel's reference if Paid, otherwise the failure reason
}

// The errors that reject a TransferResult.
var (
	ErrWrongChannel       = errors.New("the withdrawal is not in a batch of this channel")
	ErrConflictingOutcome = errors.New("the event log contains the opposite outcome")
)

// SettleWithdrawal ends a withdrawal with result. The event is nil if the same outcome is already recorded.
func SettleWithdrawal(history History, result TransferResult) (Event, error) {
	batched, ok := FindEvent[WithdrawalBatched](history)
	paid, failed := hasEvent[WithdrawalPaid](history), hasEvent[WithdrawalFailed](history)
	switch {
	case !ok, batched.Channel != result.Channel:
		return nil, ErrWrongChannel
	case paid && result.Paid, failed && !result.Paid:
		return nil, nil
	case paid, failed:
		return nil, ErrConflictingOutcome
	case result.Paid:
		return WithdrawalPaid{batched.Withdrawal, batched.Batch, result.Detail}, nil
	}
	return WithdrawalFailed{batched.Withdrawal, batched.Batch, cmp.Or(result.Detail, "the channel gave no reason")}, nil
}
