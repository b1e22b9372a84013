package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestDev_StartKillAndGracefulStop(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my data")
	spawn := func(command string, env ...string) *testnode.Process {
		return testnode.SpawnBinary(t, env, append([]string{command, "--data", dir}, testnode.EphemeralPortFlags...)...)
	}
	dev := spawn("dev")
	n := dev.WaitUntilReady()
	testenv.WaitUntil(t, "the welcome message", func() bool { return strings.Contains(dev.Stdout.String(), "accounts/bob") })
	env, err := devstack.ReadEnv(dir)
	require.NoError(t, err)
	require.Equal(t, n.BaseURL, env["HONGBAO_URL"])
	info, err := os.Stat(filepath.Join(dir, "env"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	n.Key = env["HONGBAO_API_KEY"]

	// The printed lines work when pasted.
	scriptOutput, err := exec.Command("sh", "-ec", strings.Join(regexp.MustCompile(`(?m)^  \S.*$`).FindAllString(dev.Stdout.String(), -1), "\n")).CombinedOutput()
	require.NoError(t, err, "%s", scriptOutput)
	require.Contains(t, string(scriptOutput), `"user_id":"bob","currency":"CNY","amount":`)
	require.NotContains(t, string(scriptOutput), `"code"`)

	second := spawn("dev")
	second.RequireExitCode(1)
	require.Contains(t, second.Stderr.String(), "in use")

	// A thousand users race for a hundred shares, through two nodes.
	nodes := []testnode.Client{n, spawn("serve").WaitUntilReady().WithCredential(n.Key)}
	id := n.SendPacket("sender", "lucky", 88_888, 100)
	responses := testnode.RunConcurrently(1000, func(i int) *testnode.Response { return nodes[i%2].ClaimShare(id, fmt.Sprint("user", i)) })
	require.Equal(t, map[string]int{"created": 100, "sold_out": 900}, testnode.CountResponses(responses))

	// Claims that are unpaid at SIGKILL must be paid after the restart.
	dev.Signal(syscall.SIGKILL).Wait()
	dev = spawn("dev")
	n = dev.WaitUntilReady().WithCredential(n.Key)
	require.EqualValues(t, 100, n.WaitForFinalPacket(id).GetInt("paid_count"))
	var total int64
	for _, r := range responses {
		if r.Status == 201 {
			n.WaitForBalance(r.GetString("user_id"), r.GetInt("amount"))
			total += r.GetInt("amount")
		}
	}
	require.EqualValues(t, 88_888, total)

	// On SIGTERM every claim is acknowledged, reported as unknown or not committed.
	id = n.SendPacket("sender", "equal", 2000, 2000)
	var acknowledged, unknown atomic.Int64
	testnode.RunConcurrently(2000, func(i int) *testnode.Response {
		r, err := n.TryRequest("POST", "/v1/packets/"+id+"/claims", testnode.M{"user_id": fmt.Sprint("user", i)})
		if err == nil && r.GetString("code") == "outcome_unknown" {
			unknown.Add(1)
		}
		if err == nil && r.Status == 201 && acknowledged.Add(1) == 200 {
			dev.Signal(syscall.SIGTERM)
		}
		return r
	})
	dev.RequireExitCode(0)
	dev = spawn("dev", "HONGBAO_API_KEY="+testnode.AdminKey)
	n = dev.WaitUntilReady()
	shardToken := n.DepositFunds("sender", 1).GetConsistencyHeader() // the packet is on its sender's shard
	committedCount := n.Get("/v1/packets/"+id, shardToken...).GetInt("claimed_count")
	require.GreaterOrEqual(t, committedCount, acknowledged.Load())
	require.LessOrEqual(t, committedCount, acknowledged.Load()+unknown.Load())
	require.NotContains(t, dev.Stdout.String(), testnode.AdminKey, "a key that the user chose is not printed")
}

func TestUsageError_ExitsWithCode2AndNamesCause(t *testing.T) {
	t.Parallel()
	writeConfig := func(text string) string {
		path := filepath.Join(t.TempDir(), "hongbao.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for cause, args := range map[string][]string{
		"specify a subcommand":        {},
		"unknown command":             {"frobnicate"},
		"unknown flag":                {"serve", "--lisen", "x"},
		"set --postgres-url":          {"serve"},
		"set --redis-url":             {"replay", "--postgres-url", "postgres://127.0.0.1:1/x"},
		"loopback only":               {"dev", "--listen", ":8080"},
		"contains no dev stack":       {"migrate", "--data", t.TempDir()},
		`line 2: "lisen" is not a`:    {"serve", "--config", writeConfig("roles: api\nlisen: x")},
		"unknown time zone":           {"serve", "--config", writeConfig("time_zone: Mars/Olympus")},
		`"cook" is not one of`:        {"serve", "--config", writeConfig("postgres-url: postgres://127.0.0.1:1/x\nroles: [api, cook]")},
		"below its minimum 60":        {"settle", "run", "--fee-min", "060", "--fee-max", "50"},
		"the Postgres URL is not val": {"migrate", "--postgres-url", "postgres://me:hunter2@[/x"},
	} {
		p := testnode.SpawnBinary(t, nil, args...)
		p.RequireExitCode(2)
		require.Contains(t, p.Stderr.String(), cause)
		require.NotContains(t, p.Stderr.String(), "hunter2")
	}
}

func TestSettings_PrecedenceIsFlagThenVariableThenFile(t *testing.T) {
	t.Parallel()
	validURL, unreachableURL := testenv.CreateDatabase(t), "postgres://127.0.0.1:1/nothing"
	writeConfig := func(url string) string {
		path := filepath.Join(t.TempDir(), "hongbao.yaml")
		require.NoError(t, os.WriteFile(path, []byte("\ufeffpostgres-url: "+url+"\r\nlisten: 127.0.0.1:1\r\n"), 0o600))
		return path
	}
	testnode.SpawnBinary(t, nil, "migrate", "--config", writeConfig(validURL)).RequireExitCode(0)
	testnode.SpawnBinary(t, []string{"HONGBAO_POSTGRES_URL=" + unreachableURL}, "migrate", "--config", writeConfig(validURL)).RequireExitCode(1)
	testnode.SpawnBinary(t, []string{"HONGBAO_POSTGRES_URL=" + unreachableURL}, "migrate", "--postgres-url", validURL).RequireExitCode(0)
}
