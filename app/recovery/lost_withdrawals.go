package recovery

import (
	"context"
	"maps"
	"slices"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// findLostWithdrawals returns the lost withdrawals that Kafka still has, except those that it shows to have failed,
// oldest first. If visit is not nil, it is called with every lost event.
func (s Sources) findLostWithdrawals(ctx context.Context, visit func(*eventstore.Event) error) ([]commands.LostWithdrawal, error) {
	// After several losses, one id can have a request in each history. A failure applies only to its own request.
	requestKeys := map[domain.Withdrawal]string{}
	hasFailed := map[domain.Withdrawal]bool{}
	err := s.visitLostEvents(ctx, func(e *eventstore.Event) error {
		isRequest := e.Type == domain.WithdrawalRequested{}.Type()
		if isRequest || e.Type == (domain.WithdrawalFailed{}).Type() {
			var withdrawal domain.Withdrawal
			if err := e.DecodeData(&withdrawal); err != nil {
				return err
			}
			if isRequest {
				requestKeys[withdrawal] = e.Key
			} else {
				hasFailed[withdrawal] = true
			}
		}
		if visit == nil {
			return nil
		}
		return visit(e)
	})
	if err != nil {
		return nil, err
	}
	var lost []commands.LostWithdrawal
	isListed := map[domain.WithdrawalID]bool{}
	byTime := func(a, b domain.Withdrawal) int { return a.RequestedAt.Compare(b.RequestedAt) }
	for _, w := range slices.SortedFunc(maps.Keys(requestKeys), byTime) {
		if hasFailed[w] || isListed[w.ID] {
			continue
		}
		isListed[w.ID] = true
		lost = append(lost, commands.LostWithdrawal{
			WithdrawalLost: domain.WithdrawalLost{ID: w.ID, User: w.User, Currency: w.Currency, Amount: w.Amount}, Key: requestKeys[w],
		})
	}
	return lost, nil
}
