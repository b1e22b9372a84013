package settlement_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const day = 24 * time.Hour

func newTwoDatabaseCluster(t *testing.T) *testnode.Cluster {
	t.Helper()
	allShards := eventstore.NewSingleDatabaseMap("")[0].Shards
	return configureLedger(testnode.NewOnDatabases(t, []eventstore.Placement{{URL: testenv.CreateDatabase(t), Shards: allShards[32:]}, {URL: testenv.CreateDatabase(t), Shards: allShards[:32]}}))
}

func TestRun_AssignsEachWithdrawalToOneBatch(t *testing.T) {
	t.Parallel()
	c := newTwoDatabaseCluster(t)
	c.Config.Settings.Values.CutOff = "16:00"
	c.Config.Settings.Values.NonBusinessDays = []string{formatDayAfter(c, 1)}
	a, b := c.StartNode(testnode.WithRoles(server.API)), c.StartNode(testnode.WithRoles(server.API))
	expectedIDsByDay := map[string][]string{}
	addWithdrawals := func(days int) {
		for i := range 8 {
			expectedIDsByDay[formatDayAfter(c, days)] = append(expectedIDsByDay[formatDayAfter(c, days)], depositAndWithdraw(a.Client, fmt.Sprint("user", days, i), 1000))
		}
	}
	addWithdrawals(0)
	require.Empty(t, runSettlement(t, a, false), "the day is still open")
	c.AdvanceClock(5 * time.Hour) // past the cut-off, and tomorrow is not a business day
	addWithdrawals(2)
	c.AdvanceClock(day)
	addWithdrawals(2)
	c.AdvanceClock(3 * day) // day 3 and day 4 have no withdrawals
	addWithdrawals(5)

	// A run is canceled while its batch is partly filled. The channel then changes, and two nodes run concurrently.
	ctx, cancel := context.WithCancel(t.Context())
	interrupted := settlement.New(c.Store, a.Commands, func(int) { cancel() })
	_, err := interrupted.Run(ctx, financeMetadata, 0, false)
	require.Error(t, err)
	require.Equal(t, []string{settlement.BatchBuilding}, collectField(listAllItems(a.Client, "/v1/batches", "10"), "status"))
	startSandbox(t, c).SetMode("", sandbox.Down)
	c.ApplySettings(func(*domain.Settings) {}, a, b)
	var runs sync.WaitGroup
	for _, n := range []*testnode.Node{a, b, a, b} {
		runs.Go(func() {
			assert.NoError(t, testenv.RetryTransient(func() error {
				_, err := settlement.New(c.Store, n.Commands, func(int) {}).Run(t.Context(), financeMetadata, 0, false)
				return err
			}))
		})
	}
	runs.Wait()
	require.Empty(t, runSettlement(t, b, false))

	batches := listAllItems(a.Client, "/v1/batches", "1")
	require.Equal(t, []string{formatDayAfter(c, 2), formatDayAfter(c, 0)}, collectField(batches, "day"))
	require.Equal(t, []string{"http", "file"}, collectField(batches, "channel"))
	for _, batch := range batches {
		ids := expectedIDsByDay[batch.GetString("day")]
		members := listAllItems(a.Client, "/v1/batches/"+batch.GetString("id")+"/withdrawals", "3")
		require.ElementsMatch(t, ids, collectField(members, "id"))
		require.Equal(t, slices.Repeat([]string{batch.GetString("channel")}, len(ids)), collectField(members, "channel"))
		require.EqualValues(t, len(ids), batch.GetInt("open_count"))
		require.EqualValues(t, 990*len(ids), batch.GetList("totals")[0].GetInt("net"))
	}

	// An early run batches the existing withdrawals. The day's later withdrawals form a second batch.
	early := runSettlement(t, a, true)
	require.Len(t, early, 1)
	late := depositAndWithdraw(a.Client, "late", 1000)
	c.AdvanceClock(day)
	c.StartNode(testnode.WithRoles(server.Sagas), func(c *server.Config) { c.Settlement.Interval = 50 * time.Millisecond })
	require.Equal(t, string(early[0][:len(early[0])-1])+"2", waitForWithdrawalStatus(a.Client, "late", late, "processing").GetString("batch_id"))
	require.Equal(t, 33, countEvents(c, domain.WithdrawalBatched{}))
}

