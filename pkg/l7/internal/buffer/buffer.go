// Package buffer recycles byte slices, so that an idle connection or stream
// need hold none.
package buffer

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Capacities are powers of two. Those above the largest are not recycled.
const smallestBits, largestBits = 9, 21

// pools holds first bytes rather than slices, which would cost an allocation each.
var pools [largestBits + 1]sync.Pool

// Get returns an empty slice with room for at least n bytes.
func Get(n int) []byte {
	class := max(bits.Len(uint(max(n, 1)-1)), smallestBits)
	if class <= largestBits {
		if first, ok := pools[class].Get().(*byte); ok {
			return unsafe.Slice(first, 1<<class)[:0]
		}
	}
	return make([]byte, 0, 1<<class)
}

// Put takes back what Get or Grow returned, or nil.
func Put(b []byte) {
	if class := bits.Len(uint(cap(b))) - 1; class >= smallestBits && class <= largestBits {
		pools[class].Put(unsafe.SliceData(b))
	}
}

// Grow returns b, or a copy in its place, with room for n more bytes.
func Grow(b []byte, n int) []byte {
	if len(b)+n <= cap(b) {
		return b
	}
	grown := append(Get(len(b)+n), b...)
	Put(b)
	return grown
}
