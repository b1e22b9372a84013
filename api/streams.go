package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/queries"
)

// DefaultHeartbeat is shorter than the idle timeout of common proxies.
const DefaultHeartbeat = 15 * time.Second

// closeGracePeriod is how long a stream that is ending may take to write its last bytes.
const closeGracePeriod = time.Second

// lastEventID prefers the header, because a browser that reconnects sends it with the original URL.
func (x *exchange) lastEventID() string {
	return cmp.Or(x.getHeader("Last-Event-Id"), x.query.Get("after"))
}

// writeEventStream takes the return values of a subscription use case.
func (s *Server) writeEventStream(x *exchange, subscription *queries.Subscription, err error) error {
	switch {
	case err != nil:
		return err
	case subscription == nil:
		x.gin.Status(http.StatusNoContent) // stops an EventSource from reconnecting
	default:
		s.streamEvents(x, subscription)
	}
	return nil
}

var heartbeatText = []byte(": heartbeat\n\n")

// streamEvents writes until the client disconnects, stalls or fails authentication, or the node stops.
func (s *Server) streamEvents(x *exchange, subscription *queries.Subscription) {
	defer subscription.Close()
	writer := &eventWriter{response: x.gin.Writer, controller: http.NewResponseController(x.gin.Writer), writeTimeout: max(s.heartbeatInterval, closeGracePeriod)}
	defer context.AfterFunc(subscription.Ended, writer.close)()
	defer writer.close()

	header := x.gin.Writer.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Accel-Buffering", "no") // otherwise nginx buffers the messages
	_ = writer.controller.SetReadDeadline(time.Time{})
	heartbeat := time.NewTicker(s.heartbeatInterval)
	defer heartbeat.Stop()

	for isOpen := writer.writeText(fmt.Appendf(nil, "retry: 1000\nid: %d\nevent: ready\ndata: {}\n\n", subscription.From)); isOpen; {
		select {
		case chunk := <-subscription.Chunks:
			isOpen = writer.writeText(chunk.Text) && !chunk.Last
			subscription.Sent()
		case <-heartbeat.C:
			// A revoked key or an expired token must not keep its stream open.
			_, err := s.app.Authenticate(x.call.Authorization)
			isOpen = err == nil && writer.writeText(heartbeatText)
		case <-subscription.Ended.Done():
			return
		}
	}
}

// An eventWriter gives each write its own deadline, which replaces the server's deadline for the whole response.
type eventWriter struct {
	response     http.ResponseWriter
	controller   *http.ResponseController
	writeTimeout time.Duration

	mu       sync.Mutex
	isClosed bool
}

func (w *eventWriter) writeText(text []byte) bool {
	w.mu.Lock()
	isOpen := !w.isClosed && w.controller.SetWriteDeadline(time.Now().Add(w.writeTimeout)) == nil
	w.mu.Unlock()
	if !isOpen {
		return false
	}
	_, err := w.response.Write(text)
	return err == nil && w.controller.Flush() == nil
}

// close also interrupts a blocked write. Only its first call accesses the connection, which
// may belong to another request once the handler has returned.
func (w *eventWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isClosed {
		w.isClosed = true
		_ = w.controller.SetWriteDeadline(time.Now().Add(closeGracePeriod))
	}
}
