package domain

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"unicode"
)

// A Destination is an account at the payment channel, in clear text. It is personal data, so no
// event of the current schema contains one.
type Destination struct {
	Account string `json:"destination"`
	Holder  string `json:"holder_name,omitzero"`
}

// Check rejects a destination that a bank file cannot represent without modification.
func (d Destination) Check() error {
	if err := CheckName("destination", d.Account, 128); err != nil {
		return err
	}
	isInvisible := func(r rune) bool { return r != ' ' && !unicode.IsPrint(r) }
	if strings.ContainsFunc(d.Account, isInvisible) || strings.TrimSpace(d.Account) != d.Account {
		return ErrInvalid.WithDetailf("destination starts or ends with a space, or contains an invisible character")
	}
	if d.Holder == "" {
		return nil
	}
	return CheckName("holder_name", d.Holder, 256)
}

// MaskedText is a value with its identifying characters removed. It is a distinct type so that it
// cannot be passed to a payment channel by mistake.
type MaskedText string

// A DestinationRef identifies the stored clear values of a destination, and is also the commitment to them.
type DestinationRef string

// A MaskedDestination is the form of a destination that events contain.
type MaskedDestination struct {
	MaskedAccount MaskedText `json:"destination"`
	MaskedHolder  MaskedText `json:"holder_name,omitzero"`
	// DestinationRef is empty if the destination was recorded under schema 1.
	DestinationRef DestinationRef `json:"destination_ref,omitzero"`
}

// The masking rule is part of the stored format.
const (
	maskPrefix          = "****"
	visibleSuffixLength = 4
)

// Mask hides the whole holder name, and all but the last 4 characters of the account. An account
// of up to 8 characters is hidden completely. The result has no DestinationRef.
func (d Destination) Mask() MaskedDestination {
	var masked MaskedDestination
	if d.Account != "" {
		masked.MaskedAccount = maskPrefix
	}
	if account := []rune(d.Account); len(account) > 2*visibleSuffixLength {
		masked.MaskedAccount += MaskedText(account[len(account)-visibleSuffixLength:])
	}
	if d.Holder != "" {
		masked.MaskedHolder = maskPrefix
	}
	return masked
}

// IsMaskOf reports whether d has the same masked values. Different destinations can share them.
func (m MaskedDestination) IsMaskOf(d Destination) bool {
	m.DestinationRef = ""
	return m == d.Mask()
}

// DestinationSaltSize is the length of a SaltedDestination's salt in bytes.
const DestinationSaltSize = 32

// A SaltedDestination is the erasable record behind a MaskedDestination. Without its random salt,
// the DestinationRef cannot be used to test guesses.
type SaltedDestination struct {
	Destination
	Salt []byte
}

// ComputeRef returns the HMAC-SHA-256, under the salt, of the account and the holder name, each
// preceded by its length in 4 big-endian bytes.
func (s *SaltedDestination) ComputeRef() DestinationRef {
	var message []byte
	for _, value := range [...]string{s.Account, s.Holder} {
		message = binary.BigEndian.AppendUint32(message, uint32(len(value)))
		message = append(message, value...)
	}
	mac := hmac.New(sha256.New, s.Salt)
	mac.Write(message)
	return DestinationRef(hex.EncodeToString(mac.Sum(nil)))
}

// MaskWithRef returns the form to record in an event.
func (s *SaltedDestination) MaskWithRef() MaskedDestination {
	masked := s.Mask()
	masked.DestinationRef = s.ComputeRef()
	return masked
}

// SaveDestination returns the event that sets the destination of the account's sweeps.
func (a *Account) SaveDestination(destination MaskedDestination) (DestinationSaved, error) {
	if a.state.Frozen {
		return DestinationSaved{}, ErrAccountFrozen
	}
	return DestinationSaved{a.user, destination}, nil
}
