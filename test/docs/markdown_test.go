package docs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A document is a Markdown file, split into its fenced code blocks and its remaining text.
type document struct {
	blocks []codeBlock
	// prose is the file's text without the code blocks.
	prose string
}

type codeBlock struct {
	language string
	// fileName is the optional second word of the info string.
	fileName string
	// lineNumber is the 1-based line number of the opening fence.
	lineNumber int
	text       string
}

// readDocument parses the Markdown file at path, which is relative to repositoryRoot.
func readDocument(t *testing.T, path string) document {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(repositoryRoot, path))
	require.NoError(t, err)

	var (
		blocks    []codeBlock
		openBlock *codeBlock
		prose     strings.Builder
	)
	for index, line := range strings.Split(string(content), "\n") {
		infoString, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && openBlock == nil:
			language, fileName, _ := strings.Cut(infoString, " ")
			openBlock = &codeBlock{language: language, fileName: fileName, lineNumber: index + 1}
		case isFence:
			blocks = append(blocks, *openBlock)
			openBlock = nil
		case openBlock != nil:
			openBlock.text += line + "\n"
		default:
			prose.WriteString(line + "\n")
		}
	}
	require.Nil(t, openBlock, "%s has an unclosed code block", path)
	return document{blocks: blocks, prose: prose.String()}
}
