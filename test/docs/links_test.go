package docs

import (
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	codeSpanPattern       = regexp.MustCompile("`[^`\n]*`")
	inlineLinkPattern     = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	linkDefinitionPattern = regexp.MustCompile(`(?m)^\[[^\]^]+\]: +(\S+)`)
	runbookLinkPattern    = regexp.MustCompile(`(?m)^\s*runbook: *"?([^"\s]+)`)
	headingPattern        = regexp.MustCompile(`(?m)^#{1,6} +(.+)$`)
	// anchorPunctuationPattern matches the characters that GitHub removes from a heading to form its anchor.
	anchorPunctuationPattern = regexp.MustCompile(`[^\p{L}\p{N}_ -]`)
)

func TestLinks_ResolveInMarkdownFiles(t *testing.T) {
	t.Parallel()
	anchorsByPath := indexAnchors(t)
	require.Contains(t, anchorsByPath, "README.md")
	for _, sourcePath := range slices.Sorted(maps.Keys(anchorsByPath)) {
		prose := codeSpanPattern.ReplaceAllString(readDocument(t, sourcePath).prose, "")
		for _, link := range slices.Concat(findSubmatches(inlineLinkPattern, prose), findSubmatches(linkDefinitionPattern, prose)) {
			if err := resolveLink(anchorsByPath, sourcePath, link); err != nil {
				t.Errorf("%s: link %s: %v", sourcePath, link, err)
			}
		}
	}
}

func TestLinks_ResolveInAlertRules(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile(filepath.Join(repositoryRoot, "deploy/alerts.yml"))
	require.NoError(t, err)
	links := findSubmatches(runbookLinkPattern, string(rules))
	require.NotEmpty(t, links)
	anchorsByPath := indexAnchors(t)
	for _, link := range links {
		// Runbook links are relative to the repository root, as the links in README.md are.
		if err := resolveLink(anchorsByPath, "README.md", link); err != nil {
			t.Errorf("deploy/alerts.yml: link %s: %v", link, err)
		}
	}
}

// indexAnchors returns the anchors of every Markdown file, keyed by its path relative to repositoryRoot.
// It skips hidden directories and the directories of build outputs and third-party packages.
func indexAnchors(t *testing.T) map[string][]string {
	t.Helper()
	anchorsByPath := map[string][]string{}
	err := fs.WalkDir(os.DirFS(repositoryRoot), ".", func(entryPath string, entry fs.DirEntry, err error) error {
		if err != nil || entryPath == "." {
			return err
		}
		isExcluded := strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules" || entryPath == "bin" || entryPath == "dist"
		if entry.IsDir() && isExcluded {
			return fs.SkipDir
		}
		if path.Ext(entryPath) == ".md" {
			anchorsByPath[entryPath] = listAnchors(readDocument(t, entryPath))
		}
		return nil
	})
	require.NoError(t, err)
	return anchorsByPath
}

// resolveLink returns an error if link, relative to the file sourcePath, refers to a missing file or
// heading. It does not check absolute URLs.
func resolveLink(anchorsByPath map[string][]string, sourcePath, link string) error {
	target, err := url.Parse(link)
	if err != nil || target.IsAbs() {
		return err
	}
	targetPath := sourcePath
	if target.Path != "" {
		targetPath = path.Join(path.Dir(sourcePath), target.Path)
	}
	if _, err := fs.Stat(os.DirFS(repositoryRoot), targetPath); err != nil {
		return err
	}
	if target.Fragment == "" || path.Ext(targetPath) != ".md" {
		return nil
	}
	if !slices.Contains(anchorsByPath[targetPath], target.Fragment) {
		return fmt.Errorf("%s has no heading with the anchor %q", targetPath, target.Fragment)
	}
	return nil
}

// listAnchors returns the anchors that GitHub generates for the headings of page.
// Repeated headings get the suffixes -1, -2 and so on.
func listAnchors(page document) []string {
	var anchors []string
	for _, heading := range findSubmatches(headingPattern, page.prose) {
		slug := strings.ReplaceAll(anchorPunctuationPattern.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		anchor := slug
		for suffix := 1; slices.Contains(anchors, anchor); suffix++ {
			anchor = fmt.Sprintf("%s-%d", slug, suffix)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}
