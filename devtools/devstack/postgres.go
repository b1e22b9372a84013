package devstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

const databaseName = "hongbao"

// PostgresOptions adjusts a cluster. The zero value is what "hongbao dev" runs.
type PostgresOptions struct {
	// Settings override server parameters, for example "max_connections".
	Settings map[string]string
	// IsTemporary sizes the cluster for tests and skips flushing the files that
	// initdb makes. Commits are still flushed.
	IsTemporary bool
	// InitdbArgs are extra arguments for initdb, for example "--wal-segsize=1".
	InitdbArgs []string
	// Password is the superuser's password when the data was copied from another
	// cluster. By default a random password is generated on first use.
	Password string

	failed chan error
}

// Postgres is a private cluster, run from the installed binaries.
type Postgres struct {
	URL  string // of the database "hongbao", as a superuser, with the password
	Addr string // host:port

	supervisor *supervisor
	endpoint   *endpoint
	binDir     string
	settings   map[string]string
	owner      *syscall.Credential // nil unless this process is root
}

// StartPostgres starts the cluster in dir, creating it on first use.
func StartPostgres(ctx context.Context, dir string, opts PostgresOptions) (*Postgres, error) {
	dir, err := ensurePrivateDir(dir)
	if err != nil {
		return nil, err
	}
	p := &Postgres{supervisor: &supervisor{name: "Postgres", dir: dir, abortSignal: syscall.SIGQUIT, failed: opts.failed}}
	version, err := readDataVersion(dir)
	if err != nil {
		return nil, err
	}
	if p.binDir, err = findPostgres(ctx, version); err != nil {
		return nil, err
	}
	if p.settings, err = buildPostgresSettings(opts); err != nil {
		return nil, err
	}
	if p.owner, err = selectPostgresOwner(dir); err != nil {
		return nil, err
	}
	if p.endpoint, err = loadEndpoint(dir); err != nil {
		return nil, err
	}
	p.endpoint.Password = cmp.Or(opts.Password, p.endpoint.Password)
	if version == 0 {
		if err := p.initialize(ctx, opts); err != nil {
			return nil, fmt.Errorf("create the Postgres cluster: %w", err)
		}
	}
	if err := p.endpoint.bind(1, func() error { return p.Start(ctx) }); err != nil {
		return nil, err
	}
	p.Addr = p.endpoint.formatAddress(0)
	p.URL = p.GetDatabaseURL(databaseName)
	if err := p.ensureDatabase(ctx); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// GetDatabaseURL is URL for another database of the cluster.
func (p *Postgres) GetDatabaseURL(name string) string {
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(username, p.endpoint.Password),
		Host: p.Addr, Path: "/" + name, RawQuery: "sslmode=disable",
	}
	return u.String()
}

// GetProgramPath is the path of a Postgres program, such as pg_dump, of the server's version.
func (p *Postgres) GetProgramPath(program string) string { return filepath.Join(p.binDir, program) }

// Start runs a stopped or crashed server again on the same port, and returns
// when it accepts connections.
func (p *Postgres) Start(ctx context.Context) error {
	args := []string{"-p", strconv.Itoa(p.endpoint.Ports[0])}
	for _, name := range slices.Sorted(maps.Keys(p.settings)) {
		args = append(args, "-c", name+"="+p.settings[name])
	}
	return p.withCommand("postgres", "data", args, func(cmd *exec.Cmd) error {
		return p.supervisor.startServer(ctx, cmd, p.removeStalePostmasterFile, func() bool {
			pid, status := p.readPostmasterFile()
			return pid == cmd.Process.Pid && status == "ready"
		})
	})
}

// Crash is an immediate stop: no checkpoint, and recovery at the next Start.
func (p *Postgres) Crash() error { return p.supervisor.stop(syscall.SIGQUIT) }

// Stop disconnects the clients and shuts down cleanly.
func (p *Postgres) Stop() error { return p.supervisor.stop(syscall.SIGINT) }

