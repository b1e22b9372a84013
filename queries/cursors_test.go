package queries

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Every input is either rejected as invalid, or is in range and survives a round trip.
func FuzzCursors(f *testing.F) {
	for _, seed := range []string{"", "0", "7", "8", "1798913176000000.63", "1.64", "-1.0", "+1.1", "1.2.3", "4611686018427387903.0", "63.9, 0.1,63.4", "64.1", ",", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		accepted := func(err error) bool {
			if err != nil {
				require.ErrorIs(t, err, domain.ErrInvalid)
			}
			return err == nil
		}
		if cursor, err := parsePageCursor(text); accepted(err) {
			require.True(t, cursor.At.Unix() >= 0 && !cursor.At.After(maxCursorTime) && cursor.Shard >= 0 && cursor.Shard < domain.Shards)
			reparsed, err := parsePageCursor(formatPageCursor(cursor))
			require.NoError(t, err)
			require.Equal(t, cursor, reparsed)
		}
		if id, err := parseEventID(text, 7); accepted(err) {
			require.True(t, id >= 0 && id <= 7)
			reparsed, err := parseEventID(strconv.FormatInt(id, 10), 7)
			require.NoError(t, err)
			require.Equal(t, id, reparsed)
		}
		if token, err := ParseConsistencyToken(text); accepted(err) {
			reparsed, err := ParseConsistencyToken(token.String())
			require.NoError(t, err)
			require.Equal(t, token, reparsed)
			for shard, position := range token {
				require.True(t, shard >= 0 && shard < domain.Shards && position >= 0)
			}
			if text != "" { // joining tokens keeps the higher position in each shard
				joined, err := ParseConsistencyToken("0.5," + text)
				require.NoError(t, err)
				token[0] = max(token[0], 5)
				require.Equal(t, token, joined)
			}
		}
	})
}
