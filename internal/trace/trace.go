// Package trace reads and writes the W3C traceparent header.
package trace

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
)

// ParseOrNewID returns the trace id in a traceparent header, or a new one if the header has none that is valid.
func ParseOrNewID(traceparent string) string {
	if len(traceparent) >= 55 && traceparent[2] == '-' && traceparent[35] == '-' {
		if id := traceparent[3:35]; strings.Trim(id, "0123456789abcdef") == "" && strings.Trim(id, "0") != "" {
			return id
		}
	}
	return NewID()
}

// NewID returns a random trace id.
func NewID() string { return generateRandomHex(2) }

// FormatTraceparent returns the traceparent header of a new span in the trace id.
func FormatTraceparent(id string) string {
	if id == "" {
		id = NewID()
	}
	return "00-" + id + "-" + generateRandomHex(1) + "-01"
}

func generateRandomHex(uint64Count int) string {
	raw := make([]byte, 0, 16)
	for range uint64Count {
		raw = binary.BigEndian.AppendUint64(raw, rand.Uint64()|1)
	}
	return string(hex.AppendEncode(make([]byte, 0, 32), raw))
}
