// Package faultproxy is a loopback TCP proxy that injects network faults, for tests and the chaos run. It never
// changes or reorders bytes: it only delays them or closes their connection.
package faultproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"
)

// SegmentPattern matches the request that commits an append, and every other insert of segments. It is the magic
// number of a zstd frame, which is in a parameter, and therefore not in the preparation of the statement.
const SegmentPattern = "\x28\xb5\x2f\xfd"

// Proxy forwards connections to one server. It is safe for concurrent use.
type Proxy struct {
	listener   net.Listener
	goroutines sync.WaitGroup

	mu                sync.Mutex
	target            string
	connectionsCtx    context.Context // canceled to close every current connection
	cancelConnections context.CancelFunc
	isRefusing        bool
	isClosed          bool
	delay             time.Duration
	trafficResumed    chan struct{} // nil unless DropTraffic is in effect
	triggers          []trigger
	stallReleases     []chan struct{}
}

// A trigger injects a fault into the next request that contains pattern.
type trigger struct {
	pattern []byte
	fired   chan struct{}
	release chan struct{} // set only by StallConnection
}

// Start listens on a free loopback port and forwards to target, a loopback
// ip:port.
func Start(target string) (*Proxy, error) {
	if err := validateTarget(target); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target}
	p.connectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
	p.goroutines.Go(p.acceptConnections)
	return p, nil
}

func validateTarget(target string) error {
	if addr, err := netip.ParseAddrPort(target); err != nil || !addr.Addr().IsLoopback() {
		return fmt.Errorf("the proxy's target must be a loopback ip:port, not %q", target)
	}
	return nil
}

// StartURL starts a proxy for the server in a URL, and returns the same URL
// through the proxy. It removes the timeout parameters with which tests tolerate a
// loaded machine, so that the product's default timeouts apply to a fault.
func StartURL(server string) (*Proxy, string, error) {
	u, err := url.Parse(server)
	if err != nil {
		return nil, "", errors.New("the proxy's target is not a URL") // err would show the password
	}
	p, err := Start(u.Host)
	if err != nil {
		return nil, "", err
	}
	query := u.Query()
	for _, name := range []string{"connect_timeout", "dial_timeout", "read_timeout"} {
		query.Del(name)
	}
	u.Host = p.Addr()
	u.RawQuery = query.Encode()
	return p, u.String(), nil
}

// Addr is the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetTarget forwards new connections to target, a loopback ip:port. As after a
// change of a DNS record, established connections keep their server.
func (p *Proxy) SetTarget(target string) error {
	if err := validateTarget(target); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	return nil
}

// Target is the ip:port to which new connections are forwarded.
func (p *Proxy) Target() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.target
}

// CloseConnections closes every current connection. New ones are not affected.
func (p *Proxy) CloseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancelConnections()
	p.connectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
}

// RefuseConnections resets new connections until ClearFaults. Followed by CloseConnections, it simulates a server
// that is down.
func (p *Proxy) RefuseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isRefusing = true
}

// DropTraffic forwards nothing, not even a close, until ClearFaults. The data sent in the meantime is then
// delivered late, as after a network partition. Calling CloseConnections first discards that data.
func (p *Proxy) DropTraffic() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trafficResumed == nil {
		p.trafficResumed = make(chan struct{})
	}
}

// SetDelay delays each read of up to 64 KiB by d, in both directions, until ClearFaults.
func (p *Proxy) SetDelay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// DropReply forwards the next request that contains pattern, discards the reply and closes that connection. The
// returned channel closes once the server has processed the request. The match is on exact bytes: pgx sends
// "commit" in lower case, and sends the text of a prepared statement only when it prepares it.
func (p *Proxy) DropReply(pattern []byte) <-chan struct{} { return p.addTrigger(pattern, nil) }

// StallConnection forwards the next request that contains pattern only up to the start of pattern, as when the
// client's host fails during a write. The remaining bytes, and a close, wait for ClearFaults. Other connections
// are not affected. The returned channel closes once the connection is stalled.
func (p *Proxy) StallConnection(pattern []byte) <-chan struct{} {
	return p.addTrigger(pattern, make(chan struct{}))
}

func (p *Proxy) addTrigger(pattern []byte, release chan struct{}) <-chan struct{} {
	if len(pattern) == 0 || len(pattern) > maxPatternBytes {
		panic(fmt.Sprintf("faultproxy: pattern must have 1 to %d bytes, got %d", maxPatternBytes, len(pattern)))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t := trigger{bytes.Clone(pattern), make(chan struct{}), release}
	p.triggers = append(p.triggers, t)
	if release != nil {
		p.stallReleases = append(p.stallReleases, release)
	}
	return t.fired
}

// ClearFaults ends RefuseConnections, DropTraffic, SetDelay and StallConnection, and removes unmatched DropReply
// triggers.
func (p *Proxy) ClearFaults() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trafficResumed != nil {
		close(p.trafficResumed)
	}
	for _, release := range p.stallReleases {
		close(release)
	}
	p.isRefusing, p.delay, p.trafficResumed, p.triggers, p.stallReleases = false, 0, nil, nil, nil
}

// Close closes all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() error {
	p.mu.Lock()
	wasClosed := p.isClosed
	p.isClosed = true
	p.cancelConnections()
	p.mu.Unlock()
	if wasClosed {
		return nil
	}
	err := p.listener.Close()
	p.goroutines.Wait()
	return err
}

func (p *Proxy) acceptConnections() {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		client := conn.(*net.TCPConn)
		p.mu.Lock()
		ctx, shouldRefuse := p.connectionsCtx, p.isRefusing || p.isClosed
		p.mu.Unlock()
		if shouldRefuse {
			_ = client.SetLinger(0)
			_ = client.Close()
			continue
		}
		p.goroutines.Go(func() { p.serveConnection(ctx, client) })
	}
}

// waitToForward blocks as SetDelay and DropTraffic require, and reports whether the connection is still open.
func (p *Proxy) waitToForward(ctx context.Context) bool {
	p.mu.Lock()
	delay, trafficResumed := p.delay, p.trafficResumed
	p.mu.Unlock()
	if trafficResumed != nil {
		select {
		case <-trafficResumed:
		case <-ctx.Done():
		}
	} else if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// takeMatchingTrigger removes and returns the first trigger whose pattern ends in window[scannedBytes:], or nil.
func (p *Proxy) takeMatchingTrigger(window []byte, scannedBytes int) *trigger {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, t := range p.triggers {
		if bytes.Contains(window[max(0, scannedBytes-len(t.pattern)+1):], t.pattern) {
			p.triggers = slices.Delete(p.triggers, i, i+1)
			return &t
		}
	}
	return nil
}
