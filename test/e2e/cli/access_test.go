package cli_test

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func spawnServe(t *testing.T, env []string, flags ...string) *testnode.Process {
	return testnode.SpawnBinary(t, env, slices.Concat([]string{"serve"}, testnode.EphemeralPortFlags, flags)...)
}

func TestKeys_CreateListAndRevoke(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	proxy, proxyURL, err := faultproxy.StartURL(cluster.Config.Postgres[0].URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	envWithoutKey := append(cluster.BuildEnv(), "HONGBAO_API_KEY=", "HONGBAO_POSTGRES_URL="+proxyURL)

	rejected := spawnServe(t, envWithoutKey)
	rejected.RequireExitCode(exitUsage)
	require.Contains(t, rejected.Stderr.String(), "requires at least one key")

	first := strings.TrimSpace(cluster.RunCommand("keys", "create", "shop", "--reason", "go live").RequireExitCode(0))
	process := spawnServe(t, envWithoutKey, "--roles", "api")
	nodes := []testnode.Client{process.WaitUntilReady(), cluster.StartNode().Client}
	nodes[0].RequireProblem(401, "unauthenticated", nodes[0].Get("/v1/accounts/alice"))
	nodes[0].WithCredential(first).DepositFunds("alice", 5)

	second := strings.TrimSpace(cluster.RunCommand("keys", "create", "books", "--role", "auditor").RequireExitCode(0))
	cluster.RunCommand("keys", "revoke", "shop", "--reason", "leaked").RequireExitCode(0)
	for _, n := range nodes {
		testenv.WaitUntil(t, "both changes to reach the node", func() bool {
			return n.WithCredential(second).Get("/v1/accounts/alice").Status == 200 && n.WithCredential(first).Get("/v1/accounts/alice").Status == 401
		})
	}
	require.Regexp(t, `shop +app +\S+Z +\S+Z\nbooks +auditor +\S+Z +-\n`, cluster.RunCommand("keys", "list").RequireExitCode(0))
	require.Contains(t, cluster.RunCommand("keys", "list", "--json").RequireExitCode(0), `"auditor"`)
	cluster.RunCommand("keys", "create", "shop").RequireExitCode(exitFailed)
	cluster.RunCommand("keys", "revoke", "nobody").RequireExitCode(exitFailed)
	cluster.RunCommand("keys", "create", "boss", "--role", "root").RequireExitCode(exitUsage)
	revokeBySecret := cluster.RunCommand("keys", "revoke", second)
	require.NotContains(t, revokeBySecret.RequireExitCode(exitUsage)+revokeBySecret.Stderr.String(), second)

	var history []string
	for _, e := range cluster.ListEvents() {
		payload, err := e.DecodePayload()
		require.NoError(t, err)
		if action, ok := payload.(domain.OperatorActed); ok {
			history = append(history, strings.Join([]string{e.Actor[:4], action.Action, action.Target, action.Details, action.Reason}, "|"))
		} else {
			history = append(history, e.Actor)
		}
	}
	require.Equal(t, []string{
		"node", "cli:|key.created|shop|app|go live", "key:shop", "cli:|key.created|books|auditor|no reason given", "cli:|key.revoked|shop||leaked",
	}, history)
	var stored string
	require.NoError(t, testenv.GetPool(cluster.Store.Databases()[0]).QueryRow(t.Context(), `SELECT json_agg(k)::text FROM api_keys k`).Scan(&stored))
	require.NotContains(t, stored, second)
	require.NotContains(t, stored, hex.EncodeToString([]byte(second)))

	proxy.RefuseConnections()
	proxy.CloseConnections()
	testenv.WaitUntil(t, "the node to log the Postgres outage", func() bool { return strings.Contains(process.Stderr.String(), "cannot read the API keys") })
	nodes[0].RequireStatus(200, nodes[0].WithCredential(second).Get("/v1/status"))
	nodes[0].RequireStatus(401, nodes[0].WithCredential(first).Get("/v1/status"))
	proxy.ClearFaults()
}

func TestRulesCheck(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t)
	client, err := redisx.Open(url)
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	runCheck := func(document string) *testnode.Process {
		require.NoError(t, client.Set(t.Context(), "rules", document, 0).Err())
		return testnode.SpawnBinary(t, nil, "rules", "check", "--rules", "redis:rules", "--redis-url", url, "--currencies", "COIN").Wait()
	}
	require.Regexp(t, `CNY:\s+max_share: 500\s+COIN: {}`, runCheck("currencies: {CNY: {max_share: 500}}").RequireExitCode(0))
	rejected := runCheck("pause: true")
	rejected.RequireExitCode(exitFailed)
	require.Contains(t, rejected.Stderr.String(), `redis:rules: line 1: "pause" is not a known key`)
}

