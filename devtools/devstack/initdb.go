package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// initialize builds the cluster in a temporary directory and renames it, so that "data" is either absent or
// complete, and never has to be deleted.
func (p *Postgres) initialize(ctx context.Context, opts PostgresOptions) error {
	tempDataDir, passwordFile := filepath.Join(p.supervisor.dir, "data.new"), filepath.Join(p.supervisor.dir, "password")
	prepare := func() error {
		if err := os.RemoveAll(tempDataDir); err != nil {
			return err
		}
		if err := errors.Join(os.Mkdir(tempDataDir, 0o700), writePrivateFile(passwordFile, []byte(p.endpoint.Password+"\n"))); err != nil {
			return err
		}
		return errors.Join(p.chownToOwner(tempDataDir), p.chownToOwner(passwordFile))
	}
	authMethod := "scram-sha-256"
	if opts.IsTemporary {
		authMethod = "password" // under the race detector, SCRAM costs a client a large part of its connect timeout
	}
	args := []string{
		"--username", username, "--pwfile", p.getOwnerPath("password"),
		"--auth", authMethod, "--encoding", "UTF8", "--locale", "C",
	}
	args = append(args, opts.InitdbArgs...)
	if opts.IsTemporary {
		args = append(args, "--no-sync")
	}
	err := p.withCommand("initdb", "data.new", args, func(cmd *exec.Cmd) error { return p.supervisor.runToCompletion(ctx, cmd, prepare) })
	if err = errors.Join(err, os.RemoveAll(passwordFile)); err != nil {
		return err
	}
	return os.Rename(tempDataDir, filepath.Join(p.supervisor.dir, "data"))
}

// selectPostgresOwner chooses the account that runs Postgres if this process is root, because Postgres does not
// run as root. It lets that account traverse dir.
func selectPostgresOwner(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	// Everything in dir is private to its owner, so traversal exposes nothing.
	if err := os.Chmod(dir, 0o711); err != nil {
		return nil, err
	}
	if info, err := os.Stat(filepath.Join(dir, "data")); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 {
			return &syscall.Credential{Uid: stat.Uid, Gid: stat.Gid}, nil
		}
		return nil, fmt.Errorf(`root owns the Postgres data, and Postgres does not run as root: run "chown -R postgres %s"`, filepath.Join(dir, "data"))
	}
	for _, name := range []string{"postgres", "nobody"} {
		account, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseInt(account.Uid, 10, 64)
		gid, gidErr := strconv.ParseInt(account.Gid, 10, 64)
		return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
	}
	return nil, errors.New(`there is no "postgres" or "nobody" account to run Postgres: start as an unprivileged user`)
}

func (p *Postgres) chownToOwner(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Lchown(path, int(p.owner.Uid), int(p.owner.Gid))
}

// getOwnerPath returns the path to an entry of the server's directory for the account that runs Postgres, which
// may lack permission on the parent directories.
func (p *Postgres) getOwnerPath(name string) string {
	if p.owner == nil {
		return filepath.Join(p.supervisor.dir, name)
	}
	return filepath.Join(getInheritedDirPath(p.supervisor.dir), name)
}
