package h2

import (
	"encoding/binary"
	"errors"
	"math"

	"golang.org/x/net/http2/hpack"
)

var (
	errTruncated      = errors.New("the header block ends within a field")
	errNumberTooLarge = errors.New("a number in the header block is too large")
	errUnknownIndex   = errors.New("the header block names a table entry that does not exist")
	errSizeUpdate     = errors.New("a table size update is too large, or follows a field")
)

// decoder is an HPACK decoder (RFC 7541) for complete blocks. It replaces hpack.Decoder, which keeps two maps that only an
// encoder needs. It also checks a field's characters only once, however many blocks repeat the field.
type decoder struct {
	// table is the dynamic table.
	table       []entry // the oldest first
	size, limit int
}

// entry is a decoded field, and the results of [validName] and [validValue] for it.
type entry struct {
	name, value           string
	validName, validValue bool
}

// size returns the entry's size as HPACK counts it.
func (e *entry) size() int { return 32 + len(e.name) + len(e.value) }

var staticDecoded = func() (table [staticEntries]entry) {
	for i, f := range staticTable {
		table[i] = entry{f.Name, f.Value, validName(f.Name), validValue(f.Value)}
	}
	return table
}()

// decode adds the fields of the encoded block p to b. After an error the decoder is unusable.
func (d *decoder) decode(p []byte, b *headerBlock) error {
	for len(p) > 0 && p[0]&^sizeUpdateMask == sizeUpdate {
		limit, rest, err := readNumber(p, sizeUpdateMask)
		if err != nil || limit > tableSize {
			return errSizeUpdate
		}
		d.limit, p = limit, rest
		d.evict()
	}
	for len(p) > 0 {
		var err error
		switch kind := p[0]; {
		case kind >= indexed:
			p, err = d.decodeIndexed(p, b)
		case kind >= indexing:
			p, err = d.decodeLiteral(p, indexingMask, b)
		case kind >= sizeUpdate:
			err = errSizeUpdate
		default:
			p, err = d.decodeLiteral(p, literalMask, b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeIndexed(p []byte, b *headerBlock) (rest []byte, err error) {
	index, rest, err := readNumber(p, indexedMask)
	if err != nil {
		return nil, err
	}
	e := d.at(index)
	if e == nil {
		return nil, errUnknownIndex
	}
	b.add(e, false)
	return rest, nil
}

func (d *decoder) decodeLiteral(p []byte, mask byte, b *headerBlock) (rest []byte, err error) {
	index, rest, err := readNumber(p, mask)
	var e entry
	switch named := d.at(index); {
	case err != nil:
	case index == 0:
		e.name, rest, err = readString(rest)
		e.validName = validName(e.name)
	case named == nil:
		err = errUnknownIndex
	default:
		e.name, e.validName = named.name, named.validName
	}
	if err == nil {
		e.value, rest, err = readString(rest)
	}
	if err != nil {
		return nil, err
	}
	e.validValue = validValue(e.value)
	b.add(&e, p[0]&^mask == neverIndexed)
	if p[0]&^mask == indexing {
		d.table, d.size = append(d.table, e), d.size+e.size()
		d.evict()
	}
	return rest, nil
}

// at returns the entry with an HPACK index, or nil.
func (d *decoder) at(index int) *entry {
	switch age := index - staticEntries; {
	case index == 0 || age > len(d.table):
		return nil
	case age > 0:
		return &d.table[len(d.table)-age]
	}
	return &staticDecoded[index-1]
}

func (d *decoder) evict() {
	for d.size > d.limit {
		d.size -= d.table[0].size()
		d.table[0], d.table = entry{}, d.table[1:]
	}
}

// readNumber reads an integer that begins in the masked bits of p[0].
func readNumber(p []byte, mask byte) (n int, rest []byte, err error) {
	if first := p[0] & mask; first < mask {
		return int(first), p[1:], nil
	}
	switch more, length := binary.Uvarint(p[1:]); {
	case length == 0:
		return 0, nil, errTruncated
	case length < 0 || more > math.MaxInt32/2:
		return 0, nil, errNumberTooLarge
	default:
		return int(mask) + int(more), p[1+length:], nil
	}
}

func readString(p []byte) (s string, rest []byte, err error) {
	if len(p) == 0 {
		return "", nil, errTruncated
	}
	switch length, rest, err := readNumber(p, lengthMask); {
	case err != nil:
		return "", nil, err
	case length > len(rest):
		return "", nil, errTruncated
	case p[0]&huffman != 0:
		s, err = hpack.HuffmanDecodeToString(rest[:length])
		return s, rest[length:], err
	default:
		return string(rest[:length]), rest[length:], nil
	}
}
