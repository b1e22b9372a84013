package deploy_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// The tests run without a Docker engine or systemd. They verify those tools' files against the binary and each
// other.

// findAllMatches returns the first group of each match, and fails the test if there is none.
func findAllMatches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	require.NotEmpty(t, groups, "nothing matches %s", pattern)
	return groups
}

func findFirstMatch(t *testing.T, pattern, text string) string {
	t.Helper()
	return findAllMatches(t, pattern, text)[0]
}

type composeService struct {
	Environment    map[string]string
	Ports, Volumes []string
}

func readCompose(t *testing.T) (services map[string]composeService, volumes map[string]any) {
	t.Helper()
	var file struct {
		Services map[string]composeService
		Volumes  map[string]any
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, "compose.yaml")), &file))
	return file.Services, file.Volumes
}

func TestContainer_SettingsStartNode(t *testing.T) {
	t.Parallel()
	services, _ := readCompose(t)
	dockerfile := readFile(t, "Dockerfile")
	c := testnode.New(t)
	help := c.RunCommand("serve", "--help").RequireExitCode(0) + c.RunCommand("bench", "--help").RequireExitCode(0)
	for _, name := range findAllMatches(t, `HONGBAO_(\w+)`, dockerfile+readFile(t, "compose.yaml")) {
		require.Contains(t, help, " --"+strings.ToLower(strings.ReplaceAll(name, "_", "-"))+" ")
	}

	env := findAllMatches(t, `^ENV (.*)`, dockerfile)
	for name, value := range services["hongbao"].Environment {
		if strings.HasPrefix(name, "HONGBAO_") {
			env = append(env, name+"="+regexp.MustCompile(`\$\{\w+:-(.*)\}`).ReplaceAllString(value, "$1"))
		}
	}
	// The test's servers, key and ports come later, so they override the container's.
	n := testnode.SpawnBinary(t, append(env, c.BuildEnv()...), append([]string{findFirstMatch(t, `^CMD \["(\w+)"\]`, dockerfile)}, testnode.EphemeralPortFlags...)...).WaitUntilReady()
	n.WaitForResponse(findFirstMatch(t, `HEALTHCHECK .*:\d+(/\w+)`, dockerfile), func(testnode.M) bool { return true })
	n.DepositFunds("alice", 1)
}

func TestCompose_AddressesAndMountsAreConsistent(t *testing.T) {
	t.Parallel()
	services, volumes := readCompose(t)
	mounted := map[string]string{}
	for name, s := range services {
		for _, port := range s.Ports {
			require.True(t, strings.HasPrefix(port, "127.0.0.1:"), "%s publishes %s", name, port)
		}
		for variable, value := range s.Environment {
			if strings.HasSuffix(variable, "PASSWORD") || strings.HasSuffix(variable, "_KEY") {
				require.Contains(t, readFile(t, "docs/operating/install.md"), findFirstMatch(t, `^\$\{(\w+):\?`, value), "a secret must have no default and must be documented")
			}
		}
		for _, volume := range s.Volumes {
			if parts := strings.Split(volume, ":"); strings.HasPrefix(volume, "./") {
				mounted[parts[1]] = readFile(t, parts[0])
			} else {
				require.Contains(t, volumes, parts[0])
			}
		}
	}

	node := services["hongbao"].Environment
	dockerfile := readFile(t, "Dockerfile")
	port := findFirstMatch(t, `HONGBAO_LISTEN=(:\d+)`, dockerfile)
	require.Equal(t, []string{"127.0.0.1:8080" + port}, services["hongbao"].Ports)
	require.Contains(t, dockerfile, node["HONGBAO_URL"]+"/")
	require.Equal(t, "http://127.0.0.1"+port, node["HONGBAO_URL"])
	require.Contains(t, services, findFirstMatch(t, `^postgres://\w+@(\w+):5432/`, node["HONGBAO_POSTGRES_URL"]))
	require.Contains(t, services, findFirstMatch(t, `^redis://(\w+):6379$`, node["HONGBAO_REDIS_URL"]))
	require.Equal(t, services["postgres"].Environment["POSTGRES_PASSWORD"], node["PGPASSWORD"])
	kafka := services[findFirstMatch(t, `^(\w+):`, node["HONGBAO_KAFKA_BROKERS"])].Environment
	require.Equal(t, "PLAINTEXT://"+node["HONGBAO_KAFKA_BROKERS"], kafka["KAFKA_ADVERTISED_LISTENERS"])

	dir := t.TempDir()
	for target, text := range mounted {
		if path.Dir(target) == "/etc/prometheus" {
			require.NoError(t, os.WriteFile(filepath.Join(dir, path.Base(target)), []byte(text), 0o600))
		}
	}
	runProgram(t, "", "promtool", "check", "config", dir+"/prometheus.yml")
	require.Equal(t, "hongbao"+node["HONGBAO_ADMIN_LISTEN"], findFirstMatch(t, `targets: \["(.*)"\]`, readFile(t, dir+"/prometheus.yml")))
	require.Contains(t, services, findFirstMatch(t, `url: http://(\w+):9090`, mounted["/etc/grafana/provisioning/datasources/hongbao.yml"]))
	require.Contains(t, mounted, findFirstMatch(t, `path: (.*)`, mounted["/etc/grafana/provisioning/dashboards/hongbao.yml"])+"/hongbao.json")
}

func TestDockerfile_MatchesReleaseBuildAndIncludesAllSource(t *testing.T) {
	t.Parallel()
	dockerfile := readFile(t, "Dockerfile")
	require.Equal(t, findFirstMatch(t, `^go (.*)`, readFile(t, "go.mod")), findFirstMatch(t, `golang:(\S+)`, dockerfile))
	require.Equal(t, findFirstMatch(t, `-X (\S+)=`, dockerfile), findFirstMatch(t, `-X (\S+)=`, readFile(t, "scripts/dist")))
	requiredDirectories := findAllMatches(t, `^github.com/hongbao-ledger/hongbao/(\w+)`, runProgram(t, "", "go", "list", "-deps", "./cmd/hongbao"))
	require.Subset(t, findAllMatches(t, `^!(.*)`, readFile(t, ".dockerignore")), requiredDirectories)
}

func TestExampleConfig_StartsNode(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	dir := t.TempDir()
	example := strings.NewReplacer("/etc/hongbao", dir, "/var/lib/hongbao", dir).Replace(readFile(t, "deploy/hongbao.yaml"))
	example = regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(example, "$1")
	for name, text := range map[string]string{"hongbao.yaml": example, "rules.yaml": "{}"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	c.RunCommand("audit", "keygen", findFirstMatch(t, `^checkpoint-key: (.*)`, example)).RequireExitCode(0)

	// Flags replace only the values that name a port, a certificate or a secret.
	n := testnode.SpawnBinary(t, c.BuildEnv(), slices.Concat([]string{
		"serve", "--config", dir + "/hongbao.yaml", "--grpc-listen=127.0.0.1:0", "--tls-cert=", "--tls-key=", "--webhook-url=", "--webhook-secret=",
	}, testnode.EphemeralPortFlags)...).WaitUntilReady()
	n.RequireStatus(200, n.Get("/v1/accounts/alice?currency=COIN"))
}
