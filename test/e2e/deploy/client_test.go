package deploy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/client"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// must panics, and so fails the test, if err is not nil.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newClient(urls ...string) *client.Client {
	return must(client.New(client.Config{URLs: urls, Key: testnode.AdminKey, Patience: testenv.WaitTimeout}))
}

func collectItems[T any](t *testing.T, list client.List[T]) (items []T) {
	for item, err := range list.All(t.Context()) {
		items = append(items, must(item, err))
	}
	return items
}

func fundAndSend(ctx context.Context, c *client.Client, r client.SendRequest) *client.Packet {
	must(c.Deposit(ctx, client.DepositRequest{UserID: r.SenderID, Amount: r.Amount}))
	return must(c.Send(ctx, r))
}

const webhookSecret = "whsec_dGhpcyBpcyBvbmx5IHRoZSBzZWNyZXQgb2YgYSB0ZXN0"

func TestClient_CallsAgainstNode(t *testing.T) {
	t.Parallel()
	verifier := must(client.NewVerifier("whsec_b2xkIHNlY3JldA==", webhookSecret))
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hook, err := verifier.Verify(r); assert.NoError(t, err) && hook.Type == "payout.notify" && hook.Data.UserID == "banned" {
			client.Reject(w)
		}
	}))
	t.Cleanup(app.Close)
	n := testnode.New(t).StartNode(func(c *server.Config) { c.Webhook = server.Endpoint{URL: app.URL, Secret: webhookSecret} })
	ctx, c := t.Context(), newClient(n.BaseURL+"/")

	t.Run("packets and records", func(t *testing.T) {
		const sender, winner, group = "a/b ?#%2F", "../..", "家/1"
		sendRequest := client.SendRequest{
			SenderID: sender, Kind: client.Lucky, Amount: 66, Count: 1, Message: "hi", Cover: "gold", Metadata: map[string]string{"k": "v"},
			GroupID: group, Recipients: []string{winner, "banned"}, Passphrase: "x", Prize: client.PrizeCoupon, CouponTTLSeconds: 600,
			TTLSeconds: 900, StartsAt: time.Now().Add(-time.Hour),
		}
		id := fundAndSend(ctx, c, sendRequest).ID
		claim := client.ClaimRequest{PacketID: id, UserID: "banned", Passphrase: "x", GroupID: group}
		require.Equal(t, client.GrabGo, must(c.Grab(ctx, claim)))
		require.False(t, must(c.Claim(ctx, claim)).Replayed)
		n.WaitForClaim(id, "banned", "reversed")
		require.True(t, must(c.Claim(ctx, claim)).Replayed)
		require.Equal(t, "app_rejected", must(c.ClaimOf(ctx, id, "banned")).Reason)
		claim.UserID = winner
		must(c.Claim(ctx, claim))
		n.WaitForFinalPacket(id)

		packet := *must(c.Packet(ctx, id))
		require.Equal(t, []any{client.PacketSoldOut, winner, sendRequest.Recipients, sendRequest.Metadata, "gold", true},
			[]any{packet.Status, packet.LuckiestUserID, packet.Recipients, packet.Metadata, packet.Cover, packet.HasPassphrase})
		totals := must(c.Totals(ctx, sender, "", 0))
		require.EqualValues(t, 66, totals.SentAmount)
		require.Equal(t, []client.Packet{packet}, collectItems(t, c.Sent(sender).InYear(totals.Year)))
		require.Empty(t, collectItems(t, c.Sent(sender).InYear(totals.Year-1)))
		require.Equal(t, []client.Packet{packet}, collectItems(t, c.GroupPackets(group).List))
		require.Equal(t, sender, collectItems(t, c.Received(winner).List)[0].SenderID)
		require.Equal(t, collectItems(t, c.Received(winner).List), collectItems(t, c.Inbox(winner).List))
		require.Equal(t, []client.Coupon{*must(c.Coupon(ctx, winner, id))}, collectItems(t, c.Coupons(winner).List))

		stream := must(c.WatchPacket(ctx, id, client.FromNow))
		for update, err := range stream.All() {
			require.Equal(t, packet.Progress, must(update, err).Progress)
		}
		for update, err := range must(c.WatchPacket(ctx, id, stream.LastEventID())).All() {
			require.Failf(t, "the stream continued after the final update", "update %v, error %v", update, err)
		}
	})

	t.Run("an operator's calls", func(t *testing.T) {
		packet := fundAndSend(ctx, c, client.SendRequest{SenderID: "olga", Kind: client.Equal, Amount: 10, Count: 1})
		require.EqualValues(t, 10, must(c.Cancel(ctx, packet.ID, "sent in error")).RefundedAmount)
		require.NoError(t, c.Freeze(ctx, "olga", "fraud"))
		_, err := c.Send(ctx, client.SendRequest{SenderID: "olga", Kind: client.Equal, Amount: 10, Count: 1})
		require.ErrorIs(t, err, client.ErrAccountFrozen)
		require.NoError(t, c.Unfreeze(ctx, "olga", "cleared"))
		require.False(t, must(c.Account(ctx, "olga", "CNY")).Frozen)
		require.Empty(t, collectItems(t, c.StuckWork()))
		require.ErrorContains(t, c.RetryWork(ctx, "payout/"+packet.ID+"/nobody", "stuck"), "not_found")
	})

	t.Run("withdrawals", func(t *testing.T) {
		to := client.Destination{Account: "6222000011112222", HolderName: "王芳"}
		must(c.Deposit(ctx, client.DepositRequest{UserID: "wang", Amount: 1000}))
		w := must(c.Withdraw(ctx, client.WithdrawRequest{UserID: "wang", Amount: 700, Destination: to}))
		require.Equal(t, []any{client.WithdrawalPending, to, int64(700)}, []any{w.Status, w.Destination, w.Net + w.Fee})
		require.Equal(t, []client.Withdrawal{*must(c.Withdrawal(ctx, "wang", w.ID))}, collectItems(t, c.Withdrawals("wang")))
		require.NoError(t, c.SaveDestination(ctx, "wang", to))
		require.Equal(t, &to, must(c.Destination(ctx, "wang")))
		require.NoError(t, c.RemoveDestination(ctx, "wang"))
		_, err := c.Destination(ctx, "wang")
		require.ErrorIs(t, err, client.ErrNotFound)

		line := must(c.Statement("wang", "").Page(ctx, "", 1)).Items[0]
		require.Equal(t, []any{w.ID, int64(-700), int64(300)}, []any{line.WithdrawalID, line.Change, line.Available})
	})

	t.Run("a lost response moves money once", func(t *testing.T) {
		proxy, url, err := faultproxy.StartURL(n.BaseURL)
		require.NoError(t, err)
		defer func() { _ = proxy.Close() }()
		proxy.DropReply([]byte("/deposits"))
		d := must(newClient(url).Deposit(ctx, client.DepositRequest{UserID: "lost", Amount: 5}))
		require.Equal(t, []any{int64(5), true}, []any{d.Available, d.Replayed})
	})
}

