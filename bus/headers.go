package bus

import (
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Names of the record headers.
const (
	shardHeader  = "shard"
	ledgerHeader = "ledger"
	epochHeader  = "epoch"
)

// An origin identifies the history that a record was read from. A record without the ledger and
// epoch headers has the zero origin.
type origin struct {
	ledger   uuid.UUID
	epoch    int64
	hasEpoch bool
}

func getOrigin(store *eventstore.Store) origin {
	history := store.History()
	return origin{ledger: history.Ledger, epoch: history.Epoch, hasEpoch: true}
}

func (o origin) writeHeaders(headers message.Metadata) {
	if o.hasEpoch {
		headers.Set(ledgerHeader, o.ledger.String())
		headers.Set(epochHeader, strconv.FormatInt(o.epoch, 10))
	}
}

// parseOrigin fails if the ledger header is not a UUID. An epoch header that is not an integer,
// or that has no ledger header beside it, is treated as absent.
func parseOrigin(headers message.Metadata) (origin, error) {
	text, found := headers[ledgerHeader]
	if !found {
		return origin{}, nil
	}
	ledger, err := uuid.Parse(text)
	if err != nil {
		return origin{}, err
	}
	epoch, err := strconv.ParseInt(headers[epochHeader], 10, 64)
	if err != nil {
		return origin{ledger: ledger}, nil //nolint:nilerr // the epoch header is optional
	}
	return origin{ledger: ledger, epoch: epoch, hasEpoch: true}, nil
}
