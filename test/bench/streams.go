package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

const openStreamCount = 5000

// A subscriptionTarget selects the resources to which the open streams subscribe.
type subscriptionTarget struct {
	name    string
	getPath func(p *loadgen.Packets, i int) string
}

var (
	idleAccountTarget   = subscriptionTarget{"idle users", func(_ *loadgen.Packets, i int) string { return fmt.Sprint("/v1/accounts/idle-", i) }}
	claimedPacketTarget = subscriptionTarget{"the packets", func(p *loadgen.Packets, i int) string { return "/v1/packets/" + p.IDs[i%len(p.IDs)] }}
)

// newStreamScenario returns a scenario that compares the claim rate on packetCount packets with and without open
// streams.
func newStreamScenario(packetCount int, targets ...subscriptionTarget) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		baselineRate, _, err := b.measureRateWithStreams(ctx, packetCount, 0, subscriptionTarget{})
		if err != nil {
			return err
		}
		for _, target := range targets {
			rate, streamedBytes, err := b.measureRateWithStreams(ctx, packetCount, openStreamCount, target)
			if err != nil {
				return err
			}
			b.printRatio(fmt.Sprintf("claims on %d hot, %d streams on %s", packetCount, openStreamCount, target.name), rate, "no streams", baselineRate, 0.8)
			fmt.Printf(rowFormat, "  sent to the streams meanwhile", fmt.Sprintf("%.1f MiB", float64(streamedBytes)/(1<<20)), "", "", "", "")
		}
		return nil
	}
}

// measureRateWithStreams uses a new ledger, so that every rate is measured on an event log of the same size.
func (b *bench) measureRateWithStreams(ctx context.Context, packetCount, streamCount int, target subscriptionTarget) (rate float64, streamedBytes int64, err error) {
	ctx, cleanup := rollback.Begin(ctx)
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	l, node, err := b.startLedgerAndNode(ctx, "--roles", "api")
	if err != nil {
		return 0, 0, err
	}
	sent, err := node.SendPackets(currency, packetCount, domain.MaxCount)
	if err != nil {
		return 0, 0, err
	}
	streamCtx, closeStreams := context.WithCancel(ctx)
	defer closeStreams()
	var received byteCounter
	var openers errgroup.Group
	openers.SetLimit(64)
	for i := range streamCount {
		openers.Go(func() error { return node.openStream(streamCtx, target.getPath(sent, i)+"/events", &received) })
	}
	if err := openers.Wait(); err != nil {
		return 0, 0, err
	}
	var claimCount atomic.Int64
	before := received.Load()
	cpu := readCPU()
	rate, err = b.measureWorkloadRate(ctx, loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(_ int64, r *loadgen.Request) {
		i := claimCount.Add(1)
		sent.AppendClaim(r, sent.IDs[i%int64(packetCount)], i)
	}}, node)
	cpu.printPerSuccess(claimCount.Load())
	streamedBytes = received.Load() - before
	openCount, errOpen := node.sumMetric("hongbao_streams_open")
	if err = errors.Join(err, errOpen); err != nil {
		return 0, 0, err
	}
	if int(openCount) != streamCount {
		return 0, 0, fmt.Errorf("%v of %d streams stayed open", openCount, streamCount)
	}
	closeStreams()
	return rate, streamedBytes, l.verifyLedger(ctx, claimCount.Load())
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// openStream opens a stream and copies it to out until ctx is canceled.
func (p *process) openStream(ctx context.Context, path string, out io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+p.Key)
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // the copy closes it
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(out, response.Body) // a stream that ends early is detected through hongbao_streams_open
		_ = response.Body.Close()
	}()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s returned %s", path, response.Status)
	}
	return nil
}
