package deploy_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// One node with every role pays one claim and reverses another. The subtests then inspect the node and stop it.
func TestNode_TracingMetricsAndShutdown(t *testing.T) {
	t.Parallel()
	var traceparents sync.Map // by the body of each webhook
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		traceparents.Store(string(body), r.Header.Get("Traceparent"))
	}))
	t.Cleanup(app.Close)
	cluster := testnode.New(t)
	cluster.Config.Webhook = server.Endpoint{URL: app.URL, Secret: "whsec_" + strings.Repeat("A", 32)}
	cluster.Config.Rules = t.TempDir() + "/rules.yaml"
	require.NoError(t, os.WriteFile(cluster.Config.Rules, []byte("{}\n"), 0o600))
	var n *testnode.Node
	// Goroutines inherit the label, which distinguishes the node's goroutines from those of the test's servers.
	pprof.Do(t.Context(), pprof.Labels("owner", "node"), func(context.Context) { n = cluster.StartNode() })

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	id := n.SendPacket("alice", "equal", 2, 2)
	n.PostAdminAction("/v1/accounts/frozen/freeze")
	cluster.ClaimOnStaleNode(id, "frozen")
	n.RequireStatus(201, n.Post("/v1/packets/"+id+"/claims", testnode.M{"user_id": "ann"}, "Traceparent", "00-"+traceID+"-00f067aa0ba902b7-01"))
	n.WaitForClaim(id, "ann", "paid")
	n.WaitForClaim(id, "frozen", "reversed")
	n.RequireStatus(200, n.Post("/v1/packets/"+id+"/grabs", testnode.M{"user_id": "bob"}))
	scrapeMetrics := func() string { return testnode.Client{T: t, BaseURL: n.AdminURL}.Get("/metrics").Body }

	t.Run("a claim's trace ID propagates to its events, saga and webhook", func(t *testing.T) {
		var tracedTypes []string
		for _, e := range cluster.ListEvents() {
			if e.Trace == traceID {
				tracedTypes = append(tracedTypes, e.Type)
			}
		}
		require.Greater(t, len(tracedTypes), 4)
		require.Equal(t, cluster.ListSagaEventTypes(id, "ann"), tracedTypes)
		var calls []string
		for body, traceparent := range traceparents.Range {
			if strings.Contains(body.(string), `"user_id":"ann"`) {
				calls = append(calls, traceparent.(string))
			}
		}
		require.Len(t, calls, 1)
		require.Regexp(t, "^00-"+traceID+"-[0-9a-f]{16}-01$", calls[0])
	})

	t.Run("every metric in the dashboard, alerts and manual exists", func(t *testing.T) {
		referencedMetrics := regexp.MustCompile(`\b(hongbao|kafka|red_packet|redis|go|process)_[a-z_]+\b`).FindAllString(
			readFile(t, "deploy/alerts.yml")+readFile(t, "deploy/grafana-dashboard.json")+readFile(t, "docs/operating/runbook.md"), -1)
		require.Contains(t, referencedMetrics, "kafka_lag_per_partition")
		var missing []string
		defer func() { require.Empty(t, missing) }()
		testenv.WaitUntil(t, "every metric", func() bool {
			text := scrapeMetrics()
			missing = slices.DeleteFunc(slices.Clone(referencedMetrics), func(name string) bool {
				return strings.Contains(text, "# TYPE "+name+" ") || strings.Contains(text, "\n"+name+" ") || strings.Contains(text, "\n"+name+"{")
			})
			return len(missing) == 0
		})
	})

	t.Run("metrics pass the lint, and callers cannot add series", func(t *testing.T) {
		n.Do("BREW", "/v1/packets/"+id, nil)
		n.Get("/v1/chosen-by-the-caller")
		text := scrapeMetrics()
		runProgram(t, text, "promtool", "check", "metrics")
		require.Contains(t, text, `hongbao_http_requests_total{method="POST",route="/v1/packets/:id/claims",status="201"} 1`)
		for _, callerValue := range []string{id, "alice", "BREW", "chosen-by"} {
			require.NotContains(t, text, callerValue)
		}
	})

	t.Run("a stopped node leaves no goroutine", func(t *testing.T) {
		require.NotEmpty(t, listNodeGoroutines(t))
		require.NoError(t, n.Close())
		var leaked []string
		defer func() { require.Empty(t, strings.Join(leaked, "\n\n")) }()
		testenv.WaitUntil(t, "the node's goroutines to exit", func() bool {
			leaked = listNodeGoroutines(t)
			return len(leaked) == 0
		})
	})
}

func listNodeGoroutines(t *testing.T) []string {
	var profile strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		// The Kafka client's metrics library starts one goroutine for the whole process.
		return !strings.Contains(stack, `"owner":"node"`) || strings.Contains(stack, "go-metrics.(*meterArbiter).tick")
	})
}
