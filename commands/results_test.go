package commands

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

type unregisteredEvent struct{}

func (unregisteredEvent) Type() string { return "test.unregistered" }

func TestExecuteJobs_ReturnsValuesInOrderAndNoneWithAnError(t *testing.T) {
	t.Parallel()
	s := newService(t, newStore(t), Config{})
	jobs := make([]job[int], 5)
	for i := range jobs {
		jobs[i] = job[int]{command{metadata: testMetadata, shard: domain.UserID("alice").Shard(), user: "alice"}, i}
	}
	jobs[1].err = domain.ErrInvalid
	results := executeJobs(t.Context(), s, jobs, func(t *transaction, index *int) (int, error) {
		switch *index {
		case 2:
			return 12, domain.ErrSoldOut
		case 3:
			t.record(unregisteredEvent{})
		}
		return 10 + *index, nil
	})
	for i, expected := range []int{10, 0, 0, 0, 14} {
		require.Equal(t, expected, results[i].Value, "job %d", i)
	}
	require.ErrorIs(t, findFirstError(results), domain.ErrInvalid)
	require.ErrorIs(t, results[2].Err, domain.ErrSoldOut)
	require.ErrorContains(t, results[3].Err, "test.unregistered has no descriptor")
	require.NoError(t, results[4].Err)
}
