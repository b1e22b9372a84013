// Package pgcluster runs a Postgres primary with streaming standbys, WAL archiving, backups and
// restores, for tests and the chaos run. The product does not import it.
//
// Clients connect to Cluster.URL, a stable address whose target can be switched like a DNS name.
// The methods that create servers or switch the target are not safe for concurrent use.
package pgcluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
)

// Postgres runs these commands in its data directory, <cluster>/<server>/data. The paths are
// relative because the account of Postgres may lack access to the parents of the cluster's directory.
const (
	archiveCommand = "cp %p ../../archive/%f.tmp && mv ../../archive/%f.tmp ../../archive/%f"
	restoreCommand = "cp ../../archive/%f %p"
)

// Cluster is a set of servers that descend from one initdb and share one WAL archive.
type Cluster struct {
	// URL is the URL of the database "hongbao" at the stable address.
	URL string
	// Proxy is the stable address. Tests may inject network faults into it.
	Proxy *faultproxy.Proxy

	directory string
	options   devstack.PostgresOptions
	primary   *Server
	servers   []*Server
	nameCount int
}

// Start creates a cluster with one primary in directory. settings override server parameters on
// every server of the cluster, and may be nil.
func Start(ctx context.Context, directory string, settings map[string]string) (*Cluster, error) {
	directory, err := filepath.Abs(directory)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return nil, err
	}
	c := &Cluster{directory: directory, options: buildOptions(settings)}
	if err := c.startPrimary(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func buildOptions(overrides map[string]string) devstack.PostgresOptions {
	settings := map[string]string{
		"archive_mode":                "on",
		"archive_command":             archiveCommand,
		"wal_keep_size":               "256MB", // lets a stopped standby catch up without a slot
		"wal_retrieve_retry_interval": "50ms",
		"shared_buffers":              "32MB",
	}
	maps.Copy(settings, overrides)
	// Small segments make a backup and a WAL switch cheap.
	return devstack.PostgresOptions{IsTemporary: true, Settings: settings, InitdbArgs: []string{"--wal-segsize=1"}}
}

func (c *Cluster) startPrimary(ctx context.Context) error {
	if err := os.Chmod(c.directory, 0o711); err != nil {
		return err
	}
	primary := c.addServer("primary")
	if err := primary.startProcess(ctx); err != nil {
		return err
	}
	c.primary = primary
	primaryURL, err := url.Parse(primary.URL)
	if err != nil {
		return err
	}
	c.options.Password, _ = primaryURL.User.Password()

	archiveDirectory := filepath.Join(c.directory, "archive")
	if err := os.Mkdir(archiveDirectory, 0o700); err != nil {
		return err
	}
	if err := copyOwner(primary.getDataDirectory(), archiveDirectory); err != nil {
		return err
	}
	c.Proxy, c.URL, err = faultproxy.StartURL(primary.URL)
	return err
}

// Primary is the server that the stable address points to.
func (c *Cluster) Primary() *Server { return c.primary }

// SwitchTo points the stable address to server and closes the established connections.
func (c *Cluster) SwitchTo(server *Server) error {
	if err := c.Proxy.SetTarget(server.Addr); err != nil {
		return err
	}
	c.Proxy.CloseConnections()
	c.primary = server
	return nil
}

// FailOver crashes the primary, promotes standby and points the stable address to it.
func (c *Cluster) FailOver(ctx context.Context, standby *Server) error {
	if err := c.primary.Crash(); err != nil {
		return err
	}
	if err := standby.Promote(ctx); err != nil {
		return err
	}
	return c.SwitchTo(standby)
}

// Close stops the stable address and crashes every server. It deletes no files.
func (c *Cluster) Close() error {
	var errs []error
	if c.Proxy != nil {
		errs = append(errs, c.Proxy.Close())
	}
	for _, server := range c.servers {
		errs = append(errs, server.releaseResources())
	}
	return errors.Join(errs...)
}

func (c *Cluster) generateName(prefix string) string {
	c.nameCount++
	return fmt.Sprintf("%s_%d", prefix, c.nameCount)
}

func (c *Cluster) addServer(role string) *Server {
	name := c.generateName(role)
	server := &Server{Name: name, cluster: c, directory: filepath.Join(c.directory, name)}
	c.servers = append(c.servers, server)
	return server
}
