// Package upgrade_test checks that the current build opens the data of release f363372. It drives
// only the hongbao binary, through its CLI and HTTP API, so it does not depend on the storage layout.
//
// The fixtures in testdata were written by that release and hold only invented data. Do not
// regenerate them to make a failure disappear. To add to their scenario, build the release and run
//
//	go test ./test/upgrade -released-binary /absolute/path/to/hongbao
//
// This needs pg_dump on the PATH. It rewrites the fixtures and then runs the tests on them.
package upgrade_test

import (
	"flag"
	"testing"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

var releasedBinary = flag.String("released-binary", "", "regenerate the fixtures with the hongbao binary at this absolute `path`")

func TestMain(m *testing.M) { testenv.Main(m) }
