package chaos

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// varyingMode marks a destination whose mode changes with each settlement run.
const varyingMode sandbox.Mode = "varying"

// destinationModes are the bank's responses to withdrawals, by weight.
var destinationModes = []sandbox.Mode{sandbox.Pay, sandbox.Fail, sandbox.PayThenTimeOut, varyingMode, varyingMode}

// A bank is the mock payment channel. Each withdrawal request has a destination of its own, so a
// transfer can be attributed to its request without trusting the log or the transfer number.
type bank struct {
	*sandbox.Channel

	mu                  sync.Mutex
	varyingDestinations []string
	currentVaryingMode  sandbox.Mode
}

func startBank(ctx context.Context, directory, secret string) (*bank, error) {
	channel, err := sandbox.Start(ctx, filepath.Join(directory, "channel.jsonl"), secret)
	if err != nil {
		return nil, err
	}
	rollback.Push(ctx, "channel", channel.Close)
	return &bank{Channel: channel, currentVaryingMode: sandbox.Pay}, nil
}

func formatDestination(req *request) string { return "account-" + req.key }

// buildWithdrawal returns a withdrawal request with a new key, whose transfer the bank handles in mode.
func (b *bank) buildWithdrawal(random *rand.Rand, user domain.UserID, amount int64, mode sandbox.Mode) request {
	req := buildKeyedRequest(random, opWithdraw, user, amount, formatAccountPath(user)+"/withdrawals", nil)
	destination := formatDestination(&req)
	req.body = object{"amount": amount, "destination": destination}

	b.mu.Lock()
	defer b.mu.Unlock()
	if mode == varyingMode {
		b.varyingDestinations = append(b.varyingDestinations, destination)
		mode = b.currentVaryingMode
	}
	b.SetMode(destination, mode)
	return req
}

func (b *bank) setVaryingMode(mode sandbox.Mode) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.currentVaryingMode = mode
	for _, destination := range b.varyingDestinations {
		b.SetMode(destination, mode)
	}
}

func (b *bank) groupTransfersByDestination() map[string][]sandbox.Transfer {
	transfers := map[string][]sandbox.Transfer{}
	for _, transfer := range b.ListTransfers() {
		transfers[transfer.Destination] = append(transfers[transfer.Destination], transfer)
	}
	return transfers
}

// checkPayments compares the bank's transfers with the responses to withdrawal requests. ops cover the whole
// run, because this check also applies across lost history.
func checkPayments(report *Report, ops []*op, transfersByDestination map[string][]sandbox.Transfer) {
	requested := map[string]bool{}
	for _, o := range ops {
		if o.kind != opWithdraw {
			continue
		}
		destination := formatDestination(&o.request)
		requested[destination] = true
		transfers := transfersByDestination[destination]
		completed := slices.ContainsFunc(transfers, func(t sandbox.Transfer) bool {
			return t.Number == o.result.ID && (t.Status == string(domain.WithdrawalIsPaid) || t.Status == string(domain.WithdrawalIsFailed))
		})
		switch {
		case o.isStoredRejection() && len(transfers) > 0:
			report.recordViolation(checkBank, "%s was rejected, but the bank has %+v", o, transfers)
		case o.isSuccess() && !completed:
			report.recordViolation(checkBank, "%s returned %s, which the bank neither paid nor failed; it has %+v", o, o.result.ID, transfers)
		}
	}
	for destination, transfers := range transfersByDestination {
		switch {
		case !requested[destination]:
			report.recordViolation(checkBank, "no client requested the transfers %+v", transfers)
		case len(transfers) > 1:
			report.recordViolation(checkBank, "one idempotency key has %d transfers: %+v", len(transfers), transfers)
		}
	}
}
