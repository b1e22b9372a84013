package deploy_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const htmlPayload = `<img src=x onerror=alert(1)>`

func findChromium(t *testing.T) string {
	for _, name := range []string{
		"chromium", "chromium-browser", "google-chrome",
		"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
	} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	require.FailNow(t, "Chromium is not installed: run make test")
	return ""
}

// The test prepares a ledger with data for every page; browser.test.js makes the assertions.
func TestConsole_WorksInBrowser(t *testing.T) {
	t.Parallel()
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case strings.Contains(string(body), `"type":"claim.reversed"`):
			w.WriteHeader(http.StatusInternalServerError)
		case strings.Contains(string(body), `"user_id":"`+htmlPayload):
			http.Error(w, `{"code":"rejected"}`, http.StatusUnprocessableEntity)
		}
	}))
	t.Cleanup(app.Close)
	dir := t.TempDir()
	env := []string{"HONGBAO_DATA=" + dir, "HONGBAO_WEBHOOK_URL=" + app.URL, "HONGBAO_WEBHOOK_SECRET=whsec_" + rand.Text()[:16] + rand.Text()[:16]}
	dev := testnode.SpawnBinary(t, env, append([]string{"dev"}, testnode.EphemeralPortFlags...)...)
	n := dev.WaitUntilReady()
	var urlMatch []string
	testenv.WaitUntil(t, "the console URL", func() bool {
		urlMatch = regexp.MustCompile(`http\S+#key=(\S+)`).FindStringSubmatch(dev.Stdout.String())
		return urlMatch != nil
	})
	n.Key = urlMatch[1]
	serve := testnode.SpawnBinary(t, env, append([]string{"serve", "--roles", "api"}, testnode.EphemeralPortFlags...)...).WaitUntilReady()
	require.Contains(t, serve.Get("/").Header.Get("Content-Security-Policy"), "default-src 'none'")

	n.SendPacket(htmlPayload, "lucky", 666, 3, testnode.M{"group_id": "playground", "message": htmlPayload})
	id := n.SendPacket("grandma", "equal", 300, 3)
	n.RequireStatus(201, n.ClaimShare(id, htmlPayload))
	n.WaitForClaim(id, htmlPayload, "reversed")
	n.RequireStatus(201, n.ClaimShare(id, "小明"))
	n.WaitForClaim(id, "小明", "paid")
	transferID := n.RequireStatus(201, n.Post(testnode.FormatAccountPath("小明")+"/withdrawals", testnode.M{"amount": 100, "destination": "6222"}, testnode.NewIdempotencyHeader()...)).GetString("id")
	statement := filepath.Join(t.TempDir(), "statement.csv")
	require.NoError(t, os.WriteFile(statement, []byte("transfer,amount,status\n"+transferID+",1.00,paid\nWD_1,2.00,paid\n"), 0o600))
	testnode.SpawnBinary(t, env, "settle", "run", "--early", "--wait", "4m").RequireExitCode(0)
	testnode.SpawnBinary(t, env, "settle", "reconcile", statement).RequireExitCode(1)
	testnode.SpawnBinary(t, env, "audit", "verify").RequireExitCode(0)

	browser := exec.CommandContext(t.Context(), "node", "browser.test.js")
	browser.Dir = "api/console"
	browser.Env = append(os.Environ(), "CHROMIUM="+findChromium(t), "DEV_LINK="+urlMatch[0], "SERVE_URL="+serve.BaseURL, "KEY="+n.Key, "MARKUP="+htmlPayload, "REVERSED_PACKET="+id)
	output, err := browser.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
