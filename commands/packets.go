package commands

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

var errSendingPaused = domain.ErrUnavailable.WithDetailf("sending is paused by the operator")

// A SendRequest is a packet to send.
type SendRequest struct {
	Key        string
	Spec       domain.PacketSpec
	Passphrase string
	// AdmissionErr, if set, is returned unless the request is a replay of one that succeeded.
	AdmissionErr error
}

// SendPacket opens a packet with money from the sender's balance, once per key.
func (s *Service) SendPacket(ctx context.Context, metadata Metadata, request SendRequest) (domain.PacketSent, CommitResult, error) {
	params := domain.SendPacketParams{Spec: request.Spec.WithDefaults()}
	if err := cmp.Or(domain.CheckPassphrase(request.Passphrase), params.Spec.Check(), params.Spec.Currency.Check()); err != nil {
		return domain.PacketSent{}, CommitResult{}, err
	}
	params.Passphrase = domain.NormalizePassphrase(request.Passphrase)
	admissionErr := cmp.Or(request.AdmissionErr, s.accounts.checkUserIDs(ctx, "each of recipients", params.Spec.Recipients...))
	_, _ = rand.Read(params.Secret[:]) // documented never to fail

	const operation = "send"
	computeHash := func(passphrase string) eventstore.Hash {
		return eventstore.HashRequest(operation, params.Spec.Sender, &params.Spec, passphrase)
	}
	hash := computeHash(params.Passphrase)
	return executeOnce(ctx, s, metadata, idempotentCommand[domain.PacketSent]{
		operation: operation, user: params.Spec.Sender, key: request.Key, requestHash: hash, replayOnly: domain.CheckNewPassphrase(request.Passphrase),
		// The request hash covers the passphrase, so only its HMAC under the packet's secret is stored.
		matches: func(recorded domain.PacketSent, secret []byte) bool {
			for spelling := range domain.ListPassphraseSpellings(request.Passphrase) {
				if recorded.Request == domain.Secret(secret).Digest(computeHash(spelling).String()) {
					return true
				}
			}
			return false
		},
		decide: func(t *transaction) (domain.PacketSent, error) {
			if t.rules.PauseSending {
				return domain.PacketSent{}, errSendingPaused
			}
			if admissionErr != nil {
				return domain.PacketSent{}, admissionErr
			}
			debited, sent, err := t.account().Send(params, t.rules, t.now, t.today())
			if err != nil {
				return sent, err
			}
			sent.Request = params.Secret.Digest(hash.String())
			t.record(debited)
			t.openPacket(sent, params.Secret)
			return sent, nil
		},
	})
}

// CancelPacket closes a packet at an operator's request and refunds the unclaimed amount.
func (s *Service) CancelPacket(ctx context.Context, metadata Metadata, id domain.PacketID, reason string) (domain.PacketState, CommitResult, error) {
	c := command{metadata: metadata, err: cmp.Or(id.Check("packet id"), domain.CheckReason(reason))}
	return s.closePacket(ctx, c, id, func(p *domain.Packet, _ time.Time) (domain.Event, error) { return p.Cancel(reason) })
}

// ExpirePacket closes a packet whose expiry time has passed and refunds the unclaimed amount.
func (s *Service) ExpirePacket(ctx context.Context, metadata Metadata, id domain.PacketID) error {
	_, _, err := s.closePacket(ctx, command{metadata: metadata, isBackground: true}, id, (*domain.Packet).Expire)
	return err
}

func (s *Service) closePacket(ctx context.Context, c command, id domain.PacketID, decide func(*domain.Packet, time.Time) (domain.Event, error)) (domain.PacketState, CommitResult, error) {
	c.shard, c.packet, c.needsSender = id.Shard(), id, true
	return executeDecision(ctx, s, c, func(t *transaction) (domain.PacketState, error) {
		packet, err := t.packet()
		if err != nil {
			return domain.PacketState{}, err
		}
		event, err := decide(packet, t.now)
		if err != nil {
			return domain.PacketState{}, err
		}
		t.record(event)
		return *packet.State(), nil
	})
}
