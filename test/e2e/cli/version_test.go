package cli_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestVersionHelpAndCompletion_IgnoreSettings(t *testing.T) {
	t.Parallel()
	var schema int64
	require.NoError(t, testenv.GetPool(testnode.New(t).Store.GetShardDatabase(0)).QueryRow(t.Context(), `SELECT max(version_id) FROM goose_db_version`).Scan(&schema))
	invalidEnv := []string{"HONGBAO_CONFIG=missing.yaml", "HONGBAO_DATA=missing"}
	for expected, args := range map[string][]string{
		fmt.Sprintf(`"schema_version":%d,`, schema): {"version", "--json"},
		"#compdef hongbao":                          {"completion", "zsh"},
		"verify\t":                                  {"__complete", "audit", "v"},
		"--postgres-url\t":                          {"__complete", "serve", "--po"},
		"--listen":                                  {"help", "serve"},
	} {
		require.Contains(t, testnode.SpawnBinary(t, invalidEnv, args...).RequireExitCode(0), expected)
	}
}