// Close stops the server and keeps its data.
func (p *Postgres) Close() error { return p.Stop() }

// withCommand calls run with a Postgres program whose data directory is subdirectory.
func (p *Postgres) withCommand(program, subdirectory string, args []string, run func(*exec.Cmd) error) error {
	dir, err := os.Open(p.supervisor.dir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	cmd := p.supervisor.newCommand(p.GetProgramPath(program), append([]string{"-D", p.getOwnerPath(subdirectory)}, args...)...)
	cmd.Dir = "/"
	cmd.ExtraFiles = []*os.File{dir}
	cmd.SysProcAttr.Credential = p.owner
	return run(cmd)
}

// readPostmasterFile reads the server's own lock file, as pg_ctl does.
func (p *Postgres) readPostmasterFile() (pid int, status string) {
	text, _ := os.ReadFile(p.postmasterFilePath())
	lines := strings.Split(string(text), "\n")
	pid, _ = strconv.Atoi(lines[0])
	if len(lines) > 7 {
		status = strings.TrimSpace(lines[7])
	}
	return pid, status
}

func (p *Postgres) postmasterFilePath() string {
	return filepath.Join(p.supervisor.dir, "data", "postmaster.pid")
}

// removeStalePostmasterFile removes the lock file of the last server started here, which is known to have exited.
// Postgres would treat a zombie or a reused id as a live server. The lock file of a server that another process
// started on this data is kept.
func (p *Postgres) removeStalePostmasterFile() error {
	last, _ := p.supervisor.readPIDFile()
	if pid, _ := p.readPostmasterFile(); pid == 0 || pid != last {
		return nil
	}
	return os.Remove(p.postmasterFilePath())
}

func (p *Postgres) ensureDatabase(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, p.GetDatabaseURL("postgres"))
	if err != nil {
		return fmt.Errorf("log in to Postgres with the password in %s: %w", p.endpoint.path, err)
	}
	var exists bool
	err = conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", databaseName).Scan(&exists)
	if err == nil && !exists {
		_, err = conn.Exec(ctx, "CREATE DATABASE "+databaseName)
	}
	return errors.Join(err, conn.Close(ctx))
}

// readDataVersion returns the major version that wrote the data in dir, or 0 if none has.
func readDataVersion(dir string) (int, error) {
	if _, err := os.Stat(filepath.Join(dir, "data")); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	path := filepath.Join(dir, "data", "PG_VERSION")
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, fmt.Errorf("read the Postgres data's version: %w", err)
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < minPostgresVersion {
		return 0, fmt.Errorf("%s does not name Postgres %d or newer", path, minPostgresVersion)
	}
	return version, nil
}

func buildPostgresSettings(opts PostgresOptions) (map[string]string, error) {
	memory, err := readMemoryBytes()
	if err != nil {
		return nil, fmt.Errorf("read the memory size: %w", err)
	}
	settings := map[string]string{
		"listen_addresses":        loopbackHost,
		"unix_socket_directories": "",
		"fsync":                   "on",
		"synchronous_commit":      "on",
		"max_connections":         "200",
		"shared_buffers":          fmt.Sprintf("%dMB", min(1024, max(32, memory>>20/8))),
		// Rare checkpoints keep full-page writes of the indexes out of the WAL.
		"max_wal_size":       "4GB",
		"min_wal_size":       "512MB",
		"checkpoint_timeout": "15min",
		"wal_buffers":        "64MB",
		"random_page_cost":   "1.1",
		"jit":                "off",
		"timezone":           "UTC",
		// Statements and error details contain users' data.
		"log_min_error_statement": "panic",
		"log_error_verbosity":     "terse",
	}
	if opts.IsTemporary {
		maps.Copy(settings, map[string]string{
			"shared_buffers": "64MB", "wal_buffers": "4MB", "max_wal_size": "512MB", "min_wal_size": "32MB",
		})
	}
	maps.Copy(settings, opts.Settings)
	return settings, nil
}
