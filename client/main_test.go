package client_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/client"
)

// The examples need a node. They run only under TestClient_ExamplesPass in test/e2e/deploy, which starts one.
func TestMain(m *testing.M) {
	flag.Parse()
	if os.Getenv("HONGBAO_TEST_EXAMPLES") == "" {
		skip := flag.Lookup("test.skip").Value
		_ = skip.Set(strings.TrimPrefix(skip.String()+"|^Example", "|")) // a string flag takes any value
	}
	os.Exit(m.Run())
}

// must panics, and so fails the test, if err is not nil.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newClient(urls ...string) *client.Client {
	return must(client.New(client.Config{URLs: urls, Key: "test-key"}))
}

// A test of package api checks the OpenAPI enum against the server's error table.
func TestErrorCodes_MatchOpenAPI(t *testing.T) {
	t.Parallel()
	spec := must(openapi3.NewLoader().LoadFromFile("../api/openapi.yaml"))
	require.ElementsMatch(t, spec.Components.Schemas["Problem"].Value.Properties["code"].Value.Enum, client.Codes)
}