func TestServe_TLSTimeoutsAndCertificateRenewal(t *testing.T) {
	t.Parallel()
	cluster, cert := testnode.New(t), testenv.NewCertificate(t)
	base := spawnServe(t, cluster.BuildEnv(), "--roles", "api", "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile,
		"--read-timeout", "1s", "--write-timeout", "1s").WaitUntilReady().BaseURL
	address, isHTTPS := strings.CutPrefix(base, "https://")
	require.True(t, isHTTPS, base)
	// connect retries, because on a loaded machine any client can exceed the read timeout.
	connect := func(config *tls.Config) (conn net.Conn) {
		testenv.WaitUntil(t, "a handshake", func() bool {
			var err error
			conn, err = tls.Dial("tcp", address, config)
			return err == nil
		})
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		return conn
	}
	clientTLS := &tls.Config{RootCAs: cert.Pool}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: true}}
	testenv.WaitUntil(t, "a response over HTTP/2", func() bool {
		response, err := client.Get(base + "/healthz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == 200 && response.ProtoMajor == 2
	})
	client.CloseIdleConnections()
	_, err := tls.Dial("tcp", address, &tls.Config{RootCAs: cert.Pool, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11})
	require.Error(t, err)

	idleConn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer func() { _ = idleConn.Close() }()
	require.NoError(t, idleConn.SetDeadline(time.Now().Add(time.Minute)))
	slowConns := map[string]net.Conn{"no handshake": idleConn}
	const head = "POST /v1/packets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer " + testnode.AdminKey + "\r\n"
	for name, text := range map[string]string{"no request": "", "half the headers": head, "half the body": head + "Content-Length: 9\r\n\r\n{"} {
		slowConns[name] = connect(clientTLS)
		_, _ = io.WriteString(slowConns[name], text) // The server may have closed the connection already.
	}
	// This client sends requests continuously and never reads a response.
	for nonReadingConn := connect(clientTLS); err == nil; {
		_, err = io.WriteString(nonReadingConn, strings.Repeat("GET /openapi.yaml HTTP/1.1\r\nHost: x\r\n\r\n", 100))
	}
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "no reading")
	for name, conn := range slowConns {
		_, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, name)
	}

	// The old certificate stays in use until both the certificate and the key are replaced.
	renewed := testenv.NewCertificate(t)
	require.NoError(t, os.Rename(renewed.CertFile, cert.CertFile))
	connect(clientTLS)
	require.NoError(t, os.Rename(renewed.KeyFile, cert.KeyFile))
	connect(&tls.Config{RootCAs: renewed.Pool})
}

