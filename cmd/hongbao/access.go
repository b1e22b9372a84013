package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/internal/tlsfiles"
	"github.com/hongbao-ledger/hongbao/server"
)

// accessFlags configure a node's authentication, TLS, request timeouts and rules.
type accessFlags struct {
	tokens            auth.TokenConfig
	certFile, keyFile string
}

func (a *accessFlags) addFlags(flags *pflag.FlagSet, c *server.Config) {
	addRulesFlags(flags, c)

	flags.StringArrayVar(&a.tokens.Secrets, "jwt-secret", nil, "accept end-user tokens signed with this `secret` (HS256); repeat the flag to rotate secrets")
	flags.StringVar(&a.tokens.PublicKeys, "jwt-public-key", "", "accept end-user tokens that verify against a public key in this PEM `file` (RS256, ES256 or EdDSA)")
	flags.StringVar(&a.tokens.Audience, "jwt-audience", "", "the aud claim that a token must have")
	flags.StringVar(&a.tokens.Issuer, "jwt-issuer", "", "the iss claim that a token must have, if any")
	flags.DurationVar(&a.tokens.MaxTTL, "jwt-max-life", 24*time.Hour, "maximum time from now until a token expires")

	flags.StringVar(&c.GRPCListen, "grpc-listen", "", "`address` of the gRPC API; disabled if empty")
	flags.StringVar(&a.certFile, "tls-cert", "", "PEM `file` of the API's certificate chain; enables TLS")
	flags.StringVar(&a.keyFile, "tls-key", "", "PEM `file` of the certificate's private key")
	flags.DurationVar(&c.ReadTimeout, "read-timeout", 15*time.Second, "timeout for reading a request")
	flags.DurationVar(&c.WriteTimeout, "write-timeout", 30*time.Second, "timeout for handling a request and writing its response")
}

func (a *accessFlags) applyToConfig(c *server.Config) (err error) {
	if c.Tokens, err = auth.NewTokens(a.tokens); err != nil {
		return err
	}
	if c.TLS, err = tlsfiles.LoadServerConfig(a.certFile, a.keyFile, c.Log); err != nil {
		return newUsageErrorf("--tls-cert and --tls-key: %w", err)
	}
	return nil
}
