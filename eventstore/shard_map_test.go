package eventstore_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func TestShardMap_FormatAndParseRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards := slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.IntRange(0, domain.Shards-1), rapid.ID).Draw(t, "shards")))
		placements, err := eventstore.ParseShardMap("first", []string{eventstore.FormatShards(shards) + "=postgres://h/d?a=b,c"})
		require.NoError(t, err)
		require.Equal(t, eventstore.Placement{URL: "postgres://h/d?a=b,c", Shards: shards}, placements[1])
		require.Len(t, placements[0].Shards, domain.Shards-len(shards))
	})
	for _, list := range []string{"", "=", "64=", "3-1=", "-1=", "1,,2=", "0-99999999999="} {
		_, err := eventstore.ParseShardMap("", []string{list + "postgres://u:hunter2@h/d?a=b"})
		require.ErrorContains(t, err, "entry 1")
		require.NotContains(t, err.Error(), "hunter2")
	}
}
