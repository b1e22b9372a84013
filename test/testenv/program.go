package testenv

import (
	"context"
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// This port range is below that of package devstack, and below the kernel's ephemeral port range.
const firstPort, portCount = 10000, 2000

// ReservePorts returns count different free loopback TCP ports. No other test can reserve them until this test ends.
func ReservePorts(t testing.TB, count int) []string {
	t.Helper()
	ports := make([]string, count)
	for i := range ports {
		WaitUntil(t, "a free port", func() bool {
			ports[i] = strconv.Itoa(firstPort + rand.IntN(portCount))
			return tryReservePort(t, "127.0.0.1:"+ports[i])
		})
	}
	return ports
}

// tryReservePort binds the UDP port with the same number, as a lock that is shared by all test binaries.
func tryReservePort(t testing.TB, address string) bool {
	var config net.ListenConfig
	udpLock, err := config.ListenPacket(t.Context(), "udp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = udpLock.Close() })
	l, err := config.Listen(t.Context(), "tcp", address)
	return err == nil && l.Close() == nil
}

// StartProgram runs an installed server in its own working directory until kill is called or the test ends. It
// does not wait for the server to be ready. Unlike the other servers of this package, the process keeps running if
// the test binary is killed.
func StartProgram(t testing.TB, name string, args ...string) (kill func()) {
	t.Helper()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), name, args...) //nolint:gosec // tests name the program
	cmd.Dir = t.TempDir()
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(kill)
	return kill
}
