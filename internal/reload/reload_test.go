package reload

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// runSourceScenario tests a source with valid, invalid and missing documents. setDocument("") removes the
// document.
func runSourceScenario(t *testing.T, name string, options Options, setDocument func(document string)) {
	t.Helper()
	var applied []string
	apply := func(document []byte) error {
		if string(document) == "bad" {
			return errors.New("line 1 is wrong")
		}
		applied = append(applied, string(document))
		return nil
	}
	var log bytes.Buffer
	options.Interval, options.Registerer = 5*time.Millisecond, prometheus.NewRegistry()
	options.Log = slog.New(slog.NewTextHandler(&log, nil))

	_, err := Watch(t.Context(), name, apply, options)
	require.Error(t, err, "a missing document at start")
	for document, cause := range map[string]string{"bad": "line 1 is wrong", " \n": "empty", strings.Repeat("x", maxDocumentSize+1): "1 MiB"} {
		setDocument(document)
		_, err = Watch(t.Context(), name, apply, options)
		require.ErrorContains(t, err, cause)
	}

	setDocument("one")
	w, err := Watch(t.Context(), name, apply, options)
	require.NoError(t, err)
	defer w.Close()
	for _, step := range []struct {
		document, result string
		count, stale     float64
	}{
		{"two", "applied", 2, 0},
		{"bad", "refused", 1, 1},
		{"three", "applied", 3, 0},
		{"", "unreadable", 1, 1},
		{"three", "applied", 3, 0},
		{"four", "applied", 4, 0},
	} {
		setDocument(step.document)
		testenv.WaitUntil(t, step.document+" is "+step.result, func() bool {
			return testutil.ToFloat64(w.reloadCounter.WithLabelValues(step.result)) >= step.count &&
				testutil.ToFloat64(w.staleGauge) == step.stale
		})
	}
	w.Close()
	require.Equal(t, []string{"one", "two", "three", "four"}, applied)
	require.Equal(t, 1, strings.Count(log.String(), "line 1 is wrong"))
	require.NotContains(t, log.String(), "hunter2")
}

func TestWatch_FileReplacedByRename(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "rules.yaml")
	runSourceScenario(t, path, Options{}, func(document string) {
		if document == "" {
			require.NoError(t, os.Remove(path))
			return
		}
		require.NoError(t, os.WriteFile(path+"~", []byte(document), 0o600))
		require.NoError(t, os.Rename(path+"~", path))
	})
}

func TestWatch_KubernetesSymlinkSwap(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, data := filepath.Join(dir, "rules.yaml"), filepath.Join(dir, "..data")
	require.NoError(t, os.Symlink("..data/rules.yaml", path))
	runSourceScenario(t, path, Options{}, func(document string) {
		version := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(version, "rules.yaml"), []byte(document), 0o600))
		require.NoError(t, os.Symlink(version, data+"_tmp"))
		require.NoError(t, os.Rename(data+"_tmp", data))
	})
}

func TestWatch_SkipsPartiallyWrittenFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
		var applied []string
		w, err := Watch(t.Context(), path, func(document []byte) error {
			applied = append(applied, string(document))
			return nil
		}, Options{Log: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		for _, document := range []string{"half", "half and half", "half and half", "half and half"} {
			require.NoError(t, os.WriteFile(path, []byte(document), 0o600))
			time.Sleep(time.Second) // On the synctest clock, this allows exactly one read.
			synctest.Wait()
		}
		w.Close()
		require.Equal(t, []string{"old", "half and half"}, applied)
	})
}

func TestWatch_RedisKey(t *testing.T) {
	t.Parallel()
	client, err := redisx.Open(testenv.StartRedis(t))
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close()) }()
	runSourceScenario(t, "redis:hongbao:rules", Options{Redis: client}, func(document string) {
		if document == "" {
			require.NoError(t, client.FlushAll(t.Context()).Err())
			return
		}
		require.NoError(t, client.Set(t.Context(), "hongbao:rules", document, 0).Err())
	})
}

func TestWatch_EtcdKeyWithAuthentication(t *testing.T) {
	t.Parallel()
	ports := testenv.ReservePorts(t, 2)
	addr, peer := "127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	testenv.StartProgram(t, "etcd", "--name=test", "--bcrypt-cost=4",
		"--listen-client-urls=http://"+addr, "--advertise-client-urls=http://"+addr,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=test="+peer)
	connect := func(user, password string) *etcd.Client {
		client, err := etcd.New(etcd.Config{
			Endpoints: []string{addr}, Username: user, Password: password, DialTimeout: time.Minute, Logger: zap.NewNop(),
		})
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	requireSuccess := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	ctx, client := t.Context(), connect("", "")
	requireSuccess(client.UserAdd(ctx, "root", "hunter2"))
	requireSuccess(client.UserGrantRole(ctx, "root", "root"))
	requireSuccess(client.AuthEnable(ctx))
	client = connect("root", "hunter2")

	_, err := Watch(ctx, "etcd://root:hunter22@"+addr+"/hongbao/rules", nil, Options{})
	require.ErrorContains(t, err, "authentication failed")
	require.NotContains(t, err.Error(), "hunter2")

	runSourceScenario(t, "etcd://root:hunter2@"+addr+"/hongbao/rules", Options{}, func(document string) {
		if document == "" {
			requireSuccess(client.Delete(ctx, "/hongbao/rules"))
			return
		}
		requireSuccess(client.Put(ctx, "/hongbao/rules", document))
	})
}

func TestWatch_ErrorNamesCauseWithoutPassword(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]string{
		"":                                      "a source is",
		t.TempDir():                             "regular file",
		"redis:rules":                           "no Redis",
		"redis://:hunter2@127.0.0.1/rules":      "redis:KEY",
		"etcd://u:hunter2@127.0.0.1:1":          "/KEY",
		"etcd://u:12/hunter2@127.0.0.1:1/k":     "percent-encoded",
		"etcd://u:hunter2@127.0.0.1:1/k?cert=c": `"cert"`,
		"etcds://u:hunter2@127.0.0.1:1/k?cacert=no.pem": "no.pem",
	} {
		_, err := Watch(t.Context(), name, nil, Options{})
		require.ErrorContains(t, err, cause, name)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
