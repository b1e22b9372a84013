package eventstore

import (
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// WithdrawOperation scopes the idempotency keys and request hashes of withdrawals.
const WithdrawOperation = "withdraw"

// HashRequest returns the hash of a keyed request's canonical form. It is also the request's
// fingerprint. The caller must have validated user and parameters.
func HashRequest(operation string, user domain.UserID, parameters ...any) Hash {
	canonical, err := json.Marshal([]any{operation, user, parameters}, storageJSONOptions)
	if err != nil {
		panic(fmt.Errorf("hash an unvalidated %s request: %w", operation, err))
	}
	return sha256.Sum256(canonical)
}

const replaceFingerprintSQL = `ON CONFLICT (fingerprint) DO UPDATE SET key = excluded.key, at = excluded.at WHERE request_fingerprints.at < excluded.at`

func queueUpsertFingerprint(batch *pgx.Batch, t RequestFingerprint) {
	batch.Queue(`INSERT INTO request_fingerprints (fingerprint, shard, key, at) VALUES ($1, $2, $3, $4) `+replaceFingerprintSQL, t.Hash[:], t.Shard, t.Key, t.At)
}

// queueRecentFingerprints restores the fingerprints of imported events. A fingerprint deduplicates for only minutes,
// so older ones are not restored. That of a packet covers its passphrase, and is therefore not in the log.
func queueRecentFingerprints(batch *pgx.Batch, events []*Event) error {
	var fingerprints []RequestFingerprint
	for _, e := range events {
		if !isWithdrawalRequest(e) && e.Type != (domain.Deposited{}).Type() || !strings.HasPrefix(e.Key, "auto/") || time.Since(e.At) > time.Hour {
			continue
		}
		var payload struct {
			domain.Withdrawal
			RequestHash Hash `json:"request_hash"`
		}
		if err := e.unmarshal(e.Data, &payload); err != nil {
			return err
		}
		if e.Destination != nil { // the hash covers the clear destination, so the event does not contain it
			payload.RequestHash = HashRequest(WithdrawOperation, payload.User, payload.Currency, payload.Amount, e.Destination.Destination)
		}
		if payload.RequestHash != (Hash{}) {
			fingerprints = append(fingerprints, RequestFingerprint{Hash: payload.RequestHash, Shard: e.Shard, Key: e.Key, At: e.At})
		}
	}
	// Concurrent batches lock equal fingerprints in the same order.
	slices.SortFunc(fingerprints, func(a, b RequestFingerprint) int { return slices.Compare(a.Hash[:], b.Hash[:]) })
	for _, fingerprint := range fingerprints {
		queueUpsertFingerprint(batch, fingerprint)
	}
	return nil
}
