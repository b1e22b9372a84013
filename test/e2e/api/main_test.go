// This package tests the HTTP and gRPC APIs and the use cases of in-process nodes.
package api_test

import (
	"testing"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

type M = testnode.M

func TestMain(m *testing.M) { testenv.Main(m) }
