package redisx_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func openClient(t *testing.T, url string) redis.UniversalClient {
	t.Helper()
	client, err := redisx.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func connectClient(t *testing.T, url string) redis.UniversalClient {
	t.Helper()
	client := openClient(t, url)
	testenv.WaitUntil(t, "Redis responds", func() bool { return client.Ping(t.Context()).Err() == nil })
	return client
}

func writeTempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func startServer(t *testing.T, config ...string) {
	t.Helper()
	testenv.StartProgram(t, "redis-server", append(config, "--bind", "127.0.0.1")...)
}

func startCluster(t *testing.T) string { return testenv.StartRedisCluster(t) }

func startSentinel(t *testing.T) string {
	ports := testenv.ReservePorts(t, 2)
	startServer(t, "--port", ports[0])
	startServer(t, writeTempFile(t, []byte("sentinel monitor main 127.0.0.1 "+ports[0]+" 1\n")), "--sentinel", "--port", ports[1])
	return "redis+sentinel://127.0.0.1:" + ports[1] + "?master_name=main&" + testenv.RedisTimeouts
}

func TestRunScripts_ReloadsScriptsAndIsolatesErrors(t *testing.T) {
	t.Parallel()
	addScript := redis.NewScript(`return redis.call('INCRBY', KEYS[1], ARGV[1])`)
	nilScript := redis.NewScript(`return nil`)
	startSingle := func(t *testing.T) string { return testenv.StartRedis(t) }
	for name, start := range map[string]func(*testing.T) string{"single": startSingle, "cluster": startCluster, "sentinel": startSentinel} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connectClient(t, start(t))
			for round := int64(1); round <= 3; round++ {
				if round == 3 { // Round 1 has no cached script, round 2 has both, and round 3 has one.
					require.NoError(t, client.ScriptFlush(t.Context()).Err())
					require.NoError(t, nilScript.Load(t.Context(), client).Err())
				}
				calls := []*redisx.Call{
					{Script: nilScript, Keys: []string{"a"}},
					{Script: addScript, Keys: []string{"b"}, Args: []any{"no number"}},
				}
				for i := range 20 {
					calls = append(calls, &redisx.Call{Script: addScript, Keys: []string{strconv.Itoa(i)}, Args: []any{i}})
				}
				redisx.RunScripts(t.Context(), client, calls)
				require.ErrorIs(t, calls[0].Reply.Err(), redis.Nil)
				require.ErrorContains(t, calls[1].Reply.Err(), "not an integer")
				for i, call := range calls[2:] {
					require.NoError(t, call.Reply.Err())
					require.Equal(t, round*int64(i), call.Reply.Val())
				}
			}
		})
	}
}

func TestRunScripts_FailsEveryCallOnOutage(t *testing.T) {
	t.Parallel()
	proxy, url, err := faultproxy.StartURL(testenv.StartRedis(t))
	require.NoError(t, err)
	defer func() { require.NoError(t, proxy.Close()) }()
	client := connectClient(t, url+"?read_timeout=1h") // only the context can end the wait

	for _, injectFault := range []func(){proxy.DropTraffic, func() { proxy.RefuseConnections(); proxy.CloseConnections() }} {
		injectFault()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		constantScript := redis.NewScript(`return 1`)
		calls := []*redisx.Call{{Script: constantScript}, {Script: constantScript}}
		redisx.RunScripts(ctx, client, calls)
		cancel()
		require.Error(t, calls[0].Reply.Err())
		require.Error(t, calls[1].Reply.Err())
	}
}

func TestOpen_VerifiesServerCertificate(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // only for its self-signed certificate
	issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	port := testenv.ReservePorts(t, 1)[0]
	startServer(t, "--port", "0", "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", writeTempFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})),
		"--tls-key-file", writeTempFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	// The handshake counts toward dial_timeout, and includes loading the system's root certificates.
	url := "rediss://127.0.0.1:" + port + "?" + testenv.RedisTimeouts
	connectClient(t, url+"&skip_verify=true")
	require.ErrorContains(t, openClient(t, url).Ping(t.Context()).Err(), "unknown authority")
}

func TestOpen_ErrorNamesCauseWithoutPassword(t *testing.T) {
	t.Parallel()
	for url, cause := range map[string]string{
		"":                                       "scheme",
		"http://:hunter2@127.0.0.1":              "scheme",
		"redis+ring://:hunter2@127.0.0.1":        "+cluster or +sentinel",
		"user:hunter2@127.0.0.1":                 "redis://",
		"redis://:hunter2%zz@127.0.0.1":          "percent-encoded",
		"redis://:12/hunter2@127.0.0.1":          "percent-encoded",
		"redis://:12?hunter2@127.0.0.1":          "percent-encoded",
		"redis://:12#hunter2@127.0.0.1":          "percent-encoded",
		"redis://:hunter2@127.0.0.1?colour=red":  "colour",
		"redis+cluster://:hunter2@127.0.0.1/3":   "database 0",
		"redis+sentinel://h?password=hunter2":    "master_name",
		"redis+sentinel://h?password=a&hunter2=": "percent-encode",
	} {
		_, err := redisx.Open(url)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
