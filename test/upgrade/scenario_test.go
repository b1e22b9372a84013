package upgrade_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const (
	maxTTLSeconds = 366 * 24 * 60 * 60
	// timerTTLSeconds must be longer than the generator needs to stop the sagas role.
	timerTTLSeconds = 20

	shareAmount      = 500
	withdrawalAmount = 2002
	holderName       = "张三"
	savedDestination = "6222000000008001"
	groupID          = "家/family"
	textPassphrase   = "Ｇｏｎｇ Xi 发财"
	emojiPassphrase  = "\u2764\ufe0f"
	quotedKey        = `"pay-1"`
)

// A scenario makes the requests whose results a fixture stores.
type scenario struct {
	*deployment
	recording
	users      map[string]bool
	writes     []request
	claimPaths []string
}

// sendWrite makes a request that the fixture will also hold as a replay.
func (s *scenario) sendWrite(user string, r request) object {
	s.t.Helper()
	s.users[user] = true
	s.writes = append(s.writes, r)
	return s.requireSuccess(r)
}

func (s *scenario) generateKey() string { return fmt.Sprint("key-", len(s.writes)) }

func (s *scenario) depositMoney(user string, amount int) {
	s.sendWrite(user, newPostRequest(formatAccountPath(user)+"/deposits", s.generateKey(), object{"amount": amount}))
}

// sendPacket sends shareCount shares of shareAmount from the user called name, with any further fields.
func (s *scenario) sendPacket(name string, shareCount int, fields object) {
	s.depositMoney(name, shareCount*shareAmount)
	body := object{"sender_id": name, "kind": "equal", "amount": shareCount * shareAmount, "count": shareCount, "ttl_seconds": maxTTLSeconds}
	maps.Copy(body, fields)
	sent := s.sendWrite(name, newPostRequest("/v1/packets", s.generateKey(), body))
	s.Packets[name] = decodeJSON[packet](s.t, encodeJSON(s.t, sent))
}

// claimShare claims, and waits until the claim has expectedStatus.
func (s *scenario) claimShare(packetName, user, passphrase, expectedStatus string) {
	id := s.Packets[packetName].ID
	body := object{"user_id": user}
	if passphrase != "" {
		body["passphrase"] = passphrase
	}
	s.sendWrite(user, newPostRequest("/v1/packets/"+id+"/claims", "", body))
	s.claimPaths = append(s.claimPaths, formatClaimPath(id, user))
	s.waitForField(formatClaimPath(id, user), "status", expectedStatus)
}

func (s *scenario) requestWithdrawal(user, destination string) {
	s.depositMoney(user, withdrawalAmount)
	body := object{"amount": withdrawalAmount, "destination": destination, "holder_name": holderName}
	s.Withdrawals[user] = s.sendWrite(user, newPostRequest(formatAccountPath(user)+"/withdrawals", s.generateKey(), body))
}

func (s *scenario) waitForWithdrawal(user, expectedStatus string) {
	s.waitForField(formatWithdrawalPath(s.Withdrawals[user]), "status", expectedStatus)
}

func (s *scenario) runAdminAction(path string) {
	s.requireSuccess(newPostRequest(path, "", object{"reason": "upgrade fixture"}))
}

// settleBatch puts the pending withdrawals into a batch of channel, and records its id under name.
func (s *scenario) settleBatch(name, channel string) {
	s.runCommand("settle", "run", "--early", "--channel", channel, "--time-zone", earlierZone)
	newest := s.requireSuccess(newGetRequest("/v1/batches"))["items"].([]any)[0]
	s.Batches[name] = newest.(object)["id"].(string)
}

func (s *scenario) waitForTasks(expectedCounts map[string]int) {
	testenv.WaitUntil(s.t, fmt.Sprint("the tasks ", expectedCounts), func() bool {
		s.Tasks = s.listTasks()
		counts := map[string]int{}
		for _, task := range s.Tasks {
			counts[task.State+" "+task.Kind]++
		}
		return maps.Equal(counts, expectedCounts)
	})
}

