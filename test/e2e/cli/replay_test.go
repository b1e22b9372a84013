package cli_test

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// A webhookLog is a webhook receiver that accepts every message, and records each as "type packet user".
type webhookLog struct {
	server.Endpoint
	mu       sync.Mutex
	messages []string
}

func newWebhookLog(t *testing.T) *webhookLog {
	l := &webhookLog{}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct {
			Type string       `json:"type"`
			Data domain.Share `json:"data"`
		}
		if body, err := io.ReadAll(r.Body); err == nil && assert.NoError(t, json.Unmarshal(body, &message)) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.messages = append(l.messages, strings.TrimSpace(fmt.Sprintf("%s %s %s", message.Type, message.Data.Packet, message.Data.User)))
		}
	}))
	t.Cleanup(receiver.Close)
	l.Endpoint = server.Endpoint{URL: receiver.URL, Secret: "whsec_dGhpcyBzZWNyZXQgaXMgZm9yIHRlc3RzIG9ubHku"}
	return l
}

func (l *webhookLog) listMessages() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.messages)
}

func TestReplay_UnderLoadRepeatsNoSideEffects(t *testing.T) {
	t.Parallel()
	testenv.GetBinaryPath(t)
	c, app, ctx := testnode.New(t), newWebhookLog(t), t.Context()
	c.Config.Webhook = app.Endpoint
	sagaNode := c.StartNode()
	packet := sagaNode.SendPacket("sender", "lucky", 1_000_000, 100_000)
	for i := range 40 {
		sagaNode.RequireStatus(http.StatusCreated, sagaNode.ClaimShare(packet, fmt.Sprint("early", i)))
	}
	sagaNode.WaitForResponse("/v1/packets/"+packet, func(m testnode.M) bool { return m.GetInt("paid_count") == 40 })
	require.NoError(t, sagaNode.Close())
	sent := app.listMessages()

	// No node runs sagas after this point, so any payout or webhook would be caused by a replay.
	n := c.StartNode(testnode.WithRoles(server.API, server.Relay, server.Projections))
	var claims atomic.Int64
	var load sync.WaitGroup
	stop := make(chan struct{})
	stopLoad := sync.OnceFunc(func() { close(stop); load.Wait() })
	defer stopLoad()
	load.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
			r := n.ClaimShare(packet, fmt.Sprint("late", claims.Add(1)))
			assert.Equal(t, http.StatusCreated, r.Status, r.Body)
			assert.Equal(t, 40+claims.Load(), n.Get("/v1/packets/"+packet, r.GetConsistencyHeader()...).GetInt("claimed_count"))
		}
	})

	listKeys := func(pattern string) []string { return n.Redis.Client.Keys(ctx, n.Redis.KeyPrefix()+pattern).Val() }
	proxy, proxyURL, err := faultproxy.StartURL(c.Config.RedisURL)
	require.NoError(t, err)
	defer func() { require.NoError(t, proxy.Close()) }()
	// The script that switches generations is the only request with this key after a key count of 1.
	generationsKey := n.Redis.KeyPrefix() + ":generations"
	switchStalled := proxy.StallConnection(fmt.Appendf(nil, "\r\n1\r\n$%d\r\n%s", len(generationsKey), generationsKey))
	killed := testnode.SpawnBinary(t, append(c.BuildEnv(), "HONGBAO_WEBHOOK_URL="+app.URL), "replay", "--redis-url", proxyURL)
	testenv.WaitForClose(t, "the switch of generations", switchStalled)
	require.NotEmpty(t, listKeys(":packets:1:*"))
	killed.Signal(syscall.SIGKILL).Wait()
	require.Empty(t, listKeys(":generations"), "the kill came before the switch")

	var report projections.RebuildResult
	require.NoError(t, json.Unmarshal([]byte(c.RunCommand("replay", "--json", "--reason", "a test").RequireExitCode(0)), &report))
	require.Positive(t, report.Resumed)
	require.Equal(t, map[string]int64{"accounts": 1, "packets": 1}, report.Generations)

	first, second := testnode.SpawnBinary(t, c.BuildEnv(), "replay"), testnode.SpawnBinary(t, c.BuildEnv(), "replay", "packets")
	require.Contains(t, first.RequireExitCode(0), "accounts: generation 2 is live")
	require.NotContains(t, second.RequireExitCode(0), "accounts")
	require.Contains(t, c.RunCommand("replay", "--check").RequireExitCode(0), "Differences: 0.")
	stopLoad()

	require.Empty(t, append(listKeys(":accounts:[01]:*"), listKeys(":packets:[01]:*")...))
	testenv.WaitUntil(t, "the projector to follow the new generation", func() bool {
		return strings.HasSuffix(c.RunCommand("replay", "--check", "--json").RequireExitCode(0), `"behind":0}`+"\n")
	})
	before := n.SumMetric(`hongbao_reads_total{source="redis"`)
	testenv.WaitUntil(t, "reads from the new generation", func() bool {
		n.Get(testnode.FormatAccountPath("early1"))
		return n.SumMetric(`hongbao_reads_total{source="redis"`) > before
	})
	require.Equal(t, sent, app.listMessages())
	counts := map[string]int{}
	for _, e := range c.ListEvents() {
		counts[e.Type]++
		if acted, _ := eventstore.DecodePayloadAs[domain.OperatorActed](e); acted.Action == "replay" && strings.HasPrefix(e.Actor, "cli:") {
			counts["replay"]++
		}
	}
	require.Equal(t, []int{40, 40, 4}, []int{counts["quota.reserved"], counts["claim.paid"], counts["replay"]})

	account := listKeys(":accounts:2:*:a:early1")[0]
	require.NoError(t, n.Redis.Client.Append(ctx, account, "\x1b\xff").Err())
	require.Contains(t, c.RunCommand("replay", "--check").RequireExitCode(1), fmt.Sprintf("wrong %q\n", account))
	var checked struct {
		Differences []projections.Difference `json:"differences"`
	}
	require.NoError(t, json.Unmarshal([]byte(c.RunCommand("replay", "accounts", "--check", "--json").RequireExitCode(1)), &checked))
	require.Len(t, checked.Differences, 1)
	c.RunCommand("replay", "packets", "--check").RequireExitCode(0)
	c.RunCommand("replay", "everything").RequireExitCode(2)
}
