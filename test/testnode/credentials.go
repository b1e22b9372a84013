package testnode

import (
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// The signing secret and the audience of the tokens from NewToken.
const (
	TokenSecret   = "the-tests-sign-tokens-with-this-secret"
	TokenAudience = "hongbao-tests"
)

// AcceptTokens configures the nodes that start after this call to accept tokens from NewToken.
func (c *Cluster) AcceptTokens() {
	c.t.Helper()
	var err error
	c.Config.Tokens, err = auth.NewTokens(auth.TokenConfig{Secrets: []string{TokenSecret}, Audience: TokenAudience})
	require.NoError(c.t, err)
}

// NewToken returns an end user's token, for Client.WithCredential.
func NewToken(user string, groups ...string) string {
	return NewTokenWithExpiry(time.Now().Add(time.Hour), user, groups...)
}

// NewTokenWithExpiry returns an end user's token that expires at expiry.
func NewTokenWithExpiry(expiry time.Time, user string, groups ...string) string {
	claims := jwt.MapClaims{"sub": user, "aud": TokenAudience, "exp": expiry.Unix(), "groups": groups}
	token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(TokenSecret)) // HMAC cannot fail
	return token
}

// CreateKey stores an API key and returns it. A node that starts afterwards accepts it immediately.
func (c *Cluster) CreateKey(name, role string) string {
	c.t.Helper()
	ledger := c.NewAdminLedger()
	key, err := testenv.RetryForValue(func() (string, error) { return ledger.CreateKey(c.t.Context(), name, role, "test") })
	require.NoError(c.t, err)
	return key
}

// RevokeKey revokes the API key with the given name.
func (c *Cluster) RevokeKey(name string) {
	c.t.Helper()
	ledger := c.NewAdminLedger()
	require.NoError(c.t, testenv.RetryTransient(func() error { return ledger.RevokeKey(c.t.Context(), name, "test") }))
}

// NewAdminLedger returns the operator's use cases on the cluster's store. The test's cleanup stops its command service.
func (c *Cluster) NewAdminLedger() *admin.Ledger {
	service := commands.New(c.Store, commands.Config{})
	c.t.Cleanup(service.Close)
	return &admin.Ledger{Store: c.Store, Commands: service, Metadata: commands.Metadata{Actor: "test"}}
}
