package commands

import "context"

// A Result is the outcome of one command of a batch. Value is zero if Err is set.
type Result[R any] struct {
	Value R
	CommitResult
	Err error
}

// A job is a command with the input of its decision.
type job[I any] struct {
	command
	input I
}

// executeJobs executes jobs in order, so that they share transactions, and returns what decide returned for each.
// The number of allocations does not depend on the number of jobs.
func executeJobs[I, R any](ctx context.Context, s *Service, jobs []job[I], decide func(*transaction, *I) (R, error)) []Result[R] {
	results, queued := make([]Result[R], len(jobs)), make([]*command, len(jobs))
	decideJob := func(t *transaction) (err error) {
		i := t.command.jobIndex
		results[i].Value, err = decide(t, &jobs[i].input)
		return err
	}
	for i := range jobs {
		jobs[i].jobIndex, jobs[i].decide = i, decideJob
		queued[i] = &jobs[i].command
	}
	s.execute(ctx, queued...)
	for i, c := range queued {
		if c.err != nil {
			results[i] = Result[R]{Err: c.err} // the decision may not have been committed
		}
		results[i].CommitResult = c.result
	}
	return results
}

// findFirstError returns the first Err of results, or nil.
func findFirstError[R any](results []Result[R]) error {
	for i := range results {
		if results[i].Err != nil {
			return results[i].Err
		}
	}
	return nil
}

// executeDecision executes c, and returns what decide returned for it.
func executeDecision[R any](ctx context.Context, s *Service, c command, decide func(*transaction) (R, error)) (R, CommitResult, error) {
	result := executeJobs(ctx, s, []job[struct{}]{{command: c}}, func(t *transaction, _ *struct{}) (R, error) { return decide(t) })[0]
	return result.Value, result.CommitResult, result.Err
}
