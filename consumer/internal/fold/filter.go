package fold

import (
	"hash/maphash"
	"math/bits"
)

// seed is shared so that a fold which is run again gives its rows in the same order.
var seed = maphash.MakeSeed()

func hashOf(key []byte) uint64 { return maphash.Bytes(seed, key) }

// filter is a Bloom filter that keeps each key's bits in one cache line.
type filter [][8]uint64

func newFilter(keys, maxBytes int64) filter {
	const bytesPerKey, blockBytes = 4, 64
	return make(filter, min(keys*bytesPerKey, maxBytes)/blockBytes+1)
}

// probe reports whether a key may have been added before, and adds it if asked to.
func (f filter) probe(hash uint64, add bool) (found bool) {
	const bitsPerKey = 6
	index, _ := bits.Mul64(hash, uint64(len(f)))
	block, mixed := &f[index], hash*0x9e3779b97f4a7c15
	found = true
	for range bitsPerKey {
		word, bit := &block[mixed>>61], uint64(1)<<(mixed>>55&63)
		found = found && *word&bit != 0
		if add {
			*word |= bit
		}
		mixed <<= 9
	}
	return found
}

func (f filter) has(hash uint64) bool { return f.probe(hash, false) }

func (f filter) add(hash uint64) (found bool) { return f.probe(hash, true) }
