package shards_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestMain(m *testing.M) {
	redisx.SetLogger(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// findUserOnShard returns a user ID that maps to shard. Different values of n give different IDs.
func findUserOnShard(shard, n int) string {
	for i := 0; ; i++ {
		if user := fmt.Sprint("u", n, "-", i); domain.UserID(user).Shard() == shard {
			return user
		}
	}
}

func parseShardMap(t *testing.T, defaultURL string, entries ...string) []eventstore.Placement {
	placements, err := eventstore.ParseShardMap(defaultURL, entries)
	require.NoError(t, err)
	return placements
}

// openStore opens and migrates the store, as every command does at startup.
func openStore(t *testing.T, placements []eventstore.Placement) (*eventstore.Store, error) {
	store, err := eventstore.Open(placements)
	if err != nil {
		return nil, err
	}
	t.Cleanup(store.Close)
	return store, store.Migrate(t.Context())
}

func countShardRows(t *testing.T, db *eventstore.Database, table string, shard int) (n int) {
	require.NoError(t, testenv.GetPool(db).QueryRow(t.Context(), `SELECT count(*) FROM `+table+` WHERE shard = $1`, shard).Scan(&n))
	return n
}

// pointersWithShard gives event_pointers the column that countShardRows needs.
const pointersWithShard = `(SELECT location % 64 AS shard FROM event_pointers) pointers`

func TestShardMap_RejectsMismatchedDatabases(t *testing.T) {
	t.Parallel()
	a, b, empty, otherLedger := testenv.CreateDatabase(t), testenv.CreateDatabase(t), testenv.CreateDatabase(t), testenv.CreateDatabase(t)
	c := testnode.NewOnDatabases(t, parseShardMap(t, a, "32-63="+b))
	_, err := openStore(t, parseShardMap(t, otherLedger))
	require.NoError(t, err)
	for _, testCase := range []struct {
		placements    []eventstore.Placement
		expectedError string
	}{
		{parseShardMap(t, a), "holds shards 0-31, but the shard map gives it shard 32"},
		{parseShardMap(t, b, "32-63="+a), "holds shards 32-63, but the shard map gives it shard 0"},
		{parseShardMap(t, a, "31-63="+b), "gives it shard 31"},
		{parseShardMap(t, a, "32-63="+empty), "holds shards none"},
		{parseShardMap(t, a, "32-63="+otherLedger), "another ledger"},
		{parseShardMap(t, a, "32-63="+b, "none="+a), "the same database"},
		{parseShardMap(t, "", "0-30="+a, "32-63="+b), "shard 31 has no database"},
		{parseShardMap(t, "", "0-32="+a, "32-63="+b), "shard 32 is placed twice"},
	} {
		_, err := openStore(t, testCase.placements)
		require.ErrorContains(t, err, testCase.expectedError)
	}
	serve := c.RunCommand(append([]string{"serve", "--shard-map", "31-63=" + b}, testnode.EphemeralPortFlags...)...)
	serve.RequireExitCode(1)
	require.Contains(t, serve.Stderr.String(), "gives it shard 31")
}

func TestDatabaseFailure_AffectsOnlyItsShards(t *testing.T) {
	t.Parallel()
	a, b := testenv.CreateDatabase(t), testenv.CreateDatabase(t)
	c := testnode.NewOnDatabases(t, parseShardMap(t, a, "32-63="+b))
	var proxies []*faultproxy.Proxy
	n := c.StartNode(func(config *server.Config) {
		config.Postgres = slices.Clone(config.Postgres)
		for i := range config.Postgres {
			proxy, url, err := faultproxy.StartURL(config.Postgres[i].URL)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, proxy.Close()) })
			proxies = append(proxies, proxy)
			config.Postgres[i].URL = url
		}
	})
	for failedIndex, proxy := range proxies {
		failedShard := 32*failedIndex + 1
		healthyShard := 32*(1-failedIndex) + 1
		if failedIndex == 0 {
			proxy.RefuseConnections()
			proxy.CloseConnections()
		} else { // the host fails without closing its connections
			proxy.DropTraffic()
			testenv.WaitUntil(t, "the node to stop waiting for the unresponsive database", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				heads, err := n.Store.ReadHeads(ctx)
				return errors.Is(err, eventstore.ErrDatabaseUnresponsive) && len(heads) == 32
			})
		}
		n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.WithoutRetries().Post(testnode.FormatAccountPath(findUserOnShard(failedShard, 0))+"/deposits", testnode.M{"amount": 1}, testnode.NewIdempotencyHeader()...))
		n.RequireStatus(http.StatusOK, n.Get("/readyz"))
		packet := n.SendPacket(findUserOnShard(healthyShard, 0), "equal", 20, 2)
		healthyUser := findUserOnShard(healthyShard, 1)
		unavailableUser := findUserOnShard(failedShard, 2)
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, unavailableUser))
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, healthyUser))
		n.WaitForClaim(packet, healthyUser, "paid")
		n.WaitForClaim(packet, unavailableUser, "pending")
		proxy.ClearFaults()
		n.WaitForClaim(packet, unavailableUser, "paid")
		n.WaitForBalance(unavailableUser, 10)
	}
}

