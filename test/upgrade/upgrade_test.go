package upgrade_test

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

var (
	oneDatabase  = fixture{name: "one-database", databaseCount: 1}
	twoDatabases = fixture{name: "two-databases", databaseCount: 2}
)

// An upgradedLedger is the current build running on a fixture's data.
type upgradedLedger struct {
	*deployment
	recording
	fixture fixture
	// isImported is true for an export, which holds no API keys and no tasks.
	isImported bool
}

func TestUpgrade(t *testing.T) {
	if *releasedBinary != "" {
		for _, f := range []fixture{oneDatabase, twoDatabases} {
			require.True(t, t.Run("generate "+f.name, func(t *testing.T) { f.generateFiles(t, *releasedBinary) }))
		}
	}
	for name, ledger := range map[string]*upgradedLedger{
		"one database":  {fixture: oneDatabase},
		"two databases": {fixture: twoDatabases},
		"export":        {fixture: oneDatabase, isImported: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ledger.openFixture(t)
			ledger.runAllChecks()
		})
	}
}

func (l *upgradedLedger) openFixture(t *testing.T) {
	l.deployment = newDeployment(t, testenv.GetBinaryPath(t), l.fixture.databaseCount)
	l.recording = decodeJSON[recording](t, l.fixture.readCompressedFile(t, recordingFile))
	maps.Copy(l.services.transfers, l.Transfers)
	if l.isImported {
		l.runCommand("events", "import", writeTemporaryFile(t, "export.jsonl", l.fixture.readCompressedFile(t, exportFile)))
	} else {
		l.fixture.loadDumps(t, l.databaseURLs)
	}
}

func (l *upgradedLedger) runAllChecks() {
	// Until the sagas role runs, no timer fires, so the state is the recorded one at any later date.
	l.startNode("api,relay,projections")
	l.checkStoredEvents()
	l.checkReads()
	l.checkReplays()
	if !l.isImported {
		l.checkAPIKeys()
		l.checkAuditorReadsAreMasked()
		require.ElementsMatch(l.t, l.Tasks, l.listTasks())
	}
	l.checkPassphrases()
	l.checkAccounts()
	l.checkRecordedRules()

	l.startNode("sagas")
	l.checkSagasFinish()
	l.checkTimersFire()
	if l.isImported {
		l.resumeRecovery()
	}
	l.runCommand("recovery", "status") // exits with 1 while the ledger is held
	l.checkFileChannel()
	l.checkHTTPChannel()
	l.checkMessagesAreDelivered()
	l.checkStoredEvents()
	l.waitForProjections()
}

func (l *upgradedLedger) exportEventLines() []string {
	return splitEventLines(l.runCommand("events", "export"))
}

// checkStoredEvents compares whole lines, which include each event's id and hash.
func (l *upgradedLedger) checkStoredEvents() {
	currentLines := l.exportEventLines()
	eventTypes := map[string]bool{}
	for _, line := range splitEventLines(l.fixture.readCompressedFile(l.t, exportFile)) {
		require.True(l.t, slices.Contains(currentLines, line), "the current export lacks the line %s", line)
		eventTypes[decodeJSON[object](l.t, line)["type"].(string)] = true
	}
	require.ElementsMatch(l.t, releasedEventTypes, slices.Collect(maps.Keys(eventTypes)))
	l.runCommand("audit", "verify",
		"--checkpoint", l.fixture.resolvePath(l.t, checkpointFile), "--public-key", l.fixture.resolvePath(l.t, publicKeyFile))
}

func (l *upgradedLedger) checkReads() {
	l.waitForProjections()
	require.NotEmpty(l.t, l.Reads)
	for _, read := range l.Reads {
		l.assertSameResponse(read)
	}
}

func (l *upgradedLedger) checkReplays() {
	eventCount := len(l.exportEventLines())
	require.NotEmpty(l.t, l.Replays)
	for _, replay := range l.Replays {
		l.assertSameResponse(replay)
		if key := replay.Request.IdempotencyKey; key != "" {
			changed := newPostRequest(replay.Request.Path, key, maps.Clone(replay.Request.Body))
			changed.Body["amount"] = 2 * changed.Body["amount"].(float64)
			assert.Equal(l.t, "idempotency_key_reused", l.sendRequest(adminKey, changed).Body["code"], "%+v", changed)
		}
		if replay.Request.IdempotencyKey == quotedKey {
			replay.Request.IdempotencyKey = strings.Trim(quotedKey, `"`)
			l.assertSameResponse(replay)
		}
	}
	require.Len(l.t, l.exportEventLines(), eventCount, "a replay appended an event")
}

