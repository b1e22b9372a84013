package api

import (
	"context"
	"crypto/tls"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxUnsentBytes bounds what the kernel queues for a client that has stopped reading. Without it
// the send buffer of each stalled stream or page grows to several megabytes.
const maxUnsentBytes = 64 << 10

// limitSendQueue is an http.Server.ConnContext. It sets TCP_NOTSENT_LOWAT, which unlike SO_SNDBUF
// does not count bytes in transit, and so does not limit throughput on a link with high latency.
func limitSendQueue(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return ctx
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return ctx
	}
	// After an error the connection keeps the kernel's default.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes)
	})
	return ctx
}