func TestMoveShard_ResumesAfterInterruptionAtEveryStep(t *testing.T) {
	t.Parallel()
	const shard = 7
	a, b := testenv.CreateDatabase(t), testenv.CreateDatabase(t)
	c := testnode.NewOnDatabases(t, parseShardMap(t, a, "none="+b))
	n := c.StartNode()
	databases := c.Store.Databases()
	const account = "6222020200112233"
	withdraw := func(user string, amount int, key string) *testnode.Response {
		return n.Post(testnode.FormatAccountPath(user)+"/withdrawals", testnode.M{"amount": amount, "destination": account}, "Idempotency-Key", key)
	}
	steps := []string{eventstore.MoveCopy, eventstore.MoveDepart, eventstore.MoveArrive, eventstore.MoveTasks, eventstore.MoveRecord, eventstore.MoveClean}
	var packets []string
	for i, step := range steps {
		from := i % 2
		to := 1 - i%2
		sender := findUserOnShard(shard, i)
		withdrawalUser := findUserOnShard(shard, 100+i)
		packet := n.SendPacket(sender, "equal", 30, 3)
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, "before"))
		packets = append(packets, packet)
		n.DepositFunds(withdrawalUser, 5)
		n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", withdraw(withdrawalUser, 6, "early"))

		ctx, cancel := context.WithCancel(t.Context())
		err := c.NewAdminLedger().MoveShard(ctx, &eventstore.ShardMove{Shard: shard, To: databases[to], Progress: func(currentStep string, _, _ int64) {
			if currentStep == eventstore.MoveDepart || currentStep == step && step == eventstore.MoveCopy { // after the bulk of the copy
				n.RequireStatus(http.StatusCreated, withdraw(withdrawalUser, 5, "auto"))
				n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", withdraw(withdrawalUser, 6, "late"))
			}
			if currentStep == step {
				cancel()
			}
		}}, "a test")
		cancel()
		require.ErrorIs(t, err, context.Canceled, step)
		_, err = openStore(t, c.Config.Postgres)
		require.NoError(t, err, "a node starts after a kill at %s", step)
		if step == eventstore.MoveArrive {
			n.RequireProblem(http.StatusServiceUnavailable, "unavailable", n.ClaimShare(packet, "paused"))
			other := n.SendPacket(findUserOnShard(shard+2, 0), "equal", 1, 1) // handled by the same committer
			n.RequireStatus(http.StatusCreated, n.ClaimShare(other, findUserOnShard(shard+4, 0)))
			n.WaitForFinalPacket(other)
			require.Regexp(t, `(?m)^2 .* none +0 +7$`, c.RunCommand("shards", "list", "--shard-map", "none="+b).RequireExitCode(0))
			reverseMove := c.RunCommand("shards", "move", "7", "--to", strconv.Itoa(from+1), "--reason", "r", "--shard-map", "none="+b)
			reverseMove.RequireExitCode(1)
			require.Contains(t, reverseMove.Stderr.String(), "finish that move first")
		}

		out := c.RunCommand("shards", "move", "7", "--to", strconv.Itoa(to+1), "--reason", "a test", "--shard-map", "none="+b).RequireExitCode(0)
		require.Contains(t, out, "chain verified")
		for _, table := range []string{"heads", "segments", pointersWithShard, "request_fingerprints", "rejections", "destinations", "cursors", "tasks"} {
			require.Zero(t, countShardRows(t, databases[from], table, shard), "%s after a kill at %s", table, step)
		}
		testenv.WaitUntil(t, "the node to use the shard's new database", func() bool { return n.ClaimShare(packet, "after").Status == http.StatusCreated })
		require.Equal(t, "true", withdraw(withdrawalUser, 5, "auto").Header.Get("Idempotent-Replayed"), step)
		require.Equal(t, account, n.Get(testnode.FormatAccountPath(withdrawalUser) + "/withdrawals").GetList("items")[0].GetString("destination"), step)
		n.DepositFunds(withdrawalUser, 6)
		for _, key := range []string{"early", "late"} {
			n.RequireProblem(http.StatusUnprocessableEntity, "insufficient_funds", withdraw(withdrawalUser, 6, key))
		}
		n.WaitForClaim(packet, "after", "paid")
		testenv.WaitUntil(t, "the relay to reach the shard's head", func() bool {
			cursors, err := c.Store.ReadCursors(t.Context(), "relay")
			require.NoError(t, err)
			heads, err := c.Store.ReadHeads(t.Context())
			require.NoError(t, err)
			return cursors[shard] == heads[shard].Cursor
		})
	}
	c.AdvanceClock(25 * time.Hour) // every packet's expiry timer has moved with the shard
	for i, packet := range packets {
		require.EqualValues(t, 10, n.WaitForFinalPacket(packet).GetInt("refunded_amount"))
		n.WaitForBalance(findUserOnShard(shard, i), 10)
	}
	moveEvents := slices.DeleteFunc(c.ListEvents(), func(e *eventstore.Event) bool { return !strings.Contains(string(e.Data), admin.MoveAction) })
	require.Len(t, moveEvents, len(steps))
	require.Contains(t, c.RunCommand("shards", "move", "7", "--to", "1", "--reason", "r", "--shard-map", "none="+b).RequireExitCode(0), "already")
	c.RunCommand("shards", "move", "64", "--to", "1", "--reason", "r").RequireExitCode(2)
	c.RunCommand("shards", "move", "7", "--to", "2", "--reason", "r").RequireExitCode(2)
}

