package audit

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
)

// RecomputeDraw returns the amount of draw drawNumber (from 1) of a lucky packet in which amount remains in
// shareCount shares of at most maxShare. It implements the specification in docs/finance/auditing.md independently of domain.
func RecomputeDraw(seed [32]byte, drawNumber, amount, shareCount, maxShare int64) int64 {
	var buffer [40]byte
	random := sha256.Sum256(binary.BigEndian.AppendUint64(append(buffer[:0], seed[:]...), uint64(drawNumber)))
	centre := amount / shareCount
	if computeRemainder(random[:16], shareCount) < amount%shareCount {
		centre++
	}
	minAmount, maxAmount := computeShareBounds(amount, shareCount, maxShare)
	radius := min(centre-minAmount, maxAmount-centre)
	return centre - radius + computeRemainder(random[16:], 2*radius+1)
}

// computeShareBounds returns the range of the next share that keeps every later share between 1 and maxShare.
func computeShareBounds(amount, shareCount, maxShare int64) (minAmount, maxAmount int64) {
	minAmount = 1
	if high, low := bits.Mul64(uint64(shareCount-1), uint64(maxShare)); high == 0 && low < uint64(amount) {
		minAmount = amount - int64(low)
	}
	return minAmount, min(maxShare, amount-(shareCount-1))
}

// computeRemainder returns a big-endian number modulo modulus, which must be below 2^55.
func computeRemainder(number []byte, modulus int64) (r int64) {
	for _, digit := range number {
		r = (r<<8 | int64(digit)) % modulus
	}
	return r
}
