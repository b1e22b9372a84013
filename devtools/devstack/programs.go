package devstack

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const minPostgresVersion = 14

// installDirectoryPatterns lists where Debian, Homebrew and others install servers outside the PATH. scripts/need
// reads the same file, because it runs before anything is built.
//
//go:embed install_directories.txt
var installDirectoryPatterns string

var installDirs = strings.Fields(installDirectoryPatterns)

// findInstalledPaths lists the copies of a program: those on the PATH, then those in installDirs, highest version
// number first.
func findInstalledPaths(program string) []string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range installDirs {
		matches, _ := filepath.Glob(pattern)
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	var paths []string
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func findRedis() (string, error) {
	// Symbolic links are not resolved, because Debian's binary selects its mode by its name.
	if paths := findInstalledPaths("redis-server"); len(paths) > 0 {
		return paths[0], nil
	}
	return "", errors.New(`redis-server is not installed: run "sudo apt-get install redis-server" or "brew install redis"`)
}

// findPostgres returns the directory that contains postgres and initdb of the given
// major version, or of any supported one if requiredVersion is 0.
func findPostgres(ctx context.Context, requiredVersion int) (string, error) {
	for _, path := range findInstalledPaths("postgres") {
		path, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		bin := filepath.Dir(path)
		if _, err := exec.LookPath(filepath.Join(bin, "initdb")); err != nil {
			continue
		}
		versionOutput, _ := exec.CommandContext(ctx, path, "--version").Output()
		var major int
		if _, err := fmt.Sscanf(string(versionOutput), "postgres (PostgreSQL) %d", &major); err != nil {
			continue
		}
		if major >= minPostgresVersion && major == cmp.Or(requiredVersion, major) {
			return bin, nil
		}
	}
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case requiredVersion != 0:
		return "", fmt.Errorf(`the data directory needs Postgres %d, which is not installed: run "sudo apt-get install postgresql-%[1]d" or "brew install postgresql@%[1]d"`, requiredVersion)
	}
	return "", fmt.Errorf(`no Postgres server of version %d or newer is installed: run "sudo apt-get install postgresql" or "brew install postgresql@17"`, minPostgresVersion)
}
