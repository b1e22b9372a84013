package cli_test

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func runBench(c *testnode.Cluster, url string, extraArgs ...string) *testnode.Process {
	return c.RunCommand(append([]string{"bench", "--url", url, "--duration", "200ms", "--rate", "100", "--connections", "4", "--patience", "4m"}, extraArgs...)...)
}

func TestBench_MatchesEventLogAndSendsNoWebhooks(t *testing.T) {
	t.Parallel()
	var receivedBodies testnode.Output
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&receivedBodies, r.Body) }))
	t.Cleanup(receiver.Close)
	c := testnode.New(t)
	c.AcceptTokens()
	c.Config.Webhook = server.Endpoint{URL: receiver.URL, Secret: "whsec_dGhpcyBzZWNyZXQgaXMgZm9yIHRlc3RzIG9ubHku"}
	c.Config.Issuer, c.Config.Currencies = c.Config.Webhook, []string{"BENCH"}
	n := c.StartNode()

	var report struct {
		Operations []loadgen.Row `json:"operations"`
	}
	require.NoError(t, json.Unmarshal([]byte(runBench(c, n.URL+"/", "--packets", "2", "--json").RequireExitCode(0)), &report))
	successCounts := map[string]int64{}
	for _, row := range report.Operations {
		successCounts[row.Operation] = row.Successes
		require.Empty(t, row.Failures)
		require.InEpsilon(t, float64(row.Successes)/row.Seconds, row.Rate, 0.05)
		if l := row.Latency; row.Operation != "payouts" {
			require.True(t, 0 < l.P50 && l.P50 <= l.P90 && l.P90 <= l.P99 && l.P99 <= l.Max, "%+v", l)
		}
	}
	require.Equal(t, map[string]int64{"claims": 20, "payouts": 20, "reads": 20, "sends": 20}, successCounts)

	eventCounts, packet := map[string]int{}, ""
	for _, e := range c.ListEvents() {
		eventCounts[e.Type]++
		if e.Type != "settings.changed" {
			require.NotContains(t, string(e.Data), `"CNY"`)
		}
		if e.Type == (domain.ShareClaimed{}).Type() {
			claim, err := eventstore.DecodePayloadAs[domain.ShareClaimed](e)
			require.NoError(t, err)
			packet = string(claim.Packet)
		}
	}
	require.Equal(t, []int{20, 20, 22}, []int{eventCounts["share.claimed"], eventCounts["claim.paid"], eventCounts["packet.sent"]})

	n.RequireProblem(403, "not_a_recipient", n.WithCredential(testnode.NewToken("bob", "family")).ClaimShare(packet, "bob"))
	sender := n.Get("/v1/packets/" + packet).GetString("sender_id")
	n.PostAdminAction("/v1/packets/" + packet + "/cancel")
	n.WaitForFinalPacket(packet)

	// The same sender's real packet follows on the same shard. It is the only packet for which the app and the
	// issuer receive calls.
	n.RequireStatus(201, n.ClaimShare(n.SendPacket(sender, "equal", 1, 1), "bob"))
	testenv.WaitUntil(t, "the packet.finished webhook of the real packet", func() bool { return strings.Contains(receivedBodies.String(), "packet.finished") })
	require.Contains(t, receivedBodies.String(), "coupon.issue")
	require.NotContains(t, receivedBodies.String(), "BENCH")
}

func TestBench_ReportsFailureCause(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	requireFailure := func(exitCode int, cause string, p *testnode.Process) string {
		t.Helper()
		stdout := p.RequireExitCode(exitCode)
		require.Contains(t, p.Stderr.String(), cause)
		return stdout
	}
	nodeWithoutBench := c.StartNode(testnode.WithRoles(server.API))
	requireFailure(1, "does not accept the test currency BENCH", runBench(c, nodeWithoutBench.URL))
	requireFailure(1, "unauthenticated", runBench(c, nodeWithoutBench.URL, "--api-key", "wrong"))
	requireFailure(2, "--url must look like", runBench(c, strings.TrimPrefix(nodeWithoutBench.URL, "http://")))
	requireFailure(2, "--rate must be", runBench(c, nodeWithoutBench.URL, "--rate", "NaN"))
	requireFailure(2, "ISO 4217", c.RunCommand("serve", "--withdrawal-currency", "BENCH"))
	require.Len(t, c.ListEvents(), 1, "only the settings are recorded")

	c.Config.Currencies = []string{"BENCH"}
	table := requireFailure(1, "20 of 20 claims are unpaid", runBench(c, c.StartNode(testnode.WithRoles(server.API)).URL, "--patience", "100ms"))
	require.Regexp(t, `\nclaims +20 +\d+( +[\d.]+){4} +0\npayouts +0 +0( +-){4} +0\n$`, table)
}
