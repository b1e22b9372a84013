// Package auth authenticates callers, and provides the authorization checks for end users.
//
// A node holds the hashes of all active keys in memory and reloads them twice per second. No request,
// with a valid or an invalid key, queries Postgres, and the last loaded keys keep
// working while Postgres is down.
package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	refreshInterval = 500 * time.Millisecond
	// PropagationDelay is how long a new or a revoked key takes to reach the nodes that can reach Postgres.
	PropagationDelay = 2 * refreshInterval

	// configuredName is the name of the admin key in a node's own settings.
	configuredName = "configured"
)

// ErrNoKeys prevents the start of a node that no caller could authenticate to.
var ErrNoKeys = errors.New(`the API requires at least one key: create one with "hongbao keys create", or set --api-key`)

// A keyHash is the stored form of a key. Keys are random, so a fast hash without salt is enough, and
// the timing of a lookup reveals nothing about them.
type keyHash = [sha256.Size]byte

// An Authenticator verifies API keys and end users' tokens. It is safe for concurrent use.
type Authenticator struct {
	store    *eventstore.Store
	adminKey string
	tokens   *Tokens
	log      *slog.Logger
	callers  atomic.Pointer[map[keyHash]*Caller]
}

// New reads the keys. adminKey may be empty, and tokens nil. Call Run to follow changes.
func New(ctx context.Context, store *eventstore.Store, adminKey string, tokens *Tokens, log *slog.Logger) (*Authenticator, error) {
	a := &Authenticator{store: store, adminKey: adminKey, tokens: tokens, log: log}
	keys, err := store.ListAPIKeys(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the API keys: %w", err)
	}
	if len(keys) == 0 && adminKey == "" {
		return nil, ErrNoKeys
	}
	a.replaceKeys(keys)
	return a, nil
}

// Run reloads the keys until ctx ends.
func (a *Authenticator) Run(ctx context.Context) {
	errorLogger := loop.ThrottledErrorLogger{Log: a.log, Message: "cannot read the API keys; the previous values remain in effect"}
	for loop.SleepContext(ctx, refreshInterval, nil) {
		queryContext, cancel := context.WithTimeout(ctx, 2*time.Second)
		keys, err := a.store.ListAPIKeys(queryContext)
		cancel()
		if !errorLogger.LogError(ctx, err) {
			a.replaceKeys(keys)
		}
	}
}

func (a *Authenticator) replaceKeys(keys []eventstore.APIKey) {
	callers := make(map[keyHash]*Caller, len(keys)+1)
	if a.adminKey != "" {
		callers[sha256.Sum256([]byte(a.adminKey))] = newKeyCaller(configuredName, Admin)
	}
	// A stored key keeps its role, and can be revoked, even if it is also the configured one.
	for _, key := range keys {
		if key.RevokedAt == nil {
			callers[keyHash(key.Hash)] = newKeyCaller(key.Name, keyRoles[key.Role])
		} else {
			delete(callers, keyHash(key.Hash))
		}
	}
	a.callers.Store(&callers)
}

func newKeyCaller(name string, role Role) *Caller {
	return &Caller{Actor: "key:" + name, Role: role, Key: name}
}

var errNoValidKey = domain.ErrUnauthenticated.WithDetailf("send a valid key as Authorization: Bearer KEY")

// Authenticate returns the caller that an Authorization header identifies.
func (a *Authenticator) Authenticate(header string) (*Caller, error) {
	scheme, secret, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errNoValidKey
	}
	secret = strings.TrimLeft(secret, " ")
	var buffer [128]byte // a plain conversion of a long key would allocate
	if caller := (*a.callers.Load())[sha256.Sum256(append(buffer[:0], secret...))]; caller != nil {
		return caller, nil
	}
	if a.tokens != nil && strings.Count(secret, ".") == 2 {
		return a.tokens.verify(secret)
	}
	return nil, errNoValidKey
}
