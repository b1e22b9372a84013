package api

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"sync"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	maxBodyBytes = 1 << 20
	// maxElements is the maximum entry count of any array or object in a valid request.
	maxElements = max(app.MaxBatchSize, domain.MaxRecipients)
)

// smallBufferPool is separate from bufferPool, so that a stalled small body, which has no reservation,
// cannot hold a large buffer.
var smallBufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

var errBodyTooLarge = domain.ErrTooLarge.WithDetailf("the body is larger than %d MiB", maxBodyBytes>>20)

// decodeBody reads the body into request. Nothing is rounded, repaired or ignored.
func (x *exchange) decodeBody(request any) error {
	length := x.gin.Request.ContentLength
	if length > maxBodyBytes {
		return errBodyTooLarge
	}
	// A body of unknown length is assumed to be small until it exceeds inflight.ExemptBytes.
	if err := x.reserveBody(int(length)); err != nil {
		return err
	}
	head := smallBufferPool.Get().(*bytes.Buffer)
	defer smallBufferPool.Put(head)
	head.Reset()
	body := head
	_, err := head.ReadFrom(io.LimitReader(x.gin.Request.Body, inflight.ExemptBytes+1))
	if err == nil && head.Len() > inflight.ExemptBytes {
		if length <= 0 {
			length = maxBodyBytes
		}
		if err := x.reserveBody(int(length)); err != nil {
			return err
		}
		body = bufferPool.Get().(*bytes.Buffer)
		defer releaseBuffer(body)
		body.Grow(int(length) + bytes.MinRead + 1)
		_, err = body.ReadFrom(io.LimitReader(io.MultiReader(head, x.gin.Request.Body), maxBodyBytes+1))
	}
	x.call.BodyBytes = body.Len()
	switch {
	case err != nil:
		return domain.ErrInvalid.WithDetailf("the request body was truncated")
	case x.call.BodyBytes > maxBodyBytes:
		return errBodyTooLarge
	case x.call.BodyBytes == 0:
		return domain.ErrInvalid.WithDetailf("the body is empty; send a JSON object")
	}
	if err := checkElementCounts(body.Bytes()); err != nil {
		return err
	}
	return decodeJSON(body.Bytes(), request)
}

func (x *exchange) reserveBody(byteCount int) error {
	err := x.call.Reservation.Grow(byteCount)
	// In full-duplex mode, HTTP/1 sends the rejection without waiting for the body. A client that
	// expects 100 Continue sends no body, and HTTP/2 resets the stream.
	if err != nil && x.gin.Request.ProtoMajor == 1 && x.getHeader("Expect") == "" {
		x.hasUnreadBody = http.NewResponseController(x.gin.Writer).EnableFullDuplex() == nil
	}
	return err
}

// discardBody sends the response and then drains the body. Closing the connection instead would
// reset it, and a client that is still writing could lose the response.
func (x *exchange) discardBody() {
	x.gin.Writer.Flush()
	_, _ = io.CopyN(io.Discard, x.gin.Request.Body, maxBodyBytes+1) // the read timeout ends a stalled body
}

// checkElementCounts rejects an array or object with more than maxElements entries before it is
// decoded, because decoding many short entries takes far more memory than their text.
func checkElementCounts(text []byte) error {
	// A full batch has four commas for each item. Text with no more than that is cheap to decode.
	if bytes.Count(text, []byte{','}) <= 4*maxElements {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return nil // the end of the text, or a syntax error that decodeJSON reports
		}
		kind, tokenCount := decoder.StackIndex(decoder.StackDepth())
		if kind == '[' && tokenCount > maxElements || kind == '{' && tokenCount > 2*maxElements {
			return domain.ErrInvalid.WithDetailf("%s has more than %d entries", formatFieldPath(decoder.StackPointer().Parent()), maxElements)
		}
	}
}
