package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

// A paidWorkload describes claims by distinct users. The claims are distributed round-robin over
// activePacketCount packets until those are sold out, and then over the next activePacketCount packets.
type paidWorkload struct {
	packetCount, activePacketCount, sharesPerPacket int64
	usesBatchEndpoint                               bool
	hasLongUserIDs                                  bool // 28 characters instead of at most 23
}

var (
	hotWorkload    = paidWorkload{packetCount: 3, activePacketCount: 1, sharesPerPacket: domain.MaxCount}
	spreadWorkload = paidWorkload{packetCount: 1000, activePacketCount: 1000, sharesPerPacket: domain.MaxCount}
)

// chatShareCount is the number of shares in the packets of newSendWorkload.
const chatShareCount = 10

// newChatWorkload returns a workload of ten-share packets that have about claimCount shares in total.
func newChatWorkload(claimCount int64) paidWorkload {
	return paidWorkload{packetCount: max(1, claimCount/chatShareCount), activePacketCount: 1, sharesPerPacket: chatShareCount}
}

func (w paidWorkload) getPacketIndex(claimIndex int64) int64 {
	return claimIndex/(w.activePacketCount*w.sharesPerPacket)*w.activePacketCount + claimIndex%w.activePacketCount
}

// A claimGenerator builds the requests of a paidWorkload, and reads the progress of their payouts.
type claimGenerator struct {
	paidWorkload
	node      *process
	packets   *loadgen.Packets
	sentCount atomic.Int64
	// sampledPaidCount is the number of claims up to and including the last sample that was paid.
	sampledPaidCount int64
}

// newClaimGenerator sends the packets of w through node.
func newClaimGenerator(ctx context.Context, node *process, w paidWorkload) (g *claimGenerator, err error) {
	g = &claimGenerator{paidWorkload: w, node: node}
	if w.sharesPerPacket == chatShareCount {
		return g, g.sendChatPackets(ctx)
	}
	g.packets, err = node.SendPackets(currency, int(w.packetCount), w.sharesPerPacket)
	return g, err
}

// sendChatPackets sends the packets from 1,000 senders. SendPackets would add an account and a deposit per packet.
func (g *claimGenerator) sendChatPackets(ctx context.Context) (err error) {
	if g.packets, err = g.node.SendPackets(currency, 0, chatShareCount); err != nil {
		return err
	}
	senders := make([]string, min(1000, g.packetCount))
	for i := range senders {
		senders[i] = string(g.appendUser(nil, int64(-1-i))) // claimers have non-negative indexes
	}
	if err := fundUsers(g.node, senders); err != nil {
		return err
	}
	sends := collectPacketIDs(newSendWorkload(new(atomic.Int64), senders...), g.packets)
	result := loadgen.Run(ctx, loadgen.Plan{Connections: 64, Requests: g.packetCount}, sends, g.node.Target)
	return errors.Join(ctx.Err(), checkNoFailures(result))
}

// appendUser appends the ID of the user with userIndex. A long ID has a constant 6-character prefix and 22
// pseudorandom characters, so compression can remove little of it.
func (g *claimGenerator) appendUser(buffer []byte, userIndex int64) []byte {
	if !g.hasLongUserIDs {
		return g.packets.AppendUser(buffer, userIndex)
	}
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	random := rand.NewPCG(uint64(userIndex), uint64(userIndex))
	buffer = append(buffer, "oBench"...)
	for range 22 {
		buffer = append(buffer, alphabet[random.Uint64()%uint64(len(alphabet))])
	}
	return buffer
}

func (g *claimGenerator) getPacketID(claimIndex int64) string {
	return g.packets.IDs[g.getPacketIndex(claimIndex)]
}

// runClaims sends claims to nodes until plan ends or the packets are sold out. Each claim consumes one of permits.
func (g *claimGenerator) runClaims(ctx context.Context, plan loadgen.Plan, permits <-chan struct{}, nodes []*process) loadgen.Result {
	workload := loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(_ int64, r *loadgen.Request) {
		<-permits
		claimIndex := g.sentCount.Add(1) - 1
		r.Path = append(append(append(r.Path, "/v1/packets/"...), g.getPacketID(claimIndex)...), "/claims"...)
		r.Body = append(g.appendUser(append(r.Body, `{"user_id":"`...), claimIndex), `"}`...)
	}}
	maxRequestCount := g.packetCount * g.sharesPerPacket
	if g.usesBatchEndpoint {
		plan.Connections = gatewayCount
		maxRequestCount /= batchSize
		var permitsMutex sync.Mutex // prevents a deadlock in which incomplete batches hold all permits
		workload = loadgen.Workload{CountSuccesses: countBatchSuccesses, BuildRequest: func(_ int64, r *loadgen.Request) {
			permitsMutex.Lock()
			for range batchSize {
				<-permits
			}
			permitsMutex.Unlock()
			firstIndex := g.sentCount.Add(batchSize) - batchSize
			appendClaimBatch(r, firstIndex, g.getPacketID, g.appendUser)
		}}
	}
	if plan.Requests == 0 || plan.Requests > maxRequestCount {
		plan.Requests = maxRequestCount
	}
	targets := make([]loadgen.Target, len(nodes))
	for i, node := range nodes {
		targets[i] = node.Target
	}
	return loadgen.Run(ctx, plan, workload, targets...)
}

// sampleInterval is the distance between sampled claims. It is prime, so that the samples cover all packets.
const sampleInterval = 199

// readPaidCount returns how many claims reads show as paid. For hotWorkload's few packets the count is exact.
// Polling thousands of packets would cost more CPU than the claims, so for other workloads it reads the packet of
// every sampleInterval-th claim, in order, and stops at the first whose paid count does not include that claim. A
// read of the claim itself would be served from Postgres until the claim is in Redis. It is not safe for
// concurrent use.
func (g *claimGenerator) readPaidCount() (int64, error) {
	if g.packetCount <= hotWorkload.packetCount {
		_, paidCount, err := g.packets.ReadCounts()
		return paidCount, err
	}
	for sentCount := g.sentCount.Load(); g.sampledPaidCount < sentCount; {
		claimIndex := min(g.sampledPaidCount+sampleInterval, sentCount) - 1
		expectedCount := claimIndex/g.activePacketCount%g.sharesPerPacket + 1
		var packet struct {
			PaidCount int64 `json:"paid_count"`
		}
		if err := g.node.Call("/v1/packets/"+g.getPacketID(claimIndex), nil, &packet); err != nil || packet.PaidCount < expectedCount {
			return g.sampledPaidCount, err
		}
		g.sampledPaidCount = claimIndex + 1
	}
	return g.sampledPaidCount, nil
}

// waitForAllPayouts reads every claimed packet until all claims are paid.
func (g *claimGenerator) waitForAllPayouts(ctx context.Context) error {
	sentCount := g.sentCount.Load()
	claimedPackets := *g.packets
	claimedPackets.IDs = g.packets.IDs[:min(g.packetCount, g.getPacketIndex(sentCount)+g.activePacketCount)]
	return waitForPayouts(ctx, &claimedPackets, sentCount)
}
