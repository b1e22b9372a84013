package devstack

import (
	"bufio"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxRequestBytes is Apache Kafka's own default.
const maxRequestBytes = 100 << 20

// requirePassword validates credentials before kfake does, because kfake accepts any unknown user with an empty
// password.
func requirePassword(cluster *kfake.Cluster, password string) {
	credentials := "\x00" + username + "\x00" + password
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		login := req.(*kmsg.SASLAuthenticateRequest)
		for _, authorizationID := range []string{"", username} {
			if subtle.ConstantTimeCompare(login.SASLAuthBytes, []byte(authorizationID+credentials)) == 1 {
				return nil, nil, false
			}
		}
		rejection := login.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		rejection.ErrorCode = kerr.SaslAuthenticationFailed.Code
		rejection.ErrorMessage = kmsg.StringPtr("wrong user name or password")
		return rejection, nil, true
	})
}

// A gatedListener accepts no connection until requirePassword is installed.
type gatedListener struct {
	net.Listener
	authReady <-chan struct{}
}

func (l gatedListener) Accept() (net.Conn, error) {
	<-l.authReady
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &framedConn{Conn: conn, reader: bufio.NewReader(conn)}, nil
}

// framedConn closes a connection that does not use the Kafka protocol. kfake allocates any length that it reads,
// and panics on an unknown request type, before authentication. A client that connected to the wrong port would
// otherwise crash the whole process.
type framedConn struct {
	net.Conn
	reader         *bufio.Reader
	remainingBytes int // bytes of the current request not yet read

	apiVersionsRequests sync.Map // correlation id to request version, until the response is written
}

func (c *framedConn) Read(p []byte) (int, error) {
	if c.remainingBytes == 0 {
		head, err := c.reader.Peek(6)
		if err != nil {
			return 0, err
		}
		const headerBytes = 10 // type, version, correlation id, length of the client id
		size, key := binary.BigEndian.Uint32(head), int16(binary.BigEndian.Uint16(head[4:]))
		if size < headerBytes || size > maxRequestBytes || kmsg.RequestForKey(key) == nil {
			return 0, errors.New("not a Kafka request")
		}
		c.remainingBytes = 4 + int(size)
		if key == kmsg.ApiVersions.Int16() {
			head, err = c.reader.Peek(4 + headerBytes)
			if err != nil {
				return 0, err
			}
			c.apiVersionsRequests.Store(binary.BigEndian.Uint32(head[8:]), int16(binary.BigEndian.Uint16(head[6:])))
		}
	}
	n, err := c.reader.Read(p[:min(len(p), c.remainingBytes)])
	c.remainingBytes -= n
	return n, err
}
