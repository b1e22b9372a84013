package api

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"strconv"
	"sync"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/queries"
)

var (
	jsonContentType = []string{"application/json"}
	bufferPool      = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	// An error detail may quote request bytes that are not valid UTF-8.
	marshalOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
)

func releaseBuffer(buffer *bytes.Buffer) {
	buffer.Reset()
	if buffer.Cap() <= 512<<10 {
		bufferPool.Put(buffer)
	}
}

// writeResult, writeCreated, writeUpdated and writeDeleted take the return values of a use case.
// If err is set, they write nothing and return it.

func (x *exchange) writeResult(body any, err error) error {
	if err != nil {
		return err
	}
	return x.writeJSON(http.StatusOK, jsonContentType, body)
}

func (x *exchange) writeCreated(body any, commit commands.CommitResult, err error) error {
	if err != nil {
		return err
	}
	x.setCommitHeaders(commit)
	return x.writeJSON(http.StatusCreated, jsonContentType, body)
}

func (x *exchange) writeUpdated(body any, commit commands.CommitResult, err error) error {
	if err == nil {
		x.setCommitHeaders(commit)
	}
	return x.writeResult(body, err)
}

func (x *exchange) writeDeleted(commit commands.CommitResult, err error) error {
	if err == nil {
		x.setCommitHeaders(commit)
		x.gin.Status(http.StatusNoContent)
	}
	return err
}

func (x *exchange) setCommitHeaders(commit commands.CommitResult) {
	x.setConsistencyToken(commit)
	if commit.Replayed {
		x.gin.Header(replayedHeader, "true")
	}
}

func (x *exchange) setConsistencyToken(commit commands.CommitResult) {
	x.gin.Writer.Header()[consistencyTokenHeader] = []string{queries.FormatPair(int64(commit.Shard), commit.Position)}
}

func (x *exchange) writeJSON(status int, contentType []string, body any) error {
	buffer := bufferPool.Get().(*bytes.Buffer)
	defer releaseBuffer(buffer)
	if err := json.MarshalWrite(buffer, body, marshalOptions); err != nil {
		return err
	}
	buffer.WriteByte('\n')
	return x.writeBytes(status, contentType, buffer.Bytes())
}

// writeBytes reserves body until the client has read it. Only the result of a GET can be rejected
// for its size: any other request may have committed.
func (x *exchange) writeBytes(status int, contentType []string, body []byte) error {
	if x.gin.Request.Method != http.MethodGet || status >= http.StatusBadRequest {
		x.call.Reservation.ForceGrow(len(body))
	} else if err := x.call.Reservation.Grow(len(body)); err != nil {
		return err
	}
	w := x.gin.Writer
	w.Header()["Content-Type"] = contentType
	if x.hasUnreadBody { // the response must be complete before the handler returns
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has disconnected
	return nil
}
