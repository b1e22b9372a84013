package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/projections"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const (
	clusterMasterCount = 3
	clusterSlotCount   = 16384
)

// redisServers are one Redis, or the masters of a cluster.
type redisServers struct {
	url     string // with the product's default timeouts
	servers []*redisServer
	client  redis.UniversalClient
	// store supplies the ledger's current history, which is part of every key.
	store atomic.Pointer[eventstore.Store]
	// lossSequence is incremented before and after each fault that loses data, so it is odd during one.
	lossSequence atomic.Int64
}

type redisServer struct {
	*devstack.Redis
	client redis.UniversalClient
}

func startRedis(ctx context.Context, directory string, isCluster bool) (*redisServers, error) {
	r, password := &redisServers{}, rand.Text()
	openClient := func(url string) (redis.UniversalClient, error) {
		client, err := redisx.Open(addURLOptions(url, testenv.RedisTimeouts))
		if err == nil {
			rollback.Push(ctx, "redis client", client.Close)
		}
		return client, err
	}
	var busPorts []string
	for i := 0; i == 0 || isCluster && i < clusterMasterCount; i++ {
		config := []string{"requirepass " + password} // a cluster's clients have one password for all
		if isCluster {
			port, err := findFreePort(ctx)
			if err != nil {
				return nil, err
			}
			busPorts = append(busPorts, port)
			config = append(config, "cluster-enabled yes", "cluster-port "+port, "cluster-require-full-coverage no")
		}
		started, err := devstack.StartRedis(ctx, filepath.Join(directory, fmt.Sprint("redis", i+1)), devstack.RedisOptions{Config: config})
		if err != nil {
			return nil, err
		}
		rollback.Push(ctx, "redis", started.Crash)
		r.url = "redis://default:" + password + "@" + started.Addr
		client, err := openClient(r.url)
		if err != nil {
			return nil, err
		}
		r.servers = append(r.servers, &redisServer{started, client})
	}
	if isCluster {
		r.url = "redis+cluster://default:" + password + "@" + r.servers[0].Addr + "?addr=" + r.servers[1].Addr
		if err := r.formCluster(ctx, busPorts[0]); err != nil {
			return nil, err
		}
	}
	var err error
	r.client, err = openClient(r.url)
	return r, err
}

// formCluster assigns the slots and joins every server to the first.
func (r *redisServers) formCluster(ctx context.Context, firstBusPort string) error {
	host, port, _ := net.SplitHostPort(r.servers[0].Addr)
	for i, s := range r.servers {
		if err := errors.Join(
			s.client.ClusterAddSlotsRange(ctx, i*clusterSlotCount/clusterMasterCount, (i+1)*clusterSlotCount/clusterMasterCount-1).Err(),
			s.client.Do(ctx, "cluster", "meet", host, port, firstBusPort).Err(),
		); err != nil {
			return err
		}
	}
	return retryWithTimeout(ctx, harnessTimeout, func() error {
		for _, s := range r.servers {
			info := s.client.ClusterInfo(ctx).Val()
			if !strings.Contains(info, "cluster_state:ok") || !strings.Contains(info, fmt.Sprint("cluster_slots_ok:", clusterSlotCount)) {
				return errors.New("the Redis Cluster state is not ok, or some slots are unassigned")
			}
		}
		return nil
	})
}

func findFreePort(ctx context.Context) (string, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port, l.Close()
}

// readCursors returns the cursors of the first read model. With an error it returns those that it could read.
func (r *redisServers) readCursors(ctx context.Context) (map[int]eventstore.Cursor, error) {
	return r.newSinks()[0].ReadCursors(ctx)
}

func (r *redisServers) newSinks() []bus.Sink {
	return projections.Redis{Client: r.client, Namespace: namespace, Store: r.store.Load()}.NewSinks()
}

// runLossyFault runs a fault after which read models may have regressed.
func (r *redisServers) runLossyFault(fault func() error) error {
	r.lossSequence.Add(1)
	defer r.lossSequence.Add(1)
	return fault()
}
