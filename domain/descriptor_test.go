package domain_test

import (
	"encoding/json/v2"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

// decodeSample returns an event of prototype's type with those fields of data that the type has.
func decodeSample(t *testing.T, prototype domain.Event, data string) domain.Event {
	sample := reflect.New(reflect.TypeOf(prototype))
	require.NoError(t, json.Unmarshal([]byte(data), sample.Interface()))
	return sample.Elem().Interface().(domain.Event)
}

// The expected values are the stored format of the history index. A type that is not listed has no entry.
func TestGetHistoryCategory_MatchesStoredIndex(t *testing.T) {
	type entry struct {
		category string
		currency domain.Currency
	}
	for data, overrides := range map[string]map[string]entry{
		`{"currency":"GEM"}`: {},
		`{"currency":"GEM","metadata":{"group_id":"g"},"reason":"\"currency\":\"USD\""}`: {},
		`{"currency":"GEM","group_id":"g"}`:                                              {"packet.sent": {"sent", ""}},
		`{"currency":"GEM","coupon_expires_at":"2027-02-05T00:00:00Z"}`:                  {"payout.notified": {"coupon", "GEM"}},
	} {
		entries := map[string]entry{
			"account.deposited":      {"other", "GEM"},
			"account.debited":        {"sent", "GEM"},
			"account.refunded":       {"other", "GEM"},
			"payout.notified":        {"cash", "GEM"},
			"payout.failure_noticed": {"failed", "GEM"},
			"coupon.value_returned":  {"other", "GEM"},
			"withdrawal.requested":   {"other", "GEM"},
			"withdrawal.failed":      {"other", "GEM"},
		}
		for _, prototype := range domain.ListEventTypes() {
			expected, isExpected := overrides[prototype.Type()]
			if !isExpected {
				expected, isExpected = entries[prototype.Type()]
			}
			category, currency, isEntry := domain.GetHistoryCategory(decodeSample(t, prototype, data))
			require.Equal(t, expected, entry{category, currency}, "%s %s", prototype.Type(), data)
			require.Equal(t, isExpected, isEntry, "%s %s", prototype.Type(), data)
		}
	}
}

func TestDescriptors_CategorizeEveryChangeOfAvailableBalance(t *testing.T) {
	changeCount := 0
	for _, prototype := range domain.ListEventTypes() {
		event := decodeSample(t, prototype, `{"currency":"GEM","amount":5}`)
		account := domain.NewAccount("alice", domain.AccountState{})
		account.Apply(event)
		if account.State().GetWallet("GEM").Available == 0 {
			continue
		}
		changeCount++
		category, currency, _ := domain.GetHistoryCategory(event)
		require.Contains(t, []string{domain.CategoryCash, domain.CategorySent, domain.CategoryOther}, category, "%s is missing from statements", event.Type())
		require.EqualValues(t, "GEM", currency, "%s needs a getCurrency method", event.Type())
	}
	require.NotZero(t, changeCount)
}

func TestDescriptors_ListVisibleEvents(t *testing.T) {
	visible := map[domain.StreamKind][]string{}
	for _, prototype := range domain.ListEventTypes() {
		descriptor := domain.GetDescriptor(prototype.Type())
		require.IsType(t, prototype, descriptor.Prototype, "%s needs exactly one descriptor", prototype.Type())
		if descriptor.Visibility == domain.Visible {
			visible[descriptor.Stream] = append(visible[descriptor.Stream], prototype.Type())
		}
	}
	require.Len(t, visible, 2, "only accounts and packets have subscribers")
	require.ElementsMatch(t, []string{"share.claimed", "claim.paid", "claim.reversed", "packet.closed", "packet.finished"}, visible[domain.PacketStream])
	require.ElementsMatch(t, []string{
		"account.deposited", "account.debited", "account.refunded", "account.frozen", "account.unfrozen",
		"payout.notified", "payout.failure_noticed", "coupon.redeemed", "coupon.expired", "coupon.value_returned",
		"withdrawal.requested", "withdrawal.submitted", "withdrawal.paid", "withdrawal.failed",
	}, visible[domain.AccountStream])
	require.Equal(t, domain.Hidden, domain.GetDescriptor("unknown.type").Visibility)
}
