// Package yamlfile parses the YAML that operators write. It ignores no part of a file, and explains the common
// copy-and-paste errors that the YAML library reports without their cause.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// Parse returns the top node of the one document in text, or nil if there is none.
func Parse(text []byte) (*yaml.Node, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	switch err := decoder.Decode(&document); {
	case errors.Is(err, io.EOF):
		return nil, nil
	case err != nil:
		return nil, addPasteErrorHint(err, text)
	case !errors.Is(decoder.Decode(&second), io.EOF):
		return nil, errors.New("the file must be one YAML document, with no second ---")
	case document.Content[0].Tag == "!!null":
		return nil, nil
	}
	return document.Content[0], nil
}

var pasteErrors = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^ *\t+[^\s#]`), "is indented with a tab: use spaces"},
	{regexp.MustCompile(`(?m)^[^#\n]*[\x{a0}\x{3000}]`), "has a no-break or full-width space: use a plain one"},
	{regexp.MustCompile(`(?m)^[^#:\n]*：`), "has a full-width colon: use a plain one and a space"},
}

func addPasteErrorHint(err error, text []byte) error {
	for _, pasteError := range pasteErrors {
		if match := pasteError.pattern.FindIndex(text); match != nil {
			return fmt.Errorf("%w (line %d %s)", err, 1+bytes.Count(text[:match[0]], []byte("\n")), pasteError.hint)
		}
	}
	return err
}
