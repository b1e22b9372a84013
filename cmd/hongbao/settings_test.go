package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

// loadServeFlags returns the flags of serve after loading a config file with the content config.
func loadServeFlags(t *testing.T, config string) (*pflag.FlagSet, error) {
	path := filepath.Join(t.TempDir(), "hongbao.yaml")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	cmd, _, err := newRootCommand().Find([]string{"serve"})
	require.NoError(t, err)
	require.NoError(t, cmd.ParseFlags([]string{"--config", path}))
	return cmd.Flags(), loadSettings(cmd)
}

func TestConfigFile_ParsesValues(t *testing.T) {
	flags, err := loadServeFlags(t, "---\nroles: []\nfee-min: &fee 10\nfee-max: *fee\nfee-basis-points: 0\nsettle-every: 0\ndegrade-rate: 0.5\ncut-off: 09:30\nnon-business-days: [2027-10-01, Sun]\n")
	require.NoError(t, err)
	for name, expected := range map[string]string{"roles": "[]", "fee-max": "10", "settle-every": "0s", "degrade-rate": "0.5", "cut-off": "09:30", "non-business-days": "[2027-10-01,Sun]"} {
		require.Equal(t, expected, flags.Lookup(name).Value.String())
	}
	_, err = loadServeFlags(t, "# nothing yet\n")
	require.NoError(t, err)
}

func TestConfigFile_RejectsAmbiguousInput(t *testing.T) {
	for config, cause := range map[string]string{
		"sweep: true\n---\nfee-min: 10":   "one YAML document",
		"fee-basis-points: 060":           "fee-basis-points without a leading zero",
		"cut-off: ['15:00', '16:00']":     "cut-off takes one value",
		"time-zone: ''":                   "specify a zone",
		"degrade-min-rate: 0.0":           `"--degrade-min-rate" flag: it must be more than 0`,
		"max-streams: 0":                  `"--max-streams" flag: it must be more than 0`,
		"jwt-max-life: 0h":                `"--jwt-max-life" flag: it must be more than 0`,
		"task-lease: -1s":                 `"--task-lease" flag: it must be more than 0`,
		"api-key=hunter2":                 "line 1: write each setting as name: value",
		"```yaml\nsweep: true\n```":       "line 1 is a Markdown fence",
		"roles:\n\t- api":                 "line 2 is indented with a tab",
		"sweep: true\nfee-min:\u00a010\n": "line 2 has a no-break",
		"sweep: true\nfee-min：10\n":       "line 2 has a full-width colon",
	} {
		_, err := loadServeFlags(t, config)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