func TestSweep_WithdrawsDailyWinningsOnce(t *testing.T) {
	t.Parallel()
	c := newTwoDatabaseCluster(t)
	c.Config.Settings.Values.Sweep = true
	n := c.StartNode()
	winPacket := func(user string, amount int64, extraFields ...M) {
		packet := n.SendPacket("sender", "equal", amount, 1, extraFields...)
		n.ClaimShare(packet, user)
		n.WaitForClaim(packet, user, "paid")
	}
	listSweptAmounts := func(user string) (amounts []int64) {
		for _, w := range listAllItems(n.Client, testnode.FormatAccountPath(user)+"/withdrawals", "10") {
			if w.GetString("destination") == "saved-"+user {
				amounts = append(amounts, w.GetInt("amount"))
			}
		}
		return amounts
	}
	for _, user := range []string{"ann", "spender", "tiny", "frozen", "removed"} {
		n.RequireStatus(http.StatusOK, n.Do(http.MethodPut, testnode.FormatAccountPath(user)+"/destination", M{"destination": "saved-" + user}))
	}
	n.Do(http.MethodDelete, "/v1/accounts/removed/destination", nil)
	require.Empty(t, runSettlement(t, n, false))
	n.DepositFunds("ann", 5000)
	for user, amount := range map[string]int64{"ann": 300, "spender": 500, "tiny": 10, "frozen": 100, "removed": 100, "unsaved": 100} {
		winPacket(user, amount)
	}
	for range 20 { // more than one page of the account lies between two wins
		n.DepositFunds("ann", 1)
	}
	winPacket("ann", 400)
	n.PostAdminAction("/v1/accounts/frozen/freeze")
	n.RequireStatus(http.StatusCreated, postWithdrawal(n.Client, "spender", M{"amount": 380, "destination": "by-hand"}))
	c.AdvanceClock(day)
	winPacket("ann", 50)
	nextDayWithdrawal := depositAndWithdraw(n.Client, "next", 100)

	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			assert.NoError(t, testenv.RetryTransient(func() error {
				_, err := n.Settlement.Run(t.Context(), financeMetadata, 0, false)
				return err
			}))
		})
	}
	runs.Wait()
	require.Empty(t, runSettlement(t, n, false))
	require.Equal(t, []int64{700}, listSweptAmounts("ann"), "only the day's winnings are swept, not deposits")
	require.Equal(t, []int64{120}, listSweptAmounts("spender"))
	require.Equal(t, 4, countEvents(c, domain.WithdrawalRequested{}), "no other account is swept")
	batches := listAllItems(n.Client, "/v1/batches", "10")
	require.Equal(t, []string{formatDayAfter(c, 0)}, collectField(batches, "day"))
	require.EqualValues(t, 3, batches[0].GetInt("count"), "swept winnings belong to the batch of the day on which they were won")
	require.Equal(t, "pending", n.Get(formatWithdrawalPath("next", nextDayWithdrawal)).GetString("status"))

	// A day is swept once, even by an early run. Its later winnings are swept with the next day.
	require.Len(t, runSettlement(t, n, true), 1)
	winPacket("ann", 60)
	require.Empty(t, runSettlement(t, n, true))
	c.AdvanceClock(3 * day)
	require.Len(t, runSettlement(t, n, false), 1)
	require.Equal(t, []int64{60, 50, 700}, listSweptAmounts("ann"))
	n.WaitForBalance("ann", 5020)
}

