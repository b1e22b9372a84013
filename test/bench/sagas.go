package bench

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// startWebhookReceiver serves a webhook on loopback until the scenario ends, and returns the node flags that
// select it.
func startWebhookReceiver(ctx context.Context, respond func(http.ResponseWriter)) []string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		respond(w)
	}))
	rollback.Push(ctx, "receiver", func() error { server.Close(); return nil })
	return []string{"--webhook-url", server.URL, "--webhook-secret", "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))}
}

func runTwoNodes(ctx context.Context, b *bench) error {
	l, first, err := b.startLedgerAndNode(ctx, "--roles", "api")
	if err != nil {
		return err
	}
	baselineRate, oneNodeClaimCount, err := b.measureClaimRate(ctx, 1, first.Target)
	if err != nil {
		return err
	}
	second, err := l.startNode(ctx, "--roles", "api")
	if err != nil {
		return err
	}
	rate, twoNodeClaimCount, err := b.measureClaimRate(ctx, 1, first.Target, second.Target)
	if err != nil {
		return err
	}
	b.printRatio("claims acknowledged, 1 hot, two nodes together", rate, "one node", baselineRate, 0.7)
	return l.verifyLedger(ctx, oneNodeClaimCount+twoNodeClaimCount)
}

// runReversals measures the longest saga path: the application rejects the last step, and three steps are
// compensated.
func runReversals(ctx context.Context, b *bench) error {
	l, node, err := b.startLedgerAndNode(ctx, startWebhookReceiver(ctx, func(w http.ResponseWriter) {
		http.Error(w, `{"code":"rejected"}`, http.StatusUnprocessableEntity)
	})...)
	if err != nil {
		return err
	}
	packets, err := node.SendPackets(currency, 1, 10)
	if err != nil {
		return err
	}
	claimsPath := "/v1/packets/" + packets.IDs[0] + "/claims"
	var latencies []time.Duration
	// The first claim also waits for the consumers to join their groups, so it is not counted.
	for end := time.Now(); len(latencies) < 2 || time.Now().Before(end); {
		user := fmt.Sprint("user", len(latencies))
		start := time.Now()
		var claim struct {
			Status string `json:"status"`
		}
		if err := node.Call(claimsPath, map[string]string{"user_id": user}, nil); err != nil {
			return err
		}
		if err := waitUntil(ctx, "the reversal", func() (bool, error) {
			err := node.Call(claimsPath+"/"+user, nil, &claim)
			return claim.Status != "pending", err
		}); err != nil {
			return err
		}
		if claim.Status != "reversed" {
			return fmt.Errorf("a rejected claim ended as %s", claim.Status)
		}
		latencies = append(latencies, time.Since(start))
		if len(latencies) == 1 {
			end = time.Now().Add(b.SustainedDuration / 4)
		}
	}
	p99 := loadgen.GetPercentile(slices.Sorted(slices.Values(latencies[1:])), 99)
	b.printUpperBound(fmt.Sprintf("claim to visible reversal when idle, p99 of %d", len(latencies)-1), p99.Seconds()*1000, 250, "ms")
	return l.verifyLedger(ctx, int64(len(latencies)))
}
