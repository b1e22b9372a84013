package upgrade_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// openRowLedger returns an unconverted ledger and its number of events.
func openRowLedger(t *testing.T) (ledger *upgradedLedger, eventCount int) {
	ledger = &upgradedLedger{fixture: oneDatabase}
	ledger.openFixture(t)
	return ledger, queryValue[int](t, ledger.databaseURLs[0], `SELECT count(*) FROM events`)
}

func TestMigrate_PrintsConversionProgress(t *testing.T) {
	t.Parallel()
	ledger, eventCount := openRowLedger(t)
	process := ledger.startCommand("migrate")
	process.RequireExitCode(0)
	require.Contains(t, process.Stderr.String(), fmt.Sprintf("Converted %[1]d of %[1]d events to segments.\n", eventCount))

	process = ledger.startCommand("migrate")
	process.RequireExitCode(0)
	require.Empty(t, process.Stderr.String())
}

func TestServe_LogsConversionProgress(t *testing.T) {
	t.Parallel()
	ledger, eventCount := openRowLedger(t)
	process := ledger.startCommand(slices.Concat([]string{"serve", "--roles", "api"}, testnode.EphemeralPortFlags)...)
	process.WaitUntilReady()
	process.Signal(syscall.SIGTERM).RequireExitCode(0)
	require.Contains(t, process.Stderr.String(), fmt.Sprintf(`"labels.converted_events":%[1]d,"labels.total_events":%[1]d`, eventCount))
}
