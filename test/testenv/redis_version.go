package testenv

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartRedisVersionMock returns the URL of a mock server that responds to INFO with version, and to every other
// command with an error. It simulates Redis versions that are not installed.
func StartRedisVersionMock(t testing.TB, version string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serveRedisInfo(conn, "# Server\r\nredis_version:"+version+"\r\n")
		}
	}()
	return "redis://" + listener.Addr().String() + "?" + RedisTimeouts
}

func serveRedisInfo(conn net.Conn, info string) {
	defer func() { _ = conn.Close() }()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "*") {
			continue
		}
		lines.Scan() // the length of the command name
		lines.Scan()
		if strings.EqualFold(lines.Text(), "info") {
			_, _ = fmt.Fprintf(conn, "$%d\r\n%s\r\n", len(info), info)
		} else {
			_, _ = fmt.Fprint(conn, "-ERR unknown command\r\n")
		}
	}
}
