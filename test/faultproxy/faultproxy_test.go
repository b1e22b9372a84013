package faultproxy_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func startProxy(t *testing.T, server string) (*faultproxy.Proxy, string) {
	p, url, err := faultproxy.StartURL(server)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p, url
}

func startEchoProxy(t *testing.T) *faultproxy.Proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	p, _ := startProxy(t, "tcp://"+l.Addr().String())
	return p
}

func dialProxy(t *testing.T, p *faultproxy.Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func sendAndReadEcho(conn net.Conn, text string) error {
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, len(text)))
	return err
}

func requireClosed(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestProxy_RefusesClosesAndRecoversConnections(t *testing.T) {
	t.Parallel()
	p := startEchoProxy(t)
	existingConn := dialProxy(t, p)
	require.NoError(t, sendAndReadEcho(existingConn, "a"))

	p.RefuseConnections()
	conn, err := net.Dial("tcp", p.Addr())
	if err == nil {
		err = sendAndReadEcho(conn, "a")
		require.NoError(t, conn.Close())
	}
	requireClosed(t, err)
	require.NoError(t, sendAndReadEcho(existingConn, "a"))

	p.CloseConnections()
	requireClosed(t, sendAndReadEcho(existingConn, "a"))
	p.ClearFaults()
	require.NoError(t, sendAndReadEcho(dialProxy(t, p), "a"))
}

func TestProxy_DropsAndDelaysTraffic(t *testing.T) {
	t.Parallel()
	const delay = 50 * time.Millisecond
	p := startEchoProxy(t)
	conn := dialProxy(t, p)
	require.NoError(t, sendAndReadEcho(conn, "a"))

	p.DropTraffic()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(delay)))
	require.ErrorIs(t, sendAndReadEcho(conn, "late"), os.ErrDeadlineExceeded)
	p.ClearFaults()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	received := make([]byte, 4)
	_, err := io.ReadFull(conn, received)
	require.NoError(t, err)
	require.Equal(t, "late", string(received))

	p.SetDelay(delay)
	start := time.Now()
	require.NoError(t, sendAndReadEcho(conn, "a"))
	require.GreaterOrEqual(t, time.Since(start), 2*delay)
}

func TestDropReply_MatchesAcrossReadsAndIgnoresEarlierData(t *testing.T) {
	t.Parallel()
	p := startEchoProxy(t)
	conn := dialProxy(t, p)
	require.NoError(t, sendAndReadEcho(conn, "commit"))
	dropped := p.DropReply([]byte("commit"))
	require.NoError(t, sendAndReadEcho(conn, "com"))
	requireClosed(t, sendAndReadEcho(conn, "mit"))
	<-dropped
	require.NoError(t, sendAndReadEcho(dialProxy(t, p), "commit"), "only one reply is dropped")
}

func TestDropReply_PostgresStillCommits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p, url := startProxy(t, testenv.CreateDatabase(t))
	conn, err := pgx.Connect(ctx, url)
	require.NoError(t, err)
	tx, err := conn.Begin(ctx)
	require.NoError(t, err)
	_, err = tx.Exec(ctx, "CREATE TABLE claims AS SELECT 88 AS amount")
	require.NoError(t, err)
	p.DropReply([]byte("commit"))
	require.Error(t, tx.Commit(ctx))

	conn, err = pgx.Connect(ctx, url)
	require.NoError(t, err)
	var amount int
	require.NoError(t, conn.QueryRow(ctx, "SELECT amount FROM claims").Scan(&amount))
	require.Equal(t, 88, amount)
	require.NoError(t, conn.Close(ctx))
}

func TestDropReply_RedisExecutesLargeRequestAndClientRetries(t *testing.T) {
	t.Parallel()
	p, url := startProxy(t, testenv.StartRedis(t))
	opts, err := redis.ParseURL(url)
	require.NoError(t, err)
	opts.ReadTimeout = time.Minute
	client := redis.NewClient(opts)
	const size = 1 << 20
	p.DropReply([]byte("append"))
	length, err := client.Append(t.Context(), "k", strings.Repeat("x", size)).Result()
	require.NoError(t, err)
	require.EqualValues(t, 2*size, length)
	require.NoError(t, client.Close())
}

func TestStart_RequiresLoopbackTarget(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"", ":1", "0.0.0.0:1"} {
		_, err := faultproxy.Start(target)
		require.ErrorContains(t, err, "loopback")
	}
}
