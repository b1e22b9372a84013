package settings

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

func TestFormatChannelAddress_OmitsCredentials(t *testing.T) {
	t.Parallel()
	address := FormatChannelAddress("https://shop:password@Pay.example.com/v1/?token=secret")
	require.Regexp(t, `^https://pay\.example\.com/v1\?sha256:[0-9a-f]{16}$`, address)
	require.Equal(t, address, FormatChannelAddress("https://shop:rotated@pay.example.com/v1?token=secret"))
	require.NotEqual(t, address, FormatChannelAddress("https://pay.example.com/v1?token=other"))
}

func TestCheck_ComparesOnlyExplicitValues(t *testing.T) {
	t.Parallel()
	recorded, actual := domain.DefaultSettings(), domain.DefaultSettings()
	recorded.NonBusinessDays, actual.NonBusinessDays = []string{"sunday", "2027-10-01"}, []string{"2027-10-01", " Sunday"}
	recorded.WebhookDeadlineMillis = 90_000
	require.NoError(t, Request{Values: actual, Explicit: []string{"non-business-days"}}.Check(recorded))
	require.ErrorContains(t, Request{Values: actual, Explicit: ListFlags()}.Check(recorded), "--webhook-deadline is none here, but 1m30s")
}

func TestMerge_TracksProvider(t *testing.T) {
	t.Parallel()
	current := domain.DefaultSettings()
	for _, step := range []struct {
		address          string
		isSameProvider   bool
		expectedProvider string
		expectedChannel  domain.Channel
	}{
		{"a", false, "a", domain.ChannelHTTP},
		{"a2", true, "a", domain.ChannelHTTP},
		{"a2", false, "a", domain.ChannelHTTP},
		{"", false, "a", domain.ChannelFile},
		{"a3", true, "a", domain.ChannelHTTP},
		{"b", false, "b", domain.ChannelHTTP},
		{"a", false, "a", domain.ChannelHTTP},
	} {
		var err error
		current, err = Request{Values: domain.Settings{ChannelAddress: step.address}, Explicit: []string{ChannelURLFlag}, IsSameProvider: step.isSameProvider}.Merge(current)
		require.NoError(t, err)
		require.Equal(t, step.expectedProvider, current.Provider, step.address)
		require.Equal(t, step.expectedChannel, current.Channel, step.address)
		require.Equal(t, "a", current.FirstProvider)
	}
}
