package cli_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestVerify_PassesDuringWritesToTwoDatabases(t *testing.T) {
	t.Parallel()
	placements, err := eventstore.ParseShardMap(testenv.CreateDatabase(t), []string{"32-63=" + testenv.CreateDatabase(t)})
	require.NoError(t, err)
	c := testnode.NewOnDatabases(t, placements)
	var ticks atomic.Int64
	n := c.StartNode(func(c *server.Config) { // a clock with nanoseconds, which jumps back and forth
		c.ClockShift = func() time.Duration { return time.Duration(ticks.Add(1)%3) * (time.Second + 333) }
	})
	const claims = 200
	id := n.SendPacket(sender, "lucky", 100*claims, claims, testnode.M{"message": "新年快乐 🧧"})

	var claiming sync.WaitGroup
	defer claiming.Wait()
	claiming.Go(func() {
		testnode.RunConcurrently(claims, func(i int) *testnode.Response { return n.ClaimShare(id, fmt.Sprint("用户🐉", i)) })
	})
	testenv.WaitUntil(t, "every payout", func() bool {
		report, err := audit.Verify(t.Context(), c.Store, audit.Options{})
		require.NoError(t, err)
		require.NoError(t, report.Err())
		return report.Claims == claims && report.InFlight == 0
	})

	// Debit, sent and finished, and six events a claim, from both databases and over several pages.
	q := audit.Query{Limit: 64}
	first, err := audit.ReadPacketTimeline(t.Context(), c.Store, domain.PacketID(id), q)
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, audit.WriteTimeline(&out, audit.CSV, time.UTC, first, func(after int64) (*audit.Timeline[audit.PacketState], error) {
		q.After = after
		return audit.ReadPacketTimeline(t.Context(), c.Store, domain.PacketID(id), q)
	}))
	require.Len(t, readCSV(t, out.String()), 1+3+6*claims)
}

func TestVerify_DetectsDatabaseTampering(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	// The shard gets more events than one read returns.
	const claims = 1100
	id := domain.PacketID(n.SendPacket("ann", "lucky", 100*claims, claims))
	// A commit can time out on a busy machine. Claims are idempotent, so all of them are retried.
	testenv.WaitUntil(t, "every claim to commit", func() bool {
		var requests []commands.ClaimRequest
		for i := range claims {
			requests = append(requests, commands.ClaimRequest{Packet: id, ClaimParams: domain.ClaimParams{User: domain.UserID(fmt.Sprint(i))}})
		}
		results := n.Commands.ClaimShares(t.Context(), operator, requests...)
		return !slices.ContainsFunc(results, func(r commands.ClaimResult) bool { return r.Err != nil })
	})
	shard, end := id.Shard(), int64(3+claims)

	execute := func(sql string) {
		_, err := testenv.GetPool(c.Store.GetShardDatabase(shard)).Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	requireViolation := func(expected string, position int64) {
		t.Helper()
		report, err := audit.Verify(t.Context(), c.Store, audit.Options{})
		require.NoError(t, err)
		require.ErrorContains(t, report.Err(), expected)
		require.Equal(t, position, report.Violations[0].Position, expected)
	}
	segments := c.ListSegments(shard)
	findSegment := func(position int64) *eventstore.Segment {
		return &segments[slices.IndexFunc(segments, func(s eventstore.Segment) bool { return s.Position >= position })]
	}
	editAt := func(edit func(*eventstore.Event), positions ...int64) func(*eventstore.Event) bool {
		return func(e *eventstore.Event) bool {
			if slices.Contains(positions, e.Position) {
				edit(e)
			}
			return true
		}
	}
	changeActor := func(e *eventstore.Event) { e.Actor = "nobody" }
	changeAmount := func(e *eventstore.Event) {
		e.Data = bytes.Replace(e.Data, []byte(`"amount":`), []byte(`"amount":1`), 1)
	}
	for _, tamper := range []struct {
		edit     func(*eventstore.Event) (keep bool)
		expected string
		position int64
	}{
		{editAt(changeActor, 1001), "is corrupt: the hash", findSegment(1001).FirstPosition()},
		{editAt(changeAmount, 7, 1050), "is corrupt: the hash", findSegment(7).FirstPosition()},
		{func(e *eventstore.Event) bool { return e.Position != 500 }, "expected position 500", 501},
		{func(e *eventstore.Event) bool { return e.Position != 1000 }, "the event is missing", 1000},
		{func(e *eventstore.Event) bool { return e.Position <= 1090 }, "the event is missing", 1091},
		{editAt(func(e *eventstore.Event) { e.Secret = nil }, 3), "secret is missing", 3},
	} {
		restore := c.RewriteEvents(shard, tamper.edit)
		requireViolation(tamper.expected, tamper.position)
		restore()
	}

	execute(`UPDATE heads SET hash = sha256(hash) WHERE position > 1`)
	requireViolation("hash of the shard's head differs", end)
	execute(`UPDATE heads h SET hash = s.hash FROM segments s WHERE (s.shard, s.position) = (h.shard, h.position)`)

	for _, location := range []eventstore.EventLocation{{Shard: shard, Position: 5000}, {Shard: shard, Position: -1}, {Shard: 64, Position: 1}} {
		execute(fmt.Sprintf(`INSERT INTO segments SELECT %d, %d, event_count, content_bytes, previous_hash, hash, body
			FROM segments WHERE shard = %d AND position = 1`, location.Position, location.Shard, shard))
		requireViolation("not between 1 and the head", location.Position)
		execute(fmt.Sprintf(`SET LOCAL session_replication_role = replica; DELETE FROM segments WHERE shard = %d AND position = %d`, location.Shard, location.Position))
	}

	// The forged segment is valid by itself, so the violation is at the first event of the next segment.
	forgedPosition := findSegment(9).Position
	var previousHash eventstore.Hash
	defer c.RewriteEvents(shard, func(e *eventstore.Event) bool {
		if e.Position == forgedPosition {
			changeActor(e)
			e.Hash = e.ComputeHash(previousHash)
		}
		previousHash = e.Hash
		return true
	})()
	requireViolation("chain: the hash", forgedPosition+1)
	out := c.RunCommand("audit", "verify").RequireExitCode(1)
	require.Contains(t, out, fmt.Sprintf(`shard %d position %d ("share.claimed"`, shard, forgedPosition+1))
	last := n.RequireStatus(http.StatusOK, n.Get("/v1/audit/verification")).GetObject("last")
	require.Equal(t, []any{false, "chain"}, []any{last["ok"], last.GetList("faults")[0].GetString("rule")})
}
