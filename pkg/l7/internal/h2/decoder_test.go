package h2

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func decodeFull(d *decoder, encoded []byte) (fields []hpack.HeaderField, err error) {
	b := headerBlock{limit: math.MaxInt}
	err = d.decode(encoded, &b)
	for _, f := range b.fields {
		fields = append(fields, hpack.HeaderField{Name: f.Name, Value: f.Value, Sensitive: f.Sensitive})
	}
	return fields, err
}

// Each connection carries blocks from hpack.Encoder, a few of them damaged, until the decoders refuse one.
func TestTheDecoderAgreesWithPackageHPACK(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var out bytes.Buffer
	for connection := range 300 {
		e, d, reference := hpack.NewEncoder(&out), &decoder{limit: tableSize}, hpack.NewDecoder(tableSize, nil)
		for {
			if out.Reset(); random.IntN(20) == 0 {
				e.SetMaxDynamicTableSize([]uint32{0, 40, 300, tableSize}[random.IntN(4)])
			}
			for range 1 + random.IntN(10) {
				_ = e.WriteField(randomField(random))
			}
			block := out.Bytes()
			switch at := random.IntN(len(block)); random.IntN(20) {
			case 0:
				block = block[:at]
			case 1, 2:
				block[at%8] = byte(random.Uint32())
			}
			got, err := decodeFull(d, block)
			want, wantErr := reference.DecodeFull(block)
			if errors.Is(err, errSizeUpdate) && wantErr == nil {
				break // hpack.Decoder allows an update after a field while its table is empty.
			}
			if (err == nil) != (wantErr == nil) || err == nil && !slices.Equal(got, want) {
				t.Fatalf("connection %d, block %x: got %v, %v; want %v, %v", connection, block, got, err, want, wantErr)
			}
			if err != nil {
				break
			}
		}
	}
}

func TestTableSizeUpdatesAndLargeNumbers(t *testing.T) {
	for name, c := range map[string]struct {
		block string
		want  error
	}{
		"two updates keep what fits the lower": {"\x3f\x03\x3f\xe1\x1f\xbe", nil},
		"and evict the rest":                   {"\x3f\x02\x3f\xe1\x1f\xbe", errUnknownIndex},
		"an update over the limit":             {"\x3f\xe2\x1f", errSizeUpdate},
		"an update after a field":              {"\x82\x20", errSizeUpdate},
		"index zero":                           {"\x80", errUnknownIndex},
		"an index of 64 bits":                  {"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", errNumberTooLarge},
		"a length of over 64 bits":             {"\x01\x7f\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", errNumberTooLarge},
	} {
		d := &decoder{limit: tableSize}
		_, _ = decodeFull(d, []byte("\x40\x01a\x01b")) // an entry of size 34
		if _, err := decodeFull(d, []byte(c.block)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAForbiddenCharacterIsRefusedAgainFromTheTable(t *testing.T) {
	d := &decoder{limit: tableSize}
	for _, step := range []struct {
		name, block string
		valid       bool
	}{
		{"a bad value", "\x40\x01a\x01\n", false},
		{"the same by its index", "\xbe", false},
		{"its name with a good value", "\x0f\x2f\x01b", true},
		{"a bad name", "\x40\x01A\x01b", false},
		{"the same by its index", "\xbe", false},
		{"that name with another value", "\x0f\x2f\x01c", false},
		{"a pseudo-header after a field", "\x90\x88", false},
	} {
		b := headerBlock{limit: tableSize}
		if err := d.decode([]byte("\x88"+step.block), &b); err != nil {
			t.Fatal(err)
		}
		if _, err := b.response(); (err == nil) != step.valid {
			t.Errorf("%s: got %v", step.name, err)
		}
	}
}

// The second block meets the table that the first has left.
func FuzzDecoder(f *testing.F) {
	f.Add([]byte("\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff"), []byte("\x82\xbe\x10\x01a\x01b"))
	f.Add([]byte("\x40\x01a\x01b\x40\x01A\x01\n"), []byte("\x3f\x03\xbe\x0f\x2f\x01c"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		d, reference := &decoder{limit: tableSize}, hpack.NewDecoder(tableSize, nil)
		for _, block := range [][]byte{first, second} {
			got, err := decodeFull(d, block)
			want, wantErr := reference.DecodeFull(block)
			switch {
			case err != nil && (wantErr != nil || errors.Is(err, errSizeUpdate)):
				return // hpack.Decoder allows an update after a field while its table is empty.
			case err == nil && wantErr != nil && isRefusedOnlyByPackageHPACK(wantErr):
				return
			case err != nil || wantErr != nil || !slices.Equal(got, want):
				t.Fatalf("block %x: got %v, %v; want %v, %v", block, got, err, want, wantErr)
			}
		}
	})
}

// isRefusedOnlyByPackageHPACK reports whether err is about two size updates in a row, or a number that is padded to ten bytes.
// RFC 7541 allows both.
func isRefusedOnlyByPackageHPACK(err error) bool {
	return strings.Contains(err.Error(), "size update MUST occur at the beginning") || strings.Contains(err.Error(), "varint integer overflow")
}
