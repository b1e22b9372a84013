package commands

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

var testMetadata = Metadata{Actor: "test"}

func newStore(t *testing.T) *eventstore.Store {
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(testenv.CreateDatabase(t)))
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

func newService(t *testing.T, store *eventstore.Store, config Config) *Service {
	config.CommitterCount, config.Log = 1, slog.New(slog.DiscardHandler)
	s := New(store, config)
	t.Cleanup(s.Close)
	return s
}

// blockCommitter blocks the committer until release is called, so that the commands queued meanwhile share a
// batch.
func blockCommitter(t *testing.T, s *Service) (blockedCommitter *committer, release func()) {
	blocked, released := make(chan struct{}), make(chan struct{})
	go s.execute(t.Context(), &command{metadata: testMetadata, decide: func(*transaction) error {
		close(blocked)
		<-released
		return nil
	}})
	<-blocked
	return s.committers[s.store.GetShardDatabase(0)][0], func() { close(released) }
}

func waitForQueueDepth(t *testing.T, blockedCommitter *committer, depth int) {
	testenv.WaitUntil(t, "the commands to queue", func() bool {
		queue := &blockedCommitter.queue
		queue.mu.Lock()
		defer queue.mu.Unlock()
		return len(queue.foreground)+len(queue.background) == depth
	})
}

func sendFundedPacket(t *testing.T, s *Service, count int64) domain.PacketID {
	key := rand.Text()
	packet, err := testenv.RetryForValue(func() (domain.PacketID, error) {
		if _, _, err := s.Deposit(t.Context(), testMetadata, key, "alice", "", count); err != nil {
			return "", err
		}
		spec := domain.PacketSpec{Sender: "alice", Kind: domain.Lucky, Amount: count, Count: count}
		sent, _, err := s.SendPacket(t.Context(), testMetadata, SendRequest{Key: key, Spec: spec})
		return sent.Packet, err
	})
	require.NoError(t, err)
	return packet
}

func TestCommitter_IsolatesCanceledAndPanickingCommands(t *testing.T) {
	t.Parallel()
	s := newService(t, newStore(t), Config{})
	blockedCommitter, release := blockCommitter(t, s)
	abandoned, abandon := context.WithCancel(t.Context())
	deposit := func(ctx context.Context, key string) error {
		_, _, err := s.Deposit(ctx, testMetadata, key, "alice", "", 1)
		return err
	}
	calls := []func() error{
		func() error { return deposit(t.Context(), "before") },
		func() error { return deposit(abandoned, "abandoned") },
		func() error {
			_, err := s.executeOne(t.Context(), &command{metadata: testMetadata, shard: domain.UserID("alice").Shard(), user: "alice", decide: func(t *transaction) error {
				t.record(domain.Deposited{Currency: "CNY", Amount: 1000})
				panic("injected panic")
			}})
			return err
		},
		func() error { return deposit(t.Context(), "after") },
	}
	errs := make([]error, len(calls))
	var callers sync.WaitGroup
	for i, call := range calls {
		callers.Go(func() { errs[i] = call() })
		waitForQueueDepth(t, blockedCommitter, i+1)
	}
	abandon()
	release()
	callers.Wait()

	require.NoError(t, errs[0])
	require.ErrorIs(t, errs[1], domain.ErrUnavailable)
	require.ErrorContains(t, errs[2], "injected panic")
	require.NoError(t, errs[3])
	last, _, err := s.Deposit(t.Context(), testMetadata, "last", "alice", "", 1)
	require.NoError(t, err)
	require.EqualValues(t, 3, last.Available)
}

func TestQueue_RejectsWhenFullAndDrainsOnClose(t *testing.T) {
	t.Parallel()
	s := newService(t, newStore(t), Config{QueueCapacity: 2})
	blockedCommitter, release := blockCommitter(t, s)
	results := make(chan error)
	deposit := func(key string) error {
		_, _, err := s.Deposit(t.Context(), testMetadata, key, "alice", "", 1)
		return err
	}
	go func() { results <- deposit("1") }()
	go func() { results <- deposit("2") }()
	waitForQueueDepth(t, blockedCommitter, 2)

	require.ErrorIs(t, deposit("3"), domain.ErrOverloaded)
	blockedCommitter.queue.close()
	require.ErrorIs(t, deposit("4"), domain.ErrUnavailable)
	release()
	require.NoError(t, <-results)
	require.NoError(t, <-results)
}

func TestCache_IsInvalidatedByAnotherWriter(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	local, remote := newService(t, store, Config{}), newService(t, store, Config{})
	request := SendRequest{Key: "k", Spec: domain.PacketSpec{Sender: "alice", Kind: domain.Equal, Amount: 10, Count: 1}}
	_, _, err := local.SendPacket(t.Context(), testMetadata, request)
	require.ErrorIs(t, err, domain.ErrInsufficientFunds)

	_, _, err = remote.Deposit(t.Context(), testMetadata, "funds", "alice", "", 10)
	require.NoError(t, err)
	_, _, err = remote.SendPacket(t.Context(), testMetadata, request)
	require.ErrorIs(t, err, ErrRejectionReplayed)
	request.Key = "new"
	sent, _, err := local.SendPacket(t.Context(), testMetadata, request)
	require.NoError(t, err, "the other node's deposit counts")

	replayed, result, err := remote.SendPacket(t.Context(), testMetadata, request)
	require.NoError(t, err)
	require.True(t, result.Replayed)
	require.Equal(t, sent, replayed)
}

