package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
)

// The fee of a withdrawal, of which the channel has a part.
const (
	feeBasisPoints = 100
	feeMin         = 2
)

func (f *fixture) buildSettlementEnv() []string {
	return []string{
		"HONGBAO_CHANNEL_URL=" + f.bank.URL, "HONGBAO_CHANNEL_SECRET=" + f.bank.Secret, "HONGBAO_CHANNEL_TIMEOUT=" + webhookTimeout.String(),
		fmt.Sprint("HONGBAO_FEE_BASIS_POINTS=", feeBasisPoints), fmt.Sprint("HONGBAO_FEE_MIN=", feeMin), "HONGBAO_FEE_CHANNEL_SHARE=4000",
	}
}

func (r *run) runSettlement(ctx context.Context) error {
	return r.runCommand(ctx, "settle", "run", "--early")
}

// runSettlementLoop starts a settlement run every few seconds until ctx ends, and kills half of them early.
func (r *run) runSettlementLoop(ctx context.Context) {
	defer r.bank.setVaryingMode(sandbox.Pay)
	random := rand.New(rand.NewPCG(r.Seed, clientCount+1))
	for sleepContext(ctx, 2*time.Second) {
		r.bank.setVaryingMode(pickRandom(random, sandbox.Modes))
		attemptCtx, kill := context.WithTimeout(ctx, pickRandom(random, []time.Duration{time.Duration(random.Int64N(int64(time.Second / 2))), 10 * time.Second}))
		_ = r.runSettlement(attemptCtx) // the next run resumes what a fault interrupted
		kill()
	}
}

// checkChannel verifies the log's withdrawals against the channel's transfers, and adds each to its user's
// expected balance.
func (r *run) checkChannel(requested map[string][]*op, expectedBalances map[domain.UserID]int64) {
	transfers := map[string]sandbox.Transfer{}
	for _, t := range r.bank.ListTransfers() {
		transfers[t.Number] = t
	}
	for e := range r.log.all {
		switch event := e.payload.(type) {
		case domain.WithdrawalRequested:
			t, ops := transfers[string(event.ID)], requested[opWithdraw+" "+e.Trace]
			if len(ops) == 0 || t.Status != string(domain.WithdrawalIsPaid) {
				continue
			}
			amount := ops[0].amount
			expectedBalances[ops[0].user] -= amount
			// The fee is rounded, so it can exceed the truncated value by 1.
			if fee := amount - t.Amount - max(feeMin, amount*feeBasisPoints/10_000); fee < 0 || fee > 1 || event.Net != t.Amount || event.ChannelFee != t.Fee {
				r.report.recordViolation(checkMoney, "for a withdrawal of %d the channel paid %+v, and the log has %s", amount, t, e.Data)
			}
		case domain.WithdrawalPaid:
			r.matchesChannelStatus(transfers, event.ID, domain.WithdrawalIsPaid)
		case domain.WithdrawalFailed:
			r.matchesChannelStatus(transfers, event.ID, domain.WithdrawalIsFailed)
		}
	}
	for _, t := range r.bank.ListTransfers() {
		if !r.log.isSettled[domain.WithdrawalID(t.Number)] {
			r.report.recordViolation(checkExternalServices, "the channel has %+v, which is neither paid nor failed in the log", t)
		}
	}
}

func (r *run) matchesChannelStatus(transfers map[string]sandbox.Transfer, id domain.WithdrawalID, status domain.WithdrawalStatus) {
	if t := transfers[string(id)]; t.Status != string(status) {
		r.report.recordViolation(checkExternalServices, "%s is %s in the log, and %q at the channel", id, status, t.Status)
	}
}
