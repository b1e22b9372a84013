package loadgen

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	benchCurrency = string(domain.BenchCurrency)
	// The packets belong to a group that no end user's token names, so no real user can see or claim one.
	benchGroup  = "hongbao-bench"
	senderCount = 64
)

// A Benchmark measures a live deployment in the test currency: claims, their payouts, reads and sends, in turn.
type Benchmark struct {
	Targets []Target
	// Plan applies to each operation.
	Plan Plan
	// Packets is the number of packets over which the claims are distributed.
	Packets int
	// PayoutTimeout fails the run if no payout completes for this long.
	PayoutTimeout time.Duration
	// OnOperationStart is called with each operation's name as it starts.
	OnOperationStart func(operation string)
}

// A Row is a Benchmark's result for one operation.
type Row struct {
	Operation string  `json:"operation"`
	Successes int64   `json:"successes"`
	Seconds   float64 `json:"seconds"`
	Rate      float64 `json:"per_second"`
	// Latency is of the successes. Payouts have none.
	Latency *Latency `json:"latency_ms,omitzero"`
	// Failures are by HTTP status; 0 is no response.
	Failures map[int]int64 `json:"failures"`
}

// Latency is in milliseconds.
type Latency struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// Run returns a row for each operation that it started. Load that is shed with 429 or 503 is only reported in its
// row; any other failure is also returned as an error.
func (b *Benchmark) Run(ctx context.Context) ([]Row, error) {
	for _, target := range b.Targets {
		if err := target.checkBenchCurrency(); err != nil {
			return nil, err
		}
	}
	// The short TTL refunds the unclaimed shares soon, instead of at the same hour of tomorrow's peak.
	extraFields := map[string]any{"group_id": benchGroup, "ttl_seconds": int64((2*b.Plan.Duration + 10*time.Minute).Seconds())}
	packets, err := b.Targets[0].sendPackets(benchCurrency, b.Packets, domain.MaxCount, extraFields)
	if err != nil {
		return nil, fmt.Errorf("send the packets: %w", err)
	}
	sends, err := packets.prepareSendWorkload()
	if err != nil {
		return nil, fmt.Errorf("fund the senders: %w", err)
	}

	start, untilSoldOut := time.Now(), b.Plan
	untilSoldOut.Requests = int64(b.Packets) * domain.MaxCount
	claims, err := b.measureOperation(ctx, "claims", untilSoldOut, packets.NewClaimWorkload())
	rows := []Row{claims}
	for _, runOperation := range []func() (Row, error){
		func() (Row, error) { return b.measurePayouts(ctx, packets, claims.Successes, start) },
		func() (Row, error) { return b.measureOperation(ctx, "reads", b.Plan, packets.newReadWorkload()) },
		func() (Row, error) { return b.measureOperation(ctx, "sends", b.Plan, sends) },
	} {
		if err != nil { // A failing deployment gets no more load.
			break
		}
		var row Row
		row, err = runOperation()
		rows = append(rows, row)
	}
	return rows, err
}

// checkBenchCurrency uses a read, so that a rejected run appends nothing to the log.
func (t Target) checkBenchCurrency() error {
	err := t.Call("/v1/accounts/"+benchGroup+"?currency="+benchCurrency, nil, nil)
	if r, ok := errors.AsType[*ResponseError](err); ok && r.Status == http.StatusBadRequest && r.Code() == domain.ErrInvalid.Code {
		return fmt.Errorf("%s does not accept the test currency %s, and bench uses no other: add it to the currencies in --rules, or to --currencies", t.URL, benchCurrency)
	} else if err != nil {
		return fmt.Errorf("%s: %w", t.URL, err)
	}
	return nil
}

func (b *Benchmark) measureOperation(ctx context.Context, operation string, plan Plan, workload Workload) (Row, error) {
	b.OnOperationStart(operation)
	result := Run(ctx, plan, workload, b.Targets...)
	getPercentileMillis := func(p float64) float64 { return float64(result.GetPercentile(p).Microseconds()) / 1000 }
	row := newRow(operation, result)
	if row.Successes > 0 {
		row.Latency = &Latency{getPercentileMillis(50), getPercentileMillis(90), getPercentileMillis(99), getPercentileMillis(100)}
	}
	var errorCount int64
	for status, count := range result.Failures {
		if status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable {
			errorCount += count
		}
	}
	switch {
	case ctx.Err() != nil:
		return row, errInterrupted
	case errorCount > 0:
		return row, fmt.Errorf("%d %s failed", errorCount, operation)
	case row.Successes == 0:
		return row, fmt.Errorf("all %s were rejected", operation)
	}
	return row, nil
}

var errInterrupted = errors.New("interrupted")

func newRow(operation string, r Result) Row {
	return Row{Operation: operation, Successes: r.Successes, Seconds: r.Elapsed.Round(time.Millisecond).Seconds(), Rate: math.Round(r.Rate()*10) / 10, Failures: r.Failures}
}

// measurePayouts measures from the first claim until reads show every acknowledged claim as paid.
func (b *Benchmark) measurePayouts(ctx context.Context, packets *Packets, acknowledged int64, start time.Time) (Row, error) {
	b.OnOperationStart("payouts")
	var paid int64
	row := func() Row { return newRow("payouts", Result{Successes: paid, Elapsed: time.Since(start)}) }
	for lastProgressAt := time.Now(); ; {
		_, currentPaid, err := packets.ReadCounts()
		if currentPaid > paid {
			paid, lastProgressAt = currentPaid, time.Now()
		}
		switch {
		case paid >= acknowledged:
			return row(), nil
		case time.Since(lastProgressAt) > b.PayoutTimeout:
			return row(), errors.Join(fmt.Errorf("%d of %d claims are unpaid, and none was paid for %s: check that the relay and sagas roles run", acknowledged-paid, acknowledged, b.PayoutTimeout), err)
		case !loop.SleepContext(ctx, 50*time.Millisecond, nil):
			return row(), errInterrupted
		}
	}
}

func (p *Packets) newReadWorkload() Workload {
	return Workload{CountSuccesses: NewStatusCounter(http.StatusOK), BuildRequest: func(i int64, r *Request) {
		r.Path = append(append(r.Path, "/v1/packets/"...), p.IDs[i%int64(len(p.IDs))]...)
	}}
}

// prepareSendWorkload funds the senders, and returns a workload in which they send ten-share packets round-robin.
func (p *Packets) prepareSendWorkload() (Workload, error) {
	const senderBalance = 1 << 33 // enough for half a billion packets across all senders
	for i := range senderCount {
		if err := p.target.DepositFunds(fmt.Sprint(p.prefix, "giver-", i), benchCurrency, senderBalance); err != nil {
			return Workload{}, err
		}
	}
	return Workload{CountSuccesses: NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *Request) {
		r.Path, r.IdempotencyKey = append(r.Path, "/v1/packets"...), strconv.AppendInt(r.IdempotencyKey, i, 10)
		r.Body = fmt.Appendf(r.Body, `{"sender_id":"%sgiver-%d","currency":%q,"group_id":%q,"kind":"lucky","amount":%d,"count":10,"ttl_seconds":60}`,
			p.prefix, i%senderCount, benchCurrency, benchGroup, 10*MeanShare)
	}}, nil
}