func (s *scenario) runAllSteps() {
	rulesFlag := "--rules=" + writeTemporaryFile(s.t, "rules.yaml", rulesDocument)
	s.startNode("api,relay,projections", rulesFlag)
	s.createAPIKeys()
	s.createAccounts()
	s.cancelPacketWithPendingClaim()

	stopSagas := s.startNode("sagas", rulesFlag, "--webhook-deadline=2s")
	s.sendPacket("parked-message", 1, nil)
	s.claimShare("parked-message", "ann", "", "paid")
	s.waitForTasks(map[string]int{"parked webhook": 1})
	stopSagas()

	stopSagas = s.startNode("sagas", rulesFlag, "--webhook-deadline=1h")
	s.finishPayouts()
	s.finishCoupons()
	s.settleThroughHTTP()
	s.settleThroughFiles()
	s.leaveSagasWaiting()
	s.leaveTimersPending()
	stopSagas()

	s.claimShare("open", "not-started", "", "pending")
	s.requestWithdrawal("http-not-submitted", "6222000000001002")
	s.settleBatch("http-not-submitted", "http")
	s.requestWithdrawal("not-batched", "6222000000001003")
	s.waitForField("/v1/packets/"+s.Packets["packet-timer"].ID, "status", "expired")
	s.waitForField(formatAccountPath("coupon-timer-winner")+"/coupons/"+s.Packets["coupon-timer"].ID, "status", "expired")
	for _, sender := range []string{"packet-timer", "coupon-timer"} {
		require.Zero(s.t, s.requireSuccess(newGetRequest(formatAccountPath(sender)))["available"], "the timer of %s fired early", sender)
	}
}

func (s *scenario) createAPIKeys() {
	for name, role := range map[string]string{"app": "app", "admin": "admin", "auditor": "auditor", "revoked": "app"} {
		created := decodeJSON[object](s.t, s.runCommand("keys", "create", name, "--role", role, "--json"))
		s.APIKeys[name] = created["key"].(string)
	}
	s.runCommand("keys", "revoke", "revoked")
}

func (s *scenario) createAccounts() {
	s.depositMoney(".", 100)
	s.sendWrite("quoted-key", newPostRequest("/v1/accounts/quoted-key/deposits", quotedKey, object{"amount": 700}))
	s.sendWrite("ann", newPostRequest("/v1/accounts/ann/deposits", s.generateKey(), object{"amount": 9, "currency": "COIN"}))
	s.requireSuccess(newPostRequest("/v1/accounts/ann/deposits", "auto", object{"amount": 3}))
	for _, user := range []string{"frozen", "unfrozen"} {
		s.depositMoney(user, 50)
		s.runAdminAction(formatAccountPath(user) + "/freeze")
	}
	s.runAdminAction("/v1/accounts/unfrozen/unfreeze")
	for _, user := range []string{"saver", "former-saver"} {
		s.users[user] = true
		body := object{"destination": savedDestination, "holder_name": holderName}
		s.requireSuccess(request{Method: http.MethodPut, Path: formatAccountPath(user) + "/destination", Body: body})
	}
	s.requireSuccess(request{Method: http.MethodDelete, Path: "/v1/accounts/former-saver/destination"})
}

// cancelPacketWithPendingClaim must run before the sagas role starts, to produce share.refused.
func (s *scenario) cancelPacketWithPendingClaim() {
	s.sendPacket("cancelled", 2, object{"recipients": []string{"too-late", ".."}})
	s.claimShare("cancelled", "too-late", "", "pending")
	s.runAdminAction("/v1/packets/" + s.Packets["cancelled"].ID + "/cancel")
}

func (s *scenario) finishPayouts() {
	s.waitForField(formatClaimPath(s.Packets["cancelled"].ID, "too-late"), "status", "reversed")
	s.sendPacket("lucky", 3, object{
		"kind": "lucky", "message": "恭喜发财\n<🧧>", "cover": "gold", "group_id": groupID, "metadata": object{"order": "1"},
	})
	s.claimShare("lucky", "rejected", "", "reversed")
	s.claimShare("lucky", "frozen", "", "reversed")
	for _, user := range []string{"小明🧧", `a/b "c"`, "."} {
		s.claimShare("lucky", user, "", "paid")
	}
	s.sendPacket("open", 10, object{"group_id": groupID})
	s.claimShare("open", "saver", "", "paid")
	s.claimShare("open", "former-saver", "", "paid")
	for name, passphrase := range map[string]string{"text-passphrase": textPassphrase, "emoji-passphrase": emojiPassphrase} {
		s.sendPacket(name, 5, object{"kind": "lucky", "passphrase": passphrase})
		s.claimShare(name, "ann", passphrase, "paid")
	}
}

