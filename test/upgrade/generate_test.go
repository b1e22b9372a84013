package upgrade_test

import (
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// generateFiles runs the scenario on binary, and writes the fixture's files.
func (f fixture) generateFiles(t *testing.T, binary string) {
	require.True(t, filepath.IsAbs(binary), "-released-binary must be an absolute path, not %q", binary)
	s := &scenario{deployment: newDeployment(t, binary, f.databaseCount), users: map[string]bool{}}
	s.recording = recording{
		Packets: map[string]packet{}, Withdrawals: map[string]object{}, Batches: map[string]string{}, APIKeys: map[string]string{},
	}
	s.services.hasOutage = true
	s.runAllSteps()
	s.waitForProjections()
	s.recordResponses()
	f.writeFile(t, recordingFile, encodeJSON(t, s.recording))
	f.writeFile(t, exportFile, s.runCommand("events", "export"))

	keyPath := filepath.Join(t.TempDir(), "checkpoint")
	s.runCommand("audit", "keygen", keyPath)
	publicKey, err := os.ReadFile(keyPath + ".pub")
	require.NoError(t, err)
	f.writeFile(t, publicKeyFile, string(publicKey))
	f.writeFile(t, checkpointFile, s.runCommand("audit", "checkpoint", "--checkpoint-key", keyPath))
	s.runCommand("audit", "verify")

	for i, databaseURL := range s.databaseURLs {
		f.writeFile(t, formatDumpName(i), dumpDatabase(t, databaseURL))
	}
}

// waitForProjections returns when "replay --check" finds that Redis agrees with the log.
func (d *deployment) waitForProjections() {
	testenv.WaitUntil(d.t, "replay --check to succeed", func() bool { return d.startCommand("replay", "--check").Wait().ExitCode == 0 })
}

func (s *scenario) recordResponses() {
	for _, path := range s.listReadPaths() {
		read := exchange{Request: newGetRequest(path)}
		read.Response = s.sendRequest(adminKey, read.Request)
		require.Contains(s.t, []int{http.StatusOK, http.StatusNotFound}, read.Response.Status, "%+v", read)
		s.Reads = append(s.Reads, read)
	}
	for _, write := range s.writes {
		replay := exchange{write, s.sendRequest(adminKey, write)}
		require.Equal(s.t, 2, replay.Response.Status/100, "%+v", replay)
		s.Replays = append(s.Replays, replay)
	}
	for user, withdrawal := range s.Withdrawals {
		s.Withdrawals[user] = s.requireSuccess(newGetRequest(formatWithdrawalPath(withdrawal)))
	}
	s.Transfers, s.FailedMessages = s.services.copyState()
}

// listReadPaths fixes the instant and the year wherever a route would default to the current one.
func (s *scenario) listReadPaths() []string {
	zone, err := time.LoadLocation(ledgerZone)
	require.NoError(s.t, err)
	now := time.Now().In(zone)
	atQuery := "?at=" + now.UTC().Format(time.RFC3339)
	yearQuery := "?year=" + now.Format("2006")
	paths := append([]string{"/v1/batches", "/v1/groups/" + url.PathEscape(groupID) + "/packets"}, s.claimPaths...)
	for _, user := range slices.Sorted(maps.Keys(s.users)) {
		paths = append(paths, "/v1/audit/accounts/"+url.PathEscape(user)+atQuery)
		for _, suffix := range []string{
			"", "?currency=COIN", "/sent", "/received", "/inbox", "/statement", "/coupons", "/withdrawals", "/destination", "/totals" + yearQuery,
		} {
			paths = append(paths, formatAccountPath(user)+suffix)
		}
	}
	for _, packet := range s.Packets {
		paths = append(paths, "/v1/packets/"+packet.ID, "/v1/packets/"+packet.ID+"/claims", "/v1/audit/packets/"+packet.ID+atQuery)
	}
	for _, id := range s.Batches {
		paths = append(paths, "/v1/batches/"+id, "/v1/batches/"+id+"/withdrawals")
	}
	for _, withdrawal := range s.Withdrawals {
		paths = append(paths, formatWithdrawalPath(withdrawal))
	}
	return paths
}

// nonPortableLines matches psql's own commands, and a setting that Postgres 14 to 16 lack.
var nonPortableLines = regexp.MustCompile(`(?m)^(\\(un)?restrict |SET transaction_timeout ).*\n`)

// dumpDatabase returns plain SQL that any client can run on Postgres 14 or later.
func dumpDatabase(t *testing.T, databaseURL string) string {
	command := exec.CommandContext(t.Context(), "pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=100", "--dbname", databaseURL)
	command.Stderr = t.Output()
	dump, err := command.Output()
	require.NoError(t, err)
	return nonPortableLines.ReplaceAllString(string(dump), "")
}
