package h2

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// encoder is an HPACK encoder (RFC 7541). It replaces hpack.Encoder, which hashes each field up to four times. For each field
// it first tries the table entry used at the same position in the last block, since a connection's blocks are usually alike.
type encoder struct {
	block []byte
	// place counts the fields written to block.
	place int
	// hints holds, for each of the first positions in a block, the number of the table entry that was last used there.
	hints [24]int

	// table is the dynamic table. An HPACK index changes with each insertion, so hints uses entry numbers, which never
	// change. They count from 1: first the static entries, then all evicted entries, then the entries of table.
	table []hpack.HeaderField // the oldest first
	// evicted counts the entries that have ever been evicted from table.
	evicted     int
	size, limit int
	// resized is set if a table size update is due. The update announces lowest, and then limit.
	resized bool
	// lowest is the smallest limit since the last update.
	lowest int
}

// The prefix bits of each HPACK representation, and the mask of the integer in its first byte.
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

// resize applies the peer's SETTINGS_HEADER_TABLE_SIZE. Call it only between blocks.
func (e *encoder) resize(allowed uint32) {
	if !e.resized {
		e.resized, e.lowest = true, tableSize
	}
	e.limit = int(min(allowed, tableSize))
	e.lowest = min(e.lowest, e.limit)
	e.evict()
}

// write adds a field to the block.
func (e *encoder) write(name, value string, sensitive bool) {
	if e.resized {
		e.announceSize()
	}
	hint := &e.hints[min(e.place, len(e.hints)-1)]
	e.place++
	if sensitive || !e.holds(*hint, name, value) {
		// search also compares the Sensitive flag, which no table entry has. A sensitive field is therefore always written as
		// a literal.
		f := hpack.HeaderField{Name: name, Value: value, Sensitive: sensitive}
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
	e.resized = false
	if e.lowest < e.limit {
		e.writeNumber(sizeUpdate, sizeUpdateMask, e.lowest)
	}
	e.writeNumber(sizeUpdate, sizeUpdateMask, e.limit)
}

func (e *encoder) holds(number int, name, value string) bool {
	table, i := staticTable[:], number-1
	if number > staticEntries {
		table, i = e.table, i-staticEntries-e.evicted
	}
	return i >= 0 && table[i].Value == value && table[i].Name == name
}

// search returns the number of an entry that matches the whole field, or else of an entry that matches its name, or else 0.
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

// index converts an entry number to its HPACK index, in which the newest dynamic entry follows the static entries.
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
		// Copy the strings. A field from HTTP/1.1 points into the buffer of its whole message head, which the table would
		// otherwise keep in memory.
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
