package shards_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// spawnNode starts a node of the real binary.
func spawnNode(t *testing.T, c *testnode.Cluster, flags ...string) *testnode.Process {
	args := append([]string{"serve"}, testnode.EphemeralPortFlags...)
	return testnode.SpawnBinary(t, c.BuildEnv(), append(args, flags...)...)
}

func writeConfigFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type redisServer struct {
	*redis.Client
	kill func()
}

func startRedis(t *testing.T, port, config string) redisServer {
	kill := testenv.StartProgram(t, "redis-server", writeConfigFile(t, "bind 127.0.0.1\nrepl-diskless-sync-delay 0\nport "+port+"\n"+config+"\n"))
	s := redisServer{redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port}), kill}
	t.Cleanup(func() { _ = s.Close() })
	s.waitForReply(t, "PONG", "ping")
	return s
}

// waitForReply repeats command until its reply contains expected.
func (s redisServer) waitForReply(t *testing.T, expected string, command ...any) {
	t.Helper()
	testenv.WaitUntil(t, fmt.Sprint(command, " to return ", expected), func() bool {
		return strings.Contains(fmt.Sprint(s.Do(t.Context(), command...).Val()), expected)
	})
}

func startRedisCluster(t *testing.T) (url string, master, replica redisServer) {
	const masterCount, slotCount = 3, 16384
	ports := testenv.ReservePorts(t, 2*(masterCount+1))
	var servers []redisServer
	for i := range masterCount + 1 {
		s := startRedis(t, ports[2*i], "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-replica-validity-factor 0\ncluster-port "+ports[2*i+1])
		require.NoError(t, s.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		if i < masterCount {
			require.NoError(t, s.ClusterAddSlotsRange(t.Context(), i*slotCount/masterCount, (i+1)*slotCount/masterCount-1).Err())
		}
		for j := range servers {
			require.NoError(t, s.Do(t.Context(), "cluster", "meet", "127.0.0.1", ports[2*j], ports[2*j+1]).Err())
		}
		servers = append(servers, s)
	}
	master, replica = servers[0], servers[masterCount]
	replica.waitForReply(t, "OK", "cluster", "replicate", master.ClusterMyID(t.Context()).Val())
	for _, s := range servers {
		s.waitForReply(t, "cluster_state:ok", "cluster", "info")
		s.waitForReply(t, "slave", "cluster", "nodes")
	}
	replica.waitForReply(t, "master_link_status:up", "info", "replication")
	return "redis+cluster://127.0.0.1:" + ports[0] + "?addr=127.0.0.1:" + ports[2], master, replica
}

func startRedisSentinel(t *testing.T) (url string, master, replica redisServer) {
	ports := testenv.ReservePorts(t, 3)
	master, replica = startRedis(t, ports[0], ""), startRedis(t, ports[1], "replicaof 127.0.0.1 "+ports[0])
	replica.waitForReply(t, "master_link_status:up", "info", "replication")
	testenv.StartProgram(t, "redis-server", writeConfigFile(t, "sentinel monitor main 127.0.0.1 "+ports[0]+" 1\n"+
		"sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 5000\n"), "--sentinel", "--bind", "127.0.0.1", "--port", ports[2])
	sentinel := redisServer{Client: redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + ports[2]})}
	defer func() { _ = sentinel.Close() }()
	sentinel.waitForReply(t, "master-link-status:ok", "sentinel", "replicas", "main")
	return "redis+sentinel://127.0.0.1:" + ports[2] + "?master_name=main", master, replica
}

func TestRedisFailover_UnderLoad(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, redisServer, redisServer){"cluster": startRedisCluster, "sentinel": startRedisSentinel} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testnode.New(t)
			var master, replica redisServer
			c.Config.RedisURL, master, replica = start(t)
			n := spawnNode(t, c).WaitUntilReady()
			load := startTraffic(t, c, n.BaseURL)

			master.kill()
			load.waitForProgress()
			replica.waitForReply(t, "role:master", "info", "replication")
			const redisReadsMetric = `hongbao_reads_total{source="redis"}`
			load.stopAndVerify(n)
			before := n.SumMetric(redisReadsMetric)
			testenv.WaitUntil(t, "reads from Redis", func() bool {
				n.WaitForBalance("winner1", 1)
				return n.SumMetric(redisReadsMetric) > before
			})
		})
	}
}

