package docs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const (
	// documentedGRPCAddress is replaced with a free loopback address in the flags and the examples.
	documentedGRPCAddress = "127.0.0.1:8082"

	// scriptPrelude stops bash at the first failed command. It also saves the headers of every curl
	// response, because curl exits with code 0 after an HTTP error and an example may discard the body.
	scriptPrelude = `set -eo pipefail
curl() { command curl --dump-header "$(mktemp "$header_directory/$block_line_number.XXXXXX")" "$@"; }
`
)

var (
	examplePagePatterns = []string{"README.md", "docs/integrating/*.md", "docs/finance/*.md", "docs/reference/events.md", storagePagePath}

	devCommandPattern    = regexp.MustCompile(`(?m)^hongbao dev (.+)$`)
	expectedErrorPattern = regexp.MustCompile(`(?m)^#.*"status":([45]\d\d)`)
	actualErrorPattern   = regexp.MustCompile(`(?m)^HTTP/\S+ ([45]\d\d)`)
)

func TestExamples_RunAgainstDevServer(t *testing.T) {
	t.Parallel()
	for _, pattern := range examplePagePatterns {
		paths, err := fs.Glob(os.DirFS(repositoryRoot), pattern)
		require.NoError(t, err)
		require.NotEmpty(t, paths, "no page matches %s", pattern)
		for _, path := range paths {
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				runPage(t, path)
			})
		}
	}
}

// runPage runs the examples of the page at path in one bash process, against a new ledger.
func runPage(t *testing.T, path string) {
	page := readDocument(t, path)
	examples := listExamples(page)
	require.NotEmpty(t, examples, "%s has no runnable bash or console block", path)

	workingDirectory := createWorkingDirectory(t, page)
	addresses := strings.NewReplacer(documentedGRPCAddress, "127.0.0.1:"+testenv.ReservePorts(t, 1)[0])
	startDevServer(t, workingDirectory, strings.Fields(addresses.Replace(findDevFlags(page))))

	headerDirectory := t.TempDir()
	script := scriptPrelude + "header_directory=$1\n"
	for _, example := range examples {
		script += fmt.Sprintf("block_line_number=%[2]d\nprintf '\\n=== %[1]s:%[2]d\\n'\n%[3]s", path, example.lineNumber, example.text)
	}
	output, err := runBash(t, workingDirectory, addresses.Replace(script), headerDirectory)
	t.Log(output)
	require.NoError(t, err, "a command failed in the last block of the output")

	for _, example := range examples {
		require.ElementsMatch(t,
			findSubmatches(expectedErrorPattern, example.text),
			findSubmatches(actualErrorPattern, readResponseHeaders(t, headerDirectory, example)),
			"%s:%d: the documented HTTP errors (list A) differ from the actual errors (list B)", path, example.lineNumber)
	}
}

// listExamples returns the runnable blocks of page, with console blocks converted to bash.
func listExamples(page document) []codeBlock {
	var examples []codeBlock
	for _, block := range page.blocks {
		switch block.language {
		case "bash":
			examples = append(examples, block)
		case "console":
			block.text = convertTranscript(block.text)
			examples = append(examples, block)
		}
	}
	return examples
}

// convertTranscript removes the prompt from each command in transcript, and comments out the output lines.
func convertTranscript(transcript string) string {
	var script strings.Builder
	for line := range strings.Lines(transcript) {
		command, hasPrompt := strings.CutPrefix(line, "$ ")
		if !hasPrompt {
			script.WriteString("# ")
		}
		script.WriteString(command)
	}
	return script.String()
}

// findDevFlags returns the flags of the first "hongbao dev" command in an sh block of page, or "".
func findDevFlags(page document) string {
	for _, block := range page.blocks {
		match := devCommandPattern.FindStringSubmatch(block.text)
		if block.language == "sh" && match != nil {
			flags, _, _ := strings.Cut(match[1], " #")
			return flags
		}
	}
	return ""
}

// startDevServer runs "hongbao dev" on free loopback ports, with its data in workingDirectory/.data.
func startDevServer(t *testing.T, workingDirectory string, flags []string) {
	t.Helper()
	args := slices.Concat([]string{"dev"}, flags, []string{"--data", filepath.Join(workingDirectory, ".data")}, testnode.EphemeralPortFlags)
	server := testnode.SpawnBinary(t, nil, args...)
	baseURL := server.WaitUntilReady().BaseURL
	// The node logs its address before dev writes that address to .data/env. The banner follows the write.
	testenv.WaitUntil(t, "the startup banner", func() bool { return strings.Contains(server.Stdout.String(), baseURL) })
}

// runBash runs script with the binary under test on PATH, and returns the combined output.
func runBash(t *testing.T, workingDirectory, script string, args ...string) (string, error) {
	t.Helper()
	binaryDirectory := t.TempDir()
	require.NoError(t, os.Symlink(testenv.GetBinaryPath(t), filepath.Join(binaryDirectory, "hongbao")))

	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", slices.Concat([]string{"-c", script, "bash"}, args)...)
	cmd.Dir = workingDirectory
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "HONGBAO_") })
	cmd.Env = append(cmd.Env, "PATH="+binaryDirectory+":"+os.Getenv("PATH"), "no_proxy=127.0.0.1")
	// A timeout kills the process group, because a blocked child would keep the output pipe open.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// readResponseHeaders returns the concatenated headers of all responses that curl received in example.
func readResponseHeaders(t *testing.T, headerDirectory string, example codeBlock) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(headerDirectory, fmt.Sprintf("%d.*", example.lineNumber)))
	require.NoError(t, err)
	var headers strings.Builder
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		headers.Write(content)
	}
	return headers.String()
}

// findSubmatches returns the first capture group of every match of pattern in text.
func findSubmatches(pattern *regexp.Regexp, text string) []string {
	var submatches []string
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		submatches = append(submatches, match[1])
	}
	return submatches
}
