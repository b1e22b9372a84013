package auth

import (
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
)

const keyPrefix = "hb_"

var (
	keyRoles    = map[string]Role{"app": App, "admin": Admin, "auditor": Auditor}
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
)

// NewSecret returns a key with 130 random bits.
func NewSecret() string { return keyPrefix + rand.Text() }

// CheckName rejects an invalid key name. The error does not quote name, which may be a secret passed by mistake.
func CheckName(name string) error {
	switch {
	case strings.HasPrefix(name, keyPrefix):
		return errors.New(`pass the key's name, not the key: "hongbao keys list" shows the names`)
	case name == configuredName:
		return errors.New(`"configured" is the name of a node's own --api-key, which only its settings change`)
	case !namePattern.MatchString(name):
		return errors.New("a key's name is 1 to 64 letters, digits, dots, hyphens or underscores, and starts with a letter or a digit")
	}
	return nil
}

// CheckRole rejects a role that no key can have.
func CheckRole(role string) error {
	if keyRoles[role] == 0 {
		return errors.New("a key's role is app, admin or auditor")
	}
	return nil
}
