package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"

	"github.com/hongbao-ledger/hongbao/domain"
)

// The violations in this file never quote a clear value, because auditors read them.

// checkDestination compares the clear values that were stored with an event with the event's
// commitment and masked values. An event whose clear values were erased passes.
func (event *decodedEvent) checkDestination() *Violation {
	if event.Schema == 1 && (event.withdrawalID != "" || event.rule.key == saveDestinationKey) {
		if violation := event.decodeV1Destination(); violation != nil {
			return violation
		}
	}
	var masked domain.MaskedDestination
	switch e := event.payload.(type) {
	case *domain.WithdrawalRequested:
		masked = e.MaskedDestination
	case *domain.DestinationSaved:
		masked = e.MaskedDestination
	default:
		if event.Destination != nil {
			return newViolationf(RuleFormat, "only withdrawal.requested and destination.saved have a clear destination")
		}
		return nil
	}
	switch {
	case event.Schema > 1 && len(masked.DestinationRef) != hex.EncodedLen(sha256.Size):
		return newViolationf(RuleFormat, "destination_ref must have %d hex digits", hex.EncodedLen(sha256.Size))
	case event.Destination == nil:
		return nil
	case computeCommitment(event.Destination) != string(masked.DestinationRef):
		return newViolationf(RuleWithdrawal, "the stored account, holder name or salt does not match destination_ref %q: it was changed", masked.DestinationRef)
	case !masked.IsMaskOf(event.Destination.Destination):
		return newViolationf(RuleWithdrawal, "destination or holder_name is not the masked form of the stored value")
	}
	return nil
}

// decodeV1Destination keeps the clear values, so that a change that masking would hide is still detected.
func (event *decodedEvent) decodeV1Destination() *Violation {
	var err error
	event.v1Destination, err = event.DecodeV1Destination()
	if err != nil {
		return newViolationf(RuleFormat, "data: %v", err)
	}
	if event.rule.key != saveDestinationKey {
		return nil
	}
	var state domain.Destination
	if json.Unmarshal(event.StateAfter, &state) != nil || state != event.v1Destination {
		return newViolationf(RuleState, "after is not the destination that was saved")
	}
	return nil
}

func computeCommitment(stored *domain.SaltedDestination) string {
	mac := hmac.New(sha256.New, stored.Salt)
	for _, value := range [...]string{stored.Account, stored.Holder} {
		mac.Write(binary.BigEndian.AppendUint32(nil, uint32(len(value))))
		mac.Write([]byte(value))
	}
	return hex.EncodeToString(mac.Sum(nil))
}
