package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
)

var secret, nextSecret = strings.Repeat("s", 32), strings.Repeat("n", 32)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// signBearerToken signs valid claims with the given changes. A nil value removes a claim.
func signBearerToken(method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"sub": "bob", "aud": "packets", "iss": "app", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return "Bearer " + must(jwt.NewWithClaims(method, claims).SignedString(key))
}

func newTestAuthenticator(config TokenConfig) *Authenticator {
	a := &Authenticator{adminKey: "hb_" + strings.Repeat("k", 60), tokens: must(NewTokens(config))}
	a.replaceKeys(nil)
	return a
}

func writePublicKeyFile(t *testing.T, keys ...crypto.Signer) string {
	var text []byte
	for _, key := range keys {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))})...)
	}
	path := filepath.Join(t.TempDir(), "keys.pem")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestAuthenticate_ValidatesTokenClaims(t *testing.T) {
	a := newTestAuthenticator(TokenConfig{Secrets: []string{nextSecret, secret}, Audience: "packets", Issuer: "app"})
	signToken := func(changes jwt.MapClaims) string {
		return signBearerToken(jwt.SigningMethodHS256, []byte(secret), changes)
	}
	require.Equal(t, &Caller{Actor: "user:bob", Role: EndUser, User: "bob", Groups: []string{}}, must(a.Authenticate(signToken(jwt.MapClaims{"role": "admin"}))))
	require.Equal(t, []string{"family"}, must(a.Authenticate(signToken(jwt.MapClaims{"groups": []string{"family"}, "aud": []string{"chat", "packets"}}))).Groups)

	now := time.Now()
	for header, cause := range map[string]string{
		signToken(jwt.MapClaims{"exp": now.Add(-time.Minute).Unix()}):                 "has expired",
		signToken(jwt.MapClaims{"exp": nil}):                                          "lacks exp",
		signToken(jwt.MapClaims{"exp": now.UnixMilli()}):                              "more than 24h0m0s ahead",
		signToken(jwt.MapClaims{"nbf": now.Add(time.Hour).Unix()}):                    "not valid yet",
		signToken(jwt.MapClaims{"aud": "chat"}):                                       "another audience",
		signToken(jwt.MapClaims{"aud": nil}):                                          "lacks exp, aud",
		signToken(jwt.MapClaims{"iss": "other"}):                                      "another issuer",
		signToken(jwt.MapClaims{"sub": nil}):                                          "sub is not a user id",
		signToken(jwt.MapClaims{"sub": "a\nb"}):                                       "sub is not a user id",
		signToken(jwt.MapClaims{"sub": 7}):                                            "a string as sub",
		signToken(jwt.MapClaims{"groups": "family"}):                                  "a list of strings",
		signBearerToken(jwt.SigningMethodHS256, []byte(secret+"x"), nil):              "not signed with",
		signBearerToken(jwt.SigningMethodHS512, []byte(secret), nil):                  "not signed with",
		signBearerToken(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil): "not signed with",
		strings.Replace(signToken(nil), "Bearer", "Basic", 1):                         "send a valid key",
		"Bearer ": "send a valid key",
	} {
		_, err := a.Authenticate(header)
		require.ErrorIs(t, err, domain.ErrUnauthenticated, cause)
		require.ErrorContains(t, err, cause)
	}
	_, err := newTestAuthenticator(TokenConfig{}).Authenticate(signToken(nil))
	require.ErrorIs(t, err, domain.ErrUnauthenticated, "tokens are disabled unless configured")
}

func TestTokens_PinAlgorithmToConfiguredKey(t *testing.T) {
	ed := ed25519.NewKeyFromSeed([]byte(secret))
	keys := map[jwt.SigningMethod]crypto.Signer{
		jwt.SigningMethodRS256: must(rsa.GenerateKey(rand.Reader, 2048)),
		jwt.SigningMethodES256: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		jwt.SigningMethodEdDSA: ed,
	}
	for pinned, key := range keys {
		file := writePublicKeyFile(t, key)
		a := newTestAuthenticator(TokenConfig{PublicKeys: file, Audience: "packets"})
		for method, key := range keys {
			_, err := a.Authenticate(signBearerToken(method, key, nil))
			require.Equal(t, method == pinned, err == nil, "%s under %s: %v", method.Alg(), pinned.Alg(), err)
		}
		_, err := a.Authenticate(signBearerToken(jwt.SigningMethodHS256, must(os.ReadFile(file)), nil))
		require.Error(t, err, "a public key is not an HMAC secret")
	}
	rotating := newTestAuthenticator(TokenConfig{PublicKeys: writePublicKeyFile(t, ed25519.NewKeyFromSeed([]byte(nextSecret)), ed), Audience: "packets"})
	require.Equal(t, EndUser, must(rotating.Authenticate(signBearerToken(jwt.SigningMethodEdDSA, ed, nil))).Role)

	for cause, config := range map[string]TokenConfig{
		"either":               {Audience: "a"},
		"TokenConfig.Audience": {Secrets: []string{secret}},
		"at least 32":          {Secrets: []string{"short"}, Audience: "a"},
		"no PEM block":         {PublicKeys: writePublicKeyFile(t), Audience: "a"},
		"one algorithm":        {PublicKeys: writePublicKeyFile(t, ed, keys[jwt.SigningMethodES256]), Audience: "a"},
		"RSA of 2048 bits":     {PublicKeys: writePublicKeyFile(t, must(rsa.GenerateKey(rand.Reader, 1024))), Audience: "a"},
	} {
		_, err := NewTokens(config)
		require.ErrorContains(t, err, cause)
	}
}

// The Authenticator here has no database at all.
func TestAuthenticate_NeedsNoDatabaseForKeys(t *testing.T) {
	a := newTestAuthenticator(TokenConfig{})
	for header, isKnown := range map[string]bool{"bearer " + a.adminKey: true, "Bearer hb_unknown": false} {
		_, err := a.Authenticate(header)
		require.Equal(t, isKnown, err == nil, header)
	}
}
