package devstack

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	envNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// plainValuePattern is text that a shell assigns unchanged without quotes.
	plainValuePattern = regexp.MustCompile(`^[A-Za-z0-9_.,:/@%+=?-]*$`)
)

func quoteShellValue(value string) string {
	if plainValuePattern.MatchString(value) {
		return value
	}
	return `'` + strings.ReplaceAll(value, `'`, `'\''`) + `'`
}

func unquoteShellValue(text string) string {
	if len(text) < 2 || text[0] != '\'' || text[len(text)-1] != '\'' {
		return text
	}
	return strings.ReplaceAll(text[1:len(text)-1], `'\''`, `'`)
}

// WriteEnv replaces dir/env with sorted NAME=value lines that a shell can source
// and only the owner can read. A reader sees the old file or the new one, never a mix.
func WriteEnv(dir string, vars map[string]string) error {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		switch {
		case !envNamePattern.MatchString(name):
			return fmt.Errorf("%q is not a valid variable name", name)
		case strings.ContainsAny(vars[name], "\n\r\x00"):
			return fmt.Errorf("the value of %s contains a line break or NUL", name)
		}
		text.WriteString(name + "=" + quoteShellValue(vars[name]) + "\n")
	}
	return writePrivateFile(filepath.Join(dir, "env"), []byte(text.String()))
}

// ReadEnv reads dir/env, skipping blank lines and # comments. If the file is
// missing, the error matches fs.ErrNotExist.
func ReadEnv(dir string) (map[string]string, error) {
	path := filepath.Join(dir, "env")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("hongbao dev has not run in %s: %w", dir, err)
	}
	if err != nil {
		return nil, err
	}
	vars := make(map[string]string)
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSuffix(line, "\r")
		if line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		if !ok || !envNamePattern.MatchString(name) {
			// The line may contain a secret, so it is not quoted.
			return nil, fmt.Errorf("%s, line %d: expected NAME=value", path, i+1)
		}
		vars[name] = unquoteShellValue(value)
	}
	return vars, nil
}

// writePrivateFile replaces path atomically with a file of mode 0600.
func writePrivateFile(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
