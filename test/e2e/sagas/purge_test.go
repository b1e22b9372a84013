package sagas_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestAutoKeys_DeduplicateAndExpire(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	nodes := []*testnode.Node{cluster.StartNode(testnode.WithRoles(server.API)), cluster.StartNode(testnode.WithRoles(server.API))}
	n := nodes[0]
	db := cluster.Store.GetShardDatabase(0)
	deposit := func(n *testnode.Node, user, key, body string) *testnode.Response {
		return n.Post(testnode.FormatAccountPath(user)+"/deposits", body, "Idempotency-Key", key)
	}
	isReplayed := func(r *testnode.Response) bool {
		return n.RequireStatus(201, r).Header.Get("Idempotent-Replayed") == "true"
	}
	withdraw := func(n *testnode.Node, user, body string) *testnode.Response {
		return n.Post(testnode.FormatAccountPath(user)+"/withdrawals", body, "Idempotency-Key", commands.AutoKey)
	}
	isWithdrawalReplayed := func(user string) bool { return isReplayed(withdraw(n, user, `{"amount":100,"destination":"card"}`)) }
	for i := range 50 {
		n.DepositFunds(fmt.Sprint("user", i), 1000)
	}
	for _, user := range []string{"alice", "bob", "dave"} {
		n.DepositFunds(user, 1000)
	}

	// Identical requests execute once, also on two nodes and when first requests share a batch.
	var executedCount, unknownCount atomic.Int64
	var requests errgroup.Group
	for i := range 400 {
		requests.Go(func() error {
			request := commands.WithdrawalRequest{User: domain.UserID(fmt.Sprint("user", i/8)), Amount: 100, Destination: domain.Destination{Account: "card"}}
			return testenv.RetryTransient(func() error {
				_, result, err := nodes[i%2].Commands.Withdraw(t.Context(), commands.Metadata{Actor: "test"}, commands.AutoKey, request)
				if err == nil && !result.Replayed {
					executedCount.Add(1)
				} else if errors.Is(err, domain.ErrOutcomeUnknown) {
					unknownCount.Add(1)
				}
				return err
			})
		})
	}
	require.NoError(t, requests.Wait())
	require.InDelta(t, 50, executedCount.Load(), float64(unknownCount.Load()))
	require.Equal(t, 50, testnode.CountStoredEvents(t, cluster.Config.Postgres[0].URL, testnode.HasType("withdrawal.requested")))

	require.False(t, isWithdrawalReplayed("alice"))
	require.True(t, isReplayed(withdraw(nodes[1], "alice", `{ "destination": "card", "currency": "CNY", "amount": 100 }`)), "equivalent JSON")
	require.False(t, isWithdrawalReplayed("bob"), "another account")
	require.False(t, isReplayed(withdraw(n, "alice", `{"amount":101,"destination":"card"}`)), "another request")

	// A rejected request stores no fingerprint.
	send := func() *testnode.Response {
		return n.Post("/v1/packets", M{"sender_id": "carol", "kind": "lucky", "amount": 100, "count": 2}, "Idempotency-Key", "auto")
	}
	n.RequireProblem(422, "insufficient_funds", send())
	n.DepositFunds("carol", 200)
	sent := send()
	again := send()
	require.Equal(t, []bool{false, true}, []bool{isReplayed(sent), isReplayed(again)})
	require.Equal(t, sent.GetString("id"), again.GetString("id"))

	// The deduplication window lasts five minutes, whenever it starts.
	for range 5 {
		require.False(t, isWithdrawalReplayed("dave"))
		cluster.AdvanceClock(4 * time.Minute)
		require.True(t, isWithdrawalReplayed("dave"))
		cluster.AdvanceClock(2 * time.Minute)
	}

	require.False(t, isReplayed(deposit(n, "erin", "explicit", `{"amount":1}`)))
	unexpiredCount := countRows(t, db, "request_fingerprints")
	executeSQL(t, db, `INSERT INTO request_fingerprints SELECT sha256(int4send(i)), 0, '', now() - interval '7 days 1 minute' FROM generate_series(1, 10001) i`)
	executeSQL(t, db, `INSERT INTO tasks (key, shard, kind, payload, trace, state, created_at, due_at)
		SELECT state || days, 0, 'test', '', '', state, now() - interval '1 year', now() - days * interval '1 day'
		FROM unnest('{waiting,parked,done}'::text[]) state, unnest('{6,8}'::int[]) days`)
	executeSQL(t, db, `INSERT INTO rejections SELECT 'key' || days, 0, '', '', '', now() - days * interval '1 day' FROM unnest('{6,8}'::int[]) days`)
	// The first batch fails, and the trigger counts the rest.
	executeSQL(t, db, `CREATE SEQUENCE batches;
		CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN IF nextval('batches') = 1 THEN RAISE 'a transient error'; END IF; RETURN NULL; END $$;
		CREATE TRIGGER fail_once BEFORE DELETE ON request_fingerprints EXECUTE FUNCTION fail_once()`)

	workers := []*testnode.Node{cluster.StartNode(testnode.WithRoles(server.Sagas)), cluster.StartNode(testnode.WithRoles(server.Sagas))}
	for _, worker := range workers {
		waitForMetric(t, worker.Client, `hongbao_job_last_success_timestamp_seconds{name="purge"}`, func(due float64) bool {
			return time.Unix(int64(due), 0).In(cluster.LoadZone()).Format("15:04") == "02:00"
		})
	}
	const batches = `hongbao_job_runs_total{name="purge"`
	require.InDelta(t, 1, workers[0].SumMetric(batches)+workers[1].SumMetric(batches), 0)
	const rows = `hongbao_purged_rows_total{table="taps"}`
	require.InDelta(t, 10001, workers[0].SumMetric(rows)+workers[1].SumMetric(rows), 0)
	require.Equal(t, 1, countRows(t, db, "batches WHERE last_value = 3"))
	require.Equal(t, unexpiredCount, countRows(t, db, "request_fingerprints"))
	require.Equal(t, 5, countRows(t, db, "tasks WHERE kind = 'test'"))
	require.Zero(t, countRows(t, db, "tasks WHERE key = 'done8'"))

	cluster.AdvanceClock(365 * 24 * time.Hour)
	require.NoError(t, n.Sagas.Purge(t.Context(), -time.Hour))
	require.Equal(t, []int{1, 0}, []int{countRows(t, db, "rejections WHERE key = 'key6'"), countRows(t, db, "rejections WHERE key = 'key8'")})
	require.True(t, isReplayed(deposit(n, "erin", "explicit", `{"amount":1}`)))
}

func TestPurge_ValidatesSettings(t *testing.T) {
	t.Parallel()
	config := server.Config{Roles: []string{server.API}, APIKey: testnode.AdminKey, RedisURL: "redis://127.0.0.1", Namespace: "test"}
	config.Settings.Values = domain.DefaultSettings()
	for flag, purge := range map[string]server.Purge{"--purge-at": {TimeOfDay: "2am"}, "--purge-after": {Retention: time.Minute}, "--purge-limit": {Timeout: -1}} {
		config.Purge = purge
		require.ErrorContains(t, config.Validate(), flag)
	}
}