func TestMoveShard_VerifiesHashChainAndFencesSource(t *testing.T) {
	t.Parallel()
	a, b := testenv.CreateDatabase(t), testenv.CreateDatabase(t)
	c := testnode.NewOnDatabases(t, parseShardMap(t, a, "none="+b))
	n := c.StartNode(testnode.WithRoles(server.API))
	from := c.Store.Databases()[0]
	to := c.Store.Databases()[1]
	move := func(shard int) error {
		return c.NewAdminLedger().MoveShard(t.Context(), &eventstore.ShardMove{Shard: shard, To: to, Progress: func(string, int64, int64) {}}, "a test")
	}
	exec := func(sql string) error { _, err := testenv.GetPool(from).Exec(t.Context(), sql); return err }

	// The shard has more events than one copy step transfers.
	packet := n.SendPacket(findUserOnShard(3, 0), "equal", 3000, 3000)
	for batch := range 3 {
		claims := make([]testnode.M, 800)
		for i := range claims {
			claims[i] = testnode.M{"packet_id": packet, "user_id": fmt.Sprint(batch, "-", i)}
		}
		n.RequireStatus(http.StatusOK, n.Post("/v1/claims/batch", testnode.M{"claims": claims}))
	}
	pointerCount := countShardRows(t, from, pointersWithShard, 3)
	require.NoError(t, move(3))
	require.Equal(t, 3+2400+1, testnode.CountStoredEvents(t, b, func(e *eventstore.Event) bool { return e.Shard == 3 }))
	require.Greater(t, countShardRows(t, to, pointersWithShard, 3), pointerCount, "the move's own event adds a pointer")
	require.Zero(t, countShardRows(t, from, "segments", 3))
	require.Zero(t, countShardRows(t, from, pointersWithShard, 3))
	require.ErrorContains(t, exec(`INSERT INTO cursors (reader, shard) VALUES ('sagas', 3)`), "foreign key")
	require.ErrorContains(t, exec(`INSERT INTO tasks (key, shard, kind, payload, trace, due_at) VALUES ('k', 3, 'k', '', '', now())`), "another database")
	_, err := openStore(t, parseShardMap(t, a))
	require.ErrorContains(t, err, "shard 3 has moved")
	_, err = openStore(t, parseShardMap(t, a, "3="+b))
	require.NoError(t, err)

	n.DepositFunds(findUserOnShard(5, 0), 1)
	n.DepositFunds(findUserOnShard(5, 0), 1)
	require.ErrorContains(t, exec(`SET LOCAL hongbao.moving = on; DELETE FROM segments WHERE shard = 5`), "append-only")
	require.ErrorContains(t, exec(`SET LOCAL hongbao.moving = on; DELETE FROM event_pointers WHERE location % 64 = 5`), "append-only")
	restore := c.RewriteEvents(5, func(e *eventstore.Event) bool {
		if e.Position == 2 {
			e.Actor = "x" + e.Actor
		}
		return true
	})
	require.ErrorContains(t, move(5), "shard 5 at positions 2 to 2 is corrupt")
	restore()
	// The first segment is valid by itself, but the second does not follow it.
	restore = c.RewriteEvents(5, func(e *eventstore.Event) bool {
		if e.Position == 1 {
			e.Actor = "x" + e.Actor
			e.Hash = e.ComputeHash(eventstore.Hash{})
		}
		return true
	})
	require.ErrorContains(t, move(5), "breaks at position 2")
	restore()
	n.DepositFunds(findUserOnShard(5, 0), 1)
}
