package cli_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// createClaimedPacket returns a cluster with two databases, of which the second is empty, and the shard of a packet
// with claimCount claims. No node is running.
func createClaimedPacket(t *testing.T, claimCount int64) (cluster *testnode.Cluster, shard int) {
	placements, err := eventstore.ParseShardMap(testenv.CreateDatabase(t), []string{"none=" + testenv.CreateDatabase(t)})
	require.NoError(t, err)
	cluster = testnode.NewOnDatabases(t, placements)
	node := cluster.StartNode(testnode.WithRoles(server.API))
	packetID := domain.PacketID(node.SendPacket("ann", "lucky", 100*claimCount, claimCount))
	var requests []commands.ClaimRequest
	for i := range claimCount {
		requests = append(requests, commands.ClaimRequest{Packet: packetID, ClaimParams: domain.ClaimParams{User: domain.UserID(fmt.Sprint(i))}})
	}
	testenv.WaitUntil(t, "every claim to commit", func() bool {
		results := node.Commands.ClaimShares(t.Context(), operator, requests...)
		return !slices.ContainsFunc(results, func(result commands.ClaimResult) bool { return result.Err != nil })
	})
	require.NoError(t, node.Close())
	return cluster, packetID.Shard()
}

// moveShard returns context.Canceled before the step cancelAtStep, if that is set.
func moveShard(ctx context.Context, shard int, target *eventstore.Database, cancelAtStep string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	move := eventstore.ShardMove{
		Shard: shard, To: target,
		Record: func(context.Context, *eventstore.ShardMove) error { return nil },
		Progress: func(step string, _, _ int64) {
			if step == cancelAtStep {
				cancel()
			}
		},
	}
	return move.Run(ctx)
}

func TestVerify_LocatesWrongPointers(t *testing.T) {
	t.Parallel()
	// The shard needs several reads, and has more positions than a comparison has buckets.
	cluster, shard := createClaimedPacket(t, 2100)
	executeSQL := func(t *testing.T, sql string) {
		_, err := testenv.GetPool(cluster.Store.Databases()[0]).Exec(t.Context(), `SET LOCAL session_replication_role = replica; `+sql)
		require.NoError(t, err)
	}
	executeSQL(t, `CREATE TABLE original_pointers AS TABLE event_pointers`)
	const restoreSQL = `DELETE FROM event_pointers; INSERT INTO event_pointers TABLE original_pointers; `
	defer executeSQL(t, restoreSQL)

	segments := cluster.ListSegments(shard)
	// This segment crosses the boundary between two reads, unless it ends there.
	middle := segments[slices.IndexFunc(segments, func(s eventstore.Segment) bool { return s.Position >= 1000 })].Position
	first, last := segments[0].Position, segments[len(segments)-1].Position
	longSegment := segments[slices.IndexFunc(segments, func(s eventstore.Segment) bool { return s.EventCount > 1 })]
	getLocation := func(position int64) int64 { return position*domain.Shards + int64(shard) }
	wherePointer := func(position int64) string {
		return fmt.Sprintf(` WHERE (name, ordinal) = (SELECT name, ordinal FROM original_pointers WHERE location = %d ORDER BY name, ordinal LIMIT 1);`, getLocation(position))
	}
	buildInsert := func(position int64) string {
		return fmt.Sprintf(`INSERT INTO event_pointers VALUES (gen_random_uuid(), 1, %d);`, getLocation(position))
	}
	const deleteSQL, noSegment = `DELETE FROM event_pointers`, "no such segment exists"
	for _, testCase := range []struct {
		name, sql, expectedDetail string
		expectedPosition          int64
	}{
		{"missing in the first segment", deleteSQL + wherePointer(first), "a pointer is missing", first},
		{"missing in the last segment", deleteSQL + wherePointer(last), "a pointer is missing", last},
		{"missing in two segments", deleteSQL + wherePointer(last) + deleteSQL + wherePointer(middle), "a pointer is missing", middle},
		{"changed name", `UPDATE event_pointers SET name = gen_random_uuid()` + wherePointer(middle), "a pointer is changed", middle},
		{"changed ordinal", `UPDATE event_pointers SET ordinal = ordinal # 1073741824` + wherePointer(middle), "a pointer is changed", middle},
		{"changed location", fmt.Sprint(`UPDATE event_pointers SET location = `, getLocation(last), wherePointer(middle)), "a pointer is missing", middle},
		{"swapped locations", fmt.Sprint(`UPDATE event_pointers SET location = `, getLocation(last), wherePointer(middle),
			`UPDATE event_pointers SET location = `, getLocation(middle), wherePointer(last)), "a pointer is changed", middle},
		{"extra", buildInsert(middle), "there is an extra pointer: the segment", middle},
		{"extra inside a segment", buildInsert(longSegment.Position - 1), noSegment, longSegment.Position - 1},
		{"extra after the head", buildInsert(last+9) + buildInsert(last+1), noSegment, last + 1},
		{"extra at a negative position", buildInsert(-1), noSegment, -1},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			executeSQL(t, restoreSQL+testCase.sql)
			report, err := audit.Verify(t.Context(), cluster.Store, audit.Options{})
			require.NoError(t, err)
			require.Len(t, report.Violations, 1)
			violation := report.Violations[0]
			require.Equal(t, []any{audit.RulePointer, shard, testCase.expectedPosition}, []any{violation.Rule, violation.Shard, violation.Position})
			require.Contains(t, violation.Detail, testCase.expectedDetail)
		})
	}

	executeSQL(t, restoreSQL+deleteSQL+wherePointer(middle))
	output := cluster.RunCommand("audit", "verify").RequireExitCode(exitFailed)
	require.Regexp(t, fmt.Sprintf(`shard %d position %d .*: pointer: a pointer is missing`, shard, middle), output)
}

