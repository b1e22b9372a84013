package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// The workload is a few gateways that send large batches. Their combined claims fit in one committer's queue.
const gatewayCount, batchSize = 16, 500

func runBatchClaims(ctx context.Context, b *bench) error {
	_, err := b.runBatchesOnNewLedger(ctx, 6)
	return err
}

// runBatchesOnNewLedger prints and returns the rate of claims in batches. target is a multiple of the lua rate.
func (b *bench) runBatchesOnNewLedger(ctx context.Context, target float64) (rate float64, err error) {
	ctx, cleanup := rollback.Begin(ctx)
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline, "--roles", "api")
	if err != nil {
		return 0, err
	}
	cpu := readCPU()
	rate, acknowledgedCount, err := b.measureBatchRate(ctx, node)
	if err != nil {
		return 0, err
	}
	b.printBaselineRatio(fmt.Sprintf("claims in batches of %d, 1 hot, --roles api", batchSize), rate, luaBaseline, target)
	cpu.printPerSuccess(acknowledgedCount)
	return rate, l.verifyLedger(ctx, acknowledgedCount)
}

func countBatchSuccesses(_ int, body []byte) int64 {
	return int64(bytes.Count(body, []byte(`{"status":201,`)))
}

// appendClaimBatch makes r a request for batchSize claims, with consecutive indexes from firstIndex.
func appendClaimBatch(r *loadgen.Request, firstIndex int64, getPacketID func(claimIndex int64) string, appendUser func([]byte, int64) []byte) {
	r.Path = append(r.Path, "/v1/claims/batch"...)
	r.Body = append(r.Body, `{"claims":[`...)
	for claimIndex := firstIndex; claimIndex < firstIndex+batchSize; claimIndex++ {
		r.Body = append(append(r.Body, `{"packet_id":"`...), getPacketID(claimIndex)...)
		r.Body = append(appendUser(append(r.Body, `","user_id":"`...), claimIndex), `"},`...)
	}
	r.Body = append(r.Body[:len(r.Body)-1], "]}"...)
}

func (b *bench) measureBatchRate(ctx context.Context, node *process) (rate float64, acknowledgedCount int64, err error) {
	rate, err = b.measureMedianRate(func(plan loadgen.Plan) (loadgen.Result, error) {
		packets, err := node.SendPackets(currency, 4, domain.MaxCount)
		if err != nil {
			return loadgen.Result{}, err
		}
		plan.Connections = gatewayCount
		plan.Requests = int64(len(packets.IDs)) * domain.MaxCount / batchSize
		getPacketID := func(claimIndex int64) string { return packets.IDs[claimIndex/domain.MaxCount] }
		result := loadgen.Run(ctx, plan, loadgen.Workload{CountSuccesses: countBatchSuccesses, BuildRequest: func(i int64, r *loadgen.Request) {
			appendClaimBatch(r, i*batchSize, getPacketID, packets.AppendUser)
		}}, node.Target)
		acknowledgedCount += result.Successes
		return result, nil
	})
	return rate, acknowledgedCount, err
}

// newSendWorkload returns a workload in which senders, in rotation, send a packet to the group that has the
// sender's name.
func newSendWorkload(keyCounter *atomic.Int64, senders ...string) loadgen.Workload {
	return loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *loadgen.Request) {
		sender := senders[i%int64(len(senders))]
		r.Path = append(r.Path, "/v1/packets"...)
		r.IdempotencyKey = strconv.AppendInt(r.IdempotencyKey, keyCounter.Add(1), 10)
		r.Body = fmt.Appendf(r.Body, `{"sender_id":%q,"group_id":%q,"kind":"lucky","amount":1000,"count":10,"message":"恭喜发财"}`, sender, sender)
	}}
}

// senderBalance exceeds the amount that any run spends.
const senderBalance = 1 << 40

func fundSenders(node *process) ([]string, error) {
	senders := make([]string, rowlockSpreadBaseline.packetCount)
	for i := range senders {
		senders[i] = fmt.Sprint("sender-", i)
	}
	return senders, fundUsers(node, senders)
}

func fundUsers(node *process, users []string) error {
	var deposits errgroup.Group
	deposits.SetLimit(64)
	for _, user := range users {
		deposits.Go(func() error { return node.DepositFunds(user, currency, senderBalance) })
	}
	return deposits.Wait()
}

func runSends(ctx context.Context, b *bench) error {
	l, node, err := b.measureBaselineAndStartNode(ctx, rowlockSpreadBaseline, "--roles", "api")
	if err != nil {
		return err
	}
	senders, err := fundSenders(node)
	if err != nil {
		return err
	}
	var keyCounter atomic.Int64
	cpu := readCPU()
	rate, err := b.measureWorkloadRate(ctx, newSendWorkload(&keyCounter, senders...), node)
	if err != nil {
		return err
	}
	b.printBaselineRatio("packets sent to groups, --roles api", rate, rowlockSpreadBaseline, 2)
	cpu.printPerSuccess(keyCounter.Load())
	return l.verifyLedger(ctx, 0)
}
