package fold

import (
	"hash/maphash"
	"math/bits"
)

// seed is shared so that a fold which is run again gives its rows in the same order.
var seed = maphash.MakeSeed()

func hashOf(key []byte) uint64 { return maphash.Bytes(seed, key) }

const picksPerKey = 6

// filter is a Bloom filter that keeps each key's bits in one cache line.
type filter [][8]uint64

func newFilter(keys, maxBytes int64) filter {
	const bytesPerKey, blockBytes = 3, 64
	return make(filter, min(keys*bytesPerKey, maxBytes)/blockBytes+1)
}

// locate returns a key's block, and the number that picks its bits there, nine bits for each.
func (f filter) locate(hash uint64) (block *[8]uint64, picks uint64) {
	index, _ := bits.Mul64(hash, uint64(len(f)))
	return &f[index], hash * 0x9e3779b97f4a7c15
}

// has reports whether a key may have been added.
func (f filter) has(hash uint64) bool {
	block, picks := f.locate(hash)
	for range picksPerKey {
		if block[picks>>61]&(1<<(picks>>55&63)) == 0 {
			return false
		}
		picks <<= 9
	}
	return true
}

// add adds a key, and reports whether it may have been added before.
func (f filter) add(hash uint64) bool {
	block, picks := f.locate(hash)
	var unset uint64
	for range picksPerKey {
		word, bit := &block[picks>>61], uint64(1)<<(picks>>55&63)
		unset |= bit &^ *word
		*word |= bit
		picks <<= 9
	}
	return unset == 0
}
