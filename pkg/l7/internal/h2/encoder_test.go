package h2

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func randomField(random *rand.Rand) hpack.HeaderField {
	f := staticTable[random.IntN(staticEntries)]
	if random.IntN(3) == 0 {
		f.Name = "x-" + strconv.Itoa(random.IntN(8))
	}
	switch random.IntN(20) {
	case 0:
		f.Value = strings.Repeat("a", random.IntN(2*tableSize))
	case 1:
		f.Value = strings.Repeat("\xff", random.IntN(300)) // which Huffman would lengthen
	case 2, 3, 4, 5, 6, 7:
		f.Value = strconv.Itoa(random.IntN(4))
	}
	f.Sensitive = random.IntN(10) == 0
	return f
}

// Blocks drift, as a connection's do, while the peer changes the table's size.
func TestEncodedBlocksDecode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	e, decoder := encoder{limit: tableSize}, hpack.NewDecoder(tableSize, nil)
	fields := make([]hpack.HeaderField, 2*len(e.hints))
	for i := range fields {
		fields[i] = randomField(random)
	}
	for round := range 5000 {
		if random.IntN(50) == 0 {
			allowed := []uint32{0, 40, 300, tableSize, 1 << 31}[random.IntN(5)]
			e.resize(allowed)
			decoder.SetMaxDynamicTableSize(min(allowed, tableSize))
			decoder.SetAllowedMaxDynamicTableSize(min(allowed, tableSize))
		}
		want := fields[:1+random.IntN(len(fields))]
		want[random.IntN(len(want))] = randomField(random)
		for _, f := range want {
			e.write(f.Name, f.Value, f.Sensitive)
		}
		if got, err := decoder.DecodeFull(e.finish()); err != nil || !slices.Equal(got, want) {
			t.Fatalf("block %d: got %v, %v; want %v", round, got, err, want)
		}
	}
}

func TestARepeatedFieldTakesOneByteUnlessSensitive(t *testing.T) {
	e := encoder{limit: tableSize}
	block := func(fields ...hpack.HeaderField) []byte {
		for _, f := range fields {
			e.write(f.Name, f.Value, f.Sensitive)
		}
		return bytes.Clone(e.finish())
	}
	a, b := hpack.HeaderField{Name: "a", Value: "1"}, hpack.HeaderField{Name: "b", Value: "2"}
	block(a, b)
	for range 2 { // by search, and then by hint
		if got, want := block(b, a, hpack.HeaderField{Name: ":method", Value: "GET"}), []byte{0xbe, 0xbf, 0x82}; !bytes.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
	}
	b.Sensitive = true
	if got, want := block(b), []byte{0x1f, 0x2f, 1, '2'}; !bytes.Equal(got, want) {
		t.Errorf("the sensitive field: got %x, want %x", got, want)
	}
}

// RFC 7541, section 4.2.
func TestTheLowestTableSizeIsAnnouncedFirst(t *testing.T) {
	e := encoder{limit: tableSize}
	for _, allowed := range []uint32{20, 10, 30} {
		e.resize(allowed)
	}
	e.write(":method", "GET", false)
	if got, want := e.finish(), []byte{0x20 | 10, 0x20 | 30, 0x82}; !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
