package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"time"
)

// The start positions of a stream. The ID of an update is also valid, and starts the stream after that update.
const (
	FromNow   = ""
	FromStart = "0"
)

// A PacketUpdate is an event of a packet, with the resulting progress.
type PacketUpdate struct {
	ID string `json:"id"`
	// Type is "share.claimed", "claim.paid" or "claim.reversed", which have a Claim, or
	// "packet.closed" or "packet.finished", which have a Status.
	Type   string       `json:"type"`
	At     time.Time    `json:"at"`
	Claim  *Claim       `json:"claim"`
	Status PacketStatus `json:"status"`
	Progress
}

// An AccountUpdate is an event of an account. If it has a Currency, it has the resulting balances.
type AccountUpdate struct {
	Activity
	Available int64 `json:"available"`
	Coupons   int64 `json:"coupons"`
}

// WatchPacket follows a packet to its end. It returns once the stream is open.
func (c *Client) WatchPacket(ctx context.Context, packetID, after string) (*Stream[PacketUpdate], error) {
	return openStream[PacketUpdate](ctx, c, formatPath("/v1/packets/%s/events", packetID), after)
}

// WatchAccount follows a user's account until ctx ends. It returns once the stream is open.
func (c *Client) WatchAccount(ctx context.Context, userID, after string) (*Stream[AccountUpdate], error) {
	return openStream[AccountUpdate](ctx, c, formatPath("/v1/accounts/%s/events", userID), after)
}

// A Stream delivers every update once and in order. When its connection breaks, it resumes on any node. It is not
// safe for concurrent use; to stop it from another goroutine, cancel its context.
type Stream[T any] struct {
	client   *Client
	ctx      context.Context
	request  request
	isClosed bool

	lines      *bufio.Scanner
	idleTimer  *time.Timer // cancels the connection's context
	disconnect func()
}

func openStream[T any](ctx context.Context, c *Client, path, after string) (*Stream[T], error) {
	s := &Stream[T]{client: c, ctx: ctx, request: request{method: http.MethodGet, path: path, isReadOnly: true, lastEventID: after}}
	if err := s.connect(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Stream[T]) connect() error {
	return s.client.retry(s.ctx, &s.request, func(n *node) error {
		ctx, cancel := context.WithCancel(s.ctx)
		s.idleTimer = time.AfterFunc(s.client.config.AttemptTimeout, cancel)
		s.disconnect = func() { s.idleTimer.Stop(); cancel() }    // Cancelling also closes the body.
		response, err := s.client.sendRequest(ctx, n, &s.request) //nolint:bodyclose // disconnect closes it
		if err != nil {
			s.disconnect()
			return err
		}
		if response.StatusCode == http.StatusNoContent {
			s.Close()
			return nil
		}
		s.lines = bufio.NewScanner(response.Body)
		first, ok := s.readMessage(s.client.config.AttemptTimeout)
		if !ok || first.name != "ready" {
			s.disconnect()
			return newNoResponseError(errors.New("the stream did not start"))
		}
		s.request.lastEventID = first.id
		return nil
	})
}

type streamMessage struct {
	id, name string
	data     []byte
}

// readMessage returns the next message, unless the connection ends before the blank line that completes it.
// idleTimeout applies only to the time spent here, not to the time that the caller takes to process an update.
func (s *Stream[T]) readMessage(idleTimeout time.Duration) (m streamMessage, ok bool) {
	defer s.idleTimer.Stop()
	for s.idleTimer.Reset(idleTimeout); s.lines.Scan(); s.idleTimer.Reset(idleTimeout) {
		if len(s.lines.Bytes()) == 0 && m.data != nil {
			return m, true
		}
		switch field, value, _ := bytes.Cut(s.lines.Bytes(), []byte(": ")); string(field) {
		case "id":
			m.id = string(value)
		case "event":
			m.name = string(value)
		case "data":
			m.data = bytes.Clone(value)
		}
	}
	return m, false
}

// All yields the updates, and closes the stream when the loop ends. An error is the last thing it
// yields; watch again after LastEventID to resume.
func (s *Stream[T]) All() iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer s.Close()
		for !s.isClosed {
			var update T
			m, ok := s.readMessage(s.client.config.StreamSilence)
			if !ok {
				s.disconnect()
				sleepContext(s.ctx, rand.N(250*time.Millisecond)) // This is jitter, because a stopping node closes all its streams together.
				if err := s.connect(); err != nil {
					yield(update, err)
					return
				}
				continue
			}
			if err := json.Unmarshal(m.data, &update); err != nil {
				yield(update, fmt.Errorf("hongbao: event %s: %w", m.id, err))
				return
			}
			s.request.lastEventID = m.id
			s.isClosed = m.name == "packet.finished"
			if !yield(update, nil) {
				return
			}
		}
	}
}

// LastEventID returns the position after which the stream would resume.
func (s *Stream[T]) LastEventID() string { return s.request.lastEventID }

// Close ends the stream. It is idempotent.
func (s *Stream[T]) Close() {
	s.isClosed = true
	s.disconnect()
}
