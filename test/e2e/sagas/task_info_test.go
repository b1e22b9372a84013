package sagas_test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func (w *fixture) listRedrives(t *testing.T) (actions []string) {
	for _, e := range w.ListEvents() {
		if e.Type == "operator.acted" {
			action, err := eventstore.DecodePayloadAs[domain.OperatorActed](e)
			require.NoError(t, err)
			actions = append(actions, strings.Join([]string{e.Actor, action.Action, action.Target, action.Reason}, " | "))
		}
	}
	return actions
}

func waitForMetric(t *testing.T, c testnode.Client, name string, ok func(float64) bool) {
	t.Helper()
	testenv.WaitUntil(t, name, func() bool {
		for line := range strings.Lines(testnode.Client{T: t, BaseURL: c.MetricsURL}.Get("/metrics").Body) {
			var value float64
			if _, err := fmt.Sscanf(line, name+" %g", &value); err == nil {
				return ok(value)
			}
		}
		return false
	})
}

func newEqualsPredicate(expected float64) func(float64) bool {
	return func(actual float64) bool { return actual == expected }
}

func TestStuckTasks_ListAndRedrive(t *testing.T) {
	t.Parallel()
	w := newFixture(t)
	w.Config.Settings.Values.WebhookDeadlineMillis = (5 * time.Minute).Milliseconds()
	n := w.StartNode()
	db := w.Store.GetShardDatabase(0)
	require.Empty(t, n.Get("/v1/sagas").GetList("items"))

	// One payout is stuck at the issuer, one notice is parked past the deadline, one record is parked.
	const user = "小明/with a slash"
	w.issuer.setResponses("coupon.issue", user, 503)
	w.app.setResponses("payout.notify", "bob", 500)
	packet := n.SendPacket("alice", "equal", 200, 2)
	n.ClaimShare(packet, user)
	n.ClaimShare(packet, "bob")
	stuck := formatPayoutID(packet, user)
	waitForTaskState(n.Client, stuck, "stuck")
	notification := w.app.waitForCalls(t, "payout.notify", packet, 1)[0]
	w.ageTasks(t, packet, time.Hour)
	n.WaitForClaim(packet, "bob", "paid")
	waitForTaskState(n.Client, formatPayoutID(packet, "bob"), "done") // its row is listed as stuck until just after the payment
	executeSQL(t, db, `INSERT INTO parked_records (id, consumer, cause, record) VALUES ('sagas/ab', 'sagas', E'not a \x1b record', 'junk')`)

	var listed []string
	for path := "/v1/sagas?limit=1"; ; {
		page := n.RequireStatus(200, n.Get(path))
		item := page.GetList("items")[0]
		listed = append(listed, fmt.Sprint(item["id"], " | ", item["kind"], " | ", item["state"], " | ", item["cause"]))
		path = "/v1/sagas?limit=1&cursor=" + page.GetString("next_cursor")
		if page.GetString("next_cursor") == "" {
			break
		}
	}
	require.Equal(t, []string{
		stuck + " | payout_issuer | stuck | the receiver returned HTTP status 503",
		"record/sagas/ab | record | parked | not a \x1b record",
		"webhook/" + notification.ID + " | webhook | parked | the receiver returned HTTP status 500",
	}, listed)
	for query, expected := range map[string]int{"state=stuck": 1, "state=parked": 2, "kind=record": 1, "kind=webhook&state=stuck": 0} {
		require.Len(t, n.Get("/v1/sagas?"+query).GetList("items"), expected, query)
	}
	waitForMetric(t, n.Client, `hongbao_tasks_stuck{kind="payout_issuer"}`, newEqualsPredicate(1))
	waitForMetric(t, n.Client, `hongbao_tasks_parked{kind="webhook"}`, newEqualsPredicate(1))
	waitForMetric(t, n.Client, `hongbao_parked_records`, newEqualsPredicate(1))
	waitForMetric(t, n.Client, `hongbao_saga_oldest_age_seconds`, func(age float64) bool { return age > 3600 })

	eventTypes := func(id string) (eventTypes []string) {
		for _, e := range n.RequireStatus(200, n.Get(formatTaskPath(id))).GetList("events") {
			eventTypes = append(eventTypes, e.GetString("type"))
		}
		return eventTypes
	}
	require.Equal(t, paidSaga[:3], eventTypes(stuck))
	require.Equal(t, paidSaga, eventTypes("webhook/"+notification.ID))
	require.Equal(t, "anVuaw==", n.Get(formatTaskPath("record/sagas/ab")).GetString("payload"))

	for _, query := range []string{"state=done", "kind=x", "cursor=!", "cursor=AA", "limit=0"} {
		n.RequireProblem(400, "invalid_request", n.Get("/v1/sagas?"+query))
	}
	n.RequireProblem(400, "invalid_request", n.Get(formatTaskPath("a\x00")))
	n.RequireProblem(404, "not_found", n.Get(formatTaskPath(formatPayoutID(packet, "nobody"))))
	n.RequireProblem(404, "not_found", n.Post(formatTaskPath("nothing")+"/retry", M{"reason": "x"}))
	n.RequireProblem(400, "invalid_request", n.Post(formatTaskPath(stuck)+"/retry", M{}))
	n.RequireProblem(400, "invalid_request", n.Post("/v1/sagas/retry", M{}))
	n.RequireProblem(401, "unauthenticated", n.WithCredential("").Post("/v1/sagas/retry", M{"reason": "x"}))
	require.Empty(t, w.listRedrives(t))

	text := w.RunCommand("saga", "list").RequireExitCode(0)
	require.Contains(t, text, stuck)
	require.Contains(t, text, `"not a \x1b record"`)
	require.Contains(t, w.RunCommand("saga", "show", stuck).RequireExitCode(0), "share.deducted")
	var page struct {
		Items []map[string]any `json:"items"`
	}
	require.NoError(t, json.Unmarshal([]byte(w.RunCommand("saga", "list", "--json", "--state", "parked").RequireExitCode(0)), &page))
	require.Len(t, page.Items, 2)
	w.RunCommand("saga", "show", "nothing").RequireExitCode(1)
	w.RunCommand("saga", "retry", "--parked").RequireExitCode(2)
	w.RunCommand("saga", "retry", "--reason", "neither an id nor --parked").RequireExitCode(2)

	w.checkRedrives(t, n, packet, user, notification)
}

