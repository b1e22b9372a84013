package sagas

import (
	"testing"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
