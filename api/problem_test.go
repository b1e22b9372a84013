package api

import (
	"maps"
	"slices"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"
)

// The Go client's codes are tested against the same list.
func TestOpenAPI_ListsEveryErrorCode(t *testing.T) {
	t.Parallel()
	spec, err := openapi3.NewLoader().LoadFromData(OpenAPI)
	require.NoError(t, err)
	require.ElementsMatch(t, append(slices.Collect(maps.Keys(statusesByCode)), "internal"), spec.Components.Schemas["Problem"].Value.Properties["code"].Value.Enum)
}
