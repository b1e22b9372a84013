package queries

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestByteCache_EvictsLeastRecentlyUsedBySize(t *testing.T) {
	t.Parallel()
	cache := newByteCache[string, int](100)
	cache.put("a", 1, 40)
	cache.put("b", 2, 40)
	cache.put("b", 3, 50)
	require.Equal(t, 90, cache.usedBytes, "a replaced entry is counted once")

	_, _ = cache.get("a")
	cache.put("c", 4, 20)
	require.Equal(t, []string{"a", "c"}, cache.entries.Keys())

	cache.put("oversized", 5, 101)
	require.Zero(t, cache.usedBytes)
}
