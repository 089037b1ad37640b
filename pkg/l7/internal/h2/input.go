package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

// input is the unconsumed part of a read. Only complete frames are taken from it.
type input []byte

// hasFrame reports whether the input holds a complete frame, or the header of an oversized frame.
func (in *input) hasFrame() bool {
	b := *in
	if len(b) < frameHeaderLen {
		return false
	}
	length := int(b[0])<<16 | int(b[1])<<8 | int(b[2])
	return length > maxFrameLen || len(b) >= frameHeaderLen+length
}

// peekHeader returns the header of the frame that hasFrame has found.
func (in *input) peekHeader() http2.FrameHeader {
	b := (*in)[:frameHeaderLen]
	return http2.FrameHeader{
		Length: binary.BigEndian.Uint32(b) >> 8, Type: http2.FrameType(b[3]), Flags: http2.Flags(b[4]),
		StreamID: binary.BigEndian.Uint32(b[5:]) & maxStreamID,
	}
}

// mayBeginHead reports whether the incomplete frame in the input could be a HEADERS frame.
func (in *input) mayBeginHead() bool {
	const typeAt = 3
	b := *in
	return len(b) > 0 && (len(b) <= typeAt || http2.FrameType(b[typeAt]) == http2.FrameHeaders)
}

// next returns n bytes, which are valid until the read has been handled.
func (in *input) next(n int) []byte {
	taken := (*in)[:n]
	*in = (*in)[n:]
	return taken
}

// Read implements [io.Reader] for the framer.
func (in *input) Read(p []byte) (int, error) { return copy(p, in.next(len(p))), nil }
