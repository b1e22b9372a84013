package audit

import (
	"strconv"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A keyKind is the format of the business key of one or more event types.
type keyKind struct {
	isValid func(*decodedEvent) bool
	// isSingleUse is true for an idempotency key: no other event with a single-use key may have it.
	isSingleUse bool
}

var (
	noKey    = &keyKind{isValid: func(event *decodedEvent) bool { return event.Key == "" }}
	claimKey = &keyKind{isValid: func(event *decodedEvent) bool {
		return equalsConcat(event.Key, "claim/", string(event.share.Packet), "/", string(event.share.User))
	}}
	payoutKey = &keyKind{isValid: func(event *decodedEvent) bool {
		return equalsConcat(event.Key, "payout/", string(event.share.Packet), "/", string(event.share.User))
	}}
	transferKey = &keyKind{isValid: func(event *decodedEvent) bool {
		return equalsConcat(event.Key, "transfer/", string(event.withdrawalID))
	}}
	batchKey = &keyKind{isValid: func(event *decodedEvent) bool { return equalsConcat(event.Key, "batch/", event.batchName) }}

	sendKey            = newRequestKey("send")
	saveDestinationKey = newOptionalKey("save-destination")
	withdrawKey        = &keyKind{isSingleUse: true, isValid: func(event *decodedEvent) bool {
		if day := event.payload.(*domain.WithdrawalRequested).Sweep; day != 0 {
			return event.Key == event.buildKeyPrefix("sweep")+strconv.Itoa(int(day))
		}
		return event.hasRequestKey("withdraw")
	}}
	// lostWithdrawalKey is the key of a withdrawal or a sweep, which the repeated request uses again.
	lostWithdrawalKey = &keyKind{isValid: func(event *decodedEvent) bool {
		return event.hasRequestKey("withdraw") || strings.HasPrefix(event.Key, event.buildKeyPrefix("sweep"))
	}}
)

// newRequestKey returns the key kind of an operation that requires an idempotency key.
func newRequestKey(operation string) *keyKind {
	return &keyKind{isSingleUse: true, isValid: func(event *decodedEvent) bool { return event.hasRequestKey(operation) }}
}

// newOptionalKey returns the key kind of an operation whose idempotency key is optional.
func newOptionalKey(operation string) *keyKind {
	return &keyKind{isSingleUse: true, isValid: func(event *decodedEvent) bool {
		return event.Key == "" || strings.HasPrefix(event.Key, event.buildKeyPrefix(operation))
	}}
}

func (event *decodedEvent) hasRequestKey(operation string) bool {
	return strings.HasPrefix(event.Key, "auto/") || strings.HasPrefix(event.Key, event.buildKeyPrefix(operation))
}

func (event *decodedEvent) buildKeyPrefix(operation string) string {
	return operation + "/" + strconv.Itoa(len(event.share.User)) + ":" + string(event.share.User) + "/"
}
