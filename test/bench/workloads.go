package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

// These scenarios have no targets. They show whether some workload is far slower than the others.

var packetIDPattern = regexp.MustCompile(`RP_\d+`)

// collectPacketIDs wraps sendWorkload so that it appends the ID in each response to packets.IDs.
func collectPacketIDs(sendWorkload loadgen.Workload, packets *loadgen.Packets) loadgen.Workload {
	var mu sync.Mutex
	return loadgen.Workload{BuildRequest: sendWorkload.BuildRequest, CountSuccesses: func(status int, body []byte) int64 {
		mu.Lock()
		defer mu.Unlock()
		packets.IDs = append(packets.IDs, string(packetIDPattern.Find(body)))
		return sendWorkload.CountSuccesses(status, body)
	}}
}

// runSmallPackets simulates a group chat: one sender, ten-share packets, and users who win repeatedly.
func runSmallPackets(ctx context.Context, b *bench) error {
	const sender, packets, shareCount, userCount = "boss", 5000, 10, 2003
	l, node, err := b.measureBaselineAndStartNode(ctx, rowlockBaseline)
	if err != nil {
		return err
	}
	if err := node.DepositFunds(sender, currency, senderBalance); err != nil {
		return err
	}
	sent := loadgen.NewUnsentPackets(0)
	result := loadgen.Run(ctx, loadgen.Plan{Requests: packets}, collectPacketIDs(newSendWorkload(new(atomic.Int64), sender), sent), node.Target)
	if err := checkNoFailures(result); err != nil {
		return err
	}
	b.printBaselineRatio("ten-share packets sent by one user, all roles", result.Rate(), rowlockBaseline, 0)

	start := time.Now()
	result = loadgen.Run(ctx, loadgen.Plan{Requests: packets * shareCount}, loadgen.Workload{CountSuccesses: loadgen.NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *loadgen.Request) {
		sent.AppendClaim(r, sent.IDs[i/shareCount], i%userCount)
	}}, node.Target)
	if err := errors.Join(checkNoFailures(result), waitUntil(ctx, "the payouts", func() (bool, error) {
		paidCount, err := node.sumMetric(`hongbao_saga_duration_seconds_count{outcome="paid"}`)
		return paidCount >= packets*shareCount, err
	})); err != nil {
		return err
	}
	b.printBaselineRatio("  their claims acknowledged", result.Rate(), rowlockBaseline, 0)
	b.printBaselineRatio("  their claims paid, from the first to the last", packets*shareCount/time.Since(start).Seconds(), rowlockBaseline, 0)
	return l.verifyLedger(ctx, result.Successes)
}

// A probe is a request template. In its path and body, {packet} and {user} are replaced by IDs with a short or a
// long history, and {new} by a random value for each request.
type probe struct{ path, body string }

var probes = []probe{
	{"/v1/packets/{packet}/claims", `{"user_id":"{new}"}`},
	{"/v1/packets/{packet}/grabs", `{"user_id":"{new}"}`},
	{"/v1/packets/{packet}", ""},
	{"/v1/packets/{packet}/claims", ""},
	{"/v1/packets/{packet}/claims/{user}", ""},
	{"/v1/audit/packets/{packet}", ""},
	{"/v1/accounts/{user}/deposits", `{"amount":1}`},
	{"/v1/accounts/{user}/withdrawals", `{"amount":1000,"destination":"card"}`},
	{"/v1/packets", `{"sender_id":"{user}","kind":"equal","amount":1,"count":1}`},
	{"/v1/accounts/{user}", ""},
	{"/v1/accounts/{user}/sent", ""},
	{"/v1/accounts/{user}/received", ""},
	{"/v1/accounts/{user}/inbox", ""},
	{"/v1/accounts/{user}/statement", ""},
	{"/v1/accounts/{user}/totals", ""},
	{"/v1/accounts/{user}/coupons", ""},
	{"/v1/accounts/{user}/withdrawals", ""},
	{"/v1/groups/{user}/packets", ""},
	{"/v1/audit/accounts/{user}", ""},
	{"/v1/accounts/{user}/freeze", `{"reason":"bench"}`},
	{"/v1/packets/{packet}/cancel", `{"reason":"bench"}`},
	{"/v1/batches", ""},
	{"/v1/sagas", ""},
	{"/v1/status", ""},
}

// runEndpoints measures single requests on a newly started node with an empty Redis, for a user and a packet with
// a hundred events and for ones with very many.
func runEndpoints(ctx context.Context, b *bench) error {
	longListLength := int64(50_000)
	if b.IncludesLargeLog {
		longListLength = domain.MaxCount - 1000
	}
	l, node, err := b.startLedgerAndNode(ctx, "--roles", "api")
	if err != nil {
		return err
	}
	var keyCounter atomic.Int64
	var replacers []*strings.Replacer
	for _, n := range []int64{shortListLength, longListLength} {
		user := fmt.Sprint("user-", n)
		packets, err := node.SendPackets(currency, 1, n+1000)
		if err != nil {
			return err
		}
		if err := errors.Join(
			node.DepositFunds(user, currency, senderBalance),
			checkNoFailures(loadgen.Run(ctx, loadgen.Plan{Requests: n}, newSendWorkload(&keyCounter, user), node.Target)),
			checkNoFailures(loadgen.Run(ctx, loadgen.Plan{Requests: n}, packets.NewClaimWorkload(), node.Target)),
			node.Call("/v1/packets/"+packets.IDs[0]+"/claims", map[string]string{"user_id": user}, nil),
		); err != nil {
			return err
		}
		replacers = append(replacers, strings.NewReplacer("{packet}", packets.IDs[0], "{user}", user))
	}
	if err := node.stop(); err != nil {
		return err
	}
	if node, err = l.startNode(ctx, "--roles", "api"); err != nil {
		return err
	}
	fmt.Printf("%-52s %22s %22s\n", "ms for the first call, and the median of the next", fmt.Sprint(shortListLength, " events"), fmt.Sprint(longListLength, " events"))
	for _, p := range probes {
		method := "POST"
		if p.body == "" {
			method = "GET"
		}
		fmt.Printf("  %-50s", method+" "+p.path)
		for _, replacer := range replacers {
			for _, callCount := range []int64{1, probeCallCount} {
				result := loadgen.Run(ctx, loadgen.Plan{Connections: 1, Requests: callCount}, p.newWorkload(replacer), node.Target)
				if err := checkNoFailures(result); err != nil {
					return err
				}
				fmt.Printf(" %10.1f", toMilliseconds(result.GetPercentile(50)))
			}
		}
		fmt.Println()
	}
	return l.verifyLedger(ctx, shortListLength+longListLength+2*(2+probeCallCount))
}

const probeCallCount = 15

func (p probe) newWorkload(replacer *strings.Replacer) loadgen.Workload {
	return loadgen.Workload{
		BuildRequest: func(_ int64, r *loadgen.Request) {
			r.Path = append(r.Path, replacer.Replace(p.path)...)
			r.IdempotencyKey = append(r.IdempotencyKey, rand.Text()...)
			r.Body = append(r.Body, strings.ReplaceAll(replacer.Replace(p.body), "{new}", rand.Text())...)
		},
		CountSuccesses: func(status int, body []byte) int64 { return loadgen.NewStatusCounter(2)(status/100, body) },
	}
}