// checkRedrives redrives user's stuck payout, and then the parked notification and record.
func (w *fixture) checkRedrives(t *testing.T, n *testnode.Node, packet, user string, notification call) {
	db, stuck := w.Store.GetShardDatabase(0), formatPayoutID(packet, user)
	// A row that is wrongly marked done, as after a restore, does not prevent the redrive.
	executeSQL(t, db, `UPDATE tasks SET state = 'done', cause = '', payload = 'junk' WHERE key = $1`, stuck)
	w.issuer.setResponses("coupon.issue", user, http.StatusOK)
	n.RequireStatus(200, n.Post(formatTaskPath(stuck)+"/retry", M{"reason": "the issuer is back"}))
	n.WaitForClaim(packet, user, "paid")
	require.Equal(t, paidSaga, w.ListSagaEventTypes(packet, user))

	// The app's rejection has no effect on a winner who has been paid.
	w.app.setResponses("payout.notify", "bob", reject)
	require.Equal(t, "Redriven: 2.\n", w.RunCommand("saga", "retry", "--parked", "--reason", "the app is back").RequireExitCode(0))
	waitForTaskState(n.Client, "webhook/"+notification.ID, "done")
	require.Equal(t, paidSaga, w.ListSagaEventTypes(packet, "bob"))
	calls := w.app.listCalls("payout.notify", packet)
	require.Equal(t, notification.body, calls[len(calls)-1].body)
	n.WaitForResponse("/v1/sagas", func(m M) bool { return len(m.GetList("items")) == 0 })
	require.EqualValues(t, 0, n.PostAdminAction("/v1/sagas/retry").GetInt("retried"))
	waitForMetric(t, n.Client, `hongbao_saga_oldest_age_seconds`, newEqualsPredicate(0))

	actions := w.listRedrives(t)
	require.Len(t, actions, 3)
	require.Equal(t, "key:configured | saga.retry | "+stuck+" | the issuer is back", actions[0])
	require.Regexp(t, `^cli:.+ \| saga.retry \| parked \| the app is back$`, actions[1])
}
