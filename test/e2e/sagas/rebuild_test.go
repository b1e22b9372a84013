package sagas_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func ignoreProgress(_, _ int64) {}

func listDifferences(t *testing.T, n *testnode.Node, progress projections.Progress) (found []string, report *projections.CheckResult) {
	t.Helper()
	report, err := n.Redis.Check(t.Context(), n.Store, projections.Models, progress, func(d projections.Difference) error {
		found = append(found, strings.TrimSpace(d.Kind+" "+d.Key[strings.Index(d.Key, "}:")+2:]+" "+d.Field))
		return nil
	})
	require.NoError(t, err)
	return found, report
}

func waitUntilApplied(t *testing.T, n *testnode.Node) {
	t.Helper()
	testenv.WaitUntil(t, "the read models to catch up", func() bool {
		report, err := n.Redis.Check(context.Background(), n.Store, projections.Models, ignoreProgress, func(projections.Difference) error { return nil })
		return err == nil && report.Behind == 0
	})
}

func claimAndWaitForPayout(n *testnode.Node, packet string, users ...string) {
	for _, user := range users {
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, user))
	}
	for _, user := range users {
		n.WaitForClaim(packet, user, "paid")
	}
}

func TestCheck_ReportsExactDifferences(t *testing.T) {
	t.Parallel()
	c, ctx := testnode.New(t), t.Context()
	n := c.StartNode()
	c.AdvanceClock(-2 * projections.Retention)
	old := n.SendPacket("old-sender", "equal", 100, 1)
	claimAndWaitForPayout(n, old, "old-winner")
	n.WaitForFinalPacket(old)
	c.AdvanceClock(2 * projections.Retention)
	done, open, lost := n.SendPacket("s1", "equal", 100, 1), n.SendPacket("s2", "lucky", 900, 9), n.SendPacket("s3", "lucky", 900, 9)
	claimAndWaitForPayout(n, done, "ann")
	claimAndWaitForPayout(n, open, "bob", "cy", "小明")
	claimAndWaitForPayout(n, lost, "ann", "dee")
	n.RequireStatus(http.StatusOK, n.Post("/v1/packets/"+open+"/grabs", testnode.M{"user_id": "grabber"}))
	waitUntilApplied(t, n)

	found, report := listDifferences(t, n, ignoreProgress)
	require.Empty(t, found, "neither what has expired nor a ticket is a difference")
	require.EqualValues(t, 8+3*2+6*2, report.Values, "accounts, packets' two fields, and claims by user and by draw")

	// The cursors are read by the time of the first report, so Redis moves on under the check.
	var once sync.Once
	found, _ = listDifferences(t, n, func(_, _ int64) {
		once.Do(func() {
			claimAndWaitForPayout(n, open, "ann", "newcomer")
			n.SendPacket("bob", "equal", 5, 5)
			waitUntilApplied(t, n)
		})
	})
	require.Empty(t, found, "what is applied during the check is no difference")

	api := c.StartNode(testnode.WithRoles(server.API))
	require.NoError(t, n.Close())
	api.DepositFunds("s1", 1)
	found, report = listDifferences(t, api, ignoreProgress)
	require.Empty(t, found, "lag is no difference")
	require.EqualValues(t, 1, report.Behind)

	account := func(user domain.UserID) string {
		return fmt.Sprintf("%s:accounts:0:{%d}:a:%s", n.Redis.KeyPrefix(), user.Shard(), user)
	}
	packet := func(letter, id string) string {
		return fmt.Sprintf("%s:packets:0:{%d}:%s:%s", n.Redis.KeyPrefix(), domain.PacketID(id).Shard(), letter, id)
	}
	_, err := api.Redis.Client.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Set(ctx, account("ann"), "{}", redis.KeepTTL)
		p.Del(ctx, account("bob"), account("dee"), packet("d", lost))
		p.LPush(ctx, account("dee"), "x")
		p.Set(ctx, account("nobody"), "{}", 0)
		p.Set(ctx, account("old-winner"), "{}", 0)
		p.Persist(ctx, packet("p", done))
		p.Expire(ctx, packet("c", lost), time.Hour)
		p.HSet(ctx, packet("p", open), "stock", "{}")
		p.HSet(ctx, packet("c", open), "intruder", "{}")
		p.HDel(ctx, packet("c", open), "小明")
		p.Set(ctx, strings.TrimSuffix(account("cy"), "a:cy")+"cursor", "1:"+strings.Repeat("ab", 32), 0)
		return nil
	})
	require.NoError(t, err)
	found, _ = listDifferences(t, api, ignoreProgress)
	require.ElementsMatch(t, []string{
		"wrong a:ann", "missing a:bob", "wrong a:dee", "extra a:nobody", "extra a:old-winner", "missing d:" + lost,
		"wrong_expiry p:" + done, "wrong_expiry c:" + lost, "wrong p:" + open + " stock",
		"extra c:" + open + " intruder", "missing c:" + open + " 小明", "stray_cursor cursor",
	}, found)

	// A generation that was begun on another history is not built upon.
	require.NoError(t, api.Redis.Client.MSet(ctx,
		strings.Replace(account("nobody"), ":0:", ":1:", 1), "{}",
		strings.Replace(strings.TrimSuffix(account("nobody"), "a:nobody"), ":0:", ":1:", 1)+"cursor", "1:"+strings.Repeat("ab", 32)).Err())
	_, err = api.Redis.Rebuild(ctx, api.Store, projections.Models, ignoreProgress)
	require.NoError(t, err)
	found, report = listDifferences(t, api, ignoreProgress)
	require.Empty(t, found)
	require.Zero(t, report.Behind)
}

func TestRebuild_ResumesOnClusterAndLeavesOneGeneration(t *testing.T) {
	t.Parallel()
	c, ctx := testnode.New(t), t.Context()
	c.Config.RedisURL = testenv.StartRedisCluster(t)
	n := c.StartNode()
	for i := range 40 {
		n.DepositFunds(fmt.Sprint("user", i), 1)
	}
	packet := n.SendPacket("sender", "lucky", 900, 9)
	claimAndWaitForPayout(n, packet, "ann", "bob")
	waitUntilApplied(t, n)

	interruptedCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := n.Redis.Rebuild(interruptedCtx, n.Store, projections.Models, func(read, _ int64) {
		if read > 0 {
			cancel()
		}
	})
	require.Error(t, err)
	report, err := n.Redis.Rebuild(ctx, n.Store, projections.Models, ignoreProgress)
	require.NoError(t, err)
	require.Equal(t, map[string]int64{"accounts": 1, "packets": 1}, report.Generations)
	require.Positive(t, report.Resumed)
	require.EqualValues(t, len(c.ListEvents()), report.Resumed+report.Events)

	var mu sync.Mutex
	generations := map[string]bool{}
	require.NoError(t, n.Redis.Client.(*redis.ClusterClient).ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		keys, err := master.Keys(ctx, n.Redis.KeyPrefix()+":*:*:{*}:*").Result()
		mu.Lock()
		defer mu.Unlock()
		for _, key := range keys {
			if parts := strings.Split(key, ":"); parts[2] == "accounts" || parts[2] == "packets" {
				generations[parts[2]+parts[3]] = true
			}
		}
		return err
	}))
	require.Equal(t, map[string]bool{"accounts1": true, "packets1": true}, generations)

	claimAndWaitForPayout(n, packet, "cy")
	waitUntilApplied(t, n)
	found, _ := listDifferences(t, n, ignoreProgress)
	require.Empty(t, found)
}