func (s *scenario) finishCoupons() {
	s.sendPacket("coupons", 2, object{"prize": "coupon", "coupon_ttl_seconds": maxTTLSeconds})
	s.claimShare("coupons", "coupon-holder", "", "paid")
	s.claimShare("coupons", "coupon-redeemer", "", "paid")
	redeemPath := "/v1/accounts/coupon-redeemer/coupons/" + s.Packets["coupons"].ID + "/redeem"
	s.sendWrite("coupon-redeemer", newPostRequest(redeemPath, "", object{"reference": "order 1"}))

	s.sendPacket("expired-coupon", 1, object{"prize": "coupon", "coupon_ttl_seconds": 1})
	s.claimShare("expired-coupon", "coupon-holder", "", "paid")
	s.sendPacket("expired-packet", 1, object{"ttl_seconds": 1})
	s.waitForField("/v1/accounts/expired-coupon", "available", shareAmount)
	s.waitForField("/v1/accounts/expired-packet", "available", shareAmount)
}

// settleThroughHTTP also sweeps the winnings of "saver".
func (s *scenario) settleThroughHTTP() {
	s.requestWithdrawal("http-paid", "6222000000001001")
	s.requestWithdrawal("http-failed", closedDestination)
	s.requestWithdrawal("http-lost-response", lostResponseDestination)
	s.requestWithdrawal("http-lost-request", lostRequestDestination)
	s.settleBatch("http", "http")
	s.Withdrawals["saver"] = s.requireSuccess(newGetRequest("/v1/accounts/saver/withdrawals"))["items"].([]any)[0].(object)
	s.waitForWithdrawal("saver", "paid")
	s.waitForWithdrawal("http-paid", "paid")
	s.waitForWithdrawal("http-failed", "failed")
}

func (s *scenario) settleThroughFiles() {
	s.requestWithdrawal("file-paid", "6222000000002001")
	s.requestWithdrawal("file-failed", "6222000000002002")
	s.requestWithdrawal("file-exported", "6222000000002003")
	s.settleBatch("file-exported", "file")
	s.runCommand("settle", "export", s.Batches["file-exported"])
	results := s.writeBankResults(s.Withdrawals, map[string]string{"file-paid": "paid", "file-failed": "failed"})
	s.runCommand("settle", "import", results)
	s.startCommand("settle", "reconcile", results).RequireExitCode(1) // "file-exported" is missing in the statement

	s.requestWithdrawal("file-not-exported", "6222000000002004")
	s.settleBatch("file-not-exported", "file")
}

// writeBankResults writes a result file with the given status for each user's withdrawal, and returns its path.
func (d *deployment) writeBankResults(withdrawals map[string]object, statuses map[string]string) string {
	rows := []string{"transfer,amount,status"}
	for user, status := range statuses {
		rows = append(rows, fmt.Sprintf("%s,%.2f,%s", withdrawals[user]["id"], withdrawals[user]["net"].(float64)/100, status))
	}
	return writeTemporaryFile(d.t, "results.csv", strings.Join(rows, "\n")+"\n")
}

func (s *scenario) leaveSagasWaiting() {
	for _, user := range []string{"awaits-webhook", "awaits-rejection", "awaits-issuer", "awaits-revocation"} {
		s.claimShare("open", user, "", "pending")
	}
	s.sendPacket("stuck-message", 1, nil)
	s.claimShare("stuck-message", "ann", "", "paid")
	s.waitForTasks(map[string]int{
		"parked webhook": 1, "stuck webhook": 1, "stuck payout_notify": 2, "stuck payout_issuer": 2, "stuck transfer": 2,
	})
}

// leaveTimersPending creates timers that are due only after the sagas role has stopped.
func (s *scenario) leaveTimersPending() {
	s.sendPacket("coupon-timer", 1, object{"prize": "coupon", "coupon_ttl_seconds": timerTTLSeconds})
	s.claimShare("coupon-timer", "coupon-timer-winner", "", "paid")
	s.sendPacket("packet-timer", 2, object{"ttl_seconds": timerTTLSeconds})
	s.claimShare("packet-timer", "ann", "", "paid")
}