func TestVerify_ChecksPointersDuringShardMoves(t *testing.T) {
	t.Parallel()
	cluster, shard := createClaimedPacket(t, 200)
	ctx, databases := t.Context(), cluster.Store.Databases()
	verifyLedger := func(options audit.Options) *audit.Report {
		report, err := audit.Verify(ctx, cluster.Store, options)
		require.NoError(t, err)
		return report
	}
	// In both states, both databases have the shard's pointers.
	for _, step := range []string{eventstore.MoveDepart, eventstore.MoveClean} {
		require.ErrorIs(t, moveShard(ctx, shard, databases[1], step), context.Canceled)
		require.NoError(t, verifyLedger(audit.Options{}).Err(), step)
	}
	require.NoError(t, moveShard(ctx, shard, databases[1], ""))

	// Another process moves the shard after the audit has read the heads, so the first scan finds no pointers.
	otherStore, err := eventstore.Open(cluster.Config.Postgres)
	require.NoError(t, err)
	defer otherStore.Close()
	require.NoError(t, otherStore.Check(ctx))
	moveOnce := sync.OnceFunc(func() { require.NoError(t, moveShard(ctx, shard, otherStore.Databases()[0], "")) })
	require.NoError(t, verifyLedger(audit.Options{Progress: func(int64, int64) { moveOnce() }}).Err())

	// The comparison that replaces the incomplete one must still find a difference.
	pool := testenv.GetPool(databases[1])
	const forgedOrdinal = 424242
	moveOnce = sync.OnceFunc(func() {
		require.NoError(t, moveShard(ctx, shard, otherStore.Databases()[1], ""))
		_, err := pool.Exec(ctx, `INSERT INTO event_pointers SELECT gen_random_uuid(), $1, min(location) FROM event_pointers`, forgedOrdinal)
		require.NoError(t, err)
	})
	require.ErrorContains(t, verifyLedger(audit.Options{Progress: func(int64, int64) { moveOnce() }}).Err(), "there is an extra pointer")
	_, err = pool.Exec(ctx, fmt.Sprint(`SET LOCAL session_replication_role = replica; DELETE FROM event_pointers WHERE ordinal = `, forgedOrdinal))
	require.NoError(t, err)
}
