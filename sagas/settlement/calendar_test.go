package settlement_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

func TestCalendar_ResolvesBusinessDaysAndRejectsInvalidSettings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		zone, cutOff    string
		nonBusinessDays []string
		at, expected    string
	}{
		{"Asia/Shanghai", "24:00", nil, "2027-01-31T15:59:59.999999Z", "2027-01-31"},
		{"Asia/Shanghai", "24:00", nil, "2027-01-31T16:00:00Z", "2027-02-01"},
		{"Asia/Shanghai", "16:00", nil, "2027-12-31T08:00:00Z", "2028-01-01"},
		{"Asia/Shanghai", "16:00", []string{"sat", "Sunday", "2027-02-08"}, "2027-02-05T08:00:00Z", "2027-02-09"},
		{"America/New_York", "24:00", nil, "2027-03-15T04:00:00Z", "2027-03-15"}, // after a day of 23 hours
		{"America/New_York", "24:00", nil, "2027-11-08T04:30:00Z", "2027-11-07"}, // within a day of 25 hours
		{"America/Santiago", "24:00", nil, "2027-09-05T03:59:59Z", "2027-09-04"}, // the clocks skip midnight
		{"America/Santiago", "24:00", nil, "2027-09-05T04:00:00Z", "2027-09-05"},
		{"America/New_York", "02:30", nil, "2027-03-14T06:59:59Z", "2027-03-14"},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		calendar, err := settlement.NewCalendar(zone, c.cutOff, c.nonBusinessDays)
		require.NoError(t, err)
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		require.Equal(t, c.expected, settlement.FormatDay(calendar.GetBusinessDay(at)), c)
	}
	for cutOff, nonBusinessDays := range map[string][]string{
		"00:00": nil, "25:00": nil, "4pm": nil, "24:00": {"2027-02-30"}, "16:00": {"mon", "tue", "wed", "thu", "fri", "sat", "sun"},
	} {
		_, err := settlement.NewCalendar(time.UTC, cutOff, nonBusinessDays)
		require.Error(t, err, cutOff)
	}
}

func TestFormatMoney_UsesISO4217Decimals(t *testing.T) {
	t.Parallel()
	require.Equal(t, []string{"19.90 CNY", "0.05 CNY", "-0.05 CNY", "5 JPY", "1.990 KWD"}, []string{
		settlement.FormatMoney(1990, "CNY"), settlement.FormatMoney(5, "CNY"), settlement.FormatMoney(-5, "CNY"), settlement.FormatMoney(5, "JPY"), settlement.FormatMoney(1990, "KWD"),
	})
	// These have a minor unit in ISO 4217, although prices are shown without it.
	require.Equal(t, []string{"19.90 IDR", "19.90 PKR", "1.990 IQD"}, []string{settlement.FormatMoney(1990, "IDR"), settlement.FormatMoney(1990, "PKR"), settlement.FormatMoney(1990, "IQD")})
}
