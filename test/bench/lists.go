package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
)

const (
	pageSize        = 20
	shortListLength = 100
	// minLongListRatio is the fraction of the short list's rate that counts as equal cost, allowing for noise.
	minLongListRatio = 0.8
)

// runLists measures page reads for a user with a hundred history entries, and then for the same user with many.
// The user's wins are created first, so they are a few events at the start of a long stream.
func runLists(ctx context.Context, b *bench) error {
	const user, account = "keeper", "/v1/accounts/keeper"
	longListLength := int64(50_000)
	if b.IncludesLargeLog {
		longListLength = 1_000_000
	}
	l, payoutNode, err := b.startLedgerAndNode(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(winPackets(ctx, payoutNode, user, pageSize), payoutNode.DepositFunds(user, currency, senderBalance), payoutNode.stop()); err != nil {
		return err
	}
	node, err := l.startNode(ctx, "--roles", "api")
	if err != nil {
		return err
	}
	var sentCount atomic.Int64
	sendUpTo := func(n int64) error {
		return checkNoFailures(loadgen.Run(ctx, loadgen.Plan{Requests: n - sentCount.Load()}, newSendWorkload(&sentCount, user), node.Target))
	}
	if err := sendUpTo(shortListLength); err != nil {
		return err
	}

	type page struct {
		name, path    string
		shortListRate float64
	}
	limit := fmt.Sprint("?limit=", pageSize)
	pages := []*page{{name: "inbox, rare in the stream", path: account + "/inbox" + limit}}
	for _, list := range [][2]string{{"statement", account + "/statement"}, {"sent", account + "/sent"}, {"group", "/v1/groups/" + user + "/packets"}} {
		var first struct {
			Next string `json:"next_cursor"`
		}
		if err := node.Call(list[1]+limit, nil, &first); err != nil {
			return err
		}
		// Cursors are stable, so the current second page becomes one of the last pages of the long list.
		pages = append(pages, &page{name: list[0] + ", first page", path: list[1] + limit},
			&page{name: list[0] + ", deep page", path: list[1] + limit + "&cursor=" + first.Next})
	}
	for _, p := range pages {
		if p.shortListRate, err = b.measurePageRate(ctx, node, p.path); err != nil {
			return err
		}
	}
	if err := sendUpTo(longListLength); err != nil {
		return err
	}
	for _, p := range pages {
		rate, err := b.measurePageRate(ctx, node, p.path)
		if err != nil {
			return err
		}
		b.printRatio(fmt.Sprintf("%s, %d records", p.name, longListLength), rate, fmt.Sprint("at ", shortListLength), p.shortListRate, minLongListRatio)
	}
	return l.verifyLedger(ctx, pageSize)
}

func winPackets(ctx context.Context, node *process, user string, n int) error {
	packets, err := node.SendPackets(currency, n, 1)
	if err != nil {
		return err
	}
	for _, id := range packets.IDs {
		if err := node.Call("/v1/packets/"+id+"/claims", map[string]string{"user_id": user}, nil); err != nil {
			return err
		}
	}
	return waitForPayouts(ctx, packets, int64(n))
}

// measurePageRate counts only full pages as successes.
func (b *bench) measurePageRate(ctx context.Context, node *process, path string) (float64, error) {
	workload := loadgen.Workload{
		BuildRequest: func(_ int64, r *loadgen.Request) { r.Path = append(r.Path, path...) },
		CountSuccesses: func(status int, body []byte) int64 {
			if status == http.StatusOK && bytes.Count(body, []byte(`{"id":`)) == pageSize {
				return 1
			}
			return 0
		},
	}
	return b.measureMedianRate(func(loadgen.Plan) (loadgen.Result, error) {
		return loadgen.Run(ctx, loadgen.Plan{Connections: 4, Duration: max(b.RunDuration/6, 300*time.Millisecond)}, workload, node.Target), nil
	})
}
