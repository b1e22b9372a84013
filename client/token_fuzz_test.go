package client_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/queries"
)

// For any input to Observe, the Client's own token must stay valid for the server, because an invalid one would
// fail every later read.
func FuzzObserve(f *testing.F) {
	for _, seed := range []string{"", "0.0", "7.3", "7.21, 63.1,63.9", "1.1 2.2", "64.1", "1.4611686018427387903", "1.4611686018427387904", "1.5,x", "-1.1", "1.2.3", ",", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c := newClient("http://127.0.0.1:1")
		require.NoError(t, c.Observe("7.20"))
		errClient := c.Observe(text)
		clientToken, err := queries.ParseConsistencyToken(c.ConsistencyToken())
		require.NoError(t, err)
		require.GreaterOrEqual(t, clientToken[7], int64(20))
		require.Equal(t, clientToken.String(), c.ConsistencyToken())

		// The two parsers differ only in the separators that they skip.
		parts := strings.FieldsFunc("7.20,"+text, func(r rune) bool { return r == ',' || r == ' ' })
		if expected, errServer := queries.ParseConsistencyToken(strings.Join(parts, ",")); errServer != nil {
			require.Error(t, errClient)
		} else if strings.Trim(text, "0123456789., ") == "" {
			require.NoError(t, errClient)
			maps.DeleteFunc(expected, func(_ int, position int64) bool { return position == 0 })
			require.Equal(t, expected, clientToken)
		}
	})
}
