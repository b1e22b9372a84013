package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckVariables_SuggestsTheSettingForAMisspelling(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string]string{
		"HONGBAO_WEBHOOK_ULR":    "HONGBAO_WEBHOOK_URL",
		"HONGBAO_WEBHOOKURL":     "HONGBAO_WEBHOOK_URL",
		"HONGBAO_WEBHOOK-URL":    "HONGBAO_WEBHOOK_URL",
		"hongbao_webhook_url":    "HONGBAO_WEBHOOK_URL",
		"HONGBAO_KAFKA_BROKER":   "HONGBAO_KAFKA_BROKERS",
		"HONGBAO_POSTGRESQL_URL": "HONGBAO_POSTGRES_URL",
		"HONGBAO_TIMEZONE":       "HONGBAO_TIME_ZONE",
		"HONGBAO_CONIFG":         "HONGBAO_CONFIG",
	} {
		err := checkVariables(newRootCommand(), []string{name + "=secret"})
		require.EqualError(t, err, "unknown environment variable "+name+": did you mean "+expected+"?")
	}
}

func TestCheckVariables_AllowsSettingsAndUnrelatedNames(t *testing.T) {
	t.Parallel()
	environ := []string{"HONGBAO_WEBHOOK_ULR=", "WEBHOOK_URL=x"}
	for _, name := range append(listVariables(newRootCommand()),
		"HONGBAO_SERVICE_HOST", "HONGBAO_SERVICE_PORT", "HONGBAO_SERVICE_PORT_HTTP", "HONGBAO_PORT", "HONGBAO_PORT_8080_TCP",
		"HONGBAO_PORT_8080_TCP_ADDR", "HONGBAO_REDIS_PORT", "HONGBAO_API_PORT", "HONGBAO_POSTGRES_SERVICE_PORT",
		"HONGBAO_URL", "HONGBAO_SANDBOX_URL", "HONGBAO_TEST_BINARY", "HONGBAO_TEST_KAFKA_BROKERS",
		"HONGBAO_VERSION", "HONGBAO_IMAGE", "HONGBAO_HOME", "HONGBAO_POSTGRES_PASSWORD",
	) {
		environ = append(environ, name+"=value")
	}
	require.NoError(t, checkVariables(newRootCommand(), environ))
}
