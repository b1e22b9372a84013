package chaos

import (
	"maps"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// lostAmounts are the gross amounts of one user's lost withdrawals.
type lostAmounts map[domain.WithdrawalID]int64

func (amounts lostAmounts) sum() (total int64) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}

// groupPayableWithdrawals returns, by user, the lost withdrawals that the relay had published and that had not
// failed. The bank may have paid each of them, and Kafka lets the product know it.
func (l *historyLoss) groupPayableWithdrawals() map[domain.UserID]lostAmounts {
	byUser := map[domain.UserID]lostAmounts{}
	for _, e := range l.events {
		switch payload := e.payload.(type) {
		case domain.WithdrawalRequested:
			if e.Position > l.published[e.Shard].Position {
				continue
			}
			if byUser[payload.User] == nil {
				byUser[payload.User] = lostAmounts{}
			}
			byUser[payload.User][payload.ID] = payload.Amount
		case domain.WithdrawalFailed:
			delete(byUser[payload.User], payload.ID)
		}
	}
	return byUser
}

// withdrawWithNewKeys makes each user with a lost withdrawal request the whole balance under a new key, and then
// the part that is not owed to the lost withdrawals. It checks that no new spending took the owed part.
func (fi *faultInjection) withdrawWithNewKeys(loss *historyLoss) error {
	payable := loss.groupPayableWithdrawals()
	var wholeBalances, remainders []request
	for _, user := range users {
		owed, available := payable[user].sum(), fi.log.getLatestAccountState(user).available
		if owed > 0 && available >= minWithdrawalAmount {
			wholeBalances = append(wholeBalances, fi.bank.buildWithdrawal(fi.random, user, available, sandbox.Pay))
		}
		if owed > 0 && available-owed >= minWithdrawalAmount {
			remainders = append(remainders, fi.bank.buildWithdrawal(fi.random, user, available-owed, sandbox.Pay))
		}
	}
	fi.submitRequests(wholeBalances)
	fi.submitRequests(remainders)
	if err := fi.catchUpLog(); err != nil {
		return err
	}
	for user, amounts := range payable {
		var newEvents []*logEntry
		for _, e := range fi.log.streams[eventstore.FormatAccountStream(user)] {
			if !fi.log.isInherited(e) {
				newEvents = append(newEvents, e)
			}
		}
		checkNewSpending(fi.report, amounts, newEvents)
	}
	return nil
}

// checkNewSpending checks that each send or withdrawal in events, which are an account's events after a loss, leaves
// enough for the lost withdrawals that have not been repeated. Otherwise the bank pays the same money twice.
func checkNewSpending(report *Report, lost lostAmounts, events []*logEntry) {
	unrepeated := maps.Clone(lost)
	for _, e := range events {
		withdrawal, isWithdrawal := e.payload.(domain.WithdrawalRequested)
		_, isSend := e.payload.(domain.Debited)
		state, _ := e.decodeVisibleState()
		if _, isRepeat := unrepeated[withdrawal.ID]; isRepeat {
			delete(unrepeated, withdrawal.ID)
		} else if (isWithdrawal || isSend) && state.Available < unrepeated.sum() {
			report.recordViolation(checkBank, "%s %s leaves %d available, but the bank may have paid the lost withdrawals %v", e.Type, e.Data, state.Available, unrepeated)
		}
	}
}
