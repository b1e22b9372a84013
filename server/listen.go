package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// shutdownTimeout is how long a stopping node waits for requests that it has accepted.
const shutdownTimeout = 20 * time.Second

func (n *Node) startListeners(ctx context.Context) (err error) {
	c := &n.config
	transport := api.Config{Metrics: api.NewMetrics(nil), Log: c.Log, CheckReady: n.checkReady, HeartbeatInterval: c.StreamHeartbeat, HasPlayground: c.Playground}
	if c.hasRole(API) {
		deps, err := n.startAppDependencies(ctx)
		if err != nil {
			return err
		}
		// The hub starts last so that it stops first. Otherwise the listener's drain would wait for open streams.
		defer startWorkers(ctx, "streams", deps.Subscriptions.Run)
		n.App = app.New(deps)
		transport.App, transport.Metrics = n.App, api.NewMetrics(n.Metrics)
	}
	admin := api.NewHTTPServer(n.newAdminHandler(), c.Log)
	admin.WriteTimeout = 0 // the request sets the duration of a profile
	n.AdminURL, err = n.serveHTTP(ctx, "--admin-listen", c.AdminListen, admin, 0)
	if err != nil {
		return err
	}
	public := api.NewHTTPServer(api.NewServer(transport), c.Log)
	public.TLSConfig = c.TLS.Clone()
	public.ReadTimeout, public.WriteTimeout = cmp.Or(c.ReadTimeout, public.ReadTimeout), cmp.Or(c.WriteTimeout, public.WriteTimeout)
	if err := n.serveGRPC(ctx, transport, public); err != nil {
		return err
	}
	n.URL, err = n.serveHTTP(ctx, "--listen", c.Listen, public, shutdownTimeout)
	return err
}

func (n *Node) newAdminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(n.Metrics, promhttp.HandlerOpts{}))
	// Not pprof.Cmdline: the command line may hold a key.
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// serveHTTP listens on address until the shutdown, which waits up to drainTimeout for open requests.
func (n *Node) serveHTTP(ctx context.Context, flag, address string, server *http.Server, drainTimeout time.Duration) (url string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	scheme, serve := "http://", server.Serve
	if server.TLSConfig != nil {
		scheme, serve = "https://", func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	go func() {
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.reportFailure(fmt.Errorf("%s: %w", flag, err))
		}
	}()
	rollback.Push(ctx, flag, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
	return scheme + listener.Addr().String(), nil
}

// checkReady requires only one reachable database, so that the outage of one does not take every node out of service.
func (n *Node) checkReady(ctx context.Context) error {
	if n.stopping.Load() {
		return domain.ErrUnavailable.WithDetailf("this node is stopping")
	}
	// Probes need no key, so they share a ping: a high probe rate must not exhaust the connection pool.
	_, err, _ := n.pings.Do("", func() (any, error) { return nil, n.pingDatabases(context.WithoutCancel(ctx)) })
	return err
}

func (n *Node) pingDatabases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var isReachable atomic.Bool
	_ = n.Store.ForEachDatabase(func(db *eventstore.Database) error {
		if db.Ping(ctx) == nil {
			isReachable.Store(true)
		}
		return nil
	})
	if !isReachable.Load() {
		return domain.ErrUnavailable.WithDetailf("the database cannot be reached")
	}
	return nil
}
