package commands

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

func TestFrozenFilter_HasFewFalsePositives(t *testing.T) {
	const accountCount = 100_000
	filter, falsePositiveCount := new(frozenFilter), 0
	for i := range accountCount {
		filter.add(domain.UserID(fmt.Sprint("frozen", i)))
	}
	for i := range accountCount {
		require.True(t, filter.mayContain(domain.UserID(fmt.Sprint("frozen", i))))
		if filter.mayContain(domain.UserID(fmt.Sprint("active", i))) {
			falsePositiveCount++
		}
	}
	require.Less(t, falsePositiveCount, accountCount/1000)
}

func TestFreezePoller_ReadsAllPagesAndRecoversFromLostCursor(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	service := newService(t, store, Config{})
	var users []domain.UserID
	var freezes errgroup.Group
	for i := 0; len(users) <= freezePageSize; i++ {
		if user := domain.UserID(fmt.Sprint("user", i)); user.Shard() == 0 {
			users = append(users, user)
			freezes.Go(func() error { return freezeAccount(t, service, user) })
		}
	}
	require.NoError(t, freezes.Wait())

	poller := freezePoller{db: store.GetShardDatabase(0), errorLogger: loop.ThrottledErrorLogger{Log: slog.Default()}}
	requireAllFound := func() {
		poller.filter = new(frozenFilter)
		poller.pollFreezes(t.Context())
		for _, user := range users {
			require.True(t, poller.filter.mayContain(user), user)
		}
	}
	requireAllFound()
	poller.cursors[0].Position += 1000 // as after a restore to an earlier position
	requireAllFound()
	poller.cursors[0].Hash[0]++ // as after a restore whose log has grown past the cursor again
	requireAllFound()
}
