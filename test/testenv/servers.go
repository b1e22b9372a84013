package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
)

// URL parameters that replace the product's timeouts of one or two seconds, which a loaded machine can exceed.
const (
	PostgresTimeouts = "connect_timeout=60"
	RedisTimeouts    = "dial_timeout=1m&read_timeout=1m"
)

var (
	sharedPostgres atomic.Pointer[devstack.Postgres]
	databaseCount  atomic.Int64
)

var startPostgres = sync.OnceValue(func() error {
	p, err := devstack.StartPostgres(context.Background(), filepath.Join(tempRoot, "postgres"), devstack.PostgresOptions{
		IsTemporary: true,
		// A zone far from UTC exposes code that mixes up local times.
		Settings: map[string]string{"max_connections": "500", "timezone": "Asia/Shanghai"},
	})
	sharedPostgres.Store(p)
	return err
})

func stopPostgres() error {
	if p := sharedPostgres.Load(); p != nil {
		return p.Crash() // skips the shutdown checkpoint, since the data is discarded
	}
	return nil
}

// CreateDatabase returns the URL of a new, empty database that is dropped when the
// test ends. The test binary's databases share one cluster: a test that stops
// the server starts its own with devstack.StartPostgres.
func CreateDatabase(t testing.TB) string {
	t.Helper()
	requireMain(t)
	require.NoError(t, startPostgres())
	name := fmt.Sprintf("test_%d", databaseCount.Add(1))
	require.NoError(t, executeAdminSQL("CREATE DATABASE "+name))
	t.Cleanup(func() { require.NoError(t, executeAdminSQL("DROP DATABASE IF EXISTS "+name+" WITH (FORCE)")) })
	return sharedPostgres.Load().GetDatabaseURL(name) + "&" + PostgresTimeouts
}

func executeAdminSQL(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), WaitTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, sharedPostgres.Load().URL)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// StartRedis returns the URL of a redis-server that belongs to this test.
func StartRedis(t testing.TB) string {
	t.Helper()
	requireMain(t)
	r, err := devstack.StartRedis(t.Context(), t.TempDir(), devstack.RedisOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Crash()) })
	return r.URL + "?" + RedisTimeouts
}

// StartKafka returns a broker that belongs to this test, or the comma-separated brokers in
// HONGBAO_TEST_KAFKA_BROKERS. Those are shared and are used without authentication, so a test must use unique
// topic and group names.
func StartKafka(t testing.TB) devstack.Broker {
	t.Helper()
	requireMain(t)
	if list := os.Getenv("HONGBAO_TEST_KAFKA_BROKERS"); list != "" {
		return devstack.Broker{Brokers: strings.Fields(strings.ReplaceAll(list, ",", " "))}
	}
	b, err := devstack.StartBroker(t.Context(), t.TempDir(), devstack.BrokerOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b.Broker
}
