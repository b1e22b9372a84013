package app

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/domain"
)

func TestAdmitCall_DeniesEndUserWithoutObject(t *testing.T) {
	t.Parallel()
	call := &Call{operation: OpGetAccount, caller: &auth.Caller{Role: auth.EndUser, User: "bob"}}
	service := new(Service)
	require.NoError(t, service.admitCall(t.Context(), call, OpGetAccount, newUserObject("bob")))
	require.ErrorIs(t, service.admitCall(t.Context(), call, OpGetAccount, object{}), domain.ErrForbidden)
	require.ErrorIs(t, service.admitCall(t.Context(), call, OpGetAccount, newUserObject("")), domain.ErrForbidden)
}
