package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/pgcluster"
)

// StartPostgresCluster starts a primary that belongs to this test, for tests of standbys and restores.
func StartPostgresCluster(t testing.TB) *pgcluster.Cluster {
	t.Helper()
	requireMain(t)
	c, err := pgcluster.Start(t.Context(), t.TempDir(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}
