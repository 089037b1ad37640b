// Package buffer recycles byte slices, so that an idle connection or stream does not have to keep a buffer.
package buffer

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Capacities are powers of two. Buffers larger than 1<<largestBits are not recycled.
const smallestBits, largestBits = 9, 21

// pools holds a pointer to each buffer's first byte, because putting a slice in a sync.Pool would allocate.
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

// Put recycles a slice that Get or Grow returned. b may be nil.
func Put(b []byte) {
	if class := bits.Len(uint(cap(b))) - 1; class >= smallestBits && class <= largestBits {
		pools[class].Put(unsafe.SliceData(b))
	}
}

// Grow returns a slice with b's contents and room for n more bytes. If it has to copy, it recycles b.
func Grow(b []byte, n int) []byte {
	if len(b)+n <= cap(b) {
		return b
	}
	grown := append(Get(len(b)+n), b...)
	Put(b)
	return grown
}
