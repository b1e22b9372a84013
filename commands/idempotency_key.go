package commands

import (
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
)

// AutoKey requests deduplication by content: an equal request from the same account is replayed for
// deduplicationWindow (five minutes) after the first one succeeded.
const AutoKey = "auto"

const maxKeyBytes = 255

// A keyPolicy defines which idempotency keys an operation accepts.
type keyPolicy uint8

const (
	keyRequired         keyPolicy = iota // an explicit key or AutoKey
	explicitKeyRequired                  // AutoKey is rejected
	keyOptional                          // AutoKey counts as no key
)

var (
	errKeyRequired     = domain.ErrKeyRequired.WithDetailf("send an Idempotency-Key header")
	errKeyReused       = domain.ErrKeyReused.WithDetailf("Idempotency-Key was used with a different request")
	errAutoKeyRejected = domain.ErrInvalid.WithDetailf(
		`Idempotency-Key must not be "auto" for a deposit, because two equal deposits can be two payments: use the payment's own id`)
)

// An idempotencyKey is a key in both of its spellings. The zero value is no key.
type idempotencyKey struct {
	bare   string // new events and rejections are stored under this spelling
	quoted string // the IETF form (an RFC 8941 string), if events may be stored under it
	// replayOnly is set for a spelling that earlier releases stored and that is no longer a valid key.
	replayOnly error
}

var (
	keyEscaper   = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	keyUnescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`)
)

func quoteKey(bare string) string { return `"` + keyEscaper.Replace(bare) + `"` }

// unquoteKey is the inverse of quoteKey. It is not ok for text that quoteKey cannot return.
func unquoteKey(text string) (bare string, ok bool) {
	if len(text) < 2 || text[0] != '"' {
		return "", false
	}
	bare = keyUnescaper.Replace(text[1 : len(text)-1])
	return bare, quoteKey(bare) == text
}

// parseIdempotencyKey reads the value of an Idempotency-Key header.
func parseIdempotencyKey(header string, policy keyPolicy) (idempotencyKey, error) {
	key := idempotencyKey{bare: header}
	if bare, ok := unquoteKey(header); ok {
		// A value that is itself quoted has no bare spelling: that text is the quoted form of another key.
		if _, nested := unquoteKey(bare); !nested {
			key = idempotencyKey{bare: bare, quoted: header}
		}
	} else if header != "" && header != AutoKey {
		key.quoted = quoteKey(header)
	}

	var invalid error
	switch {
	case policy == keyOptional && (key.bare == "" || key.bare == AutoKey):
		return idempotencyKey{}, nil
	case key.bare == "":
		invalid = errKeyRequired
	case key.bare == AutoKey && policy == explicitKeyRequired:
		invalid = errAutoKeyRejected
	default:
		return key, domain.CheckName("Idempotency-Key", key.bare, maxKeyBytes)
	}
	if key.quoted == "" {
		return idempotencyKey{}, invalid
	}
	return idempotencyKey{quoted: key.quoted, replayOnly: invalid}, nil
}
