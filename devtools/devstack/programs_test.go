package devstack_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
)

func TestFindPostgres_SelectsVersion(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	path := t.TempDir()
	t.Setenv("PATH", path)
	devstack.SetInstallDirs(t, root+"/*")
	install := func(version string) string {
		bin := filepath.Join(root, version)
		require.NoError(t, os.Mkdir(bin, 0o700))
		for _, name := range []string{"postgres", "initdb"} {
			script := "#!/bin/sh\necho 'postgres (PostgreSQL) " + version + " (Homebrew)'\n"
			require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o700))
		}
		return bin
	}
	find := func(version int) string {
		bin, err := devstack.FindPostgres(t.Context(), version)
		require.NoError(t, err)
		return bin
	}

	install("13.9")
	_, err = devstack.Start(t.Context(), t.TempDir())
	require.ErrorContains(t, err, "apt-get install postgresql")
	_, err = devstack.StartRedis(t.Context(), t.TempDir(), devstack.RedisOptions{})
	require.ErrorContains(t, err, "brew install redis")

	v14, v17 := install("14.2"), install("17beta1")
	require.Equal(t, v17, find(0), "the newest")
	require.Equal(t, v14, find(14), "the one that wrote the data")
	require.NoError(t, os.Symlink(v14+"/postgres", path+"/postgres"))
	require.Equal(t, v14, find(0), "the one on the PATH")
	require.Equal(t, v17, find(17))

	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/data", 0o700))
	require.NoError(t, os.WriteFile(dir+"/data/PG_VERSION", []byte("16\n"), 0o600))
	_, err = devstack.StartPostgres(t.Context(), dir, devstack.PostgresOptions{})
	require.ErrorContains(t, err, "apt-get install postgresql-16")
	require.FileExists(t, dir+"/data/PG_VERSION")
}
