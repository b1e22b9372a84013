package rpc

import (
	"net/http"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/app"
)

func TestGRPCCodes_CorrespondToHTTPStatuses(t *testing.T) {
	t.Parallel()
	expectedCodes := map[int]codes.Code{
		http.StatusBadRequest:            codes.InvalidArgument,
		http.StatusRequestEntityTooLarge: codes.InvalidArgument,
		http.StatusUnauthorized:          codes.Unauthenticated,
		http.StatusForbidden:             codes.PermissionDenied,
		http.StatusNotFound:              codes.NotFound,
		http.StatusConflict:              codes.FailedPrecondition,
		http.StatusGone:                  codes.FailedPrecondition,
		http.StatusUnprocessableEntity:   codes.FailedPrecondition,
		http.StatusTooManyRequests:       codes.ResourceExhausted,
		http.StatusServiceUnavailable:    codes.Unavailable,
		http.StatusInternalServerError:   codes.Internal,
	}
	spec, err := openapi3.NewLoader().LoadFromData(api.OpenAPI)
	require.NoError(t, err)
	for _, value := range spec.Components.Schemas["Problem"].Value.Properties["code"].Value.Enum {
		code := value.(string)
		require.Equal(t, expectedCodes[api.GetErrorStatus(code)], statusError{app.Problem{Code: code}}.GRPCStatus().Code(), code)
	}
}
