package devstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	defaultRetentionBytes = 64 << 20
	// Records are on disk but their index is in memory, and retentionAge bounds the index when records are small.
	// A consumer that is further behind reads Postgres.
	retentionAge      = time.Minute
	retentionInterval = time.Second
)

// Broker has the connection settings of a Kafka client. If User is set, the client authenticates with SASL PLAIN.
type Broker struct {
	Brokers        []string
	User, Password string
}

// BrokerOptions adjusts a broker. The zero value is what "hongbao dev" runs.
type BrokerOptions struct {
	// Brokers is the number of nodes, each with its own port. Default 1.
	Brokers int
	// RetentionBytes is how much each partition keeps, for a minute at most,
	// unless its topic has retention settings of its own. Default 64 MiB.
	RetentionBytes int
}

// BrokerServer implements the Kafka protocol inside this process. It starts with no topics, and never creates one
// automatically.
type BrokerServer struct {
	Broker

	endpoint       *endpoint
	dataDir        string
	retentionBytes int
	advertised     sync.Map // real address to *net.TCPAddr

	mu      sync.Mutex
	cluster *kfake.Cluster
	stop    func() // nil while stopped
}

// StartBroker starts an empty broker in dir.
func StartBroker(ctx context.Context, dir string, opts BrokerOptions) (*BrokerServer, error) {
	if opts.Brokers < 0 || opts.RetentionBytes < 0 {
		return nil, errors.New("the number of brokers and their retention cannot be negative")
	}
	dir, err := ensurePrivateDir(dir)
	if err != nil {
		return nil, err
	}
	b := &BrokerServer{dataDir: filepath.Join(dir, "data"), retentionBytes: cmp.Or(opts.RetentionBytes, defaultRetentionBytes)}
	if b.endpoint, err = loadEndpoint(dir); err != nil {
		return nil, err
	}
	if err := b.endpoint.bind(cmp.Or(opts.Brokers, 1), func() error { return b.Wipe(ctx) }); err != nil {
		return nil, err
	}
	b.User, b.Password = username, b.endpoint.Password
	for i := range b.endpoint.Ports {
		b.Brokers = append(b.Brokers, b.endpoint.formatAddress(i))
	}
	return b, nil
}

// Start runs a stopped broker again on the same ports, with its records.
func (b *BrokerServer) Start(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stop != nil {
		return errors.New("the broker is already running")
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	authReady := make(chan struct{})
	defer close(authReady)
	cluster, err := kfake.NewCluster(
		kfake.Ports(b.endpoint.Ports...),
		kfake.ListenFn(func(network, address string) (net.Listener, error) {
			l, err := net.Listen(network, address)
			return advertisingListener{gatedListener{l, authReady}, &b.advertised}, err
		}),
		kfake.EnableSASL(),
		kfake.Superuser("PLAIN", username, b.endpoint.Password),
		kfake.DataDir(b.dataDir),
		kfake.GroupMinSessionTimeout(100*time.Millisecond),
		kfake.BrokerConfigs(map[string]string{
			"log.retention.bytes": strconv.Itoa(b.retentionBytes),
			"log.retention.ms":    strconv.FormatInt(retentionAge.Milliseconds(), 10),
			// Disk is freed a whole segment at a time.
			"log.segment.bytes": strconv.Itoa(max(b.retentionBytes/8, 1)),
		}),
	)
	if err != nil {
		return fmt.Errorf("start the broker: %w", err)
	}
	requirePassword(cluster, b.endpoint.Password)

	b.cluster = cluster
	quit := make(chan struct{})
	var retentionLoop sync.WaitGroup
	retentionLoop.Go(func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(retentionInterval):
				cluster.ApplyRetention()
			}
		}
	})
	b.stop = func() {
		close(quit)
		retentionLoop.Wait() // ApplyRetention never returns on a closed cluster
		cluster.Close()
	}
	return nil
}

// Stop closes the ports and all connections, and keeps the records for Start.
func (b *BrokerServer) Stop() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stop != nil {
		b.stop()
		b.stop = nil
	}
	return nil
}

// Remove removes the node at Brokers[i] from the cluster until the next Start, and assigns new leaders to its
// partitions. Its existing connections stay open.
func (b *BrokerServer) Remove(i int32) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stop == nil {
		return errors.New("the broker is not running")
	}
	return b.cluster.RemoveNode(i)
}

// InjectProduceError makes every produce request for one partition of topic fail with code, until
// the returned function is called or the broker stops.
func (b *BrokerServer) InjectProduceError(topic string, partition int32, code *kerr.Error) (remove func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: []int32{partition}, Err: code, Count: -1}).Remove
}

// Wipe restarts the broker on the same ports with no topics, records or groups.
func (b *BrokerServer) Wipe(ctx context.Context) error {
	if err := b.Close(); err != nil {
		return err
	}
	return b.Start(ctx)
}

// Close stops the broker and deletes its records.
func (b *BrokerServer) Close() error {
	return errors.Join(b.Stop(), os.RemoveAll(b.dataDir))
}

// Advertise makes the node at addr, one of Brokers, send clients to proxy. A
// client follows the advertised address, so it would otherwise leave a proxy
// after its first request.
func (b *BrokerServer) Advertise(addr, proxy string) error {
	proxyAddr, err := netip.ParseAddrPort(proxy)
	if err != nil {
		return err
	}
	b.advertised.Store(addr, net.TCPAddrFromAddrPort(proxyAddr))
	return nil
}

// advertisingListener works because kfake advertises its listener's Addr.
type advertisingListener struct {
	net.Listener
	advertised *sync.Map
}

func (l advertisingListener) Addr() net.Addr {
	if addr, ok := l.advertised.Load(l.Listener.Addr().String()); ok {
		return addr.(net.Addr)
	}
	return l.Listener.Addr()
}
