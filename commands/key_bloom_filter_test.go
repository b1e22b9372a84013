package commands

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

func TestKeyBloomFilter_EvictedClaimIsReplayed(t *testing.T) {
	t.Parallel()
	for name, claimFirst := range map[string]func(claimLocally, claimRemotely func(), withCache func(func(*cache))){
		"written by this committer": func(claimLocally, _ func(), _ func(func(*cache))) { claimLocally() },
		"written by another node":   func(_, claimRemotely func(), _ func(func(*cache))) { claimRemotely() },
		"written before the filter was full": func(claimLocally, _ func(), withCache func(func(*cache))) {
			claimLocally()
			withCache(func(c *cache) { c.writtenKeys.keyCount = keyFilterCapacity })
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t)
			s := newService(t, store, Config{})
			packet := sendFundedPacket(t, s, 9)
			claim := func(s *Service, user domain.UserID) (isReplayed bool) {
				c := claimShare(t.Context(), s, packet, user)
				require.NoError(t, c.Err)
				return c.Replayed
			}
			withCache := func(visit func(*cache)) {
				s.execute(t.Context(), &command{metadata: testMetadata, decide: func(t *transaction) error {
					visit(t.committer.cache)
					return nil
				}})
			}
			claimFirst(func() { claim(s, "bob") }, func() { claim(newService(t, store, Config{}), "bob") }, withCache)
			withCache(func(c *cache) { c.entries.Purge() })
			require.False(t, claim(s, "carol"))
			require.True(t, claim(s, "bob"))
		})
	}
}
