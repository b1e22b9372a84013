// Package docs tests the Markdown documentation: its shell examples run, and its links resolve.
//
// The info string of a fenced code block determines how a tested page uses the block:
//
//	bash         The block runs. A comment that contains "status":NNN declares an expected HTTP error.
//	console      The lines that start with "$ " run. The other lines are treated as comments.
//	sh           The block does not run. A "hongbao dev" line supplies the flags of the page's server.
//	python NAME  The block is saved as the file NAME in the working directory.
package docs

import (
	"testing"

	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const repositoryRoot = "../.."

func TestMain(m *testing.M) { testenv.Main(m) }
