package audit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
)

func TestParseInstant_DateMeansEndOfDay(t *testing.T) {
	for _, c := range []struct{ zone, text, expected string }{
		{"Asia/Shanghai", "2027-02-06", "2027-02-06T15:59:59.999999Z"},
		{"America/Sao_Paulo", "2018-11-03", "2018-11-04T02:59:59.999999Z"}, // the next day has no midnight
		{"America/Sao_Paulo", "2019-02-16", "2019-02-17T02:59:59.999999Z"}, // this one has 25 hours
		{"Asia/Shanghai", "2027-02-06T20:00:00.5-01:00", "2027-02-06T21:00:00.5Z"},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		actual, err := audit.ParseInstant(c.text, zone)
		require.NoError(t, err)
		require.Equal(t, c.expected, actual.UTC().Format(time.RFC3339Nano))
	}
}