func TestServe_KafkaOverTLSWithSASL(t *testing.T) {
	t.Parallel()
	cert, clientCert := testenv.NewCertificate(t), testenv.NewCertificate(t)
	mechanisms := []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
	options := []kfake.Opt{
		kfake.NumBrokers(1), kfake.EnableSASL(),
		kfake.TLS(&tls.Config{Certificates: []tls.Certificate{cert.Pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clientCert.Pool}),
	}
	for _, mechanism := range mechanisms {
		options = append(options, kfake.Superuser(mechanism, mechanism, "kafka-password"))
	}
	broker, err := kfake.NewCluster(options...)
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	cluster := testnode.New(t)
	startNode := func(role, mechanism string, flags ...string) *testnode.Process {
		return spawnServe(t, cluster.BuildEnv(), append([]string{
			"--roles", role, "--kafka-brokers", broker.ListenAddrs()[0], "--kafka-tls-ca", cert.CertFile, "--kafka-tls-cert", clientCert.CertFile, "--kafka-tls-key", clientCert.KeyFile,
			"--kafka-mechanism", mechanism, "--kafka-user", mechanism, "--kafka-password", "kafka-password",
		}, flags...)...)
	}
	nodeWithWrongCA := startNode("relay", "PLAIN", "--kafka-tls-ca", clientCert.CertFile)
	testenv.WaitUntil(t, "the broker's certificate to be rejected", func() bool { return strings.Contains(nodeWithWrongCA.Stderr.String(), "unknown authority") })
	nodeWithWrongCA.Signal(syscall.SIGTERM).Wait()

	// Each role logs in with another mechanism.
	n, projections, sagas := startNode("api,relay", mechanisms[0]).WaitUntilReady(), startNode("projections", mechanisms[1]).WaitUntilReady(), startNode("sagas", mechanisms[2]).WaitUntilReady()
	testenv.WaitUntil(t, "records to reach both consumers through Kafka", func() bool {
		n.DepositFunds("alice", 1)
		return projections.SumMetric("hongbao_bus_delivered_events_total") > 0 && sagas.SumMetric("hongbao_bus_delivered_events_total") > 0
	})
}

func TestServe_LeaksNoSecrets(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	// Every secret of this test contains marker, or is appended to secrets below.
	const marker, signingSecret = "s3cr3t", "s3cr3t-that-signs-the-tokens-of-this-test"
	webhookSecret := base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	app, token := cluster.CreateKey("shop", "app"), testnode.NewToken("bob")
	secrets := []string{marker, webhookSecret, app, token, testnode.TokenSecret, testnode.AdminKey, cluster.Config.Kafka.Password}
	for _, server := range []string{cluster.Config.Postgres[0].URL, cluster.Config.RedisURL} {
		u, err := url.Parse(server)
		require.NoError(t, err)
		password, _ := u.User.Password()
		secrets = append(secrets, password)
	}
	var output strings.Builder

	abortingServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(abortingServer.Close)
	abortingAddress := abortingServer.Listener.Addr().String()
	for _, flags := range [][]string{
		{"--postgres-url", "postgres://u:s3cr3t@" + abortingAddress + "/db?sslmode=disable"},
		{"--postgres-url", "postgres://u:s3cr3t%zz@" + abortingAddress + "/db"},
		{"--redis-url", "redis://u:s3cr3t%zz@" + abortingAddress},
		{"--rules", "etcd://u:s3cr3t/x@" + abortingAddress + "/rules"},
		{"--webhook-url", "http://u:s3cr3t%zz@" + abortingAddress, "--webhook-secret", "whsec_" + webhookSecret},
		{"--webhook-url", "http://" + abortingAddress, "--webhook-secret", "s3cr3t!"},
		{"--jwt-secret", marker, "--jwt-audience", "a"},
		{"--jwt-public-key", "-----BEGIN PRIVATE KEY-----\ns3cr3t", "--jwt-audience", "a"},
		{"--tls-cert", os.DevNull, "--tls-key", "-----BEGIN PRIVATE KEY-----\ns3cr3t"},
		{"--kafka-password", marker, "--kafka-mechanism", "none", "--kafka-user", "u"},
		{"--api-key", "s3cr3t\n"},
	} {
		p := spawnServe(t, cluster.BuildEnv(), flags...).Wait()
		require.NotZero(t, p.ExitCode, flags)
		output.WriteString(p.Stdout.String() + p.Stderr.String())
	}
	output.WriteString(testnode.SpawnBinary(t, cluster.BuildEnv(), "serve", "--help").RequireExitCode(0))

	p := spawnServe(t, cluster.BuildEnv(), "--log-level", "debug", "--jwt-secret", signingSecret, "--jwt-secret", testnode.TokenSecret, "--jwt-audience", testnode.TokenAudience,
		"--webhook-url", "http://u:s3cr3t@"+abortingAddress+"/hook?token=s3cr3t", "--webhook-secret", "whsec_"+webhookSecret, "--webhook-deadline", "1ms")
	n := p.WaitUntilReady()
	recordResponse := func(r *testnode.Response) {
		output.WriteString(r.Body)
		require.NoError(t, r.Header.Write(&output))
	}
	id := n.SendPacket("alice", "lucky", 100, 3, testnode.M{"passphrase": "the s3cr3t word", "group_id": "family"})
	claims := "/v1/packets/" + id + "/claims"
	for _, key := range []string{app, token, "hb_s3cr3t", "s3cr3t.s3cr3t.s3cr3t"} {
		for _, passphrase := range []string{`"the s3cr3t word"`, `"wrong s3cr3t"`, `["s3cr3t"]`, `s3cr3t`, `"s3cr3t\u0000"`, `"s3cr3t\x"`, "\"s3cr3t\xff\""} {
			recordResponse(n.WithCredential(key).Post(claims, `{"user_id":"carol","passphrase":`+passphrase+`}`))
			recordResponse(n.WithCredential(key).Post("/v1/claims/batch", `{"claims":[{"packet_id":"`+id+`","user_id":"dave","passphrase":`+passphrase+`}]}`))
		}
	}
	n.WaitForClaim(id, "carol", "paid")
	pathReplacer := strings.NewReplacer("{id}", id, "{user_id}", "alice", "{group_id}", "family", "{", "", "}", "")
	for path, item := range testnode.LoadOpenAPISpec().Paths.Map() {
		if item.Get != nil && !strings.HasSuffix(path, "/events") {
			recordResponse(n.Get(pathReplacer.Replace(path)))
		}
	}
	recordResponse(testnode.Client{T: t, BaseURL: n.MetricsURL}.Get("/metrics"))
	recordResponse(testnode.Client{T: t, BaseURL: n.MetricsURL}.Get("/debug/pprof/cmdline"))
	output.WriteString(cluster.RunCommand("saga", "list", "--json").RequireExitCode(0))
	p.Signal(syscall.SIGTERM).Wait()
	output.WriteString(p.Stdout.String() + p.Stderr.String())

	var secret []byte
	for _, e := range cluster.ListEvents() {
		output.WriteString(string(e.Data) + string(e.StateAfter) + e.Key + e.Actor)
		if len(e.Secret) > 0 {
			secret = e.Secret
		}
	}
	require.NotEmpty(t, secret)
	secrets = append(secrets, hex.EncodeToString(secret), base64.StdEncoding.EncodeToString(secret), domain.Secret(secret).Seed().Hex())
	for _, secret := range slices.DeleteFunc(secrets, func(s string) bool { return s == "" }) {
		for line := range strings.Lines(output.String()) {
			require.NotContains(t, line, secret)
		}
	}
}
