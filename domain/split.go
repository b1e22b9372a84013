package domain

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
)

// A Secret is a packet's 256 random bits. It is never exposed. The seed, which is published once the packet is
// final, and the passphrase digest are both derived from it, and neither reveals it.
type Secret [32]byte

// A Seed determines every draw of a packet.
type Seed [32]byte

// Seed is the SHA-256 of the secret.
func (s Secret) Seed() Seed { return sha256.Sum256(s[:]) }

// Digest returns the HMAC-SHA256 of text under the secret, in hex. Without the secret, it cannot be used for an
// offline guessing attack.
func (s Secret) Digest(text string) string {
	mac := hmac.New(sha256.New, s[:])
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// Hex returns the seed in its published encoding.
func (s Seed) Hex() string { return hex.EncodeToString(s[:]) }

// Hash returns the commitment to the seed, which is published when the packet is sent.
func (s Seed) Hash() string { return Seed(sha256.Sum256(s[:])).Hex() }

// Draw returns the amount of draw drawNumber (from 1), when amount remains in shareCount shares and no share may
// exceed maxShare. It requires and preserves shareCount <= amount <= shareCount*maxShare.
//
// The range is symmetric about a centre, and the centre is the mean rounded up or down at random
// in proportion to its fraction. So the expected draw is exactly the mean, at every position.
func (s Seed) Draw(drawNumber, amount, shareCount, maxShare int64) int64 {
	var input [40]byte
	copy(input[:], s[:])
	binary.BigEndian.PutUint64(input[32:], uint64(drawNumber))
	random := sha256.Sum256(input[:])

	centre := amount / shareCount
	if reduceModulo(random[:16], shareCount) < amount%shareCount {
		centre++
	}
	radius := computeRadius(centre, amount, shareCount, maxShare)
	return centre - radius + reduceModulo(random[16:], 2*radius+1)
}

// computeMinDraw returns the smallest result that Draw can have for these arguments under any seed.
func computeMinDraw(amount, shareCount, maxShare int64) int64 {
	centre := amount / shareCount // rounding the centre up never lowers the range
	return centre - computeRadius(centre, amount, shareCount, maxShare)
}

// computeRadius returns the maximum distance between a draw and centre.
func computeRadius(centre, amount, shareCount, maxShare int64) int64 {
	otherShareCount := shareCount - 1
	minAmount, maxAmount := int64(1), min(maxShare, amount-otherShareCount)
	if otherShareCount <= amount/maxShare { // dividing first ensures that the product below cannot overflow
		minAmount = max(1, amount-otherShareCount*maxShare)
	}
	return min(centre-minAmount, maxAmount-centre)
}

// reduceModulo reduces a 128-bit big-endian number modulo n.
func reduceModulo(random []byte, n int64) int64 {
	return int64(bits.Rem64(binary.BigEndian.Uint64(random), binary.BigEndian.Uint64(random[8:]), uint64(n)))
}
