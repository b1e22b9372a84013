package domain

import "time"

// ClaimStatus is the lifecycle state of a claim.
type ClaimStatus string

// A claim is pending until its payout ends.
const (
	Pending  ClaimStatus = "pending"
	Paid     ClaimStatus = "paid"
	Reversed ClaimStatus = "reversed"
)

// A Claim is the read model of one user's share of one packet.
type Claim struct {
	Share
	Status    ClaimStatus `json:"status"`
	Reason    string      `json:"reason,omitzero"`
	Draw      int64       `json:"draw"`
	ClaimedAt time.Time   `json:"claimed_at"`
}

// DeriveClaim returns the state of the claim after event. It returns false unless event starts or ends a claim.
func DeriveClaim(event Event) (Claim, bool) {
	switch e := event.(type) {
	case ShareClaimed:
		return Claim{e.Share, Pending, "", e.Draw, e.ClaimedAt}, true
	case ClaimPaid:
		return Claim{e.Share, Paid, "", e.Draw, e.ClaimedAt}, true
	case ClaimReversed:
		return Claim{e.Share, Reversed, e.Reason, e.Draw, e.ClaimedAt}, true
	}
	return Claim{}, false
}

// Claim returns the claim's current state. h must be the history of the claim on the packet's stream.
func (history History) Claim() (claim Claim, found bool) {
	for _, event := range history {
		if c, ok := DeriveClaim(event); ok && (!found || c.Status != Pending) {
			claim, found = c, true
		}
	}
	return claim, found
}
