package domain

import "fmt"

// wholeInBasisPoints is 100%.
const wholeInBasisPoints = 10_000

// A FeeRate defines the fee of a withdrawal. The zero value charges nothing.
type FeeRate struct {
	BasisPoints  int64 `json:"basis_points"`  // of the amount
	Min          int64 `json:"min"`           // minor units
	Max          int64 `json:"max"`           // minor units; 0 means no maximum
	ChannelShare int64 `json:"channel_share"` // basis points of the fee that are the channel's
}

// Validate returns an error for the first field that is out of range.
func (r FeeRate) Validate() error {
	switch {
	case r.BasisPoints < 0 || r.BasisPoints >= wholeInBasisPoints:
		return fmt.Errorf("the fee must be from 0 to %d basis points", wholeInBasisPoints-1)
	case r.ChannelShare < 0 || r.ChannelShare > wholeInBasisPoints:
		return fmt.Errorf("the channel's share of the fee must be from 0 to %d basis points", wholeInBasisPoints)
	case min(r.Min, r.Max) < 0 || max(r.Min, r.Max) > MaxWithdrawal:
		return fmt.Errorf("the fee's minimum and maximum must be from 0 to %d", int64(MaxWithdrawal))
	case r.Max != 0 && r.Max < r.Min:
		return fmt.Errorf("the fee's maximum %d is below its minimum %d", r.Max, r.Min)
	}
	return nil
}

// Split returns the two parts of the fee on an amount of at most MaxWithdrawal. Every division
// rounds half up:
//
//	fee      = (amount*BasisPoints + 5000) / 10000, raised to Min, then lowered to Max unless Max is 0
//	channel  = (fee*ChannelShare + 5000) / 10000
//	platform = fee - channel
func (r FeeRate) Split(amount int64) (platform, channel int64) {
	fee := max(applyBasisPoints(amount, r.BasisPoints), r.Min)
	if r.Max != 0 {
		fee = min(fee, r.Max)
	}
	channel = applyBasisPoints(fee, r.ChannelShare)
	return fee - channel, channel
}

func applyBasisPoints(amount, basisPoints int64) int64 {
	return (amount*basisPoints + wholeInBasisPoints/2) / wholeInBasisPoints
}
