package h2

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// encoder writes header blocks (RFC 7541). hpack.Encoder hashes each field up to
// four times. This one first tries the entry that served the same place in the
// last block, since the blocks of a connection are much alike.
type encoder struct {
	block []byte
	// place counts the fields in block, and hints holds an entry's number for each of the first.
	place int
	hints [24]int

	// Entries are numbered from 1: the static ones, the evicted ones, and those in table.
	table       []hpack.HeaderField // the oldest first
	evicted     int
	size, limit int
	// resized means that the peer has yet to hear of limit, and of lowest before it.
	resized bool
	lowest  int
}

// The first byte of each representation, and the part of it that holds a number.
const (
	indexed, indexedMask       = 0x80, 0x7f
	indexing, indexingMask     = 0x40, 0x3f
	sizeUpdate, sizeUpdateMask = 0x20, 0x1f
	neverIndexed, literalMask  = 0x10, 0x0f
	huffman, lengthMask        = 0x80, 0x7f
)

const staticEntries = 61

var staticTable = func() (table [staticEntries]hpack.HeaderField) {
	decoder := hpack.NewDecoder(0, nil)
	for i := range table {
		fields, _ := decoder.DecodeFull([]byte{indexed | byte(i+1)})
		table[i] = fields[0]
	}
	return table
}()

// resize follows the peer's setting, between blocks.
func (e *encoder) resize(allowed uint32) {
	if !e.resized {
		e.resized, e.lowest = true, tableSize
	}
	e.limit = int(min(allowed, tableSize))
	e.lowest = min(e.lowest, e.limit)
	e.evict()
}

// write adds a field to the block.
func (e *encoder) write(f hpack.HeaderField) {
	e.announceSize()
	hint := &e.hints[min(e.place, len(e.hints)-1)]
	e.place++
	// No entry is sensitive, so none equals a field that is.
	if !e.holds(*hint, f) {
		number, whole := e.search(f)
		if !whole {
			e.writeLiteral(f, e.index(number))
			return
		}
		*hint = number
	}
	e.writeNumber(indexed, indexedMask, e.index(*hint))
}

// finish returns the block, which is valid until the next write.
func (e *encoder) finish() []byte {
	block := e.block
	e.block, e.place = block[:0], 0
	if cap(block) > maxFrameLen {
		e.block = nil
	}
	return block
}

func (e *encoder) announceSize() {
	if !e.resized {
		return
	}
	e.resized = false
	if e.lowest < e.limit {
		e.writeNumber(sizeUpdate, sizeUpdateMask, e.lowest)
	}
	e.writeNumber(sizeUpdate, sizeUpdateMask, e.limit)
}

func (e *encoder) holds(number int, f hpack.HeaderField) bool {
	if number <= staticEntries {
		return number > 0 && staticTable[number-1] == f
	}
	i := number - 1 - staticEntries - e.evicted
	return i >= 0 && e.table[i] == f
}

// search returns the number of an entry that has the whole field, or else its name, or else 0.
func (e *encoder) search(f hpack.HeaderField) (number int, whole bool) {
	for i := range slices.Backward(e.table) {
		if entry := &e.table[i]; entry.Name == f.Name {
			number = staticEntries + e.evicted + i + 1
			if *entry == f {
				return number, true
			}
		}
	}
	for i := range staticTable {
		if entry := &staticTable[i]; entry.Name == f.Name {
			number = i + 1
			if *entry == f {
				return number, true
			}
		}
	}
	return number, false
}

// index is what an entry is called on the wire, where the newest follows the static ones.
func (e *encoder) index(number int) int {
	if number <= staticEntries {
		return number
	}
	newest := staticEntries + e.evicted + len(e.table)
	return staticEntries + 1 + newest - number
}

func (e *encoder) writeLiteral(f hpack.HeaderField, nameIndex int) {
	switch size := int(f.Size()); {
	case f.Sensitive:
		e.writeNumber(neverIndexed, literalMask, nameIndex)
	case size > e.limit:
		e.writeNumber(0, literalMask, nameIndex)
	default:
		e.writeNumber(indexing, indexingMask, nameIndex)
		// A field from HTTP/1.1 is a part of its head, all of which the table would keep in memory.
		text := strings.Join([]string{f.Name, f.Value}, ":")
		e.table, e.size = append(e.table, hpack.HeaderField{Name: text[:len(f.Name)], Value: text[len(f.Name)+1:]}), e.size+size
		e.evict()
	}
	if nameIndex == 0 {
		e.writeString(f.Name)
	}
	e.writeString(f.Value)
}

func (e *encoder) evict() {
	n := 0
	for ; e.size > e.limit; n++ {
		e.size -= int(e.table[n].Size())
	}
	e.table, e.evicted = slices.Delete(e.table, 0, n), e.evicted+n
}

func (e *encoder) writeString(s string) {
	if length := int(hpack.HuffmanEncodeLength(s)); length < len(s) {
		e.writeNumber(huffman, lengthMask, length)
		e.block = hpack.AppendHuffmanString(e.block, s)
		return
	}
	e.writeNumber(0, lengthMask, len(s))
	e.block = append(e.block, s...)
}

func (e *encoder) writeNumber(kind, mask byte, n int) {
	if n < int(mask) {
		e.block = append(e.block, kind|byte(n))
		return
	}
	e.block = binary.AppendUvarint(append(e.block, kind|mask), uint64(n-int(mask)))
}
