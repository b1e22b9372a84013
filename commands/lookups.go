package commands

import (
	"maps"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// lookups hold the data that one transaction has read in addition to streams and keys. They are never cached,
// because another node can store a rejection without advancing the shard's head.
type lookups struct {
	// rejections has an entry for each key that was looked up; it is nil if there is no rejection.
	rejections map[string]*eventstore.Rejection
	// withdrawalKeys has the business key that owns each candidate id, in the log or in this batch.
	withdrawalKeys map[domain.WithdrawalID]string
}

func newLookups() lookups {
	return lookups{map[string]*eventstore.Rejection{}, map[domain.WithdrawalID]string{}}
}

func (l *lookups) reset() {
	clear(l.rejections)
	clear(l.withdrawalKeys)
}

// addMissing adds to load what batch needs and this transaction has not read yet.
func (l *lookups) addMissing(load *eventstore.Load, batch []*command, store *eventstore.Store) {
	for _, c := range batch {
		if c.hasExplicitKey() {
			if _, known := l.rejections[c.key]; !known {
				l.rejections[c.key] = nil
				load.Rejections = append(load.Rejections, c.key)
			}
		}
		if c.needsWithdrawalID && c.key != "" {
			c.withdrawalID = l.reserveWithdrawalID(load, c, store.LedgerID())
		}
	}
}

// reserveWithdrawalID returns the first candidate id that no other key is known to own. If that
// candidate has not been looked up, it is added to load, and the result is provisional.
func (l *lookups) reserveWithdrawalID(load *eventstore.Load, c *command, ledger uuid.UUID) domain.WithdrawalID {
	for attempt := uint32(0); ; attempt++ {
		id := domain.DeriveWithdrawalID(ledger, c.key, attempt, c.shard)
		if _, known := l.withdrawalKeys[id]; !known {
			l.withdrawalKeys[id] = c.key
			load.Withdrawals = append(load.Withdrawals, id)
		}
		if l.withdrawalKeys[id] == c.key {
			return id
		}
	}
}

// addResults stores the results of a load that ran under the shards' locks.
func (l *lookups) addResults(load *eventstore.Load) {
	maps.Copy(l.rejections, load.RejectionByKey)
	for id, request := range load.WithdrawalByID {
		l.withdrawalKeys[id] = request.Key
	}
}
