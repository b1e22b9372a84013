package chaos

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
)

// listSettingMismatches returns sets of environment variables that each contradict the ledger settings.
func (r *run) listSettingMismatches() [][]string {
	mismatches := [][]string{
		{fmt.Sprint("HONGBAO_FEE_BASIS_POINTS=", feeBasisPoints+1)},
		{"HONGBAO_FEE_MIN=0"},
		{"HONGBAO_TIME_ZONE=America/Lima"},
		{"HONGBAO_CUT_OFF=17:00"},
		{"HONGBAO_WITHDRAWAL_CURRENCY=USD"},
		{"HONGBAO_SWEEP=true"},
		{"HONGBAO_WEBHOOK_DEADLINE=1s"},
		{"HONGBAO_CHANNEL_URL=" + r.services.url + "/other-channel"},
	}
	if r.NoWebhooks {
		return append(mismatches, r.services.buildEnv(true))
	}
	return append(mismatches, []string{"HONGBAO_WEBHOOK_URL=", "HONGBAO_WEBHOOK_SECRET="}, []string{"HONGBAO_ISSUER_URL=", "HONGBAO_ISSUER_SECRET="})
}

// startMismatchedNode starts an extra node with one wrong setting. The node must exit with expectedMessage.
func startMismatchedNode(fi *faultInjection) error {
	const expectedMessage = "hongbao settings apply"
	mismatch := pickRandom(fi.random, fi.listSettingMismatches())
	node := &process{name: "mismatched", binary: fi.Binary, dir: fi.node.dir, env: slices.Concat(fi.env, mismatch), report: fi.report}
	defer node.kill()
	// A concurrent fault can make the node exit for another reason first.
	fi.waitUntil(fi.ctx, checkSettings, func() error {
		if node.startOnce(fi.ctx, fi.StallTimeout) == nil {
			fi.report.recordViolation(checkSettings, "a node with %s started", mismatch[0])
			return nil
		}
		output, err := os.ReadFile(node.getLogPath())
		if err != nil {
			return err
		}
		if node.cmd.ProcessState.ExitCode() <= 0 || !strings.Contains(string(output), expectedMessage) {
			return fmt.Errorf("a node with %s exited with %s, expected a failure that names %q: %.1000s", mismatch[0], node.cmd.ProcessState, expectedMessage, output)
		}
		return nil
	})
	return nil
}

// resumeWithStaleRequests leaves a withdrawal and a freeze in the socket of a paused node. The
// client retries both on another node, which rejects the withdrawal, then funds and unfreezes the
// account. When the node resumes, neither old request may take effect.
func resumeWithStaleRequests(fi *faultInjection) error {
	const amount = 10_000_000 // more than any balance of the workload
	ctx, cancel := context.WithTimeout(fi.ctx, fi.StallTimeout)
	defer cancel()
	user := pickRandom(fi.random, users[senderCount:])
	withdrawal := fi.bank.buildWithdrawal(fi.random, user, amount, sandbox.Pay)
	freeze := buildFreeze(fi.random, opFreeze, pickRandom(fi.random, users[:senderCount]))

	fi.node.pause()
	var staleRequests sync.WaitGroup
	for _, req := range []request{withdrawal, freeze} {
		written := make(chan struct{})
		markWritten := sync.OnceFunc(func() { close(written) })
		trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { markWritten() }}
		staleRequests.Go(func() {
			defer markWritten()
			fi.recorder.sendOnce(httptrace.WithClientTrace(ctx, trace), fi.node, req)
		})
		<-written
	}
	for _, req := range []request{withdrawal, freeze, buildFreeze(fi.random, opUnfreeze, freeze.user), buildDeposit(fi.random, user, amount)} {
		fi.recorder.executeRequest(ctx, req)
	}
	fi.node.resume()
	staleRequests.Wait()

	// A new key succeeds, and withdraws the large deposit again.
	if o := fi.recorder.executeRequest(ctx, fi.bank.buildWithdrawal(fi.random, user, amount, sandbox.Pay)); !o.isDefinite() && fi.ctx.Err() == nil {
		fi.report.recordViolation(checkAvailability, "%s gets no definite response during %s", o, fi.round)
	}
	return nil
}

// pause stops the process, and makes the clients prefer the other nodes until resume.
func (p *process) pause() {
	p.avoidUntil.Store(time.Now().Add(time.Hour).UnixNano())
	p.sendSignal(syscall.SIGSTOP)
}

func (p *process) resume() {
	p.sendSignal(syscall.SIGCONT)
	p.avoidUntil.Store(0)
}
