package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

// sendAndClaim runs the dev command of an installed program, and sends and claims a packet. It returns the data
// directory, which is outside the checkout.
func sendAndClaim(t *testing.T, program string) (dataDirectory string) {
	t.Helper()
	dataDirectory = t.TempDir()
	n := testnode.SpawnProgram(t, program, []string{"HONGBAO_API_KEY=" + testnode.AdminKey}, append([]string{"dev", "--data", dataDirectory}, testnode.EphemeralPortFlags...)...).WaitUntilReady()
	n.RequireStatus(201, n.ClaimShare(n.SendPacket("alice", "lucky", 888, 1), "bob"))
	n.WaitForBalance("bob", 888)
	return dataDirectory
}

func TestInstall_FromReleaseFiles(t *testing.T) {
	t.Parallel()
	dist := filepath.Join(t.TempDir(), "release files")
	home := t.TempDir()
	runProgram(t, "", "env", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "VERSION=v1.2.0-rc1", "LEVEL=1", "DIST="+dist, "PREBUILT="+testenv.GetBinaryPath(t), "scripts/dist")
	verifyChecksum := func(name string) string {
		path := filepath.Join(dist, name)
		require.Contains(t, readFile(t, dist+"/SHA256SUMS"), fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(readFile(t, path))), name))
		return path
	}

	name := "hongbao_1.2.0-rc1_" + runtime.GOOS + "_" + runtime.GOARCH
	runProgram(t, "", "tar", "-xzf", verifyChecksum(name+".tar.gz"), "-C", home)
	program := filepath.Join(home, name, "hongbao")
	require.Contains(t, runProgram(t, "", "bash", "-c", `. "$0" && complete -p hongbao`, filepath.Join(home, name, "completions/hongbao.bash")), "__start_hongbao")
	dataDirectory := sendAndClaim(t, program)
	table := testnode.SpawnProgram(t, program, nil, "bench", "--data", dataDirectory, "--duration", "100ms", "--rate", "50").RequireExitCode(0)
	require.Regexp(t, `\npayouts +5 `, table, "dev accepts the benchmark's currency without any settings")

	if runtime.GOOS == "linux" {
		checkDebianPackage(t, verifyChecksum("hongbao_1.2.0-rc1_"+runtime.GOARCH+".deb"))
	}
}

func checkDebianPackage(t *testing.T, deb string) {
	root := filepath.Join(t.TempDir(), "root")
	runProgram(t, "", "dpkg-deb", "--raw-extract", deb, root)
	require.Contains(t, readFile(t, root+"/DEBIAN/control"), "Version: 1.2.0~rc1\nArchitecture: "+runtime.GOARCH+"\n")
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		runProgram(t, "", "sh", "-n", root+"/DEBIAN/"+script)
	}
	configDirectoryInfo, err := os.Stat(root + "/etc/hongbao")
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o750), configDirectoryInfo.Mode().Perm())

	// The config as installed fails the unit's condition, which systemd does not retry. Every failure of
	// the node itself restarts it, including a panic, which has the exit status of a usage error.
	unit := readFile(t, root+"/lib/systemd/system/hongbao.service")
	require.FileExists(t, root+findFirstMatch(t, `Documentation=file://(.*)`, unit))
	require.Contains(t, findFirstMatch(t, `ExecStart=(.*)`, unit), strings.TrimSpace(readFile(t, root+"/DEBIAN/conffiles")))
	command := strings.Fields(findFirstMatch(t, `ExecCondition=(.*)`, unit))
	for i, argument := range command {
		if filepath.IsAbs(argument) {
			command[i] = root + argument
		}
	}
	p := testnode.SpawnProgram(t, command[0], nil, command[1:]...).Wait()
	require.Contains(t, p.Stderr.String(), "set --postgres-url")
	require.Equal(t, 2, p.ExitCode)
	require.Equal(t, findFirstMatch(t, `ExecStart=(.*)`, unit)+" --validate-only", findFirstMatch(t, `ExecCondition=(.*)`, unit))
	require.Equal(t, "on-failure", findFirstMatch(t, `^Restart=(.*)`, unit))
	require.NotRegexp(t, `RestartPreventExitStatus|SuccessExitStatus`, unit)
}

func TestInstall_FromClone(t *testing.T) {
	t.Parallel()
	// The origin repository receives the working tree as git would commit it, so the test also covers uncommitted
	// edits and ignore rules.
	origin, clone, bin := t.TempDir(), t.TempDir(), t.TempDir()
	git := func(args ...string) {
		runProgram(t, "", append([]string{"env", "-i", "PATH=" + os.Getenv("PATH"), "git", "-c", "user.name=test", "-c", "user.email=test@localhost"}, args...)...)
	}
	git("init", "--bare", origin)
	git("--git-dir", origin, "--work-tree", ".", "add", "--all")
	git("--git-dir", origin, "--work-tree", ".", "commit", "-m", "All")
	git("clone", "file://"+origin, clone)

	// GOFLAGS is inherited from the test, so the dependencies come from the build cache. If it has -trimpath, all
	// packages do.
	runProgram(t, "", "env", "GOBIN="+bin, "go", "-C", clone, "install", "-buildvcs=true", "./cmd/hongbao")

	program := filepath.Join(bin, "hongbao")
	commit := runProgram(t, "", "git", "-C", clone, "rev-parse", "HEAD")
	require.Contains(t, runProgram(t, "", program, "version"), commit[:12]+" (schema")
	require.NoError(t, os.RemoveAll(clone))
	sendAndClaim(t, program)
}