func TestPgBouncer_TransactionMode(t *testing.T) {
	t.Parallel()
	directURL, err := url.Parse(testenv.CreateDatabase(t))
	require.NoError(t, err)
	password, _ := directURL.User.Password()
	port := testenv.ReservePorts(t, 1)[0]
	// The pool has far fewer connections than the nodes open and assigns them round-robin, so nothing can rely on
	// session state.
	args := []string{writeConfigFile(t, fmt.Sprintf(`[databases]
ledger = host=%s port=%s dbname=%s user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
max_client_conn = 200
server_round_robin = 1
`, directURL.Hostname(), directURL.Port(), directURL.Path[1:], directURL.User.Username(), password, port))}
	if os.Geteuid() == 0 {
		args = append([]string{"--user", "nobody"}, args...)
	}
	testenv.StartProgram(t, "pgbouncer", args...)
	pooled := eventstore.NewSingleDatabaseMap("postgres://hongbao@127.0.0.1:" + port + "/ledger?sslmode=disable&default_query_exec_mode=cache_describe&" + testenv.PostgresTimeouts)
	probe, err := eventstore.Open(pooled)
	require.NoError(t, err)
	defer probe.Close()
	testenv.WaitUntil(t, "PgBouncer to accept connections", func() bool { return testenv.GetPool(probe.GetShardDatabase(0)).Ping(t.Context()) == nil })

	c := testnode.NewOnDatabases(t, pooled)
	first, second := spawnNode(t, c), spawnNode(t, c)
	a := first.WaitUntilReady()
	b := second.WaitUntilReady()
	load := startTraffic(t, c, a.BaseURL, b.BaseURL)
	expiringPacket := a.SendPacket("alice", "equal", 7, 1, testnode.M{"ttl_seconds": 1})
	require.EqualValues(t, 7, b.WaitForFinalPacket(expiringPacket).GetInt("refunded_amount"))
	for _, command := range []string{"replay", "events export", "saga list"} {
		c.RunCommand(strings.Fields(command)...).RequireExitCode(0)
	}
	load.stopAndVerify(a, b)
	require.NotContains(t, first.Stderr.String()+second.Stderr.String(), "SQLSTATE")
}

func TestKafkaBrokerLoss_UnderLoad(t *testing.T) {
	t.Parallel()
	brokers, err := devstack.StartBroker(t.Context(), t.TempDir(), devstack.BrokerOptions{Brokers: 3})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, brokers.Close()) })
	proxy, err := faultproxy.Start(brokers.Brokers[0])
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	require.NoError(t, brokers.Advertise(brokers.Brokers[0], proxy.Addr()))
	c := testnode.New(t)
	k := &c.Config.Kafka
	k.Brokers = append([]string{proxy.Addr()}, brokers.Brokers[1:]...)
	k.User = brokers.User
	k.Password = brokers.Password
	n := spawnNode(t, c).WaitUntilReady()
	load := startTraffic(t, c, n.BaseURL)

	proxy.RefuseConnections()
	proxy.CloseConnections()
	load.waitForProgress() // the unreachable broker's partitions have no leader
	require.NoError(t, brokers.Remove(0))
	load.stopAndVerify(n)
}

func TestRollingRestart_UnderLoad(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	type service struct {
		role, port string
		*testnode.Process
	}
	start := func(s *service) { s.Process = spawnNode(t, c, "--roles", s.role, "--listen", "127.0.0.1:"+s.port) }
	var services []*service
	for i, port := range testenv.ReservePorts(t, 2*len(server.Roles)) {
		services = append(services, &service{role: server.Roles[i/2], port: port})
		start(services[i])
	}
	listClientsByRole := func(role string) (clients []testnode.Client) {
		for _, s := range services {
			if client := s.WaitUntilReady(); s.role == role {
				clients = append(clients, client)
			}
		}
		return clients
	}
	apiClients := listClientsByRole(server.API)
	load := startTraffic(t, c, apiClients[0].BaseURL, apiClients[1].BaseURL)

	for _, s := range services {
		s.Signal(syscall.SIGTERM).RequireExitCode(0)
		load.waitForProgress()
		start(s)
		s.WaitUntilReady()
	}
	load.stopAndVerify(append(listClientsByRole(server.Projections), listClientsByRole(server.Sagas)...)...)
}

func TestServe_RejectsNonDurablePostgresSettings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, setting := range []string{"fsync", "full_page_writes", "synchronous_commit"} {
		postgres, err := devstack.StartPostgres(t.Context(), dir, devstack.PostgresOptions{IsTemporary: true, Settings: map[string]string{setting: "off"}})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, postgres.Close()) })
		unusedAddress := "127.0.0.1:" + testenv.ReservePorts(t, 1)[0]
		process := testnode.SpawnBinary(t, []string{"HONGBAO_API_KEY=" + testnode.AdminKey},
			append([]string{"serve", "--postgres-url", postgres.URL, "--redis-url", "redis://" + unusedAddress, "--kafka-brokers", unusedAddress}, testnode.EphemeralPortFlags...)...)
		process.RequireExitCode(1)
		require.Contains(t, process.Stderr.String(), setting+" is off")
		require.NoError(t, postgres.Close())
	}
}
