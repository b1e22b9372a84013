package chaos

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/pgcluster"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const (
	namespace = "chaos"
	// These are short, so that a dead node's tasks are reassigned within the run.
	taskLease       = 3 * time.Second
	webhookTimeout  = 500 * time.Millisecond
	webhookDeadline = 10 * time.Second

	// harnessTimeout bounds the harness's own operations, which must succeed on a loaded machine. No check of the
	// product depends on it.
	harnessTimeout = 5 * time.Minute
)

// A fixture is the deployment under test. Nodes reach its servers through proxies; the checker and the
// operator commands connect directly.
type fixture struct {
	apiKey      string
	postgres    []*pgcluster.Cluster
	placements  []eventstore.Placement
	store       *eventstore.Store
	redis       *redisServers
	broker      *devstack.BrokerServer
	brokerProxy *faultproxy.Proxy
	kafka       bus.Kafka
	services    *externalServices
	bank        *bank
	nodes       []*process
	env         []string // the variables that all nodes have
}

func sleepContext(ctx context.Context, d time.Duration) bool { return loop.SleepContext(ctx, d, nil) }

// addURLOptions appends options, which are encoded, to the query of url.
func addURLOptions(url, options string) string {
	if strings.Contains(url, "?") {
		return url + "&" + options
	}
	return url + "?" + options
}

func newFixture(ctx context.Context, o Options, directory string, report *Report) (f *fixture, err error) {
	f = &fixture{apiKey: rand.Text()}
	if err := f.startPostgres(ctx, directory, o.Databases); err != nil {
		return nil, err
	}
	if f.redis, err = startRedis(ctx, directory, o.RedisCluster); err != nil {
		return nil, err
	}
	f.redis.store.Store(f.store)
	if err := f.startBroker(ctx, directory); err != nil {
		return nil, err
	}
	if f.services, err = startExternalServices(ctx, o.Seed, report); err != nil {
		return nil, err
	}
	if f.bank, err = startBank(ctx, directory, f.services.secret); err != nil {
		return nil, err
	}
	f.env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HONGBAO_") }),
		"HONGBAO_NAMESPACE="+namespace, "HONGBAO_API_KEY="+f.apiKey, "HONGBAO_REDIS_URL="+f.redis.url,
		"HONGBAO_KAFKA_BROKERS="+f.brokerProxy.Addr(), "HONGBAO_KAFKA_USER="+f.kafka.User, "HONGBAO_KAFKA_PASSWORD="+f.kafka.Password,
		"HONGBAO_TASK_LEASE="+taskLease.String(), "HONGBAO_WEBHOOK_TIMEOUT="+webhookTimeout.String(),
		"HONGBAO_WEBHOOK_DEADLINE="+webhookDeadline.String(), "HONGBAO_DEGRADE_HOLD=500ms")
	f.env = slices.Concat(f.env, buildPostgresEnv(f.placements), f.services.buildEnv(!o.NoWebhooks), f.buildSettlementEnv())
	for i := range o.Nodes {
		p := &process{name: fmt.Sprint("node", i+1), binary: o.Binary, dir: directory, apiKey: f.apiKey, report: report}
		if err := f.attachProxies(ctx, p); err != nil {
			return nil, err
		}
		rollback.Push(ctx, p.name, func() error { p.kill(); return nil })
		if err := p.start(ctx); err != nil {
			return nil, err
		}
		f.nodes = append(f.nodes, p)
	}
	return f, retryWithTimeout(ctx, harnessTimeout, func() error { return f.store.Check(ctx) }) // reads the ledger's id, which the first node has created
}

func (f *fixture) startBroker(ctx context.Context, directory string) (err error) {
	if f.broker, err = devstack.StartBroker(ctx, filepath.Join(directory, "kafka"), devstack.BrokerOptions{}); err != nil {
		return err
	}
	rollback.Push(ctx, "broker", f.broker.Close)
	if f.brokerProxy, err = faultproxy.Start(f.broker.Brokers[0]); err != nil {
		return err
	}
	rollback.Push(ctx, "proxy", f.brokerProxy.Close)
	f.kafka = bus.Kafka{Brokers: []string{f.brokerProxy.Addr()}, Topic: server.FormatTopic(namespace), User: f.broker.User, Password: f.broker.Password}
	return f.broker.Advertise(f.broker.Brokers[0], f.brokerProxy.Addr())
}

// attachProxies gives a node its own proxies, so that it can be partitioned independently of the others.
func (f *fixture) attachProxies(ctx context.Context, p *process) error {
	startProxy := func(server string) (*faultproxy.Proxy, string, error) {
		proxy, url, err := faultproxy.StartURL(server)
		if err == nil {
			rollback.Push(ctx, "proxy", proxy.Close)
		}
		return proxy, url, err
	}
	placements := slices.Clone(f.placements)
	for i := range placements {
		proxy, url, err := startProxy(f.postgres[i].Primary().URL)
		if err != nil {
			return err
		}
		p.postgres, placements[i].URL = append(p.postgres, proxy), url
	}
	p.env = slices.Concat(f.env, buildPostgresEnv(placements), []string{"PGAPPNAME=" + p.name})
	if len(f.redis.servers) > 1 { // a cluster's clients follow its own addresses
		return nil
	}
	proxy, url, err := startProxy(f.redis.url)
	p.redis, p.env = proxy, append(p.env, "HONGBAO_REDIS_URL="+url)
	return err
}

// buildOperatorEnv returns the variables of the operator's commands, which have the harness's Redis timeouts.
func (f *fixture) buildOperatorEnv() []string {
	return append(slices.Clone(f.env), "HONGBAO_REDIS_URL="+addURLOptions(f.redis.url, testenv.RedisTimeouts))
}

func buildPostgresEnv(placements []eventstore.Placement) []string {
	var entries []string
	for _, p := range placements[1:] {
		entries = append(entries, fmt.Sprintf("%d-%d=%s", p.Shards[0], p.Shards[len(p.Shards)-1], p.URL))
	}
	return []string{"HONGBAO_POSTGRES_URL=" + placements[0].URL, "HONGBAO_SHARD_MAP=" + strings.Join(entries, " ")}
}
