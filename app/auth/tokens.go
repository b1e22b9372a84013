package auth

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/tlsfiles"
)

// TokenConfig defines which end-user tokens are valid. The zero value accepts none.
type TokenConfig struct {
	// Secrets are shared with the signer, for HS256. More than one allows key rotation.
	Secrets []string
	// PublicKeys is a PEM file of one or more keys of one kind, which sets the algorithm.
	PublicKeys string
	// Audience is required. Issuer is checked if set.
	Audience, Issuer string
	// MaxTTL is how far ahead a token may expire. Default 24 hours.
	MaxTTL time.Duration
}

// clockLeeway is the tolerated clock skew between the signer and this node.
const clockLeeway = 5 * time.Second

// Tokens verifies end users' JWTs. The configured key decides the algorithm; a token's header never does.
type Tokens struct {
	parser *jwt.Parser
	keys   jwt.VerificationKeySet
	maxTTL time.Duration
}

// NewTokens returns nil if c accepts no tokens.
func NewTokens(c TokenConfig) (*Tokens, error) {
	hasSecret, hasKeys := len(c.Secrets) > 0, c.PublicKeys != ""
	switch {
	case !hasSecret && !hasKeys && c.Audience == "" && c.Issuer == "":
		return nil, nil
	case hasSecret == hasKeys:
		return nil, errors.New("end-user tokens need either TokenConfig.Secrets or TokenConfig.PublicKeys")
	case c.Audience == "":
		return nil, errors.New("set TokenConfig.Audience, so that a token for another service does not work here")
	case c.MaxTTL < 0:
		return nil, errors.New("TokenConfig.MaxTTL must not be negative")
	}
	t, algorithm := &Tokens{maxTTL: cmp.Or(c.MaxTTL, 24*time.Hour)}, jwt.SigningMethodHS256.Alg()
	for _, secret := range c.Secrets {
		if len(secret) < 32 || strings.Contains(secret, "-----BEGIN") {
			return nil, errors.New("TokenConfig.Secrets must be at least 32 random bytes; a PEM key belongs in the file of TokenConfig.PublicKeys")
		}
		t.keys.Keys = append(t.keys.Keys, []byte(secret))
	}
	if hasKeys {
		var err error
		t.keys.Keys, algorithm, err = readPublicKeys(c.PublicKeys)
		if err != nil {
			return nil, fmt.Errorf("TokenConfig.PublicKeys: %w", err)
		}
	}
	t.parser = jwt.NewParser(
		jwt.WithValidMethods([]string{algorithm}), jwt.WithExpirationRequired(), jwt.WithLeeway(clockLeeway),
		jwt.WithAudience(c.Audience), jwt.WithIssuer(c.Issuer), jwt.WithStrictDecoding(),
	)
	return t, nil
}

func readPublicKeys(path string) (keys []jwt.VerificationKey, algorithm string, err error) {
	text, err := tlsfiles.ReadPEMFile(path)
	if err != nil {
		return nil, "", err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		keyAlgorithm := getAlgorithm(key)
		switch {
		case err != nil:
			return nil, "", fmt.Errorf("a %s is not a usable PUBLIC KEY: generate one with openssl pkey -pubout", block.Type)
		case keyAlgorithm == "":
			return nil, "", errors.New("a key must be RSA of 2048 bits or more, ECDSA P-256, or Ed25519")
		case algorithm != "" && keyAlgorithm != algorithm:
			return nil, "", fmt.Errorf("the file has keys for both %s and %s: use only one algorithm", algorithm, keyAlgorithm)
		}
		keys, algorithm = append(keys, key), keyAlgorithm
	}
	if keys == nil {
		return nil, "", errors.New("the file contains no PEM block")
	}
	return keys, algorithm, nil
}

func getAlgorithm(key any) string {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() >= 2048 {
			return jwt.SigningMethodRS256.Alg()
		}
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P256() {
			return jwt.SigningMethodES256.Alg()
		}
	case ed25519.PublicKey:
		return jwt.SigningMethodEdDSA.Alg()
	}
	return ""
}

// tokenErrorDetails describe the library's errors, whose own text may quote the token.
var tokenErrorDetails = []struct {
	err    error
	detail string
}{
	{jwt.ErrTokenMalformed, "is not a JWT with a string as sub and a list of strings as groups"},
	{jwt.ErrTokenRequiredClaimMissing, "lacks exp, aud or a required iss"},
	{jwt.ErrTokenExpired, "has expired"},
	{jwt.ErrTokenNotValidYet, "is not valid yet"},
	{jwt.ErrTokenInvalidAudience, "is for another audience"},
	{jwt.ErrTokenInvalidIssuer, "is from another issuer"},
}

func (t *Tokens) verify(text string) (*Caller, error) {
	var claims struct {
		jwt.RegisteredClaims
		Groups []string `json:"groups"`
	}
	if _, err := t.parser.ParseWithClaims(text, &claims, func(*jwt.Token) (any, error) { return t.keys, nil }); err != nil {
		for _, entry := range tokenErrorDetails {
			if errors.Is(err, entry.err) {
				return nil, domain.ErrUnauthenticated.WithDetailf("the token %s", entry.detail)
			}
		}
		return nil, domain.ErrUnauthenticated.WithDetailf("the token is not signed with the configured key and algorithm")
	}
	user := domain.UserID(claims.Subject)
	switch {
	case time.Until(claims.ExpiresAt.Time)-clockLeeway > t.maxTTL:
		return nil, domain.ErrUnauthenticated.WithDetailf("the token's exp, in seconds since 1970, is more than %s ahead", t.maxTTL)
	case user.Check("sub") != nil:
		return nil, domain.ErrUnauthenticated.WithDetailf("the token's sub is not a user id")
	case claims.Groups == nil:
		claims.Groups = []string{} // nil would match any group
	}
	return &Caller{Actor: "user:" + claims.Subject, Role: EndUser, User: user, Groups: claims.Groups}, nil
}
