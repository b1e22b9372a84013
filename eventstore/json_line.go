package eventstore

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"strconv"
	"time"
)

// AppendLine appends the event's JSON form and a line break. It writes what json.Marshal with
// LineOptions would, without parsing Data and StateAfter again, which is most of the relay's work.
func (e *Event) AppendLine(b []byte) []byte {
	number := func(name string, n int64) { b = strconv.AppendInt(append(b, name...), n, 10) }
	text := func(name, s string) { b, _ = jsontext.AppendQuote(append(b, name...), s) } // commands and imports accept only valid UTF-8
	number(`{"shard":`, int64(e.Shard))
	number(`,"position":`, e.Position)
	b = append(b, `,"id":"`...)
	for _, part := range [...][]byte{e.ID[:4], e.ID[4:6], e.ID[6:8], e.ID[8:10], e.ID[10:]} {
		b = append(hex.AppendEncode(b, part), '-')
	}
	b = e.At.AppendFormat(append(b[:len(b)-1], `","at":"`...), time.RFC3339Nano)
	text(`","stream":`, e.Stream)
	number(`,"version":`, e.Version)
	text(`,"type":`, e.Type)
	number(`,"schema":`, int64(e.Schema))
	if e.Key != "" {
		text(`,"key":`, e.Key)
	}
	text(`,"actor":`, e.Actor)
	text(`,"trace":`, e.Trace)
	b = append(append(b, `,"data":`...), e.Data...)
	b = append(append(b, `,"after":`...), e.StateAfter...)
	return append(hex.AppendEncode(append(b, `,"hash":"`...), e.Hash[:]), "\"}\n"...)
}
