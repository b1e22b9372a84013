package eventstore

import (
	"strconv"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Stream names start with their kind.
const (
	AccountPrefix  = "account/"
	PacketPrefix   = "packet/"
	OperatorPrefix = "operator/"
)

// FormatAccountStream holds a user's events, in every currency.
func FormatAccountStream(user domain.UserID) string { return AccountPrefix + string(user) }

// FormatPacketStream holds a packet's events.
func FormatPacketStream(id domain.PacketID) string { return PacketPrefix + string(id) }

// FormatOperatorStream holds the operators' actions on a shard that belong to no account or packet.
func FormatOperatorStream(shard int) string { return OperatorPrefix + strconv.Itoa(shard) }

// FormatClaimKey groups the packet's events of a claim, on the packet's shard.
func FormatClaimKey(id domain.PacketID, user domain.UserID) string {
	return "claim/" + string(id) + "/" + string(user)
}

// FormatPayoutKey groups the winner's events of a claim, on the winner's shard.
func FormatPayoutKey(id domain.PacketID, user domain.UserID) string {
	return "payout/" + string(id) + "/" + string(user)
}

// FormatRequestKey scopes a caller's idempotency key to an operation and an account. The length keeps
// a slash in the user id from making two different pairs produce the same key.
func FormatRequestKey(operation string, user domain.UserID, key string) string {
	return operation + "/" + strconv.Itoa(len(user)) + ":" + string(user) + "/" + key
}

// The streams of settlement.
const (
	// SettlementStream opens and seals batches and sweeps. Its state is a domain.Settlement.
	SettlementStream = "settlement/days"
	// SettlementShard holds that stream and each BatchStream.
	SettlementShard = 0

	BatchPrefix       = "batch/"
	DestinationPrefix = "destination/"
)

// FormatBatchStream holds a batch's exports and reconciliations.
func FormatBatchStream(id domain.BatchID) string { return BatchPrefix + string(id) }

// FormatBatchPartStream holds the WithdrawalBatched events of a batch on one shard.
func FormatBatchPartStream(id domain.BatchID, shard int) string {
	return FormatBatchStream(id) + "/" + strconv.Itoa(shard)
}

// FormatDestinationStream holds a user's saved destination, on the user's shard.
func FormatDestinationStream(user domain.UserID) string { return DestinationPrefix + string(user) }

// FormatBatchKey groups the events that open and seal a batch.
func FormatBatchKey(id domain.BatchID) string { return BatchPrefix + string(id) }

// FormatTransferKey groups a withdrawal's events after the first, which is under its request's key.
func FormatTransferKey(id domain.WithdrawalID) string { return "transfer/" + string(id) }

// FormatSweepKey is the request key of the withdrawal that sweeps a user's winnings of day.
func FormatSweepKey(user domain.UserID, day domain.Day) string {
	return FormatRequestKey("sweep", user, strconv.Itoa(int(day)))
}
