package deploy_test

import (
	"encoding/json/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func TestAlerts_PassRuleTests(t *testing.T) {
	t.Parallel()
	runProgram(t, "", "promtool", "check", "config", "deploy/prometheus.yml")
	runProgram(t, "", "promtool", "test", "rules", "deploy/alerts_test.yml")
}

func TestAlerts_HaveTestCaseAndRunbookEntry(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "deploy/alerts.yml"), -1)
	require.NotEmpty(t, alerts)
	alertTests, runbook := readFile(t, "deploy/alerts_test.yml"), readFile(t, "docs/operating/runbook.md")
	for _, alert := range alerts {
		require.True(t, strings.Contains(alertTests, "alertname: "+alert[1]+"\n"), "%s has no test case in alerts_test.yml", alert[1])
		require.True(t, strings.Contains(runbook, "\n## "+alert[1]+"\n"), "%s has no runbook entry", alert[1])
	}
}

func TestAlertmanager_RoutesOnlyRollbackAlertsToRollbackJob(t *testing.T) {
	t.Parallel()
	runProgram(t, "", "amtool", "check-config", "deploy/alertmanager.yml")
	resolveReceivers := func(label string) string {
		return runProgram(t, "", "amtool", "config", "routes", "test", "--config.file=deploy/alertmanager.yml", label)
	}
	require.Equal(t, "rollback,chat\n", resolveReceivers("action=rollback"))
	require.Equal(t, "chat\n", resolveReceivers("severity=page"))
}

func TestDashboard_QueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct {
			Targets []struct {
				Expr string `json:"expr"`
			} `json:"targets"`
		} `json:"panels"`
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "deploy/grafana-dashboard.json")), &dashboard))
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	require.NotEmpty(t, rules)
	text, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	require.NoError(t, err)
	file := t.TempDir() + "/rules.yml"
	require.NoError(t, os.WriteFile(file, text, 0o600))
	runProgram(t, "", "promtool", "check", "rules", "--lint=none", file)
}
