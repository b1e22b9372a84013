package commands

import "hash/maphash"

const (
	keyFilterWordCount = 1 << 19 // 4 MiB
	// At keyFilterCapacity, the false positive rate is about 1 in 30. A false positive costs one lookup.
	keyFilterCapacity = 8 * keyFilterWordCount
)

// A keyBloomFilter is a Bloom filter of the claim keys whose first event a committer has written. It has no false
// negatives. It avoids the lookup of a new key, which costs Postgres half as much as storing the claim.
type keyBloomFilter struct {
	words    [keyFilterWordCount]uint64
	keyCount int
}

var keyFilterSeed = maphash.MakeSeed()

// locateBits maps key to four bits of a single word, so that an access costs one CPU cache miss.
func (f *keyBloomFilter) locateBits(key string) (word *uint64, mask uint64) {
	hash := maphash.String(keyFilterSeed, key)
	return &f.words[hash>>32%keyFilterWordCount], computeBloomMask(hash)
}

// computeBloomMask selects four bits of a word from the low 24 bits of hash.
func computeBloomMask(hash uint64) uint64 {
	return 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63)
}

func (f *keyBloomFilter) add(key string) {
	word, mask := f.locateBits(key)
	*word |= mask
	f.keyCount++
}

func (f *keyBloomFilter) mayContain(key string) bool {
	word, mask := f.locateBits(key)
	return *word&mask == mask
}
