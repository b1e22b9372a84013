package domain

import (
	"crypto/sha256"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Shards is the number of logical shards. It is part of the stored format.
const Shards = 64

// MaxAmount bounds every amount and balance, so that JSON parsers that use float64 represent them exactly.
const MaxAmount = 1<<53 - 1

// A UserID identifies an account. It is compared byte for byte.
type UserID string

// Check rejects an id that is not 1 to 128 bytes of UTF-8 without control characters.
func (u UserID) Check(field string) error { return CheckName(field, string(u), 128) }

// CheckNew rejects an id that a new account may not have. HTTP clients and proxies remove the
// path segments "." and ".." from a URL, so they could not address such an account.
func (u UserID) CheckNew(field string) error {
	if u == "." || u == ".." {
		return ErrInvalid.WithDetailf("%s must not be %q, because a URL path cannot contain that segment", field, string(u))
	}
	return nil
}

// Shard is the first byte of the id's SHA-256, modulo Shards.
func (u UserID) Shard() int {
	sum := sha256.Sum256([]byte(u))
	return int(sum[0]) % Shards
}

// A PacketID is "RP_" and a Serial.
type PacketID string

const packetPrefix = "RP_"

// NewPacketID returns the id of the packet that is created on shard at the shard's time at.
func NewPacketID(shard int, at time.Time) PacketID {
	return PacketID(packetPrefix + strconv.FormatInt(NewSerial(shard, at), 10))
}

// Check rejects text that is not a packet id in canonical form.
func (id PacketID) Check(field string) error {
	if _, ok := ParseSerial(packetPrefix, string(id)); !ok {
		return ErrInvalid.WithDetailf("%s must be RP_ followed by a number", field)
	}
	return nil
}

// Shard is the shard of the packet and of its sender.
func (id PacketID) Shard() int {
	n, _ := ParseSerial(packetPrefix, string(id))
	return int(n % Shards)
}

var serialEpoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// NewSerial returns a Snowflake-style number: milliseconds, the microsecond within them as the sequence, and the
// shard. A shard's time increases with every event even if the clock steps back, so the numbers are unique.
func NewSerial(shard int, at time.Time) int64 {
	micros := at.Sub(serialEpoch).Microseconds()
	return (micros/1000)<<16 | (micros%1000)<<6 | int64(shard)
}

// ParseSerial reads prefix followed by a positive number without sign or leading zeros.
func ParseSerial(prefix, id string) (int64, bool) {
	digits, ok := strings.CutPrefix(id, prefix)
	if !ok || digits == "" || digits[0] < '1' || digits[0] > '9' {
		return 0, false
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	return n, err == nil
}

// CheckName rejects an identifier that is empty, exceeds maxBytes, is invalid UTF-8 or contains a control
// character.
func CheckName(field, name string, maxBytes int) error {
	switch {
	case name == "":
		return ErrInvalid.WithDetailf("%s is required", field)
	case len(name) > maxBytes:
		return ErrInvalid.WithDetailf("%s is longer than %d bytes", field, maxBytes)
	case !utf8.ValidString(name):
		return ErrInvalid.WithDetailf("%s is not valid UTF-8", field)
	case strings.ContainsFunc(name, unicode.IsControl):
		return ErrInvalid.WithDetailf("%s contains a control character", field)
	}
	return nil
}

// CheckText rejects free text of more than maxChars characters, invalid UTF-8, and control characters other than
// tabs and line breaks. text may be empty.
func CheckText(field, text string, maxChars int) error {
	isDisallowedControl := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t' }
	switch {
	case !utf8.ValidString(text):
		return ErrInvalid.WithDetailf("%s is not valid UTF-8", field)
	case utf8.RuneCountInString(text) > maxChars:
		return ErrInvalid.WithDetailf("%s is longer than %d characters", field, maxChars)
	case strings.ContainsFunc(text, isDisallowedControl):
		return ErrInvalid.WithDetailf("%s contains a control character", field)
	}
	return nil
}

// CheckAmount rejects an amount outside 1 to MaxAmount.
func CheckAmount(field string, amount int64) error {
	if amount < 1 || amount > MaxAmount {
		return ErrInvalid.WithDetailf("%s must be a whole number of minor units from 1 to %d", field, int64(MaxAmount))
	}
	return nil
}

// CheckReason rejects an operator's reason that is blank or longer than 512 characters.
func CheckReason(reason string) error {
	if strings.TrimSpace(reason) == "" {
		return ErrInvalid.WithDetailf("reason is required")
	}
	return CheckText("reason", reason, 512)
}
