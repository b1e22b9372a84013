// Package devstack runs the servers of "hongbao dev" in one directory: a Postgres cluster and a redis-server as
// child processes, and a Kafka-protocol broker in this process. Each listens on loopback only, and requires a
// random password that only the directory's owner can read.
//
// Each server can also be started alone, and then stopped, crashed and restarted by fault injection tests. Each
// needs its own directory.
package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// ErrInUse means that another stack is running in the same directory.
var ErrInUse = errors.New("in use by another hongbao dev")

// Stack is a running Postgres, Redis and broker. The URLs contain passwords.
type Stack struct {
	PostgresURL string
	RedisURL    string
	Kafka       Broker

	failed chan error
	undo   *rollback.Stack
}

// Start starts the stack in dir, creating it on first use. If it fails,
// nothing is left running. ctx bounds the start only; Close ends the stack.
func Start(ctx context.Context, dir string) (*Stack, error) {
	ctx, undo := rollback.Begin(ctx)
	s := &Stack{failed: make(chan error, 2), undo: undo}
	if err := s.start(ctx, dir); err != nil {
		return nil, errors.Join(err, undo.Unwind())
	}
	return s, nil
}

func (s *Stack) start(ctx context.Context, dir string) error {
	dir, err := ensurePrivateDir(dir)
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return fmt.Errorf("lock the data directory: %w", err)
	case !locked:
		return fmt.Errorf("data directory %s is %w: stop that one, or choose another --data", dir, ErrInUse)
	}
	rollback.Push(ctx, "unlock the data directory", lock.Unlock)

	postgres, err := StartPostgres(ctx, filepath.Join(dir, "postgres"), PostgresOptions{failed: s.failed})
	if err != nil {
		return err
	}
	rollback.Push(ctx, "stop Postgres", postgres.Close)

	redis, err := StartRedis(ctx, filepath.Join(dir, "redis"), RedisOptions{failed: s.failed})
	if err != nil {
		return err
	}
	rollback.Push(ctx, "stop Redis", redis.Close)

	broker, err := StartBroker(ctx, filepath.Join(dir, "kafka"), BrokerOptions{})
	if err != nil {
		return err
	}
	rollback.Push(ctx, "stop the broker", broker.Close)

	// The default connect timeout is short so that a node detects a failover. This server has no standby.
	s.PostgresURL = postgres.URL + "&connect_timeout=60"
	s.RedisURL, s.Kafka = redis.URL, broker.Broker
	return nil
}

// Failed delivers an error when Postgres or Redis exits unexpectedly.
// It is never closed. The caller must still call Close.
func (s *Stack) Failed() <-chan error { return s.failed }

// Close stops everything in reverse order and reports every error. Later calls
// do nothing.
func (s *Stack) Close() error { return s.undo.Unwind() }

// ensurePrivateDir returns the absolute path of dir, which it creates for the owner
// alone. A directory that already exists keeps its permissions.
func ensurePrivateDir(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("the data directory's name is empty")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("create the data directory: %w", err)
	}
	return filepath.Abs(dir)
}