func TestClaim_KeepsOrderAndReplaysAfterCacheEviction(t *testing.T) {
	t.Parallel()
	s := newService(t, newStore(t), Config{})
	var id domain.PacketID
	claim := func(from, to int) []ClaimResult {
		var requests []ClaimRequest
		for i := from; i < to; i++ {
			requests = append(requests, newClaimRequest(id, domain.UserID(fmt.Sprint("user", i))))
		}
		return s.ClaimShares(t.Context(), testMetadata, requests...)
	}
	hasTransientFailure := func(c ClaimResult) bool { return c.Err != nil && testenv.IsTransientFailure(c.Err.Error()) }
	claimWithRetries := func(from, to int) (claims []ClaimResult) {
		testenv.RetryWhile(func() bool {
			claims = claim(from, to)
			return slices.ContainsFunc(claims, hasTransientFailure)
		})
		return claims
	}
	var firstClaims []ClaimResult
	testenv.RetryWhile(func() bool { // on a new packet, because a repeat on the same one could change the order
		id = sendFundedPacket(t, s, 3000)
		firstClaims = claim(0, 3010)
		return slices.ContainsFunc(firstClaims, hasTransientFailure)
	})
	for i, c := range firstClaims {
		if i < 3000 {
			require.NoError(t, c.Err)
			require.EqualValues(t, i+1, c.Value.Draw)
		} else {
			require.ErrorIs(t, c.Err, domain.ErrSoldOut)
		}
	}
	for from := 4000; from < 4000+maxCacheEntries; from += 8000 {
		require.ErrorIs(t, claimWithRetries(from, from+8000)[0].Err, domain.ErrSoldOut)
	}

	for i, c := range claimWithRetries(0, 3000) {
		require.NoError(t, c.Err)
		require.True(t, c.Replayed)
		require.EqualValues(t, i+1, c.Value.Draw)
	}
}

func TestCommitter_PanicDiscardsFinishedSegments(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	s := newService(t, store, Config{})
	const eventCount = 1000
	newAliceCommand := func(decide func(*transaction) error) *command {
		return &command{metadata: testMetadata, shard: domain.UserID("alice").Shard(), user: "alice", decide: decide}
	}
	deposits := newAliceCommand(func(t *transaction) error {
		for range eventCount {
			t.record(domain.Deposited{Currency: "CNY", Amount: 1})
		}
		return nil
	})
	panicking := newAliceCommand(func(*transaction) error { panic("injected panic after the first segments were finished") })
	blockedCommitter, release := blockCommitter(t, s)
	var queued sync.WaitGroup
	queued.Go(func() { s.execute(t.Context(), deposits, panicking) })
	waitForQueueDepth(t, blockedCommitter, 2)
	release()
	queued.Wait()

	require.NoError(t, deposits.err)
	require.ErrorContains(t, panicking.err, "panic")
	heads, err := store.ReadHeads(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, eventCount, heads[deposits.shard].Position)
}

func TestCache_CatchesUpWithAnotherWriter(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	services := []*Service{newService(t, store, Config{}), newService(t, store, Config{})}
	const shareCount = 8
	id := sendFundedPacket(t, services[0], shareCount)
	claim := func(service, user int) (result ClaimResult) {
		testenv.RetryWhile(func() bool {
			result = services[service%2].ClaimShares(t.Context(), testMetadata, newClaimRequest(id, domain.UserID(fmt.Sprint("user", user))))[0]
			return result.Err != nil && testenv.IsTransientFailure(result.Err.Error())
		})
		return result
	}
	for user := range shareCount {
		require.EqualValues(t, user+1, claim(user, user).Value.Draw)
		repeated := claim(user+1, user)
		require.True(t, repeated.Replayed)
		require.EqualValues(t, user+1, repeated.Value.Draw)
	}
	require.ErrorIs(t, claim(0, shareCount).Err, domain.ErrSoldOut)
	for _, s := range services {
		require.LessOrEqual(t, testutil.ToFloat64(s.metrics.cacheInvalidations), 1.0, "only the first use of the shard")
	}
}

func TestCommitter_CorruptSegmentFailsOnlyItsCommands(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	sendFundedPacket(t, newService(t, store, Config{}), 1)
	_, err := testenv.GetPool(store.GetShardDatabase(0)).Exec(t.Context(), `SET LOCAL session_replication_role = replica; UPDATE segments SET body = 'x'`)
	require.NoError(t, err)
	s := newService(t, store, Config{})
	var commands []*command
	for _, user := range []domain.UserID{"bob", "alice", "carol", "dave"} {
		commands = append(commands, &command{metadata: testMetadata, shard: user.Shard(), user: user, decide: func(*transaction) error { return nil }})
	}
	s.execute(t.Context(), commands...)

	require.True(t, eventstore.IsCorruptSegment(commands[1].err), commands[1].err)
	require.NoError(t, errors.Join(commands[0].err, commands[2].err, commands[3].err))
}
