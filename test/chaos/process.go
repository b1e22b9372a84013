package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
)

// A process is one node: a "hongbao serve" that is started again after each fault that ends it.
type process struct {
	name, binary, dir, apiKey string
	env                       []string
	postgres                  []*faultproxy.Proxy
	redis                     *faultproxy.Proxy
	report                    *Report

	// urls is nil while the node is down, so that no client calls a port that another process may have reused.
	urls atomic.Pointer[urls]
	// avoidUntil is the time until which clients prefer other nodes, in Unix nanoseconds.
	avoidUntil atomic.Int64

	startCount int
	cmd        *exec.Cmd
	exited     chan struct{}
}

type urls struct{ api, admin string }

var readyLinePattern = regexp.MustCompile(`"url.full":"([^"]+)","labels.admin_url":"([^"]*)"`)

// start retries like a supervisor, because a node does not start while Postgres is down.
func (p *process) start(ctx context.Context) error {
	return retryWithTimeout(ctx, harnessTimeout, func() error { return p.startOnce(ctx, harnessTimeout) })
}

// startOnce returns nil when the node is ready. After an error the process has ended.
func (p *process) startOnce(ctx context.Context, timeout time.Duration) error {
	p.startCount++
	log, err := os.Create(p.getLogPath())
	if err != nil {
		return err
	}
	cmd, exited := exec.Command(p.binary, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"), make(chan struct{})
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = p.env, log, newChildProcAttr()
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		if err := cmd.Wait(); p.urls.Swap(nil) != nil {
			p.report.recordViolation(checkNodes, "%s exited unexpectedly: %v", p.name, err)
		}
	}()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline) && !p.hasExited() && sleepContext(ctx, 20*time.Millisecond); {
		text, _ := os.ReadFile(p.getLogPath())
		if match := readyLinePattern.FindSubmatch(text); match != nil {
			p.urls.Store(&urls{string(match[1]), string(match[2])})
			return nil
		}
	}
	p.kill()
	text, _ := os.ReadFile(p.getLogPath())
	return fmt.Errorf("%s does not start: %s", p.name, text)
}

// getLogPath returns the log path of the most recent start.
func (p *process) getLogPath() string {
	return filepath.Join(p.dir, fmt.Sprintf("%s.%03d.log", p.name, p.startCount))
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) sendSignal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) } // fails only once it has exited

func (p *process) kill() {
	if p.urls.Store(nil); p.cmd != nil {
		p.sendSignal(syscall.SIGKILL)
		<-p.exited
	}
}

// readMetric returns the sample whose line on /metrics starts with prefix.
func (p *process) readMetric(ctx context.Context, prefix string) (float64, error) {
	nodeURLs := p.urls.Load()
	if nodeURLs == nil {
		return 0, fmt.Errorf("%s is down", p.name)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, nodeURLs.admin+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, prefix) {
			return strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", p.name, prefix)
}

// sumMetric sums a sample over the nodes.
func (f *fixture) sumMetric(ctx context.Context, prefix string) (sum float64, err error) {
	for _, p := range f.nodes {
		value, err := p.readMetric(ctx, prefix)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

// runCommand runs an operator command, and kills it when ctx ends.
func (r *run) runCommand(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, r.Binary, args...)
	cmd.Env, cmd.SysProcAttr = r.buildOperatorEnv(), newChildProcAttr()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("hongbao %s: %w: %.1000s", strings.Join(args, " "), err, output)
	}
	return nil
}