func (l *upgradedLedger) checkAPIKeys() {
	requests := []request{
		newGetRequest("/v1/accounts/ann"), newGetRequest("/v1/audit/accounts/ann"),
		newPostRequest("/v1/accounts/unfrozen/unfreeze", "", object{"reason": "upgrade test"}),
	}
	for name, expectedStatuses := range map[string][]int{
		"admin": {200, 200, 200}, "auditor": {200, 200, 403}, "app": {200, 403, 403}, "revoked": {401, 401, 401},
	} {
		for i, r := range requests {
			assert.Equal(l.t, expectedStatuses[i], l.sendRequest(l.APIKeys[name], r).Status, "key %s: %s", name, r.Path)
		}
	}
}

func (l *upgradedLedger) checkAuditorReadsAreMasked() {
	for _, read := range l.Reads {
		if hasPersonalData(encodeJSON(l.t, read.Response)) {
			result := l.sendRequest(l.APIKeys["auditor"], read.Request)
			assert.Equal(l.t, http.StatusOK, result.Status, read.Request.Path)
			assert.False(l.t, hasPersonalData(encodeJSON(l.t, result)), "%s: %v", read.Request.Path, result.Body)
		}
	}
}

// hasPersonalData matches a whole JSON string, so that the digits of a hash or an id do not count.
var hasPersonalData = regexp.MustCompile(`"(622200000000\d{4}|` + holderName + `)"`).MatchString

func (l *upgradedLedger) sendClaim(packetID, user, passphrase string) response {
	return l.sendRequest(adminKey, newPostRequest("/v1/packets/"+packetID+"/claims", "", object{"user_id": user, "passphrase": passphrase}))
}

// checkPassphrases can claim only during the 366 days that a packet lasts at most. After that,
// the replays of the sends still check the stored digests, because a request's hash covers its passphrase.
func (l *upgradedLedger) checkPassphrases() {
	for name, passphrases := range map[string][]string{
		"text-passphrase":  {textPassphrase, "gong xi 发财"},
		"emoji-passphrase": {emojiPassphrase, "\u2764"},
	} {
		packet := l.Packets[name]
		for i, passphrase := range append(passphrases, "wrong") {
			result := l.sendClaim(packet.ID, fmt.Sprint("new-winner-", i), passphrase)
			switch {
			case result.Body["code"] == "expired":
				assert.True(l.t, packet.ExpiresAt.Before(time.Now()), "%s expired before %s", name, packet.ExpiresAt)
			case passphrase == "wrong":
				assert.Equal(l.t, "wrong_passphrase", result.Body["code"], name)
			default:
				assert.Equal(l.t, http.StatusCreated, result.Status, "%s with %q: %v", name, passphrase, result.Body)
			}
		}
	}
}

// sendNewPacket sends one share from sender to recipient, and returns the packet's id.
func (l *upgradedLedger) sendNewPacket(sender, recipient string) string {
	key := "new-packet-for-" + recipient
	l.requireSuccess(newPostRequest(formatAccountPath(sender)+"/deposits", key, object{"amount": shareAmount}))
	body := object{"sender_id": sender, "kind": "equal", "amount": shareAmount, "count": 1, "recipients": []string{recipient}}
	return l.requireSuccess(newPostRequest("/v1/packets", key, body))["id"].(string)
}

// checkAccounts covers the stored account ".", which a new account may not be called, and a stored freeze.
func (l *upgradedLedger) checkAccounts() {
	assert.Equal(l.t, http.StatusCreated, l.sendClaim(l.sendNewPacket("ann", "."), ".", "").Status)
	assert.Equal(l.t, "account_frozen", l.sendClaim(l.sendNewPacket(".", "frozen"), "frozen", "").Body["code"])
	assert.Equal(l.t, http.StatusCreated, l.sendClaim(l.sendNewPacket("ann", "unfrozen"), "unfrozen", "").Status)
	assert.Equal(l.t, http.StatusBadRequest, l.sendRequest(adminKey, newPostRequest("/v1/accounts/../deposits", "new", object{"amount": 1})).Status)
}

// checkRecordedRules requires a node without --rules to enforce the release's rulesDocument.
func (l *upgradedLedger) checkRecordedRules() {
	l.requireSuccess(newPostRequest("/v1/accounts/ann/deposits", "new-coins", object{"amount": 1, "currency": "COIN"}))
	packet := l.requireSuccess(newGetRequest("/v1/packets/" + l.sendNewPacket("ann", "bob")))
	assert.EqualValues(l.t, 52000, packet["max_share"])
}

