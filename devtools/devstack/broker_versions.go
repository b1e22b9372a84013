package devstack

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// responseHeaderBytes is the length prefix and the correlation id.
const responseHeaderBytes = 8

// advertiseSASLHandshakeV0 edits an ApiVersions response so that SASLHandshake starts at version 0,
// as on Apache Kafka. librdkafka, and so kcat, requires that before it logs in with version 1.
// kfake has no hook for responses. A frame that does not parse at version is returned unchanged.
func advertiseSASLHandshakeV0(frame []byte, version int16) []byte {
	response := kmsg.ApiVersionsResponse{Version: version}
	if response.ReadFrom(frame[responseHeaderBytes:]) != nil || response.ErrorCode != 0 {
		return frame
	}
	for i, key := range response.ApiKeys {
		if key.ApiKey == kmsg.SASLHandshake.Int16() {
			response.ApiKeys[i].MinVersion = 0
		}
	}
	edited := response.AppendTo(slices.Clone(frame[:responseHeaderBytes]))
	binary.BigEndian.PutUint32(edited, uint32(len(edited)-4))
	return edited
}

// Write relies on kfake writing each response in one call.
func (c *framedConn) Write(frame []byte) (int, error) {
	version, isAPIVersions := c.apiVersionsRequests.LoadAndDelete(binary.BigEndian.Uint32(frame[4:]))
	if !isAPIVersions {
		return c.Conn.Write(frame)
	}
	if _, err := c.Conn.Write(advertiseSASLHandshakeV0(frame, version.(int16))); err != nil {
		return 0, err
	}
	return len(frame), nil
}
