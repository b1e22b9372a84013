package admin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// CreateKey stores a new key and returns its secret, which cannot be read again.
// name and role must have passed auth.CheckName and auth.CheckRole.
func (l *Ledger) CreateKey(ctx context.Context, name, role, reason string) (string, error) {
	secret := auth.NewSecret()
	hash := sha256.Sum256([]byte(secret))
	err := l.Commands.RecordControlAction(ctx, l.Metadata, func(eventstore.Configuration) (*commands.ControlAction, error) {
		switch existing, err := l.findKey(ctx, name); {
		case err != nil:
			return nil, err
		case existing != nil:
			return nil, fmt.Errorf("a key named %s already exists; the name of a revoked key cannot be reused, because events refer to it", name)
		}
		return &commands.ControlAction{
			OperatorActed: domain.OperatorActed{Action: "key.created", Target: name, Reason: reason, Details: role},
			APIKey:        &eventstore.APIKey{Name: name, Role: role, Hash: hash[:], CreatedAt: time.Now()},
		}, nil
	})
	if err != nil {
		return "", err
	}
	return secret, nil
}

// RevokeKey revokes a key permanently. Revoking it again changes nothing.
func (l *Ledger) RevokeKey(ctx context.Context, name, reason string) error {
	return l.Commands.RecordControlAction(ctx, l.Metadata, func(eventstore.Configuration) (*commands.ControlAction, error) {
		key, err := l.findKey(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case key == nil:
			return nil, fmt.Errorf("no key is named %s", name)
		case key.RevokedAt != nil:
			return nil, nil
		}
		key.RevokedAt = new(time.Now())
		return &commands.ControlAction{OperatorActed: domain.OperatorActed{Action: "key.revoked", Target: name, Reason: reason}, APIKey: key}, nil
	})
}

func (l *Ledger) findKey(ctx context.Context, name string) (*eventstore.APIKey, error) {
	keys, err := l.Store.ListAPIKeys(ctx)
	index := slices.IndexFunc(keys, func(key eventstore.APIKey) bool { return key.Name == name })
	if err != nil || index < 0 {
		return nil, err
	}
	return &keys[index], nil
}
