package audit

import (
	"cmp"

	"github.com/hongbao-ledger/hongbao/domain"
)

func init() {
	registerRule((*shardState).checkDeposited, eventRule{key: newRequestKey("deposit"), from: Deposits, to: Available},
		func(event *decodedEvent, e *domain.Deposited) {
			event.setSubject(domain.Share{User: e.User, Currency: e.Currency, Amount: e.Amount})
		})
	registerRule((*shardState).checkDebited, eventRule{from: Available, to: Packets}, nil)
	registerRule((*shardState).checkRefunded, eventRule{from: Packets, to: Available},
		func(event *decodedEvent, e *domain.Refunded) { event.reason = string(e.Cause) })
	registerRule((*shardState).checkFrozen, eventRule{key: newOptionalKey("freeze")},
		func(event *decodedEvent, e *domain.Frozen) { event.reason = e.Reason })
	registerRule((*shardState).checkUnfrozen, eventRule{key: newOptionalKey("unfreeze")},
		func(event *decodedEvent, e *domain.Unfrozen) { event.reason = e.Reason })
}

type account struct {
	domain.AccountState
	version int64
}

// getWallet returns the wallet of the event's account in the event's currency, and creates it if necessary.
func (event *decodedEvent) getWallet() *domain.Wallet {
	a := event.account
	for i := range a.Wallets {
		if a.Wallets[i].Currency == event.share.Currency {
			return &a.Wallets[i]
		}
	}
	a.Wallets = append(a.Wallets, domain.Wallet{Currency: event.share.Currency})
	return &a.Wallets[len(a.Wallets)-1]
}

// getWalletForDay is getWallet with the quotas reset if they belong to another day.
func (event *decodedEvent) getWalletForDay(day domain.Day) *domain.Wallet {
	w := event.getWallet()
	if w.Day != day {
		w.Day, w.DaySent, w.DayReceived = day, 0, 0
	}
	return w
}

// postAmount moves the event's amount between the account's balances.
func (a *account) postAmount(event *decodedEvent) *Violation {
	if event.from == noLedgerAccount {
		return nil
	}
	w, amount := event.getWallet(), event.share.Amount
	balances := [ledgerAccountCount]*int64{Available: &w.Available, Pending: &w.Pending, Coupons: &w.Coupons, Withdrawing: &w.Withdrawing, Withdrawn: &w.Withdrawn}
	if from := balances[event.from]; from != nil {
		if *from < amount {
			return newViolationf(RuleAccount, "the event debits %d from %s, whose balance is %d", amount, event.from, *from)
		}
		*from -= amount
	}
	w.PlatformFees += event.platformFee
	w.ChannelFees += event.channelFee
	if to := balances[event.to]; to != nil {
		*to += amount - event.platformFee - event.channelFee
		if *to > domain.MaxAmount {
			return newViolationf(RuleAccount, "the event increases %s above the maximum balance %d", event.to, int64(domain.MaxAmount))
		}
	}
	return nil
}

func (a *account) checkNotFrozen() *Violation {
	if a.Frozen {
		return newViolationf(RuleAccount, "the account is frozen")
	}
	return nil
}

// checkNotReserved rejects a debit that would leave less available than is reserved for lost withdrawals.
func (event *decodedEvent) checkNotReserved() *Violation {
	if w := event.getWallet(); w.Reserved > 0 && w.Available-event.share.Amount < w.Reserved {
		return newViolationf(RuleAccount, "the event debits %d from the available %d, but %d is reserved for lost withdrawals", event.share.Amount, w.Available, w.Reserved)
	}
	return nil
}

func (*shardState) checkDeposited(event *decodedEvent, e *domain.Deposited) *Violation {
	w := event.getWallet()
	w.Deposited += e.Amount
	if expected := w.Available + e.Amount; e.Available != expected {
		return newViolationf(RuleAccount, "available is %d, but the recomputed balance is %d", e.Available, expected)
	}
	return nil
}

func (s *shardState) checkDebited(event *decodedEvent, e *domain.Debited) *Violation {
	w := event.getWalletForDay(e.Day)
	w.DaySent += e.Amount
	w.SentCount++
	w.SentAmount += e.Amount
	s.pendingDebit = e
	return cmp.Or(event.account.checkNotFrozen(), event.checkNotReserved())
}

func (s *shardState) checkRefunded(_ *decodedEvent, e *domain.Refunded) *Violation {
	expectedRefund := s.pendingRefund
	s.pendingRefund = nil
	switch {
	case expectedRefund == nil:
		return newViolationf(RuleTransaction, "the previous event released no amount to refund")
	case *expectedRefund != *e:
		return newViolationf(RuleTransaction, "the previous event requires a refund of %d %q to %q from %s, with the cause %s",
			expectedRefund.Amount, expectedRefund.Currency, expectedRefund.User, expectedRefund.Packet, expectedRefund.Cause)
	}
	return nil
}

func (*shardState) checkFrozen(event *decodedEvent, _ *domain.Frozen) *Violation {
	event.account.Frozen = true
	return nil
}

func (*shardState) checkUnfrozen(event *decodedEvent, _ *domain.Unfrozen) *Violation {
	event.account.Frozen = false
	return nil
}
