package settlement_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestDev_PaysThroughSandboxChannel(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "settle")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	cutOff := time.Now().UTC().Add(6 * time.Hour)
	if cutOff.Format("15:04") == "00:00" {
		cutOff = cutOff.Add(time.Minute)
	}
	startDev := func() (*testnode.Process, testnode.Client) {
		p := testnode.SpawnBinary(t, []string{"HONGBAO_API_KEY=" + testnode.AdminKey}, append([]string{
			"dev", "--data", dir, "--fee-min", "10", "--time-zone", "UTC", "--cut-off", cutOff.Format("15:04"),
		}, testnode.EphemeralPortFlags...)...)
		return p, p.WaitUntilReady()
	}
	runSettle := func(args ...string) *testnode.Process {
		return testnode.SpawnBinary(t, nil, append([]string{"settle", "--data", dir}, args...)...).Wait()
	}
	devProcess, c := startDev()
	ann, bob := depositAndWithdraw(c, "ann", 2000), depositAndWithdraw(c, "bob", 2000)
	runSettle("sandbox", "mode", "fail", "--destination", "card-bob").RequireExitCode(0)
	runSettle("sandbox", "mode", "explode").RequireExitCode(2)

	today := cutOff.Format(time.DateOnly)
	openDayRun := runSettle("run", "--date", today)
	openDayRun.RequireExitCode(2)
	require.Contains(t, openDayRun.Stderr.String(), "is open until "+cutOff.Format("2006-01-02T15:04"))
	require.Regexp(t, today+` +http +settled +2 +1 +1 +0 +39.80 CNY`, runSettle("run", "--date", today, "--early", "--wait", "4m").RequireExitCode(0))
	require.Contains(t, runSettle("run", "--early").RequireExitCode(0), "No withdrawal is due")
	require.Equal(t, "paid", c.Get(formatWithdrawalPath("ann", ann)).GetString("status"))
	require.Equal(t, "failed", c.Get(formatWithdrawalPath("bob", bob)).GetString("status"))

	// The sandbox persists its transfers, so the statement still matches after a restart.
	devProcess.Signal(syscall.SIGTERM).RequireExitCode(0)
	startDev()
	statement := writeTempFile(t, "statement.csv", runSettle("sandbox", "statement").RequireExitCode(0))
	require.Contains(t, runSettle("reconcile", statement).RequireExitCode(0), "2 rows, 2 matched")
}

func TestCommands_RejectInvalidSettlementFlags(t *testing.T) {
	t.Parallel()
	for expectedError, args := range map[string][]string{
		"below its minimum": {"settle", "run", "--fee-min", "5", "--fee-max", "4"},
		"ISO 4217":          {"settle", "run", "--withdrawal-currency", "COIN"},
		"not a date":        {"settle", "run", "--date", "31/01/2027"},
		"has a sandbox":     {"settle", "sandbox", "statement"},
		`"sum" is not one`:  {"settle", "import", "x.csv", "--bank-headers", "sum=x"},
		"unknown flag":      {"settle", "import", "x.csv", "--default-status", "paid"},
		"set --channel-url": {"serve", "--channel", "http", "--postgres-url", "postgres://127.0.0.1:1/x", "--kafka-brokers", "127.0.0.1:1"},
	} {
		p := testnode.SpawnBinary(t, nil, args...)
		p.RequireExitCode(2)
		require.Contains(t, p.Stderr.String(), expectedError)
	}
}
