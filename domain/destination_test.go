package domain_test

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
)

func TestMask_HidesShortValuesCompletely(t *testing.T) {
	for account, expected := range map[string]domain.MaskedText{
		"": "", "x": "****", "12345678": "****", "123456789": "****6789", "6222020200112233": "****2233", "一二三四五六七八": "****",
	} {
		masked := domain.Destination{Account: account, Holder: "A very long holder name"}.Mask()
		require.Equal(t, domain.MaskedDestination{MaskedAccount: expected, MaskedHolder: "****"}, masked)
	}
}

// The expected values were computed with Python's hmac and hashlib, from the description in docs/reference/events.md.
func TestDerivedIdentifiers_MatchTestVectors(t *testing.T) {
	salted := domain.SaltedDestination{Destination: domain.Destination{Account: "6222", Holder: "张三"}, Salt: make([]byte, domain.DestinationSaltSize)}
	require.EqualValues(t, "9aaeb7af22d3117e8f7fbcfd1cf4f2a992e9314424c7d75f3f9122d07ffa1da9", salted.ComputeRef())
	require.EqualValues(t, "WD_7146610526694261675", domain.DeriveWithdrawalID(uuid.UUID{15: 1}, "withdraw/3:ann/w1", 2, 43))
}

func TestDeriveWithdrawalID_KeepsPatternAndShard(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key, shard := rapid.String().Draw(t, "key"), rapid.IntRange(0, domain.Shards-1).Draw(t, "shard")
		id := domain.DeriveWithdrawalID(uuid.UUID{1}, key, 0, shard)
		require.Regexp(t, `^WD_[1-9][0-9]{18}$`, id)
		require.Equal(t, shard, id.Shard())
		require.NotEqual(t, id, domain.DeriveWithdrawalID(uuid.UUID{1}, key, 1, shard))
		require.NotEqual(t, id, domain.DeriveWithdrawalID(uuid.UUID{2}, key, 0, shard))
	})
}

func TestSaveDestination_RejectsFrozenAccount(t *testing.T) {
	account, masked := domain.NewAccount("alice", domain.AccountState{}), domain.MaskedDestination{MaskedAccount: "****1234"}
	saved, err := account.SaveDestination(masked)
	require.NoError(t, err)
	require.Equal(t, domain.DestinationSaved{User: "alice", MaskedDestination: masked}, saved)

	account.Apply(domain.Frozen{})
	_, err = account.SaveDestination(masked)
	require.ErrorIs(t, err, domain.ErrAccountFrozen)
}
