package pgcluster

import (
	"context"
	"fmt"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
)

// Mode selects whether a commit waits for a standby. The values are those of pg_stat_replication.sync_state.
type Mode string

// The replication modes.
const (
	Synchronous  Mode = "sync"
	Asynchronous Mode = "async"
)

// AddStandby starts a streaming standby of the primary, and returns when it has caught up and the
// primary reports it in mode. A synchronous standby replaces the previous one in
// synchronous_standby_names. The standby's own value of that parameter is empty.
func (c *Cluster) AddStandby(ctx context.Context, mode Mode) (*Server, error) {
	standby := c.addServer("standby")
	if err := c.primary.writeBaseBackup(ctx, standby.getDataDirectory()); err != nil {
		return nil, err
	}
	proxy, primaryURL, err := faultproxy.StartURL(c.primary.URL)
	if err != nil {
		return nil, err
	}
	standby.replicationProxy = proxy
	configuration := fmt.Sprintf("primary_conninfo = '%s&application_name=%s'\n", primaryURL, standby.Name)
	if err := standby.startFromCopy(ctx, configuration, "standby.signal"); err != nil {
		return nil, err
	}
	if err := c.WaitForReplay(ctx, standby); err != nil {
		return nil, err
	}
	if mode == Synchronous {
		if err := c.primary.SetSynchronousStandbyNames(ctx, standby.Name); err != nil {
			return nil, err
		}
	}
	return standby, c.WaitForStreaming(ctx, standby, mode)
}

// SetSynchronousStandbyNames sets synchronous_standby_names and waits until the server has loaded
// it. An empty value makes replication asynchronous and releases the commits that wait.
func (s *Server) SetSynchronousStandbyNames(ctx context.Context, names string) error {
	err := s.executeSQL(ctx, fmt.Sprintf("ALTER SYSTEM SET synchronous_standby_names = '%s'", names), "SELECT pg_reload_conf()")
	if err != nil {
		return err
	}
	if err := s.waitUntil(ctx, "current_setting('synchronous_standby_names') = $1", names); err != nil {
		return err
	}
	// Commits check a flag that the checkpointer sets on reload, which it does before its next checkpoint.
	return s.executeSQL(ctx, "CHECKPOINT")
}

// WaitForStreaming waits until the primary reports that standby streams in mode.
func (c *Cluster) WaitForStreaming(ctx context.Context, standby *Server, mode Mode) error {
	return c.primary.waitUntil(ctx,
		"EXISTS (SELECT FROM pg_stat_replication WHERE application_name = $1 AND state = 'streaming' AND sync_state = $2)",
		standby.Name, string(mode))
}

// WaitForReplay waits until standby has applied every commit that the primary had flushed at the call.
func (c *Cluster) WaitForReplay(ctx context.Context, standby *Server) error {
	// The flushed WAL can end inside a record, which replay passes when the WAL writer flushes the rest.
	flushedLSN, err := c.primary.queryText(ctx, "SELECT pg_current_wal_flush_lsn()::text")
	if err != nil {
		return err
	}
	return standby.waitUntil(ctx, "pg_last_wal_replay_lsn() >= $1::text::pg_lsn", flushedLSN)
}

// PauseReplication partitions a standby from its primary: it receives no WAL and acknowledges
// none. The primary lists it as streaming until wal_sender_timeout, and until then Stop of the
// primary waits for it.
func (s *Server) PauseReplication() { s.replicationProxy.DropTraffic() }

// DisconnectReplication closes a standby's connection to its primary, and refuses new ones.
func (s *Server) DisconnectReplication() {
	s.replicationProxy.RefuseConnections()
	s.replicationProxy.CloseConnections()
}

// ResumeReplication ends PauseReplication or DisconnectReplication.
func (s *Server) ResumeReplication() { s.replicationProxy.ClearFaults() }

// Promote makes a standby a primary on a new timeline. WAL that it has not received is lost.
// The old primary and the stable address are not changed.
func (s *Server) Promote(ctx context.Context) error {
	if err := s.replicationProxy.Close(); err != nil {
		return err
	}
	if err := s.executeSQL(ctx, "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.waitUntil(ctx, "NOT pg_is_in_recovery()")
}
