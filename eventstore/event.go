// Package eventstore owns the event log and all other SQL. The log has 64 shards in Postgres, each with gapless
// positions and a SHA-256 hash chain. Events are immutable, and are appended only under the lock on their shard's
// head row, so a reader that follows (shard, position) misses no event. Other packages use typed methods, and
// never handle SQL text or driver types.
package eventstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/domain"
)

// An Event is a domain event in the form in which it is stored, published and exported.
type Event struct {
	Shard    int       `json:"shard"`
	Position int64     `json:"position"`
	ID       uuid.UUID `json:"id"`
	At       time.Time `json:"at"` // whole microseconds, rising with every event of a shard
	Stream   string    `json:"stream"`
	Version  int64     `json:"version"`
	Type     string    `json:"type"`
	Schema   int       `json:"schema"`
	Key      string    `json:"key,omitzero"`
	Actor    string    `json:"actor"`
	Trace    string    `json:"trace"`
	// Data is the payload. StateAfter is a snapshot of the stream's state after the event, so that loading an account
	// or a packet never replays its history.
	Data       jsontext.Value `json:"data"`
	StateAfter jsontext.Value `json:"after"`
	Hash       Hash           `json:"hash"`
	// Secret is set on a packet's first event. It is excluded from the JSON form, so that it cannot reach Kafka or a
	// response by accident. The hash chain covers it through the event's seed_hash.
	Secret []byte `json:"-"`
	// Destination has the clear values behind the destination_ref of a withdrawal.requested or
	// destination.saved event. Like Secret, it is outside the JSON form. Reads leave it nil: see
	// Store.AttachDestinations.
	Destination *domain.SaltedDestination `json:"-"`

	payload domain.Event // the source of Data, if this process encoded it
}

// A Hash is an event's hash in its shard's chain. The hash before the first event is all zeros.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// AppendText writes the hash in hex.
func (h Hash) AppendText(b []byte) ([]byte, error) { return hex.AppendEncode(b, h[:]), nil }

// UnmarshalText reads 64 hex digits.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return fmt.Errorf("a hash has 64 hex digits, not %d", len(text))
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// ScanBytes reads a bytea column.
func (h *Hash) ScanBytes(b []byte) error {
	if len(b) != len(h) {
		return fmt.Errorf("a hash has 32 bytes, not %d", len(b))
	}
	copy(h[:], b)
	return nil
}

// A Cursor is a position in one shard. The hash distinguishes equal positions of different histories, which exist
// after Postgres is restored to an earlier point.
type Cursor struct {
	Position int64
	Hash     Hash
}

// Cursor returns the cursor immediately after e.
func (e *Event) Cursor() Cursor { return Cursor{e.Position, e.Hash} }

// ComputeHash computes the hash that e has when it follows an event with the hash previous.
func (e *Event) ComputeHash(previous Hash) Hash {
	var buffer [1024]byte
	b := append(buffer[:0], previous[:]...)
	b = append(b, e.ID[:]...)
	for _, n := range [...]int64{int64(e.Shard), e.Position, e.At.UnixMicro(), e.Version, int64(e.Schema)} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	for _, text := range [...]string{e.Stream, e.Type, e.Key, e.Actor, e.Trace} {
		b = appendLengthPrefixed(b, text)
	}
	return sha256.Sum256(appendLengthPrefixed(appendLengthPrefixed(b, e.Data), e.StateAfter))
}

// appendLengthPrefixed writes a 32-bit big-endian length and the bytes.
func appendLengthPrefixed[T ~string | ~[]byte](b []byte, field T) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(field))), field...)
}

// IsSuccessorOf reports whether e immediately follows c and is unmodified.
func (e *Event) IsSuccessorOf(c Cursor) bool {
	return e.Position == c.Position+1 && e.At.Nanosecond()%1000 == 0 && e.ComputeHash(c.Hash) == e.Hash
}

// LineOptions write an event as one line of JSON that keeps the bytes of Data and StateAfter.
var LineOptions = json.JoinOptions(jsontext.PreserveRawStrings(true), json.RejectUnknownMembers(true))