func TestClient_SurvivesRollingRestart(t *testing.T) {
	t.Parallel()
	const users = 1200 // more than a batch, and than a page
	cluster, ports := testnode.New(t), testenv.ReservePorts(t, 2)
	startNode := func(i int) *testnode.Node {
		return cluster.StartNode(testnode.WithRoles(server.API), func(c *server.Config) { c.Listen = "127.0.0.1:" + ports[i] })
	}
	nodes := []*testnode.Node{startNode(0), startNode(1)}
	ctx, c := t.Context(), newClient(nodes[0].BaseURL, nodes[1].BaseURL)
	packet := fundAndSend(ctx, c, client.SendRequest{SenderID: "alice", Kind: client.Equal, Amount: users, Count: users})
	stream := must(c.WatchAccount(ctx, "saver", client.FromNow))

	var deposits atomic.Int64
	var restarted atomic.Bool
	var calls errgroup.Group
	calls.Go(func() error {
		for !restarted.Load() {
			if _, err := c.Deposit(ctx, client.DepositRequest{UserID: "saver", Amount: 1}); err != nil {
				return err
			}
			deposits.Add(1)
		}
		return c.Freeze(ctx, "saver", "the end")
	})
	var updateCount int64
	calls.Go(func() error {
		for update, err := range stream.All() {
			if err != nil || update.Type == "account.frozen" {
				return err
			}
			updateCount++
			if update.Available != updateCount {
				return fmt.Errorf("update %d has the balance %d", updateCount, update.Available)
			}
		}
		return nil
	})
	for i := range nodes {
		waitForDeposits := func() {
			before := deposits.Load()
			testenv.WaitUntil(t, "more deposits", func() bool { return deposits.Load() > before+5 })
		}
		waitForDeposits()
		require.NoError(t, nodes[i].Close())
		waitForDeposits()
		nodes[i] = startNode(i)
	}
	restarted.Store(true)
	require.NoError(t, calls.Wait())
	require.Equal(t, deposits.Load(), updateCount)

	claims := make([]client.ClaimRequest, users+1)
	for i := range claims {
		claims[i] = client.ClaimRequest{PacketID: packet.ID, UserID: fmt.Sprint("user", i)}
	}
	claims[0].UserID = "not text \xff"
	results := c.ClaimBatch(ctx, claims)
	require.ErrorIs(t, results[0].Err, client.ErrInvalidRequest)
	listed := collectItems(t, c.Claims(packet.ID))
	require.Len(t, listed, users)
	for i, claim := range listed {
		require.Equal(t, client.BatchResult{Claim: &claim}, results[i+1])
	}

	// No request may exceed the server's body size limit, or valid claims would fail with the others in their
	// request.
	newOversizedClaim := func(size int) client.ClaimRequest {
		return client.ClaimRequest{PacketID: packet.ID, UserID: strings.Repeat("x", size)}
	}
	results = c.ClaimBatch(ctx, []client.ClaimRequest{claims[1], newOversizedClaim(600 << 10), newOversizedClaim(600 << 10), claims[2], newOversizedClaim(1 << 20), claims[3]})
	for i, expected := range []error{nil, client.ErrInvalidRequest, client.ErrInvalidRequest, nil, client.ErrTooLarge, nil} {
		require.ErrorIs(t, results[i].Err, expected, "claim %d", i)
	}
}

func TestClient_ExamplesPass(t *testing.T) {
	t.Parallel()
	n := testnode.New(t).StartNode()
	cmd := exec.Command("go", "test", "-count=1", "-vet=off", "-run=^Example", "-v", "./client")
	cmd.Env = append(os.Environ(), "HONGBAO_TEST_EXAMPLES=1", "HONGBAO_URL="+n.BaseURL, "HONGBAO_API_KEY="+n.Key)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: Example ")
}