// resumeRecovery ends the hold that follows an import, during which nothing may have been paid.
func (l *upgradedLedger) resumeRecovery() {
	l.startCommand("recovery", "status").RequireExitCode(1)
	assert.NotZero(l.t, l.startCommand("settle", "export", l.Batches["file-not-exported"]).Wait().ExitCode)
	transfers, _ := l.services.copyState()
	require.Equal(l.t, l.Transfers, transfers)
	l.runCommand("recovery", "resume", "--reason", "upgrade test")
}

func (l *upgradedLedger) checkSagasFinish() {
	for user, expectedBalance := range map[string]int{
		"not-started": shareAmount, "awaits-webhook": shareAmount, "awaits-issuer": shareAmount, "awaits-rejection": 0, "awaits-revocation": 0,
	} {
		expectedStatus := "paid"
		if rejectedUsers[user] {
			expectedStatus = "reversed"
		}
		l.waitForField(formatClaimPath(l.Packets["open"].ID, user), "status", expectedStatus)
		l.waitForField(formatAccountPath(user), "pending", 0)
		l.waitForField(formatAccountPath(user), "available", expectedBalance)
	}
}

func (l *upgradedLedger) checkTimersFire() {
	l.waitForField("/v1/accounts/packet-timer", "available", shareAmount)
	l.waitForField("/v1/accounts/coupon-timer", "available", shareAmount)
	l.waitForField("/v1/accounts/coupon-timer-winner", "coupons", 0)
}

func (l *upgradedLedger) checkFileChannel() {
	secondExport := l.startCommand("settle", "export", l.Batches["file-exported"]).Wait()
	assert.NotZero(l.t, secondExport.ExitCode, "the release has exported this batch")
	assert.Empty(l.t, secondExport.Stdout.String())
	for name, flags := range map[string][]string{"file-not-exported": nil, "file-exported": {"--again", "--reason", "upgrade test"}} {
		file := l.runCommand(append([]string{"settle", "export", l.Batches[name]}, flags...)...)
		rows := strings.Split(strings.TrimSpace(file), "\n")
		require.Len(l.t, rows, 2, "a header and one payment")
		for _, field := range []string{"id", "destination", "holder_name"} {
			assert.Contains(l.t, rows[1], l.Withdrawals[name][field])
		}
	}
	statuses := map[string]string{"file-paid": "paid", "file-failed": "failed", "file-exported": "paid", "file-not-exported": "failed"}
	l.runCommand("settle", "import", l.writeBankResults(l.Withdrawals, statuses))
	for user, status := range statuses {
		l.waitForField(formatWithdrawalPath(l.Withdrawals[user]), "status", status)
	}
	l.waitForField("/v1/accounts/file-failed", "available", withdrawalAmount)
	l.waitForField("/v1/accounts/file-not-exported", "available", withdrawalAmount)
}

// checkHTTPChannel requires exactly one transfer for each open withdrawal, under its old number,
// and one for a new sweep to the destination that the release saved.
func (l *upgradedLedger) checkHTTPChannel() {
	packetID := l.sendNewPacket("ann", "saver")
	require.Equal(l.t, http.StatusCreated, l.sendClaim(packetID, "saver", "").Status)
	l.waitForField(formatClaimPath(packetID, "saver"), "status", "paid")
	l.runCommand("settle", "run", "--early")
	sweeps := l.requireSuccess(newGetRequest("/v1/accounts/saver/withdrawals"))["items"].([]any)
	require.Len(l.t, sweeps, 2)
	newSweep := sweeps[0].(object)
	newSweep["destination"], newSweep["holder_name"] = savedDestination, holderName

	expectedTransfers := maps.Clone(l.Transfers)
	for _, withdrawal := range []object{
		newSweep, l.Withdrawals["http-lost-response"], l.Withdrawals["http-lost-request"], l.Withdrawals["http-not-submitted"], l.Withdrawals["not-batched"],
	} {
		l.waitForField(formatWithdrawalPath(withdrawal), "status", "paid")
		expectedTransfers[withdrawal["id"].(string)] = transfer{withdrawal["net"].(float64), withdrawal["destination"].(string), holderName}
	}
	transfers, _ := l.services.copyState()
	require.Equal(l.t, expectedTransfers, transfers)
}

// checkMessagesAreDelivered requires each unacknowledged message to arrive again under its old id.
func (l *upgradedLedger) checkMessagesAreDelivered() {
	l.runCommand("saga", "retry", "--parked", "--reason", "upgrade test")
	require.Len(l.t, l.FailedMessages, len(outageTargets))
	for id, messageType := range l.FailedMessages {
		if l.isImported && messageType == "packet.finished" {
			continue // an import does not resend informational webhooks
		}
		testenv.WaitUntil(l.t, "the message "+id, func() bool { return l.services.hasAcknowledged(id) })
	}
	testenv.WaitUntil(l.t, "all tasks to finish", func() bool { return len(l.listTasks()) == 0 })
}
