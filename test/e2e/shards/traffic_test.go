package shards_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/client"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// A trafficGenerator sends, claims and reads through the Go client. Any error fails the test.
type trafficGenerator struct {
	t       *testing.T
	cluster *testnode.Cluster
	client  *client.Client

	startedRoundCount, paidRoundCount atomic.Int64
	workers                           *errgroup.Group
	workersCtx                        context.Context // canceled by the first error
	stop                              context.CancelFunc
}

func newAPIClient(t *testing.T, urls ...string) *client.Client {
	c, err := client.New(client.Config{URLs: urls, Key: testnode.AdminKey, Patience: testenv.WaitTimeout})
	require.NoError(t, err)
	return c
}

func startTraffic(t *testing.T, cluster *testnode.Cluster, urls ...string) *trafficGenerator {
	tr := &trafficGenerator{t: t, cluster: cluster, client: newAPIClient(t, urls...)}
	tr.workers, tr.workersCtx = errgroup.WithContext(t.Context())
	var loopCtx context.Context
	loopCtx, tr.stop = context.WithCancel(tr.workersCtx)
	for range 2 {
		tr.workers.Go(func() error {
			for loop.SleepContext(loopCtx, 200*time.Millisecond, nil) {
				if err := tr.runRound(tr.workersCtx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	tr.waitForProgress()
	return tr
}

// runRound sends a packet to one winner, and returns when the claim is paid.
func (tr *trafficGenerator) runRound(ctx context.Context) error {
	n := tr.startedRoundCount.Add(1)
	sender, winner := fmt.Sprint("sender", n), fmt.Sprint("winner", n)
	if _, err := tr.client.Deposit(ctx, client.DepositRequest{UserID: sender, Amount: n}); err != nil {
		return err
	}
	packet, err := tr.client.Send(ctx, client.SendRequest{SenderID: sender, Kind: client.Lucky, Amount: n, Count: 1})
	if err != nil {
		return err
	}
	request := client.ClaimRequest{PacketID: packet.ID, UserID: winner}
	if result, err := tr.client.Grab(ctx, request); err != nil || result != client.GrabGo {
		return errors.Join(err, fmt.Errorf("the only grab of %s got %q", packet.ID, result))
	}
	claim, err := tr.client.Claim(ctx, request)
	for err == nil && claim.Status != client.ClaimPaid {
		loop.SleepContext(ctx, 100*time.Millisecond, nil)
		claim, err = tr.client.ClaimOf(ctx, packet.ID, winner)
	}
	if err == nil {
		tr.paidRoundCount.Add(1)
	}
	return err
}

// waitForProgress waits until more rounds are paid than had started before the call.
func (tr *trafficGenerator) waitForProgress() {
	tr.t.Helper()
	startedCount := tr.startedRoundCount.Load()
	testenv.WaitUntil(tr.t, "more claims to be paid", func() bool { return tr.paidRoundCount.Load() > startedCount || tr.workersCtx.Err() != nil })
	if tr.workersCtx.Err() != nil {
		require.NoError(tr.t, tr.workers.Wait())
	}
}

// stopAndVerify stops the traffic. It verifies that consumers receive events from Kafka again, that Redis matches
// the event log, and that each winner was paid once.
func (tr *trafficGenerator) stopAndVerify(consumers ...testnode.Client) {
	t := tr.t
	t.Helper()
	tr.waitForProgress()
	tr.stop()
	workerResult := make(chan error, 1)
	go func() { workerResult <- tr.workers.Wait() }()
	testenv.WaitUntil(t, "the last claims to be paid", func() bool { return len(workerResult) > 0 })
	require.NoError(t, <-workerResult)

	sumBackfilledEvents := func() (sum float64) {
		for _, c := range consumers {
			sum += c.SumMetric("hongbao_bus_refilled_events_total")
		}
		return sum
	}
	testenv.WaitUntil(t, "a round without a backfill from Postgres", func() bool {
		before := sumBackfilledEvents()
		ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
		defer cancel()
		require.NoError(t, tr.runRound(ctx))
		waitForReadModels(t, tr.cluster)
		return sumBackfilledEvents() == before
	})
	require.Contains(t, tr.cluster.RunCommand("replay", "--check").RequireExitCode(0), "Differences: 0.")
	for n := range tr.startedRoundCount.Load() {
		account, err := tr.client.Account(t.Context(), fmt.Sprint("winner", n+1), "")
		require.NoError(t, err)
		require.Equal(t, n+1, account.Available)
	}
}

// waitForReadModels waits until the cursors of every read model are at the heads of the event log.
func waitForReadModels(t *testing.T, c *testnode.Cluster) {
	t.Helper()
	testenv.WaitUntil(t, "the read models to reach the heads of the event log", func() bool {
		// A new client for each attempt discovers the current masters.
		redis, err := redisx.Open(c.Config.RedisURL)
		require.NoError(t, err)
		defer func() { _ = redis.Close() }()
		for _, sink := range (projections.Redis{Client: redis, Namespace: c.Config.Namespace, Store: c.Store}).NewSinks() {
			if cursors, err := sink.ReadCursors(t.Context()); err != nil || !areCursorsAtHeads(t, c, cursors) {
				loop.SleepContext(t.Context(), 200*time.Millisecond, nil)
				return false
			}
		}
		return true
	})
}

func areCursorsAtHeads(t *testing.T, c *testnode.Cluster, cursors map[int]eventstore.Cursor) bool {
	heads, err := c.Store.ReadHeads(t.Context())
	require.NoError(t, err)
	for shard, head := range heads {
		if cursors[shard] != head.Cursor {
			return false
		}
	}
	return true
}
