package shards_test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/client"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestRestore_WithRedisAndKafkaAheadOfBackup(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testnode.New(t)
	port := testenv.ReservePorts(t, 1)[0]
	var binDirectory string
	require.NoError(t, testenv.GetPool(c.Store.GetShardDatabase(0)).QueryRow(ctx, `SELECT setting FROM pg_config WHERE name = 'BINDIR'`).Scan(&binDirectory))
	runPostgresProgram := func(program string, args ...string) {
		out, err := exec.CommandContext(ctx, filepath.Join(binDirectory, program), args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	deposit := func(n testnode.Client, user, key string, amount int) *testnode.Response {
		return n.RequireStatus(http.StatusCreated, n.Post(testnode.FormatAccountPath(user)+"/deposits", testnode.M{"amount": amount}, "Idempotency-Key", key))
	}

	// No node has the sagas role, so the Kafka records of the events that will be lost stay unconsumed.
	originalNode := spawnNode(t, c, "--roles", "api,relay,projections", "--listen", "127.0.0.1:"+port)
	n := originalNode.WaitUntilReady()
	apiClient := newAPIClient(t, n.BaseURL)
	packet := n.SendPacket("alice", "equal", 30, 3)
	n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, "kept"))
	deposit(n, "saver", "kept", 5)
	dump := filepath.Join(t.TempDir(), "ledger.dump")
	runPostgresProgram("pg_dump", "--format=custom", "--file", dump, c.Config.Postgres[0].URL)

	deposit(n, "saver", "lost", 100)
	for _, user := range []string{"lost", "lost too"} {
		_, err := apiClient.Grab(ctx, client.ClaimRequest{PacketID: packet, UserID: user})
		require.NoError(t, err)
		_, err = apiClient.Claim(ctx, client.ClaimRequest{PacketID: packet, UserID: user})
		require.NoError(t, err)
	}
	lostPacket := n.SendPacket("bob", "equal", 1, 1)
	waitForReadModels(t, c)
	testenv.WaitUntil(t, "the relay to publish everything", func() bool {
		cursors, err := c.Store.ReadCursors(ctx, bus.RelayReader)
		return err == nil && areCursorsAtHeads(t, c, cursors)
	})
	originalNode.Signal(syscall.SIGTERM).RequireExitCode(0)

	emptyDatabaseURL := testenv.CreateDatabase(t)
	runPostgresProgram("pg_restore", "--no-owner", "--single-transaction", "--dbname", emptyDatabaseURL, dump)
	restored := testnode.NewOnDatabases(t, eventstore.NewSingleDatabaseMap(emptyDatabaseURL))
	restored.Config.RedisURL, restored.Config.Kafka, restored.Config.Namespace = c.Config.RedisURL, c.Config.Kafka, c.Config.Namespace
	restored.RunCommand("audit", "verify").RequireExitCode(0)

	restored.RunCommand("recovery", "resume", "--reason", "test").RequireExitCode(0)
	require.NoError(t, restored.Store.DetectLostHistory(ctx)) // reads the new epoch

	// Redis is not rebuilt yet, and saver's shard gets a different event at a position that Redis has already applied.
	n = spawnNode(t, restored, "--roles", "api", "--listen", "127.0.0.1:"+port).WaitUntilReady()
	require.Equal(t, "true", deposit(n, "saver", "kept", 5).Header.Get("Idempotent-Replayed"))
	deposit(n, "saver", "lost", 2)
	require.EqualValues(t, 7, n.Get(testnode.FormatAccountPath("saver")).GetInt("available"))
	n.RequireProblem(http.StatusNotFound, "not_found", n.Get("/v1/packets/"+lostPacket))
	restoredPacket, err := apiClient.Packet(ctx, packet) // with a consistency token that is ahead of the event log
	require.NoError(t, err)
	require.EqualValues(t, 1, restoredPacket.ClaimedCount)

	spawnNode(t, restored).WaitUntilReady()
	n.WaitForBalance("kept", 10)
	waitForReadModels(t, restored)
	for _, user := range []string{"new", "lost"} {
		request := client.ClaimRequest{PacketID: packet, UserID: user}
		grab, err := apiClient.Grab(ctx, request)
		require.NoError(t, err)
		require.Equal(t, client.GrabGo, grab, user)
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, user))
		n.WaitForBalance(user, 10)
		waitForReadModels(t, restored) // the projector removes the ticket, possibly after the payout
	}
	n.WaitForFinalPacket(packet)
	require.Empty(t, restored.ListSagaEventTypes(packet, "lost too"))
	waitForReadModels(t, restored)
	require.Contains(t, restored.RunCommand("replay", "--check").RequireExitCode(0), "Differences: 0.")
	for _, table := range []string{"segments", "event_pointers"} {
		_, err = testenv.GetPool(restored.Store.GetShardDatabase(0)).Exec(ctx, `DELETE FROM `+table)
		require.ErrorContains(t, err, "append-only")
	}
}
