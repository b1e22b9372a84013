package pgcluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
)

const (
	waitTimeout  = 2 * time.Minute
	pollInterval = 10 * time.Millisecond
)

// Server is one Postgres server. URL and Addr reach it directly, not through the stable address.
// Stop, Crash and Start keep its data and its port.
type Server struct {
	*devstack.Postgres
	// Name is the server's application_name in pg_stat_replication.
	Name string

	cluster          *Cluster
	directory        string
	replicationProxy *faultproxy.Proxy // between a standby and its primary; nil for other servers
}

// Remove crashes the server and deletes its files.
func (s *Server) Remove() error {
	return errors.Join(s.releaseResources(), os.RemoveAll(s.directory))
}

func (s *Server) releaseResources() error {
	var errs []error
	if s.Postgres != nil {
		errs = append(errs, s.Crash())
	}
	if s.replicationProxy != nil {
		errs = append(errs, s.replicationProxy.Close())
	}
	return errors.Join(errs...)
}

func (s *Server) getDataDirectory() string { return filepath.Join(s.directory, "data") }

func (s *Server) startProcess(ctx context.Context) (err error) {
	s.Postgres, err = devstack.StartPostgres(ctx, s.directory, s.cluster.options)
	return err
}

// startFromCopy starts the server on the files that were copied into its data directory.
// configuration replaces the source's ALTER SYSTEM settings. signalFile selects the recovery mode,
// and is empty for crash recovery.
func (s *Server) startFromCopy(ctx context.Context, configuration, signalFile string) error {
	data := s.getDataDirectory()
	if err := os.WriteFile(filepath.Join(data, "postgresql.auto.conf"), []byte(configuration), 0o600); err != nil {
		return err
	}
	if signalFile != "" {
		if err := os.WriteFile(filepath.Join(data, signalFile), nil, 0o600); err != nil {
			return err
		}
	}
	if err := os.Chmod(data, 0o700); err != nil {
		return err
	}
	if err := copyOwner(filepath.Join(s.cluster.directory, "archive"), data); err != nil {
		return err
	}
	return s.startProcess(ctx)
}

// copyOwner sets the owner of the tree at target to the owner of source. Only root runs Postgres under another account.
func copyOwner(source, target string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return filepath.WalkDir(target, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	})
}

// runProgram runs a Postgres client program without the PG* variables of this process.
func (s *Server) runProgram(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, s.GetProgramPath(program), args...)
	cmd.Env = []string{"LC_ALL=C", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("run %s on %s: %w\n%s", program, s.Name, err, output)
	}
	return nil
}

func (s *Server) withConnection(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.GetDatabaseURL("postgres"))
	if err != nil {
		return fmt.Errorf("connect to %s: %w", s.Name, err)
	}
	return errors.Join(use(ctx, conn), conn.Close(ctx))
}

// executeSQL runs each statement in a transaction of its own.
func (s *Server) executeSQL(ctx context.Context, statements ...string) error {
	return s.withConnection(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		for _, statement := range statements {
			if _, err := conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("execute %q on %s: %w", statement, s.Name, err)
			}
		}
		return nil
	})
}

func (s *Server) queryText(ctx context.Context, query string) (string, error) {
	var text string
	err := s.withConnection(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, query).Scan(&text)
	})
	return text, err
}

// waitUntil polls the boolean SQL expression condition until it is true.
func (s *Server) waitUntil(ctx context.Context, condition string, args ...any) error {
	return s.withConnection(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		for {
			var satisfied bool
			if err := conn.QueryRow(ctx, "SELECT coalesce("+condition+", false)", args...).Scan(&satisfied); err != nil {
				return fmt.Errorf("wait on %s until %s with arguments %v: %w", s.Name, condition, args, err)
			}
			if satisfied {
				return nil
			}
			time.Sleep(pollInterval)
		}
	})
}
