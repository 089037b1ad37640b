package fleet

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAWatchEndsCleanlyOnlyBetweenEvents(t *testing.T) {
	for name, c := range map[string]struct {
		event   string
		framing func() framing
	}{
		"JSON":     {`{"type":"ADDED"}` + "\n", func() framing { return &lines{} }},
		"protobuf": {"\x00\x00\x01\x02" + strings.Repeat("\n", 258), func() framing { return &prefixed{} }},
	} {
		for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			for length := range 2*len(c.event) + 1 {
				var ends []error
				text := split(strings.NewReader((c.event + c.event)[:length]))
				b := newBody(t.Context(), io.NopCloser(text), c.framing(), func(err error) { ends = append(ends, err) })
				_, _ = io.Copy(io.Discard, b) // The ends are under test.
				want := errHalfEvent
				if length%len(c.event) == 0 {
					want = nil
				}
				if !slices.EqualFunc(ends, []error{want}, errors.Is) {
					t.Fatalf("%s, after %d bytes: the ends are %v, want %v", name, length, ends, want)
				}
			}
		}
	}
}