func TestRun_CalendarChangeDelaysNoWithdrawal(t *testing.T) {
	t.Parallel()
	c := configureLedger(testnode.New(t))
	n := c.StartNode()
	runWithSettings := func(sweep, early bool, offsetHours int, cutOff string, nonBusinessDays ...string) []domain.BatchID {
		c.ApplySettings(func(s *domain.Settings) {
			s.Sweep = sweep
			s.TimeZone = formatZoneName(offsetHours)
			s.CutOff = cutOff
			s.NonBusinessDays = nonBusinessDays
		}, n)
		return runSettlement(t, n, early)
	}

	// An early run during holidays opens the day after them. The holidays are then removed from the calendar.
	depositAndWithdraw(n.Client, "ann", 100)
	require.Len(t, runWithSettings(false, true, noonOffsetHours, "24:00", formatDayAfter(c, 0), formatDayAfter(c, 1)), 1)
	depositAndWithdraw(n.Client, "bob", 100)
	c.AdvanceClock(day)
	openDayWithdrawal := depositAndWithdraw(n.Client, "cat", 100)
	assert.Len(t, runWithSettings(false, false, noonOffsetHours, "24:00"), 1, "the cut-off of bob's withdrawal has passed")
	require.Equal(t, "pending", n.Get(formatWithdrawalPath("cat", openDayWithdrawal)).GetString("status"))

	// Yesterday is swept. Under the next calendar, today ends before the end of that sweep's period.
	runWithSettings(true, false, noonOffsetHours, "24:00")
	n.RequireStatus(http.StatusOK, n.Do(http.MethodPut, testnode.FormatAccountPath("dan")+"/destination", M{"destination": "card"}))
	packet := n.SendPacket("sender", "equal", 300, 1)
	n.ClaimShare(packet, "dan")
	n.WaitForClaim(packet, "dan", "paid")
	c.AdvanceClock(2 * day)
	runWithSettings(true, false, noonOffsetHours+2, "00:01")
	require.Len(t, listAllItems(n.Client, testnode.FormatAccountPath("dan")+"/withdrawals", "10"), 1)
}

func TestSweep_IncludesShardMovedDuringScan(t *testing.T) {
	t.Parallel()
	c := newTwoDatabaseCluster(t)
	c.Config.Settings.Values.Sweep = true
	n := c.StartNode()
	ctx := t.Context()
	// The winner sorts after a full page of other users, all in the first database.
	var users []domain.UserID
	for i := 0; len(users) <= 1024; i++ {
		if user := domain.UserID(fmt.Sprintf("user-%06d", i)); user.Shard() == 32+len(users)/1024 {
			users = append(users, user)
		}
	}
	var saves sync.WaitGroup
	for _, user := range users {
		saves.Go(func() {
			assert.NoError(t, testenv.RetryTransient(func() error {
				_, err := n.Commands.SaveDestination(ctx, financeMetadata, "", user, domain.Destination{Account: "card"})
				return err
			}))
		})
	}
	saves.Wait()
	winner := users[1024]
	packet := n.SendPacket("sender", "equal", 300, 1)
	n.ClaimShare(packet, string(winner))
	n.WaitForClaim(packet, string(winner), "paid")

	ledger := &admin.Ledger{Store: n.Store, Commands: n.Commands, Metadata: financeMetadata}
	moveOnce := sync.Once{}
	service := settlement.New(n.Store, n.Commands, func(int) {
		moveOnce.Do(func() {
			m := &eventstore.ShardMove{Shard: winner.Shard(), To: n.Store.Databases()[1], Progress: func(string, int64, int64) {}}
			assert.NoError(t, ledger.MoveShard(ctx, m, "a test"))
		})
	})
	_, err := service.Run(ctx, financeMetadata, 0, true)
	require.NoError(t, err)
	_, err = c.Store.ReadHeads(ctx) // refreshes the shard's database in c.Store
	require.NoError(t, err)
	require.Equal(t, 1, countEvents(c, domain.WithdrawalRequested{}))
}
