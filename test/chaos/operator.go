package chaos

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// recoveryStatus is the output of "hongbao recovery status --json".
type recoveryStatus struct {
	Held   bool `json:"held"`
	Shards []struct {
		Shard               int   `json:"shard"`
		HeadPosition        int64 `json:"head_position"`
		LostThroughPosition int64 `json:"lost_through_position"`
	} `json:"shards"`
}

// getRecoveryStatus fails unless the command's exit status is 1 for a held ledger and 0 otherwise.
func (r *run) getRecoveryStatus(ctx context.Context, extraArgs ...string) (status recoveryStatus, err error) {
	cmd := exec.CommandContext(ctx, r.Binary, append([]string{"recovery", "status", "--json"}, extraArgs...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.SysProcAttr, cmd.Stderr = r.buildOperatorEnv(), newChildProcAttr(), &stderr
	output, runErr := cmd.Output()
	if err := json.Unmarshal(output, &status); err != nil {
		return status, fmt.Errorf("hongbao recovery status: %w: %.1000s", errors.Join(runErr, err), &stderr)
	}
	expectedExitCode := 0
	if status.Held {
		expectedExitCode = 1
	}
	if exitCode := cmd.ProcessState.ExitCode(); exitCode != expectedExitCode {
		return status, fmt.Errorf("hongbao recovery status exited with %d, expected %d: %s", exitCode, expectedExitCode, output)
	}
	return status, nil
}

// waitUntilNotHeld waits until neither the command nor any node reports a hold.
func (fi *faultInjection) waitUntilNotHeld(cause string) {
	fi.waitUntil(fi.ctx, checkRecovery, func() error {
		heldNodeCount, err := fi.sumMetric(fi.ctx, "hongbao_recovery_hold ")
		if err != nil {
			return err
		}
		if heldNodeCount > 0 {
			return fmt.Errorf("hongbao_recovery_hold is 1 on %.0f nodes after %s", heldNodeCount, cause)
		}
		status, err := fi.getRecoveryStatus(fi.ctx)
		if err == nil && status.Held {
			return fmt.Errorf("the ledger is held after %s: %+v", cause, status.Shards)
		}
		return err
	})
}

// recoverLedger checks the hold, saves the lost events, resumes, and repeats the lost requests.
func (fi *faultInjection) recoverLedger(loss *historyLoss) error {
	fi.probeHeldShards(loss)
	fi.waitUntil(fi.ctx, checkRecovery, func() error {
		heldNodeCount, err := fi.sumMetric(fi.ctx, "hongbao_recovery_hold ")
		if err == nil && int(heldNodeCount) != len(fi.nodes) {
			return fmt.Errorf("hongbao_recovery_hold is 1 on %.0f of %d nodes after %s", heldNodeCount, len(fi.nodes), fi.round)
		}
		return err
	})
	if err := fi.checkStatus(loss); err != nil {
		return err
	}
	if fi.runSettlement(fi.ctx) == nil {
		fi.report.recordViolation(checkRecovery, "settle run succeeds after %s, before recovery resume", fi.round)
	}
	if err := fi.checkNothingMovedDuringHold(loss); err != nil {
		return err
	}
	if err := fi.runCommand(fi.ctx, "recovery", "resume", "--reason", "chaos"); err != nil {
		fi.report.recordViolation(checkRecovery, "%v", err)
	}
	fi.waitUntilNotHeld("recovery resume")
	return fi.repeatRequests(loss)
}

// mustRejectWrites reports whether shard lost a position that the product is known to have seen.
func (l *historyLoss) mustRejectWrites(shard int) bool {
	return l.observedPositions[shard] > l.survivingHeads[shard].Position
}

// probeHeldShards sends each node one deposit for each user whose shard must reject writes. It
// does not wait for the nodes to notice the new primary.
func (fi *faultInjection) probeHeldShards(loss *historyLoss) {
	ctx, cancel := context.WithTimeout(fi.ctx, fi.StallTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for _, user := range users {
		if !loss.mustRejectWrites(user.Shard()) {
			continue
		}
		for _, node := range fi.nodes {
			deposit := buildDeposit(fi.random, user, 1)
			probes.Go(func() {
				if o := fi.recorder.sendOnce(ctx, node, deposit); o.status != http.StatusServiceUnavailable {
					fi.report.recordViolation(checkRecovery, "%s on %s: expected 503, because shard %d lost events in %s", o, node.name, user.Shard(), fi.round)
				}
			})
		}
	}
	probes.Wait()
}

// checkStatus compares the report and the saved file of "recovery status" with what was lost.
func (fi *faultInjection) checkStatus(loss *historyLoss) error {
	path := filepath.Join(fi.node.dir, fmt.Sprintf("lost-events-%d.jsonl", fi.epochCount))
	status, err := fi.getRecoveryStatus(fi.ctx, "--save", path)
	if err != nil || !status.Held {
		fi.report.recordViolation(checkRecovery, "recovery status reports no hold after %s (error: %v)", fi.round, err)
		return nil
	}
	var lostThrough [domain.Shards]int64
	for _, s := range status.Shards {
		lostThrough[s.Shard] = s.LostThroughPosition
		if s.LostThroughPosition > loss.oldHeads[s.Shard].Position {
			fi.report.recordViolation(checkRecovery, "recovery status reports %+v, but the old head was at position %d", s, loss.oldHeads[s.Shard].Position)
		}
	}
	for shard, observed := range loss.observedPositions {
		if loss.mustRejectWrites(shard) && lostThrough[shard] < observed {
			fi.report.recordViolation(checkRecovery, "recovery status reports shard %d as lost through position %d, expected at least %d", shard, lostThrough[shard], observed)
		}
	}
	return fi.checkSavedEvents(loss, path)
}

// checkSavedEvents checks that the file at path has only lost events, and all that the relay had published.
func (fi *faultInjection) checkSavedEvents(loss *historyLoss, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	saved := map[eventstore.Hash]bool{}
	for line := range bytes.Lines(text) {
		var event eventstore.Event
		if err := json.Unmarshal(line, &event); err != nil || fi.log.lostEvents[event.Hash] == nil {
			fi.report.recordViolation(checkRecovery, "recovery status saved a line that is not a lost event: %.300s", line)
		}
		saved[event.Hash] = true
	}
	for _, e := range loss.events {
		if !saved[e.Hash] && e.Position <= loss.published[e.Shard].Position {
			fi.report.recordViolation(checkRecovery, "recovery status did not save position %d of shard %d, which Kafka has", e.Position, e.Shard)
		}
	}
	return nil
}

// checkNothingMovedDuringHold checks the events that the new primary has appended so far.
func (fi *faultInjection) checkNothingMovedDuringHold(loss *historyLoss) error {
	if err := fi.catchUpLog(); err != nil {
		return err
	}
	for shard, events := range fi.log.shards {
		for _, e := range events[loss.survivingHeads[shard].Position:] {
			switch e.payload.(type) {
			case domain.WithdrawalLost:
			case domain.BatchOpened, domain.WithdrawalBatched, domain.WithdrawalSubmitted:
				fi.report.recordViolation(checkRecovery, "%s %s was appended during the hold", e.Type, e.Data)
			default:
				if loss.mustRejectWrites(shard) {
					fi.report.recordViolation(checkRecovery, "%s was appended at position %d of shard %d, which lost events, during the hold", e.Type, e.Position, shard)
				}
			}
		}
	}
	return nil
}

func (fi *faultInjection) catchUpLog() error {
	return fi.retryStep(func() error { return fi.log.catchUp(fi.ctx, fi.store) })
}

// repeatRequests repeats requests with their original keys, before the other clients restart. Between the deposits
// and the withdrawals, the users try to withdraw the same money under new keys.
func (fi *faultInjection) repeatRequests(loss *historyLoss) error {
	var deposits, withdrawals, others []request
	requiredBalances := map[domain.UserID]int64{}
	for _, req := range loss.lostRequests {
		switch req.kind {
		case opFreeze, opUnfreeze: // the run unfreezes every account below
		case opDeposit:
			deposits = append(deposits, req)
		case opWithdraw:
			withdrawals = append(withdrawals, req)
			requiredBalances[req.user] += req.amount
		default:
			others = append(others, req)
		}
	}
	fi.report.RepeatedRequests += len(deposits) + len(withdrawals) + len(others)
	fi.submitRequests(loss.survivingRequests)
	fi.submitRequests(deposits)
	if err := fi.catchUpLog(); err != nil {
		return err
	}
	var unfreezes []request
	for _, user := range users {
		if fi.log.getLatestAccountState(user).frozen {
			unfreezes = append(unfreezes, buildFreeze(fi.random, opUnfreeze, user))
		}
	}
	fi.submitRequests(unfreezes)
	if err := fi.withdrawWithNewKeys(loss); err != nil {
		return err
	}

	// The bank may have paid a lost withdrawal out of winnings that were lost too. The operator
	// credits the shortfall, so that the ledger can record the payment.
	var credits []request
	for _, user := range users {
		if shortfall := requiredBalances[user] - fi.log.getLatestAccountState(user).available; shortfall > 0 {
			credits = append(credits, buildDeposit(fi.random, user, shortfall))
		}
	}
	fi.submitRequests(credits)
	fi.submitRequests(withdrawals)
	fi.submitRequests(others)
	return fi.ctx.Err()
}

// submitRequests sends requests concurrently, and returns when each has a definite response.
func (fi *faultInjection) submitRequests(requests []request) {
	var group errgroup.Group
	group.SetLimit(clientCount)
	ctx, cancel := context.WithTimeout(fi.ctx, fi.StallTimeout)
	defer cancel()
	for _, req := range requests {
		group.Go(func() error {
			if o := fi.recorder.executeRequest(ctx, req); !o.isDefinite() {
				return fmt.Errorf("%s gets no definite response after recovery resume", o)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil && fi.ctx.Err() == nil {
		fi.report.recordViolation(checkAvailability, "%v", err)
	}
}
