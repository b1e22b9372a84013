package faultproxy

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	chunkBytes      = 64 << 10
	maxPatternBytes = 1 << 10
	// replyIdleTimeout is the time without a reply after which the client is assumed to have sent its whole pipeline.
	replyIdleTimeout = 100 * time.Millisecond
)

// A connectionPair is a client's connection and the corresponding connection to the server.
type connectionPair struct {
	proxy            *Proxy
	client, server   *net.TCPConn
	dropReplyTrigger atomic.Pointer[trigger]
}

func (p *Proxy) serveConnection(ctx context.Context, client *net.TCPConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	if !p.waitToForward(ctx) {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.Target())
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	c := &connectionPair{proxy: p, client: client, server: server.(*net.TCPConn)}
	var requests sync.WaitGroup
	requests.Go(func() { c.forwardRequests(ctx) })
	c.forwardReplies(ctx)
	cancel()
	requests.Wait()
}

func (c *connectionPair) forwardRequests(ctx context.Context) {
	defer func() { _ = c.server.CloseWrite() }()
	// The window starts with the end of the previous read, so that a pattern can span two reads.
	window := make([]byte, maxPatternBytes+chunkBytes)
	scannedBytes := 0
	for {
		n, err := c.client.Read(window[scannedBytes : scannedBytes+chunkBytes])
		if !c.proxy.waitToForward(ctx) || err != nil {
			return
		}
		end := scannedBytes + n
		if c.dropReplyTrigger.Load() == nil {
			if t := c.proxy.takeMatchingTrigger(window[:end], scannedBytes); t != nil && t.release != nil {
				scannedBytes = c.stallAtPattern(ctx, t, window[:end], scannedBytes)
			} else {
				c.dropReplyTrigger.Store(t)
			}
		}
		if _, err := c.server.Write(window[scannedBytes:end]); err != nil {
			return
		}
		scannedBytes = copy(window, window[max(0, end-maxPatternBytes):end])
	}
}

// stallAtPattern forwards the bytes before t.pattern, waits for t.release, and returns how many bytes of window
// have been forwarded.
func (c *connectionPair) stallAtPattern(ctx context.Context, t *trigger, window []byte, forwardedBytes int) int {
	searchStart := max(0, forwardedBytes-len(t.pattern)+1)
	stallOffset := max(forwardedBytes, searchStart+bytes.Index(window[searchStart:], t.pattern))
	_, _ = c.server.Write(window[forwardedBytes:stallOffset]) // the caller's next write reports a failure
	close(t.fired)
	select {
	case <-t.release:
	case <-ctx.Done():
	}
	return stallOffset
}

func (c *connectionPair) forwardReplies(ctx context.Context) {
	buf := make([]byte, chunkBytes)
	for {
		n, err := c.server.Read(buf)
		if t := c.dropReplyTrigger.Load(); t != nil {
			c.drainReplies(buf)
			close(t.fired)
			return
		}
		if !c.proxy.waitToForward(ctx) || err != nil {
			return
		}
		if _, err := c.client.Write(buf[:n]); err != nil {
			return
		}
	}
}

// drainReplies discards replies until the server has processed all of its input. The first reply does not prove
// that, since it may belong to an earlier request in a pipeline. The server's close after the end of its input
// does.
func (c *connectionPair) drainReplies(buf []byte) {
	for err := error(nil); err == nil; {
		_ = c.server.SetReadDeadline(time.Now().Add(replyIdleTimeout))
		_, err = c.server.Read(buf)
	}
	_ = c.server.SetReadDeadline(time.Time{})
	_ = c.server.CloseWrite()
	_, _ = io.Copy(io.Discard, c.server)
}
