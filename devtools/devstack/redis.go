package devstack

import (
	"context"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// RedisOptions adjusts a server. The zero value is what "hongbao dev" runs.
type RedisOptions struct {
	// Config has additional lines for redis.conf, for example "maxmemory 8mb".
	Config []string

	failed chan error
}

// Redis is a private redis-server. Its snapshot is dump.rdb in its directory.
type Redis struct {
	URL  string // with the password
	Addr string // host:port

	supervisor *supervisor
	endpoint   *endpoint
	program    string
	config     []string
}

// StartRedis starts a server in dir, with the snapshot that it finds there.
func StartRedis(ctx context.Context, dir string, opts RedisOptions) (*Redis, error) {
	dir, err := ensurePrivateDir(dir)
	if err != nil {
		return nil, err
	}
	r := &Redis{supervisor: &supervisor{name: "Redis", dir: dir, abortSignal: syscall.SIGKILL, failed: opts.failed}, config: opts.Config}
	if r.program, err = findRedis(); err != nil {
		return nil, err
	}
	if r.endpoint, err = loadEndpoint(dir); err != nil {
		return nil, err
	}
	if err := r.endpoint.bind(1, func() error { return r.Start(ctx) }); err != nil {
		return nil, err
	}
	r.Addr = r.endpoint.formatAddress(0)
	u := url.URL{Scheme: "redis", User: url.UserPassword("default", r.endpoint.Password), Host: r.Addr, Path: "/0"}
	r.URL = u.String()
	return r, nil
}

// Start runs a stopped or crashed server again on the same port, and returns
// when it has loaded its snapshot.
func (r *Redis) Start(ctx context.Context) error {
	path := filepath.Join(r.supervisor.dir, "redis.conf")
	lines := append([]string{
		"bind " + loopbackHost,
		"port " + strconv.Itoa(r.endpoint.Ports[0]),
		"requirepass " + r.endpoint.Password,
		// The snapshot only shortens the catch-up from the log after a restart,
		// so it is rare and its failure does not block writes.
		"save 900 1",
		"stop-writes-on-bgsave-error no",
	}, r.config...)
	return r.supervisor.startServer(ctx, r.supervisor.newCommand(r.program, path),
		func() error { return writePrivateFile(path, []byte(strings.Join(lines, "\n")+"\n")) },
		func() bool { return r.supervisor.logContains("Ready to accept connections") })
}

// Crash kills the server: the next Start loads the last snapshot.
func (r *Redis) Crash() error { return r.supervisor.stop(syscall.SIGKILL) }

// Stop saves a snapshot and shuts down.
func (r *Redis) Stop() error { return r.supervisor.stop(syscall.SIGTERM) }

// Close stops the server and keeps its snapshot.
func (r *Redis) Close() error { return r.Stop() }
