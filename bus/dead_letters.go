package bus

import (
	"context"
	"crypto/sha256"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Dead letters are only diagnostics for the operator, so their number and size are bounded.
const (
	maxDeadLetters     = 1000
	maxDeadLetterBytes = 64 << 10
	maxCauseBytes      = 512
)

// storeDeadLetter stores a record that is not a valid event sequence. Skipping it loses nothing, because the
// events are in the log.
func (c *Consumer) storeDeadLetter(ctx context.Context, record []byte, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	c.metrics.deadLetters.WithLabelValues(c.name).Inc()
	return c.store.InsertDeadLetter(ctx, eventstore.DeadLetter{
		ID:       c.name + "/" + eventstore.Hash(sha256.Sum256(record)).String()[:16],
		Consumer: c.name,
		Cause:    eventstore.SanitizeText(cause.Error(), maxCauseBytes),
		Record:   record[:min(len(record), maxDeadLetterBytes)],
	}, maxDeadLetters)
}
