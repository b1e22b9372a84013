package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// A round is up to three overlapping faults, each on a different component of the deployment.
type round []plannedFault

type plannedFault struct {
	*fault
	seed uint64
}

func (p plannedFault) conflictsWith(other plannedFault) bool {
	return strings.Contains(p.component, other.component) || strings.Contains(other.component, p.component)
}

func (r round) String() string {
	names := make([]string, len(r))
	for i, f := range r {
		names[i] = f.name
	}
	return strings.Join(names, " + ")
}

// planRounds samples faults without replacement, so that every kind occurs before any occurs twice.
func planRounds(o Options) (rounds []round, err error) {
	namePattern, err := regexp.Compile(o.Only)
	if err != nil {
		return nil, err
	}
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool {
		return !namePattern.MatchString(f.name) || f.isApplicable != nil && !f.isApplicable(o)
	})
	if len(kinds) == 0 {
		return nil, fmt.Errorf("no fault that applies to this deployment matches %q", o.Only)
	}
	random := rand.New(rand.NewPCG(o.Seed, 0))
	var remainingFaults []*fault
	for roundSize := 0; o.Faults > 0; o.Faults-- {
		if len(remainingFaults) == 0 {
			remainingFaults = slices.Clone(kinds)
			random.Shuffle(len(remainingFaults), func(i, j int) { remainingFaults[i], remainingFaults[j] = remainingFaults[j], remainingFaults[i] })
		}
		next, last := plannedFault{remainingFaults[0], random.Uint64()}, len(rounds)-1
		remainingFaults = remainingFaults[1:]
		if last >= 0 && len(rounds[last]) < roundSize && !slices.ContainsFunc(rounds[last], next.conflictsWith) {
			rounds[last] = append(rounds[last], next)
		} else {
			rounds, roundSize = append(rounds, round{next}), []int{1, 2, 3, 3}[random.IntN(4)]
		}
	}
	return rounds, nil
}

// A faultInjection is one execution of a fault, with the node and the servers that it selected.
type faultInjection struct {
	*run
	ctx         context.Context
	round       round
	random      *rand.Rand
	node        *process
	database    int
	targetRedis *redisServer
}

// injectRound injects a round's faults concurrently, and returns when all have ended.
func (r *run) injectRound(ctx context.Context, round round) error {
	var injections errgroup.Group
	for _, f := range round {
		r.report.Faults[f.name]++
		random := rand.New(rand.NewPCG(f.seed, 0))
		injection := &faultInjection{
			run: r, ctx: ctx, round: round, random: random, node: pickRandom(random, r.nodes),
			database: random.IntN(len(r.postgres)), targetRedis: pickRandom(random, r.redis.servers),
		}
		injections.Go(func() error {
			sleepContext(ctx, injection.pickDuration(400*time.Millisecond))
			if err := f.inject(injection); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			return nil
		})
	}
	return injections.Wait()
}

func pickRandom[T any](random *rand.Rand, values []T) T { return values[random.IntN(len(values))] }

func (fi *faultInjection) pickDuration(d time.Duration) time.Duration {
	return time.Duration(fi.random.Int64N(int64(d)))
}

// keepFaultActive keeps the fault active. Unless a fault of the round has stopsClaims, claims must succeed during
// it.
func (fi *faultInjection) keepFaultActive() {
	end := time.Now().Add(200*time.Millisecond + fi.pickDuration(time.Second))
	if !slices.ContainsFunc(fi.round, func(f plannedFault) bool { return f.stopsClaims }) {
		fi.waitForNewClaims(fi.ctx, "during "+fi.round.String())
	}
	sleepContext(fi.ctx, time.Until(end))
}

// retryStep retries a step that a concurrent fault or a loaded machine may block.
func (fi *faultInjection) retryStep(step func() error) error {
	return retryWithTimeout(fi.ctx, harnessTimeout, step)
}
