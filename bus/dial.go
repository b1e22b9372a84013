package bus

import (
	"context"
	"net"
	"time"
)

const (
	dialTimeout = 2 * time.Second
	// closeGracePeriod is how long a connection outlives its context, which is enough to leave the consumer group.
	closeGracePeriod = time.Second
)

// withContext returns settings whose connections close when ctx ends. sarama accepts no context, and would spend
// minutes on timeouts and retries against an unresponsive broker.
func (k Kafka) withContext(ctx context.Context) Kafka {
	k.dial = func(network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		stopAfterFunc := context.AfterFunc(ctx, func() { time.AfterFunc(closeGracePeriod, func() { _ = conn.Close() }) })
		return &contextConn{conn, stopAfterFunc}, nil
	}
	return k
}

type dialFunc func(network, address string) (net.Conn, error)

func (d dialFunc) Dial(network, address string) (net.Conn, error) { return d(network, address) }

type contextConn struct {
	net.Conn
	stopAfterFunc func() bool
}

func (c *contextConn) Close() error {
	c.stopAfterFunc()
	return c.Conn.Close()
}
