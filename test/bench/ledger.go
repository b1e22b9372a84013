package bench

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

const apiKey = "bench-admin-key"

// A ledger is an empty database and namespace on the benchmark's servers.
type ledger struct {
	*bench
	postgresURL string
	env         []string
}

func executeSQL(ctx context.Context, postgresURL, sql string) error {
	conn, err := pgx.Connect(ctx, postgresURL)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

func (b *bench) newLedger(ctx context.Context) (*ledger, error) {
	b.ledgerCount++
	name := "bench" + strconv.Itoa(b.ledgerCount)
	s := b.stack
	if err := executeSQL(ctx, s.PostgresURL, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	rollback.Push(ctx, name, func() error {
		ctx := context.WithoutCancel(ctx)
		redis, err := redisx.Open(s.RedisURL)
		if err != nil {
			return err
		}
		// A large synchronous flush would exceed the client's timeout, so the flush is asynchronous.
		return errors.Join(redis.FlushAllAsync(ctx).Err(), redis.Close(), executeSQL(ctx, s.PostgresURL, "DROP DATABASE "+name+" WITH (FORCE)"))
	})
	u, err := url.Parse(s.PostgresURL)
	if err != nil {
		return nil, err
	}
	u.Path = "/" + name
	return &ledger{bench: b, postgresURL: u.String(), env: append(os.Environ(),
		"HONGBAO_POSTGRES_URL="+u.String(), "HONGBAO_REDIS_URL="+s.RedisURL, "HONGBAO_NAMESPACE="+name, "HONGBAO_API_KEY="+apiKey,
		"HONGBAO_KAFKA_BROKERS="+strings.Join(s.Kafka.Brokers, ","), "HONGBAO_KAFKA_USER="+s.Kafka.User, "HONGBAO_KAFKA_PASSWORD="+s.Kafka.Password,
	)}, nil
}

// A process is a running server.
type process struct {
	loadgen.Target
	adminURL    string
	grpcAddress string
	cmd         *exec.Cmd
	peakMemory  memoryPeak
}

var readyLogPattern = regexp.MustCompile(`"url.full":"([^"]+)","labels.admin_url":"([^"]*)"(?:,"labels.grpc_address":"([^"]*)")?`)

// startProcess runs program until the scenario ends, and returns when it has logged that it is ready.
func (l *ledger) startProcess(ctx context.Context, program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(l.dir, "*.log")
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(program, args...)}
	p.cmd.Env, p.cmd.Stderr = l.env, log
	if err := errors.Join(p.cmd.Start(), log.Close()); err != nil {
		return nil, err
	}
	rollback.Push(ctx, program, p.stop)
	go p.peakMemory.trackProcess(p.cmd.Process.Pid)
	startupCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var text []byte
	err = waitUntil(startupCtx, "the server", func() (bool, error) {
		text, err = os.ReadFile(log.Name())
		return readyLogPattern.Match(text), err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, text)
	}
	urls := readyLogPattern.FindStringSubmatch(string(text))
	p.Target = loadgen.Target{URL: urls[1], Key: apiKey}
	p.adminURL = urls[2]
	p.grpcAddress = urls[3]
	return p, nil
}

// startUnprofiledNode starts a node with the default settings, overridden by flags.
func (l *ledger) startUnprofiledNode(ctx context.Context, flags ...string) (*process, error) {
	return l.startProcess(ctx, l.Binary, append([]string{"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}, flags...)...)
}

// startNode calls startUnprofiledNode. With -profiles, it also profiles the node from its start, for -run.
func (l *ledger) startNode(ctx context.Context, flags ...string) (*process, error) {
	p, err := l.startUnprofiledNode(ctx, flags...)
	if err == nil && l.ProfileDirectory != "" {
		name := l.scenarioName
		go func() { _ = l.writeProfile(p, name, l.RunDuration) }() // fails if the node stops first
	}
	return p, err
}

// writeProfile profiles the CPU usage of node for duration, and writes name.prof in b.ProfileDirectory.
func (b *bench) writeProfile(node *process, name string, duration time.Duration) error {
	profile, err := node.fetchAdminPath("/debug/pprof/profile?seconds=" + strconv.Itoa(max(1, int(duration.Seconds()))))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.ProfileDirectory, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.ProfileDirectory, name+".prof"), profile, 0o600)
}

// startLedgerAndNode starts a node on a new ledger.
func (b *bench) startLedgerAndNode(ctx context.Context, flags ...string) (*ledger, *process, error) {
	l, err := b.newLedger(ctx)
	if err != nil {
		return nil, nil, err
	}
	p, err := l.startNode(ctx, flags...)
	return l, p, err
}

func (p *process) stop() error {
	if p.cmd.ProcessState != nil {
		return nil
	}
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // Wait reports an earlier exit
	return p.cmd.Wait()
}

func (p *process) fetchAdminPath(adminPath string) ([]byte, error) {
	response, err := http.Get(p.adminURL + adminPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(response.Body)
}

// sumMetric sums the samples whose line starts with prefix.
func (p *process) sumMetric(prefix string) (sum float64, err error) {
	text, err := p.fetchAdminPath("/metrics")
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum, err
}

// verifyLedger returns an error unless the event log has exactly acknowledgedCount claims and passes the audit.
func (l *ledger) verifyLedger(ctx context.Context, acknowledgedCount int64) error {
	var stdout bytes.Buffer
	if _, err := l.runCommand(ctx, &stdout, "audit", "verify", "--json"); err != nil {
		return fmt.Errorf("%w: %.2000s", err, stdout.Bytes())
	}
	var report struct {
		ClaimCount int64 `json:"claims"`
	}
	if err := json.Unmarshal(stdout.Bytes(), &report); err != nil {
		return fmt.Errorf("decode the report of audit verify: %w", err)
	}
	if report.ClaimCount != acknowledgedCount {
		return fmt.Errorf("%d claims were acknowledged, but the event log has %d", acknowledgedCount, report.ClaimCount)
	}
	return nil
}
