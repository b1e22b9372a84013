// This package tests the commands of the real binary, and the audit of a ledger with every event type.
package cli_test

import (
	"testing"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The documented exit codes.
const (
	exitFailed = 1
	exitUsage  = 2
)
