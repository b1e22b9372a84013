// Package loadgen sends HTTP requests to a server and measures them. It spends little CPU of its
// own, because it often shares the machine with what it measures.
package loadgen

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Target is a server and the key to call it with.
type Target struct{ URL, Key string }

// A Request is rebuilt for each call. Its buffers are reused.
type Request struct {
	Path, Body     []byte // without a body it is a GET
	IdempotencyKey []byte
}

// Workload generates requests and counts their successes.
type Workload struct {
	// BuildRequest appends request number i to the empty buffers of r. It may wait, to pace the run.
	BuildRequest func(i int64, r *Request)
	// CountSuccesses returns the successes in a response.
	CountSuccesses func(status int, body []byte) int64
}

// NewStatusCounter returns a Workload.Count that counts a response with the expected status as one success.
func NewStatusCounter(expected int) func(int, []byte) int64 {
	return func(status int, _ []byte) int64 {
		if status == expected {
			return 1
		}
		return 0
	}
}

// A Plan sets the concurrency, rate and length of a run.
type Plan struct {
	Connections int           // default 256
	Duration    time.Duration // stop after this long, if set
	Requests    int64         // stop after this many, if set
	// Rate, if set, makes the loop open: request i is due at i/Rate seconds, and its latency counts from then.
	Rate float64
}

// A Result is what a run measured.
type Result struct {
	Successes int64
	Failures  map[int]int64 // responses without a success, by status; 0 is no response
	Elapsed   time.Duration
	latencies []time.Duration // of the responses with a success, sorted
}

// Rate returns the successes per second.
func (r Result) Rate() float64 { return float64(r.Successes) / r.Elapsed.Seconds() }

// GetPercentile returns the p-th percentile latency of the successes.
func (r Result) GetPercentile(p float64) time.Duration { return GetPercentile(r.latencies, p) }

// GetPercentile returns the p-th percentile of sorted durations.
func GetPercentile(sorted []time.Duration, p float64) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[int(float64(len(sorted)-1)*p/100)]
}

// Run sends workload to the targets, and distributes the connections over them.
func Run(ctx context.Context, plan Plan, workload Workload, targets ...Target) Result {
	var (
		requestCounter atomic.Int64
		mu             sync.Mutex
		wg             sync.WaitGroup
		result         = Result{Failures: map[int]int64{}}
	)
	start := time.Now()
	for n := range cmp.Or(plan.Connections, 256) {
		wg.Go(func() {
			c := connection{target: targets[n%len(targets)]}
			defer c.close()
			connectionResult := Result{Failures: map[int]int64{}}
			for ctx.Err() == nil {
				i, due := requestCounter.Add(1)-1, time.Now()
				if plan.Rate > 0 {
					due = start.Add(time.Duration(float64(i) / plan.Rate * float64(time.Second)))
				}
				if plan.Requests > 0 && i >= plan.Requests || plan.Duration > 0 && due.Sub(start) >= plan.Duration {
					break
				}
				if plan.Rate > 0 {
					time.Sleep(time.Until(due))
				}
				c.request = Request{c.request.Path[:0], c.request.Body[:0], c.request.IdempotencyKey[:0]}
				workload.BuildRequest(i, &c.request)
				if status, body := c.sendRequest(); status == 0 {
					connectionResult.Failures[0]++
				} else if n := workload.CountSuccesses(status, body); n == 0 {
					connectionResult.Failures[status]++
				} else {
					connectionResult.Successes += n
					connectionResult.latencies = append(connectionResult.latencies, time.Since(due))
				}
			}
			mu.Lock()
			defer mu.Unlock()
			result.Successes += connectionResult.Successes
			result.latencies = append(result.latencies, connectionResult.latencies...)
			for status, count := range connectionResult.Failures {
				result.Failures[status] += count
			}
		})
	}
	wg.Wait()
	result.Elapsed = time.Since(start)
	slices.Sort(result.latencies)
	return result
}
