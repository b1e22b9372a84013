package domain

import (
	"slices"
	"time"
)

// A Wallet holds a user's balances in one currency.
type Wallet struct {
	Currency  Currency `json:"currency"`
	Available int64    `json:"available,omitzero"`
	Pending   int64    `json:"pending,omitzero"` // credited by payouts that have not finished
	Coupons   int64    `json:"coupons,omitzero"` // face value of unspent coupons
	// Reserved is the total of the lost withdrawals that have not been repeated: see WithdrawalLost. It is not
	// subtracted from Available, and exceeds it if the deposits were lost too.
	Reserved int64 `json:"reserved,omitzero"`

	Withdrawing  int64 `json:"withdrawing,omitzero"`   // gross amount of withdrawals that have no result yet
	Withdrawn    int64 `json:"withdrawn,omitzero"`     // net amount of paid withdrawals
	PlatformFees int64 `json:"platform_fees,omitzero"` // of paid withdrawals
	ChannelFees  int64 `json:"channel_fees,omitzero"`  // of paid withdrawals

	// Totals since the account's first event.
	Deposited      int64 `json:"deposited,omitzero"`
	SentCount      int64 `json:"sent_count,omitzero"`
	SentAmount     int64 `json:"sent_amount,omitzero"`
	ReceivedCount  int64 `json:"received_count,omitzero"`
	ReceivedAmount int64 `json:"received_amount,omitzero"`

	// Quotas used on Day.
	Day         Day   `json:"day,omitzero"`
	DaySent     int64 `json:"day_sent,omitzero"`
	DayReceived int64 `json:"day_received,omitzero"`
}

// remainingCapacity returns how much the wallet may still receive. No balance can exceed the total of deposits and
// winnings, so limiting that total keeps every balance within MaxAmount, and a refund never has to be rejected.
func (wallet Wallet) remainingCapacity() int64 {
	return MaxAmount - wallet.Deposited - wallet.ReceivedAmount - wallet.Pending
}

// spendable returns the part of Available that is not reserved.
func (wallet Wallet) spendable() int64 { return max(0, wallet.Available-wallet.Reserved) }

// newInsufficientFundsError returns the rejection of an amount above spendable.
func (wallet Wallet) newInsufficientFundsError(amount int64) error {
	if wallet.Reserved == 0 {
		return ErrInsufficientFunds.WithDetailf("amount %d is more than the available %d", amount, wallet.Available)
	}
	return ErrInsufficientFunds.WithDetailf("amount %d is more than the available %d minus the %d reserved for withdrawals that were lost in a restore or failover and may have been paid",
		amount, wallet.Available, wallet.Reserved)
}

// withQuotaDay returns the wallet with its quotas reset if day is after Day. Day never decreases, because nodes
// with different time zones would otherwise reset the quotas alternately.
func (wallet Wallet) withQuotaDay(day Day) Wallet {
	if day > wallet.Day {
		wallet.Day, wallet.DaySent, wallet.DayReceived = day, 0, 0
	}
	return wallet
}

// AccountState is the complete state of an account. The zero value is an account without events.
type AccountState struct {
	Frozen  bool     `json:"frozen,omitzero"`
	Wallets []Wallet `json:"wallets,omitzero"`
}

// GetWallet returns a copy of the wallet for currency, or an empty wallet if there is none.
func (s *AccountState) GetWallet(currency Currency) Wallet {
	for _, wallet := range s.Wallets {
		if wallet.Currency == currency {
			return wallet
		}
	}
	return Wallet{Currency: currency}
}

// An Account is the aggregate that validates a user's deposits, packets, payouts and withdrawals.
type Account struct {
	user  UserID
	state AccountState
}

// NewAccount returns user's account in state.
func NewAccount(user UserID, state AccountState) *Account { return &Account{user, state} }

// State returns the current state. The caller must not modify it.
func (a *Account) State() *AccountState { return &a.state }

// Deposit returns the event that adds amount to the available balance.
func (a *Account) Deposit(currency Currency, amount int64, rules Rules) (Deposited, error) {
	if err := rules.Check(currency); err != nil {
		return Deposited{}, err
	}
	wallet := a.state.GetWallet(currency)
	if amount > wallet.remainingCapacity() {
		return Deposited{}, ErrLimitExceeded.WithDetailf("amount would increase the account's total deposits and winnings above %d", int64(MaxAmount))
	}
	return Deposited{User: a.user, Currency: currency, Amount: amount, Available: wallet.Available + amount}, nil
}

// SendPacketParams are the inputs of Account.Send.
type SendPacketParams struct {
	Spec       PacketSpec
	Passphrase string
	Secret     Secret
}

// Send returns the events that debit the account and create a packet.
func (a *Account) Send(params SendPacketParams, rules Rules, now time.Time, today Day) (Debited, PacketSent, error) {
	spec := params.Spec
	wallet := a.state.GetWallet(spec.Currency).withQuotaDay(today)
	if err := a.checkSend(spec, wallet, rules, now); err != nil {
		return Debited{}, PacketSent{}, err
	}
	sent := PacketSent{
		Packet:     NewPacketID(a.user.Shard(), now),
		PacketSpec: spec,
		MaxShare:   rules.GetLimits(spec.Currency).MaxShare,
		CreatedAt:  now,
		SeedHash:   params.Secret.Seed().Hash(),
	}
	sent.ExpiresAt = sent.OpensAt().Add(time.Duration(spec.TTLSeconds) * time.Second)
	if params.Passphrase != "" {
		sent.Passphrase = params.Secret.Digest(params.Passphrase)
	}
	return Debited{Share{sent.Packet, a.user, spec.Currency, spec.Amount}, wallet.Day}, sent, nil
}

func (a *Account) checkSend(spec PacketSpec, wallet Wallet, rules Rules, now time.Time) error {
	if err := rules.Check(spec.Currency); err != nil {
		return err
	}
	limits := rules.GetLimits(spec.Currency)
	if err := spec.checkLimits(limits, now); err != nil {
		return err
	}
	switch {
	case a.state.Frozen:
		return ErrAccountFrozen
	case spec.Amount > wallet.spendable():
		return wallet.newInsufficientFundsError(spec.Amount)
	case spec.Amount > limits.DailySent-wallet.DaySent:
		return ErrLimitExceeded.WithDetailf("amount would increase today's sent total above the daily_sent limit of %d", limits.DailySent)
	case spec.Amount > MaxAmount-wallet.SentAmount: // refunds can be sent again, so remainingCapacity does not bound SentAmount
		return ErrLimitExceeded.WithDetailf("amount would increase the account's sent total above %d", int64(MaxAmount))
	}
	return nil
}

// NewFreezeEvent returns the event that freezes or unfreezes user's account.
func NewFreezeEvent(user UserID, frozen bool, reason string) Event {
	if frozen {
		return Frozen{user, reason}
	}
	return Unfrozen{user, reason}
}

// An accountEvent is an event that changes the state of an account.
type accountEvent interface{ applyTo(*Account) }

// Apply updates the account's state with event.
func (a *Account) Apply(event Event) {
	if e, ok := event.(accountEvent); ok {
		e.applyTo(a)
	}
}

func (a *Account) getOrCreateWallet(currency Currency) *Wallet {
	i := slices.IndexFunc(a.state.Wallets, func(wallet Wallet) bool { return wallet.Currency == currency })
	if i < 0 {
		i = len(a.state.Wallets)
		a.state.Wallets = append(a.state.Wallets, Wallet{Currency: currency})
	}
	return &a.state.Wallets[i]
}
